"""The server's half of a strategy: how frames are described, and which statistics are sent."""

from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.norms import Statistics
from edgetta_shared.signals.pixel_measures import pixel_measures

# The statistics must follow θ as it moves, so they remember only the last few batches.
_STATISTICS_WEIGHT = 0.4


class ServerStrategy:
    """The default. All the groups of a model share one, so it keeps nothing between calls."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def observe(self, pixels: Pixels) -> Floats:
        """A sample's measures. They must be those of which the devices make their conditions."""
        return pixel_measures(pixels)

    def estimate(self, before: Statistics | None, batch: Statistics) -> Statistics:
        """The statistics for a condition's next snapshot, given those that a step just used."""
        return before.updated(batch, _STATISTICS_WEIGHT) if before else batch
