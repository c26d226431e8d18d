"""A stream of frames, planned as shots and then encoded once for all the runs."""

import copy
import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np
from PIL import Image

from edgetta_cloud.data.dataset import Item
from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.frames import images
from edgetta_shared.frames.preprocessing import Frame, Preprocessing
from edgetta_shared.model.runtime import AnswerModel
from edgetta_sim.progress import progress
from edgetta_sim.streams.jpeg import jpeg

log = logging.getLogger("edgetta.sim")

MAX_FRAMES = 1_000_000

Blank = Literal["black", "white", "noise"]


class Effect(Protocol):
    def apply(self, pixels: Pixels, seed: int) -> Pixels: ...


@dataclass(frozen=True)
class Shot:
    """The plan for one frame."""

    segment: str
    item: Item
    corruptions: tuple[Effect, ...]
    seed: int
    jitter: float = 0.0
    """First crop away this share of each side, at random."""
    flip: bool = False
    """When cropping, also mirror it half of the time."""
    blank: Blank | None = None
    """Show a black, white or noise frame in place of the image."""
    lossless: bool = False
    """Give the device the exact pixels, and not a JPEG of them."""


@dataclass(frozen=True)
class Studio:
    """Makes frames at the model's size, and knows their true classes."""

    preprocessing: Preprocessing
    """For the clean images. One that already has the model's size is taken as it is."""
    frozen: AnswerModel

    def shoot(self, shot: Shot) -> tuple[Pixels, int]:
        """The frame and its label. Without one, the frozen model's clean answer stands in."""
        frame, label = self._make(shot)
        return frame.pixels, label

    def encoded(self, shot: Shot) -> tuple[bytes, int]:
        frame, label = self._make(shot)
        return frame.encode() if shot.lossless else jpeg(frame.pixels), label

    def _make(self, shot: Shot) -> tuple[Frame, int]:
        clean = self._clean(shot.item)
        pixels, label = clean.pixels, shot.item.label
        if label is None:
            label = int(self.frozen.logits(pixels).argmax())
        if shot.blank:
            low, high = {"black": (0, 1), "white": (255, 256), "noise": (0, 256)}[shot.blank]
            pixels = np.random.default_rng(shot.seed).integers(low, high, pixels.shape, np.uint8)
        if shot.jitter:
            pixels = _jittered(pixels, shot)
        for corruption in shot.corruptions:
            pixels = corruption.apply(pixels, shot.seed)
        return clean if pixels is clean.pixels else Frame(pixels), label

    def _clean(self, item: Item) -> Frame:
        preprocessing, data = self.preprocessing, images.read_file(item.path)
        with images.decoding():
            if images.open_image(data).size == (preprocessing.width, preprocessing.height):
                preprocessing = copy.replace(preprocessing, crop_fraction=1.0)
        frame = preprocessing.frame(data)
        # The stream's readers do not crop, so the file cannot stand for a cropped frame.
        return frame if preprocessing.crop_fraction == 1 else Frame(frame.pixels)


class Stream:
    """The frames lie in a temporary file, so a long stream takes little memory."""

    def __init__(self, shots: Sequence[Shot], studio: Studio) -> None:
        self.segments: list[str] = []
        self.labels: list[int] = []
        self.sizes: list[int] = []
        self.labelled = all(shot.item.label is not None for shot in shots)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        unreadable = set()
        for shot in progress(shots, "making frames"):
            try:
                image, label = studio.encoded(shot)
            except FrameError as error:
                if shot.item not in unreadable:
                    log.warning("skipped %s: %s", shot.item.path, error)
                unreadable.add(shot.item)
                continue
            self.segments.append(shot.segment)
            self.labels.append(label)
            self.sizes.append(self._file.write(image))
        if not self.labels:
            self._file.close()
            raise EdgettaError("none of the images could be read")

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[bytes]:
        """The images alone: this is all that a device or a learner is given."""
        offset = 0
        for size in self.sizes:
            self._file.seek(offset)
            offset += size
            yield self._file.read(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def _jittered(pixels: Pixels, shot: Shot) -> Pixels:
    (height, width, _), rng = pixels.shape, np.random.default_rng(shot.seed)
    left, top = rng.uniform(0, shot.jitter, 2) * (width, height)
    box = (left, top, left + width * (1 - shot.jitter), top + height * (1 - shot.jitter))
    view = np.asarray(Image.fromarray(pixels).resize((width, height), box=box))
    return view[:, ::-1].copy() if shot.flip and rng.random() < 0.5 else view
