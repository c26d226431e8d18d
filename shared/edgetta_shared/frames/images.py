"""Finding and opening image files."""

import io
import logging
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgetta_shared.errors import EdgettaError, FrameError

log = logging.getLogger("edgetta.images")

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20

_SYSTEM_FOLDERS = {"__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN"}
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
}
_KINDS = "JPEG, PNG, WebP, BMP, TIFF, GIF, PPM or AVIF"
_SUFFIXES = {suffix for suffixes in _FORMATS.values() for suffix in suffixes}
# Labels and notes often lie beside images, so they are left out without a warning.
_NOTE_SUFFIXES = {".csv", ".tsv", ".txt", ".md", ".json", ".xml", ".xmp", ".yaml", ".db", ".ini"}


def list_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, with shot2 before shot10, and without hidden ones."""
    import natsort  # slow to import, and a device on a camera never needs it

    try:
        files = natsort.natsorted(sorted(_walk(folder, frozenset())), alg=natsort.ns.PATH)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise EdgettaError(f"{error.filename} is not a folder") from error
    except OSError as error:
        raise EdgettaError(f"cannot read {error.filename}: {error.strerror}") from error
    found = list(filter(is_image, files))
    if not found:
        raise EdgettaError(f"{folder} holds no {_KINDS} images")
    known = _SUFFIXES | _NOTE_SUFFIXES
    if others := [path for path in files if path.suffix.lower() not in known]:
        examples = ", ".join(map(str, {path.suffix.lower(): path for path in others}.values()))
        log.warning(
            "left out %d file(s) not named as %s, such as %.500s", len(others), _KINDS, examples
        )
    return found


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _walk(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in parents:  # a link that leads back up
        return
    # An entry's `is_dir` raises a permission error, which a path's hides.
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, parents | {real})
        else:
            yield folder / entry.name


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
        raise FrameError(f"not a {_KINDS} image") from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        TypeError,
        LookupError,
        ArithmeticError,
        RuntimeError,
        struct.error,
        Image.DecompressionBombError,
    ) as error:
        raise FrameError(f"cannot decode the image: {error}") from error


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=tuple(_FORMATS))
    except UnidentifiedImageError as error:
        if data.startswith((b"II*\0", b"MM\0*")):
            raise FrameError(
                "the TIFF is damaged, or has samples that cannot be read, such as 32-bit colour; "
                "save it with 8 or 16 bits"
            ) from error
        raise
    if image.width * image.height > max_pixels:
        raise FrameError(
            f"the image is {image.width} x {image.height}; the limit is {max_pixels:,} pixels"
        )
    return image


def plain_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits deep, and on white if transparent."""
    white_level = _white_level(image) if image.mode.startswith(("I", "F")) else None
    if (image.format != "JPEG" or image.info.keys() & {"exif", "xmp"}) and image.getexif():
        image = ImageOps.exif_transpose(image)
    if white_level:  # Pillow's own conversion clips deep grey, and does not scale it
        levels = np.asarray(image, np.float32) * (256 / white_level)
        image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _white_level(image: Image.Image) -> int:
    """The value of white in a deep grey image. At 32 bits, it is inferred from the values."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        tags = image.getexif() if image.format == "TIFF" else Image.Exif()
        return 1 << int(tags.get(ExifTags.Base.BitsPerSample, 16))
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode == "F" and low >= 0 and high <= 1:
        return 1
    if low >= 0 and (high < 2**8 or 2**12 <= high < 2**16) and (values == values.round()).all():
        return 2**8 if high < 2**8 else 2**16
    raise FrameError(
        f"the image's {'float' if image.mode == 'F' else 'integer'} values run from {low:g} to "
        f"{high:g}, which does not say what is black and white; save it with 8 or 16 unsigned "
        "bits, or as floats from 0 to 1"
    )
