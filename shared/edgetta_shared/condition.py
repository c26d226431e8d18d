"""What a run of frames looks like, whatever is in them: fog, night, noise, blur.

The measures come from the pixels and not from the model. They cost the same for every
architecture, and they stay comparable while the model changes.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from edgetta_shared.arrays import Floats, Pixels

T = TypeVar("T")

MEASURES = 10
MAX_CONDITIONS = 8
"""How many conditions a device or a group remembers."""
MIN_SIDE = 16

_LINES = 32
_GREY = np.full(3, 1 / 3, np.float32)
# Keeps a still scene, whose measures hardly vary, from making every flicker a shift.
_VARIANCE_FLOOR = 0.04**2
# Samples of one condition lie up to about this many standard errors apart.
_CHANCE = 9.0
_LEAST_DISTANCE = 1.5


def _scan(image: Pixels) -> tuple[Floats, Floats, Floats]:
    """Grey, colour and mean absolute differences along a few evenly spaced rows."""
    step = max(1, len(image) // _LINES)
    rows = image[step // 2 :: step].astype(np.float32, order="C")
    grey, colour = rows @ _GREY, rows[..., 0] - rows[..., 2]
    slope = grey[:, 1:] - grey[:, :-1]
    edge, bend = np.abs(slope), np.abs(slope[:, 1:] - slope[:, :-1])
    energies = [
        np.abs(grey[:, 8:] - grey[:, :-8]).mean(),
        np.abs(grey[:, 2:] - grey[:, :-2]).mean(),
        edge.mean(),
        np.sqrt(edge).mean() ** 2,
        bend.mean(),
        np.sqrt(bend).mean() ** 2,
        np.abs(colour[:, 1:] - colour[:, :-1]).mean(),
    ]
    return grey, colour, np.array(energies) + 0.05


def signature(pixels: Pixels) -> Floats:
    """Ten measures of one frame. Most are ratios, which depend little on the subject."""
    grey, colour, across = _scan(pixels)
    _, _, down = _scan(pixels.transpose(1, 0, 2))
    coarse, fine, edge, edge_root, bend, bend_root, colour_edge = np.log((across + down) / 2)
    contrast = math.log(grey.std() + 0.5)
    measures = [
        grey.mean() / 128,
        contrast,
        coarse - contrast,  # the slope of the spectrum, in three bands
        fine - coarse,
        bend - fine,
        bend_root - bend,  # sparse differences, as blocks and impulses give
        edge_root - edge,
        colour_edge - edge,
        math.log(colour.std() + 0.5) - contrast,
        math.log(across[1] / down[1]),  # blur in one direction
    ]
    return np.array(measures, np.float32)


@dataclass(frozen=True, eq=False)
class Condition:
    mean: Floats
    variance: Floats
    frames: int

    @classmethod
    def of(cls, signatures: Floats) -> "Condition":
        return cls(signatures.mean(axis=0), signatures.var(axis=0), len(signatures))

    def distance(self, other: "Condition") -> float:
        """The gap between the means, in units of the spread from frame to frame."""
        variance = (self.variance + other.variance) / 2 + _VARIANCE_FLOOR
        return math.sqrt((np.square(self.mean - other.mean) / variance).sum())

    def matches(self, other: "Condition") -> bool:
        """Whether the gap is too small to matter, or could be chance given so few frames."""
        chance = _CHANCE * math.sqrt(1 / self.frames + 1 / other.frames)
        return self.distance(other) <= max(chance, _LEAST_DISTANCE)

    def fits(self, measures: Floats) -> bool:
        """Whether the frame with that `signature` could be one of this condition's."""
        return self.matches(Condition(measures, np.zeros_like(measures), 1))

    def best_match(self, items: Iterable[T], key: Callable[[T], "Condition"]) -> T | None:
        matching = (item for item in items if self.matches(key(item)))
        return min(matching, key=lambda item: self.distance(key(item)), default=None)
