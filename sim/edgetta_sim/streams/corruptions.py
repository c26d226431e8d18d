"""ImageNet-C's corruptions, from the `imagecorruptions` library, made repeatable."""

import math
from dataclasses import dataclass

import imagecorruptions
import numpy as np
from PIL import Image

from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import EdgettaError

COMMON: tuple[str, ...] = tuple(imagecorruptions.get_corruption_names("common"))
KNOWN: tuple[str, ...] = tuple(imagecorruptions.get_corruption_names("all"))

_LEAST_SIDE = 32
# These two draw from generators of their own, and the others from numpy's global one.
_TAKE_A_SEED = ("impulse_noise", "glass_blur")


@dataclass(frozen=True)
class Corruption:
    name: str
    severity: float
    """From 0 to 5. Between whole numbers, the two neighbours' pixels are blended."""

    def __post_init__(self) -> None:
        if self.name not in KNOWN:
            raise EdgettaError(f"unknown corruption {self.name!r}; choose from {', '.join(KNOWN)}")

    def apply(self, pixels: Pixels, seed: int) -> Pixels:
        lower = math.floor(self.severity)
        result = self._at(lower, pixels, seed)
        if share := self.severity - lower:
            blend = (1 - share) * result + share * self._at(lower + 1, pixels, seed)
            result = blend.round().astype(np.uint8)
        return result

    def _at(self, severity: int, pixels: Pixels, seed: int) -> Pixels:
        if severity == 0:
            return pixels
        height, width, _ = pixels.shape
        if min(height, width) < _LEAST_SIDE:
            larger = Image.fromarray(pixels).resize((2 * width, 2 * height))
            corrupted = self._at(severity, np.asarray(larger), seed)
            return np.asarray(Image.fromarray(corrupted).resize((width, height)))
        np.random.seed(seed)
        extra = {"seed": seed} if self.name in _TAKE_A_SEED else {}
        result: Pixels = imagecorruptions.corrupt(pixels, severity, self.name, **extra)
        return result
