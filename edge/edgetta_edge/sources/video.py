"""Video files, webcams and RTSP cameras, through PyAV."""

import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from edgetta_edge.sources.base import Drops, Named
from edgetta_edge.sources.newest import newest
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.images import MAX_PIXELS
from edgetta_shared.frames.preprocessing import ImageLike

log = logging.getLogger("edgetta.source")

_TIMEOUT_S = 5.0
_RETRY_S = 1.0


@contextmanager
def playing(path: Path) -> Iterator[Iterator[Named]]:
    """Every frame of a file. Network access is blocked, since a playlist could ask for it."""
    try:
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise EdgettaError(f"{path} is not an image or a video: {error.strerror}") from error
    with container:
        if not container.streams.video:
            raise EdgettaError(f"{path} holds no video")
        frames = enumerate(_decoded(container, path.name))
        yield ((f"{path.name}#{index}", _upright(frame)) for index, frame in frames)


@contextmanager
def watching(source: str, drops: Drops) -> Iterator[Iterator[Named]]:
    """The newest frame of a live stream, which is opened again when it breaks."""
    # A camera's password is in its URL, before the host or in the query.
    name = re.sub(r"//.*@", "//", source).partition("?")[0]
    with newest(partial(_live, source, name), drops) as frames:
        yield ((name, _upright(frame)) for frame in frames)


def _live(source: str, name: str, closing: threading.Event) -> Iterator[av.VideoFrame]:
    complaint = ""
    while not closing.is_set():
        reason = "the stream has ended"
        try:
            with _open_camera(source) as container:
                for frame in _decoded(container, name):
                    if closing.is_set():
                        return
                    complaint = ""
                    yield frame
        except av.FFmpegError as error:
            reason = str(error.strerror)
        if reason != complaint:
            log.warning("no frames from %s (%s); retrying", name, reason)
        complaint = reason
        closing.wait(_RETRY_S)


def _open_camera(source: str) -> InputContainer:
    if source.startswith("rtsp"):
        return av.open(source, options={"rtsp_transport": "tcp"}, timeout=_TIMEOUT_S)
    name = source.removeprefix("webcam:")
    if sys.platform == "darwin":
        return av.open(name, format="avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":
        return av.open(f"video={name}", format="dshow")
    return av.open(f"/dev/video{name}" if name.isdecimal() else name, format="v4l2")


def _decoded(container: InputContainer, name: str) -> Iterator[av.VideoFrame]:
    for stream in container.streams.video[:1]:
        if stream.codec_context is None:
            raise EdgettaError(f"{name} is in a video format that cannot be decoded")
        stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
        try:
            for packet in container.demux(stream):
                try:
                    yield from packet.decode()
                except av.FFmpegError as error:
                    log.warning("skipped a damaged frame of %s: %s", name, error.strerror)
        except av.FFmpegError as error:
            log.warning("%s broke off: %s", name, error.strerror)


def _upright(frame: av.VideoFrame) -> ImageLike:
    """A phone stores its video as the sensor saw it, with a matrix that turns or mirrors it."""
    pixels = frame.to_ndarray(format="bgr24").astype(np.uint8, copy=False)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    # The stored point (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
