"""A frame's signature: the mean and the log variance of each channel in the early layers.

Those layers hold most of what weather does to a frame, and little of its subject.
"""

import math

import numpy as np

from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import StatisticsModel

# The graph gives out the moments that it used. Moved this little towards a frame's own, they
# leave the model as it was and still show the frame's.
_NUDGE = 2.0**-7
_LEAST_VARIANCE, _LEAST_SHARE = 1e-5, 0.01


class Signatures:
    """Arrays of them have the shape (frames, 2, channels), in units of the source's deviation."""

    def __init__(self, bundle: Bundle) -> None:
        source, sizes = bundle.source_statistics, bundle.layout.early_sizes
        self._source = np.stack([source.mean, source.variance])
        self._weights = np.full(len(bundle.layout.batch_layers), _NUDGE)
        self._starts, self._channels = np.cumsum([0, *sizes[:-1]]), sum(sizes)
        self._deviation = np.sqrt(source.variance[: self._channels] + _LEAST_VARIANCE)

    def measure(self, model: StatisticsModel, pixels: Pixels) -> tuple[Floats, Floats]:
        """The source's logits for one frame, and its mean and variance in every channel."""
        logits, used = model.run(pixels[None], self._weights)
        moved = np.stack([used.mean, used.variance]) - self._source
        return logits[0], self._source + moved / _NUDGE

    def of(self, moments: Floats) -> Floats:
        mean, variance = moments[:, : self._channels]
        share = np.maximum(variance, 0) / self._deviation**2 + _LEAST_SHARE
        return np.stack([mean / self._deviation, np.log(share) / math.sqrt(2)])

    def gap_from_source(self, signatures: Floats) -> Floats:
        """How far these frames, taken together, are from the source's own statistics."""
        means, shares = signatures[:, 0], np.exp(math.sqrt(2) * signatures[:, 1])
        pooled = np.stack([means.mean(0), np.log(shares.mean(0) + means.var(0)) / math.sqrt(2)])
        gap: Floats = pooled - self.of(self._source)
        return gap

    def by_layer(self, squares: Floats) -> Floats:
        total: Floats = np.add.reduceat(squares.sum(axis=0), self._starts)
        return total
