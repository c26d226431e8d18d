"""Made-up pictures, for calibration, checks and load. They say nothing about accuracy."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from edgetta_shared.arrays import Pixels

_SHAPES = 600


def random_pictures(count: int, height: int, width: int) -> Pixels:
    """Always the same ones: heaps of shapes of every size, whose edges are like a photo's."""
    rng = np.random.default_rng(0)
    return np.stack([_picture(height, width, rng) for _ in range(count)])


def _picture(height: int, width: int, rng: np.random.Generator) -> Pixels:
    image = Image.new("RGB", (width, height))
    draw, tint = ImageDraw.Draw(image), rng.uniform(60, 190, 3)
    radii = 1.5 + 0.6 * max(height, width) * np.linspace(1, 0, _SHAPES) ** 4
    colours = tint + rng.normal(0, 60, (_SHAPES, 1)) + rng.normal(0, 22, (_SHAPES, 3))
    for radius, colour in zip(radii.tolist(), colours.clip(0, 255).astype(int), strict=True):
        circle = (rng.uniform(0, width), rng.uniform(0, height), radius)
        draw.regular_polygon(circle, int(rng.integers(3, 9)), rng.uniform(0, 360), tuple(colour))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2))))
