"""A frame as a camera would hand it over."""

import io

from PIL import Image

from edgetta_shared.arrays import Pixels

QUALITY = 85


def jpeg(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=QUALITY)
    return buffer.getvalue()
