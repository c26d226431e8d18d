"""Whether a JPEG holds its picture and nothing else, so that it may be uploaded as it came."""

import io

from PIL import Image, JpegImagePlugin

from edgetta_shared.errors import FrameError
from edgetta_shared.frames.images import decoding, open_image

_START_OF_SCAN, _END = b"\xff\xda", b"\xff\xd9"


def is_bare_jpeg(data: bytes) -> bool:
    """True only for libjpeg's plain header, one scan with no spare bytes, and the end marker."""
    try:
        with decoding():
            image = open_image(data)
            if not isinstance(image, JpegImagePlugin.JpegImageFile) or not _fills_its_blocks(image):
                return False
            header = _plain_header(image)
            scan = data[len(header) : -len(_END)].replace(b"\xff\0", b"\xff")
            if image.mode == "CMYK" or not scan or data != _joined(header, scan):
                return False
            # A decoder stops at the last block, so changing a spare last byte changes no pixel.
            changed = _joined(header, scan[:-1] + bytes([scan[-1] ^ 0x80]))
            return image.tobytes() != open_image(changed).tobytes()
    except FrameError:
        return False


def _fills_its_blocks(image: JpegImagePlugin.JpegImageFile) -> bool:
    """A block that overhangs the edge may keep pixels that a lossless crop took away."""
    return all(
        image.width % (8 * across) == image.height % (8 * down) == 0
        for _, across, down, _ in image.layer
    )


def _plain_header(image: JpegImagePlugin.JpegImageFile) -> bytes:
    """What libjpeg writes before the scan, given only the image's size, sampling and quality."""
    blank, buffer = Image.new(image.mode, image.size), io.BytesIO()
    blank.save(
        buffer, "JPEG", qtables=image.quantization, subsampling=JpegImagePlugin.get_sampling(image)
    )
    data = buffer.getvalue()
    start = data.rindex(_START_OF_SCAN) + len(_START_OF_SCAN)
    return data[: start + int.from_bytes(data[start : start + 2])]


def _joined(header: bytes, scan: bytes) -> bytes:
    """Each 0xFF of the scan is escaped, so the result has no marker between header and end."""
    return header + scan.replace(b"\xff", b"\xff\0") + _END
