"""Names for the two kinds of array that travel through edgetta."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Pixels = NDArray[np.uint8]
"""RGB, with the channel last: (height, width, 3), or a batch of those."""
