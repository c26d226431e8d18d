"""Video files, webcams and RTSP cameras, through PyAV."""

import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from edgetta_edge.sources.base import POLL_S, Drops, Named
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.images import MAX_PIXELS
from edgetta_shared.frames.preprocessing import ImageLike

log = logging.getLogger("edgetta.source")

_TIMEOUT_S = 5.0
_RETRY_S = 1.0


@contextmanager
def playing(path: Path) -> Iterator[Iterator[Named]]:
    """Every frame of a file. It may not lead to the network, as a playlist could."""
    try:
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise EdgettaError(f"{path} is not an image or a video: {error.strerror}") from error
    with container:
        if not container.streams.video:
            raise EdgettaError(f"{path} holds no video")
        frames = enumerate(_decoded(container, path.name))
        yield ((f"{path.name}#{index}", _upright(frame)) for index, frame in frames)


class Camera:
    """The newest frame of a live stream, which a thread reads and, when it breaks, opens again."""

    def __init__(self, source: str, drops: Drops) -> None:
        self._source, self._drops = source, drops
        # A camera's password is in its URL, before the host or in the query.
        self._name = re.sub(r"//.*@", "//", source).partition("?")[0]
        self._newest: av.VideoFrame | None = None
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgetta-camera", daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Named]:
        while self._thread.is_alive():
            with self._changed:
                self._changed.wait_for(lambda: self._newest is not None, POLL_S)
                frame, self._newest = self._newest, None
            if frame is not None:
                yield self._name, _upright(frame)
        raise EdgettaError(f"cannot read {self._name}")

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_TIMEOUT_S)

    def _run(self) -> None:
        complaint = ""
        while not self._closing.is_set():
            reason = "the stream has ended"
            try:
                with self._open() as container:
                    for frame in _decoded(container, self._name):
                        if self._closing.is_set():
                            return
                        complaint = ""
                        self._offer(frame)
            except av.FFmpegError as error:
                reason = str(error.strerror)
            if reason != complaint:
                log.warning("no frames from %s (%s); retrying", self._name, reason)
            complaint = reason
            self._closing.wait(_RETRY_S)

    def _offer(self, frame: av.VideoFrame) -> None:
        with self._changed:
            self._drops.frames += self._newest is not None
            self._newest = frame
            self._changed.notify()

    def _open(self) -> InputContainer:
        if self._source.startswith("rtsp"):
            return av.open(self._source, options={"rtsp_transport": "tcp"}, timeout=_TIMEOUT_S)
        name = self._source.removeprefix("webcam:")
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
    """A phone stores its video as the sensor saw it, with a note of how it was held."""
    pixels = frame.to_ndarray(format="bgr24").astype(np.uint8, copy=False)
    return np.rot90(pixels, round(frame.rotation / 90))
