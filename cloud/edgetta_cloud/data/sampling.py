"""A repeatable sample of a folder's images, at the model's size."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.frames.preprocessing import Preprocessing

log = logging.getLogger("edgetta.images")


def sample_frames(
    preprocessing: Preprocessing, paths: Sequence[Path], most: int
) -> tuple[Pixels, list[int]]:
    """The frames, and the index of each in `paths`. An image that cannot be read is left out."""
    frames = {}
    for index in np.random.default_rng(0).permutation(len(paths))[:most].tolist():
        try:
            frames[index] = preprocessing.frame(paths[index]).pixels
        except FrameError as error:
            log.warning("skipped %s: %s", paths[index], error)
    if not frames:
        raise EdgettaError(f"none of the images could be read, such as {paths[0]}")
    return np.stack(list(frames.values())), list(frames)
