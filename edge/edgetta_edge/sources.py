"""Where frames come from."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
import zmq

from edgetta_shared.errors import EdgettaError
from edgetta_shared.images import MAX_FILE_BYTES, list_images
from edgetta_shared.preprocessing import ImageLike
from edgetta_shared.transport import check_address

log = logging.getLogger("edgetta.source")

_POLL_MS = 200

T = TypeVar("T")
Named = tuple[str, ImageLike]


@contextmanager
def open_source(source: str, insecure: bool) -> Iterator[Iterable[Named]]:
    if source.startswith("tcp://"):
        check_address(source.removeprefix("tcp://").replace("*", "0.0.0.0"), insecure)
        with zmq.Context() as context, context.socket(zmq.REP) as socket:
            socket.setsockopt(zmq.LINGER, 200)
            socket.setsockopt(zmq.RCVHWM, 2)
            socket.setsockopt(zmq.MAXMSGSIZE, MAX_FILE_BYTES)
            socket.setsockopt(zmq.IPV6, "[" in source)
            try:
                socket.bind(source.replace("//localhost:", "//127.0.0.1:"))
            except zmq.ZMQError as error:
                raise EdgettaError(f"cannot listen on {source}: {error.strerror}") from error
            log.info("waiting for frames on %s", socket.getsockopt_string(zmq.LAST_ENDPOINT))
            yield _imagezmq_frames(socket)
    else:
        folder = Path(source)
        yield [(path.relative_to(folder).as_posix(), path) for path in list_images(folder)]


def paced(items: Iterable[T], fps: float | None) -> Iterator[T]:
    """Yield every item, at most `fps` a second. Up to a second of lost time is made up."""
    due = time.monotonic()
    for item in items:
        if fps:
            now = time.monotonic()
            time.sleep(max(0.0, due - now))
            due = max(due, now - 1.0) + 1 / fps
        yield item


class _Header(msgspec.Struct):
    msg: object = ""
    dtype: Literal["uint8"] = "uint8"
    shape: tuple[Annotated[int, msgspec.Meta(gt=0)], ...] | None = None


def _imagezmq_frames(socket: "zmq.Socket[bytes]") -> Iterator[Named]:
    """imagezmq's REQ/REP format: a JSON header, and then a JPEG or raw BGR pixels."""
    while True:
        # An endless wait would sleep through a signal that came just before it began.
        if not socket.poll(_POLL_MS):
            continue
        parts = socket.recv_multipart()
        socket.send(b"OK")
        try:
            header_json, body = parts
            header = msgspec.json.decode(header_json, type=_Header)
            image: ImageLike = body
            if header.shape is not None:
                image = np.frombuffer(body, np.uint8).reshape(header.shape)
                if image.ndim == 3:
                    image = image[..., 2::-1]
        except (ValueError, msgspec.DecodeError) as error:
            log.warning("skipped a message that is not an imagezmq frame: %s", error)
        else:
            yield str(header.msg), image
