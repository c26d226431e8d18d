"""imagezmq's wire format: a JSON header, and then a JPEG or raw BGR pixels."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import msgspec
import numpy as np
import zmq

from edgetta_edge.sources.base import POLL_S, Drops, Named
from edgetta_edge.sources.newest import newest
from edgetta_edge.sources.sockets import bind, open_socket
from edgetta_shared.errors import FrameError

log = logging.getLogger("edgetta.source")

type Socket = zmq.Socket[bytes]

_QUEUED = 64
_POLL_MS = int(1000 * POLL_S)
_STUCK_AFTER_S = 1.0


class _Header(msgspec.Struct):
    msg: object = ""
    dtype: Literal["uint8"] = "uint8"
    shape: tuple[Annotated[int, msgspec.Meta(gt=0)], ...] | None = None


def decode_frame(parts: list[bytes]) -> Named:
    try:
        header_json, body = parts
        header = msgspec.json.decode(header_json, type=_Header)
        name = str(header.msg)[:200]
        if header.shape is None:
            return name, body
        return name, np.frombuffer(body, np.uint8).reshape(header.shape)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise FrameError(f"not an imagezmq frame: {error}") from error


@contextlib.contextmanager
def receiving(source: str, insecure: bool, drops: Drops) -> Iterator[Iterator[Named]]:
    url = source.removeprefix("sub+")
    with open_socket(zmq.ROUTER if url == source else zmq.SUB, url, insecure, _QUEUED) as socket:
        if url == source:
            replier = _Replier(socket)
            log.info("waiting for frames on %s", bind(socket, url))
            yield _requests(socket, replier)
        else:
            socket.subscribe(b"")
            socket.connect(url)
            log.info("waiting for frames from %s", url)
            # ZeroMQ's own CONFLATE cannot keep a two-part message.
            with newest(partial(_publications, socket), drops) as messages:
                yield (frame for parts in messages for frame in _decoded(parts))


class _Replier:
    """Answers REQ senders from a ROUTER socket, which unlike REP can speak first.

    A sender whose frame went to a receiver that then died waits for its reply for ever. So one
    that connects and stays silent is sent a reply. If it was not waiting, it drops that.
    """

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        # libzmq numbers its peers in turn from a random start, so connect one to learn the start.
        socket.bind("inproc://first")
        with socket.context.socket(zmq.DEALER) as first:
            first.connect("inproc://first")
            first.send(b"")
            self._last_peer = int.from_bytes(socket.recv_multipart()[0])
        self._joins = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._silent: dict[bytes, float] = {}

    def reply(self, peer: bytes) -> None:
        self._note_joins()
        self._silent.pop(peer, None)
        self._socket.send_multipart([peer, b"", b"OK"])

    def free_the_stuck(self) -> None:
        self._note_joins()
        for peer, joined_s in list(self._silent.items()):
            if time.monotonic() - joined_s > _STUCK_AFTER_S:
                self.reply(peer)

    def _note_joins(self) -> None:
        while self._joins.poll(0):
            self._joins.recv_multipart()
            self._last_peer = (self._last_peer + 1) % 2**32
            self._silent[self._last_peer.to_bytes(5)] = time.monotonic()


def _requests(socket: Socket, replier: _Replier) -> Iterator[Named]:
    """Each sender waits for its reply, so none gets ahead and no frame is dropped."""
    while True:
        if socket.poll(_POLL_MS):
            peer, *parts = socket.recv_multipart()
            replier.reply(peer)
            yield from _decoded(parts[1:])
        replier.free_the_stuck()


def _publications(socket: Socket, closing: threading.Event) -> Iterator[list[bytes]]:
    while not closing.is_set():
        if socket.poll(_POLL_MS):
            yield socket.recv_multipart()


def _decoded(parts: list[bytes]) -> Iterator[Named]:
    try:
        yield decode_frame(parts)
    except FrameError as error:
        log.warning("skipped a message: %s", error)
