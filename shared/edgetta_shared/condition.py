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
_POWERS = np.array([1, 1, 1, 2, 1, 2, 1])
# Keeps a still scene, whose measures hardly vary, from making every flicker a shift.
_VARIANCE_FLOOR = 0.04**2
# Samples of one condition lie up to about this many standard errors apart.
_CHANCE = 9.0
_LEAST_DISTANCE = 1.5


def _scan(image: Pixels) -> tuple[Floats, Floats, Floats]:
    """Grey, colour and mean absolute differences along a few evenly spaced rows.

    It runs on every frame, so the rows become columns, which makes each difference one pass
    over contiguous memory.
    """
    step = max(1, len(image) // _LINES)
    lines = image[step // 2 :: step].transpose(2, 1, 0).astype(np.float32, order="C")
    red, green, blue = lines
    grey, colour = (red + green + blue) / 3, red - blue
    slope = grey[1:] - grey[:-1]
    edge, bend = np.abs(slope), np.abs(slope[1:] - slope[:-1])
    parts = (
        np.abs(grey[8:] - grey[:-8]),
        np.abs(grey[2:] - grey[:-2]),
        edge,
        np.sqrt(edge),
        bend,
        np.sqrt(bend),
        np.abs(colour[1:] - colour[:-1]),
    )
    means = np.array([float(np.add.reduce(part, None)) / part.size for part in parts])
    return grey, colour, means**_POWERS + 0.05


def _moments(values: Floats) -> tuple[float, float]:
    flat = values.ravel()
    mean = float(np.add.reduce(flat)) / flat.size
    centred = flat - mean
    return mean, math.sqrt(float(centred @ centred) / flat.size)


def signature(pixels: Pixels) -> Floats:
    """Ten measures of one frame. Most are ratios, which depend little on the subject."""
    grey, colour, across = _scan(pixels)
    _, _, down = _scan(pixels.transpose(1, 0, 2))
    brightness, spread = _moments(grey)
    coarse, fine, edge, edge_root, bend, bend_root, colour_edge = np.log(
        (across + down) / 2
    ).tolist()
    contrast = math.log(spread + 0.5)
    measures = [
        brightness / 128,
        contrast,
        coarse - contrast,  # the slope of the spectrum, in three bands
        fine - coarse,
        bend - fine,
        bend_root - bend,  # sparse differences, as blocks and impulses give
        edge_root - edge,
        colour_edge - edge,
        math.log(_moments(colour)[1] + 0.5) - contrast,
        math.log(across[1] / down[1]),  # blur in one direction
    ]
    return np.array(measures, np.float32)


def disparity(signatures: Floats) -> float:
    """How much the finest detail differs from frame to frame.

    The subject has little say in it: under one condition it stays below 0.3.
    """
    return math.sqrt(signatures[:, 3:5].var(axis=0).sum())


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
