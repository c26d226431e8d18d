"""Thinning out frames that repeat the one before, as a fixed camera's mostly do."""

import math
from functools import lru_cache

import numpy as np

from edgetta_shared.arrays import Floats, Pixels

_CELLS = 14
_MOST_LIKENESS = 0.95
# A still scene must still be looked at, since the light on it can change.
_MOST_SKIPPED = 23


class RepeatFilter:
    def __init__(self) -> None:
        self._last: Floats | None = None
        self._skipped = 0

    def passes(self, pixels: Pixels) -> bool:
        sketch = _sketch(pixels)
        repeats = self._last is not None and float(sketch @ self._last) > _MOST_LIKENESS
        if repeats and self._skipped < _MOST_SKIPPED:
            self._skipped += 1
            return False
        self._last, self._skipped = sketch, 0
        return True


def _sketch(pixels: Pixels) -> Floats:
    """A normalised thumbnail for comparing frames. All blank frames get the same one."""
    step = max(1, min(pixels.shape[:2]) // (4 * _CELLS))
    green = pixels[::step, ::step, 1].astype(np.float32)
    cells = (_pooling(len(green)) @ green @ _pooling(green.shape[1]).T).ravel()
    cells += 1e-2 - math.fsum(cells.tolist()) / len(cells)
    sketch: Floats = cells / math.sqrt(cells @ cells)
    return sketch


@lru_cache(4)
def _pooling(side: int) -> Floats:
    """The matrix that sums a side's pixels by cell. Those left over at the end are in none."""
    return np.eye(_CELLS, side, dtype=np.float32)[:, np.arange(side) // (side // _CELLS)]
