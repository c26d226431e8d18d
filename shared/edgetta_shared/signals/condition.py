"""A condition: what a run of frames looks like, as the mean and spread of some measures."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from edgetta_shared.arrays import Floats

MAX_MEASURES = 32
MAX_CONDITIONS = 8
"""How many conditions a device or a group remembers."""

# Keeps a still scene, whose measures hardly vary, from making every flicker a shift.
_VARIANCE_FLOOR = 0.04**2
# Samples of one condition lie up to about this many standard errors apart.
_CHANCE = 9.0
_LEAST_DISTANCE = 1.5


@dataclass(frozen=True, eq=False)
class Condition:
    mean: Floats
    variance: Floats
    frames: int

    @classmethod
    def of(cls, measures: Floats) -> Condition:
        return cls(measures.mean(axis=0), measures.var(axis=0), len(measures))

    def distance(self, other: Condition) -> float:
        """The gap between the means, in units of the spread from frame to frame."""
        variance = (self.variance + other.variance) / 2 + _VARIANCE_FLOOR
        return math.sqrt((np.square(self.mean - other.mean) / variance).sum())

    def matches(self, other: Condition) -> bool:
        """Whether the gap is too small to matter, or could be chance given so few frames."""
        if self.mean.shape != other.mean.shape:  # another strategy's
            return False
        chance = _CHANCE * math.sqrt(1 / self.frames + 1 / other.frames)
        return self.distance(other) <= max(chance, _LEAST_DISTANCE)

    def fits(self, measures: Floats) -> bool:
        """Whether the frame with those measures could be one of this condition's."""
        return self.matches(Condition(measures, np.zeros_like(measures), 1))

    def best_match[T](self, items: Iterable[T], key: Callable[[T], Condition]) -> T | None:
        matching = (item for item in items if self.matches(key(item)))
        return min(matching, key=lambda item: self.distance(key(item)), default=None)
