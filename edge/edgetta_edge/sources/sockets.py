"""ZeroMQ sockets, with limits on their queues and on the size of a message."""

from collections.abc import Iterator
from contextlib import contextmanager

import zmq

from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.images import MAX_FILE_BYTES
from edgetta_shared.protocol.transport import check_address


@contextmanager
def open_socket(kind: int, url: str, insecure: bool, queued: int) -> Iterator[zmq.Socket[bytes]]:
    """Not yet bound or connected. `queued` is how many messages may wait for each peer."""
    if not url.startswith("tcp://"):
        raise EdgettaError(f"{url!r} is not tcp://HOST:PORT")
    check_address(url.removeprefix("tcp://").replace("*", "0.0.0.0"), insecure)
    context = zmq.Context()
    try:
        socket = context.socket(kind)
        for option, value in (
            (zmq.RCVHWM, queued),
            (zmq.SNDHWM, queued),
            (zmq.MAXMSGSIZE, MAX_FILE_BYTES),
            (zmq.IPV6, "[" in url),
            # So that a peer which lost its power is noticed, and a subscriber connects again.
            (zmq.TCP_KEEPALIVE, 1),
            (zmq.TCP_KEEPALIVE_IDLE, 5),
            (zmq.TCP_KEEPALIVE_INTVL, 1),
            (zmq.TCP_KEEPALIVE_CNT, 3),
        ):
            socket.setsockopt(option, value)
        yield socket
    finally:
        context.destroy(linger=200)


def bind(socket: zmq.Socket[bytes], url: str) -> str:
    """Return the URL, with the real port in place of 0."""
    try:
        socket.bind(url.replace("//localhost:", "//127.0.0.1:"))
    except zmq.ZMQError as error:
        raise EdgettaError(f"cannot listen on {url}: {error.strerror}") from error
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)
