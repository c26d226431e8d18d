"""From an image to the pixels that the model sees, and from those to a sample."""

import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image

from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import FrameError
from edgetta_shared.frames import images
from edgetta_shared.frames.bare_jpeg import is_bare_jpeg
from edgetta_shared.signals.pixel_measures import MIN_SIDE

MAX_SIDE = 1024
MAX_SAMPLE_PIXELS = MAX_SIDE**2

type ImageLike = bytes | str | os.PathLike[str] | Image.Image | Pixels
_Side = Annotated[int, msgspec.Meta(ge=MIN_SIDE, le=MAX_SIDE)]


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Pixels
    """At the model's size."""
    original: bytes | None = None
    """The file that gave these pixels, where it is small and was neither resized nor cropped."""

    def encode(self) -> bytes:
        """The bytes to upload. They are lossless, as loss would change the shift being learned."""
        if self.original is not None and is_bare_jpeg(self.original):
            return self.original
        buffer = io.BytesIO()
        Image.fromarray(self.pixels).save(buffer, "WEBP", lossless=True, method=0, quality=0)
        return buffer.getvalue()


class Preprocessing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Take the middle `crop_fraction` of an image, at the model's size and shape.

    The graph itself subtracts `mean` and divides by `std`, so that frames stay 8 bits deep.
    """

    height: _Side
    width: _Side
    crop_fraction: Annotated[float, msgspec.Meta(gt=0, le=1)]
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"]
    mean: tuple[float, ...]
    std: tuple[Annotated[float, msgspec.Meta(gt=0)], ...]

    def frame(self, image: ImageLike, order: Literal["rgb", "bgr"] = "rgb") -> Frame:
        """`order` is that of an array's channels."""
        if order not in ("rgb", "bgr"):
            raise FrameError(f"the colour order is 'rgb' or 'bgr', not {order!r}")
        if isinstance(image, str | os.PathLike):
            image = images.read_file(Path(image))
        with images.decoding():
            if isinstance(image, bytes):
                return self._decode(image)
            if isinstance(image, np.ndarray):
                image = _from_array(image, order)
            if not isinstance(image, Image.Image):
                raise FrameError(
                    f"a frame is bytes, a path, a PIL image or an array, not {type(image).__name__}"
                )
            return Frame(self._fit(image))

    def sample_pixels(self, encoded: bytes) -> Pixels:
        """The inverse of `Frame.encode`. A 0.1.0 device may send a JPEG of another size."""
        # The header is read here, since merely opening a WebP allocates the size that it claims.
        sides = (self.width - 1 | (self.height - 1) << 14).to_bytes(4, "little")
        is_webp = encoded[8:16] == b"WEBPVP8L" and encoded[21:25] == sides
        if not (is_webp or encoded.startswith(b"\xff\xd8")):
            raise FrameError("a sample is a JPEG, or a lossless RGB WebP of the model's size")
        with images.decoding():
            image = images.open_image(encoded, MAX_SAMPLE_PIXELS)
            return np.asarray(image.convert("RGB")) if is_webp else self._fit(self._drafted(image))

    def _decode(self, data: bytes) -> Frame:
        image = images.open_image(data)
        # A lossless copy takes up to about half of the raw size, or 1 KiB if that is small.
        is_small = len(data) <= self.width * self.height * 3 // 2 + 1024
        reusable = is_small and self._takes_whole(image)
        return Frame(self._fit(self._drafted(image)), data if reusable else None)

    def _takes_whole(self, image: Image.Image) -> bool:
        return image.size == (self.width, self.height) and self.crop_fraction == 1

    def _drafted(self, image: Image.Image) -> Image.Image:
        """Let a large JPEG decode at a half, a quarter or an eighth of its size."""
        side = math.ceil(max(self.width, self.height) / self.crop_fraction)
        image.draft(None, (side, side))
        return image

    def _fit(self, image: Image.Image) -> Pixels:
        image = images.plain_rgb(image)
        if self._takes_whole(image):
            return np.asarray(image)
        scale = min(image.width / self.width, image.height / self.height) * self.crop_fraction
        left = max(0.0, (image.width - self.width * scale) / 2)
        top = max(0.0, (image.height - self.height * scale) / 2)
        box = (left, top, image.width - left, image.height - top)
        resample = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.width, self.height), resample, box, reducing_gap=2.0))


def _from_array(array: Pixels, order: str) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype != np.uint8 or not is_image or not array.size:
        raise FrameError(
            "an array must be uint8, with shape (height, width) or (height, width, 3 or 4); "
            f"this one is {array.dtype} with shape {array.shape}"
        )
    if order == "rgb" or array.ndim == 2:
        return Image.fromarray(array)
    mode, raw = ("RGB", "BGR") if array.shape[2] == 3 else ("RGBA", "BGRA")
    return Image.frombytes(mode, array.shape[1::-1], np.ascontiguousarray(array).data, "raw", raw)
