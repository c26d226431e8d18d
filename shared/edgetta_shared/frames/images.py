"""Finding and opening image files."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgetta_shared.errors import EdgettaError, FrameError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20

_SYSTEM_FOLDERS = {"__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN"}
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"}


def list_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, in name order, without hidden files and folders."""
    if not folder.is_dir():
        raise EdgettaError(f"{folder} is not a folder")
    found = list(_walk(folder, frozenset()))
    if not found:
        raise EdgettaError(f"{folder} holds no JPEG, PNG, WebP, BMP or TIFF images")
    return sorted(found)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _walk(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in parents:  # a link that leads back up
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in _SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            yield from _walk(path, parents | {real})
        elif is_image(path):
            yield path


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FrameError(f"the file is over {MAX_FILE_BYTES // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise FrameError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def decoding() -> Iterator[None]:
    """Pillow decodes lazily, so any use of an image can find it damaged."""
    try:
        yield
    except UnidentifiedImageError as error:
        raise FrameError("not a JPEG, PNG, WebP, BMP or TIFF image") from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        TypeError,
        LookupError,
        ArithmeticError,
        struct.error,
        Image.DecompressionBombError,
    ) as error:
        raise FrameError(f"cannot decode the image: {error}") from error


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > max_pixels:
        raise FrameError(
            f"the image is {image.width} x {image.height}; the limit is {max_pixels:,} pixels"
        )
    return image


def plain_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits deep, and on white if transparent."""
    if (image.format != "JPEG" or image.info.keys() & {"exif", "xmp"}) and image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey, and does not scale it.
        image = Image.fromarray((np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
