"""Real photos that need no download: crops of those that ship with scikit-image."""

import numpy as np
from PIL import Image
from skimage import data

from edgetta_shared.arrays import Pixels


def sample_crops(count: int, height: int, width: int) -> Pixels:
    photos = list(map(Image.fromarray, (data.astronaut(), data.chelsea(), data.coffee())))
    rng = np.random.default_rng(0)
    crops = []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = rng.uniform(0.3, 0.9) * min(photo.size)
        left, top = (rng.uniform(0, extent - side) for extent in photo.size)
        crops.append(photo.resize((width, height), box=(left, top, left + side, top + side)))
    return np.array(crops)
