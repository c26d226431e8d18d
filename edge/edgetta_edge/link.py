"""The device's gRPC stream, on threads of its own. It reconnects for as long as it is open."""

import logging
import queue
import random
import threading
from collections import deque
from collections.abc import Callable, Iterator

import grpc

from edgetta_edge.port import Outgoing, costs_credit, encode_and_count
from edgetta_edge.records import Traffic
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.bundle import Bundle
from edgetta_shared.condition import MAX_CONDITIONS
from edgetta_shared.errors import MessageError
from edgetta_shared.messages import Ack, Alarm, Credit, Hello, Snapshot, Welcome
from edgetta_shared.transport import CHANNEL_OPTIONS
from edgetta_shared.wire import Wire, size_bytes

log = logging.getLogger("edgetta.link")

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 4.0
_FLUSH_TIMEOUT_S = 1.0
_MAX_QUEUED = 256


class _Stream:
    """One connection's queue and credit. Each counter has a single thread that writes it."""

    def __init__(self) -> None:
        self.outbox: queue.SimpleQueue[Outgoing | None] = queue.SimpleQueue()
        self.granted = 0
        self.spent = 0


class Link:
    def __init__(self, address: str, bundle: Bundle) -> None:
        self.traffic = Traffic()
        self._address = address
        self._wire = Wire(bundle)
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self._stream: _Stream | None = None
        # Snapshots are whole, so a device that falls behind may lose the older ones.
        self._inbox: deque[Snapshot] = deque(maxlen=2 * MAX_CONDITIONS)
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._complaint = ""

    def open(self, hello: Callable[[], Hello]) -> None:
        """Connect in the background. Each connection begins with a fresh `hello()`."""
        self._thread = threading.Thread(
            target=self._run, args=(hello,), name="edgetta-link", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if stream := self._stream:
            stream.outbox.put(None)
        if self._thread:
            self._thread.join(_FLUSH_TIMEOUT_S)
        self._channel.close()

    def has_credit(self) -> bool:
        stream = self._stream
        return bool(
            stream and stream.granted > stream.spent and stream.outbox.qsize() < _MAX_QUEUED // 2
        )

    def send(self, message: Outgoing) -> None:
        stream = self._stream
        if stream and (stream.outbox.qsize() < _MAX_QUEUED or isinstance(message, Alarm)):
            stream.spent += costs_credit(message)
            stream.outbox.put(message)

    def receive(self) -> Iterator[Snapshot]:
        while self._inbox:
            yield self._inbox.popleft()

    def _run(self, hello: Callable[[], Hello]) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._closing.is_set():
            # The stream exists before the hello is made, so an alarm is in one or the other.
            stream = self._stream = _Stream()
            try:
                for down in EdgettaStub(self._channel).Adapt(self._requests(hello(), stream)):
                    self._take(down, stream)
                self._complain("the server ended the stream")
            except grpc.RpcError as error:
                self._complain(describe(error))
            except ValueError:  # gRPC's word for a closed channel
                if not self._closing.is_set():
                    raise
            finally:
                self._stream = None
                stream.outbox.put(None)
            retry_s = _FIRST_RETRY_S if stream.granted else min(2 * retry_s, _LONGEST_RETRY_S)
            self._closing.wait(retry_s * random.uniform(0.5, 1))

    def _requests(self, hello: Hello, stream: _Stream) -> Iterator[pb.Up]:
        message: Outgoing | None = hello
        while message:
            yield encode_and_count(message, self._wire, self.traffic)
            message = stream.outbox.get()

    def _take(self, down: pb.Down, stream: _Stream) -> None:
        self.traffic.bytes_down += size_bytes(down)
        try:
            message = self._wire.decode_down(down)
        except MessageError as error:
            log.warning("dropped a message from the server: %s", error)
            if down.HasField("snapshot"):
                self.send(Ack(down.snapshot.version, str(error)))
            return
        match message:
            case Welcome(credit):
                stream.granted += credit
                self._complaint = ""
                log.info("connected to %s", self._address)
            case Credit(uploads):
                stream.granted += uploads
                self.traffic.uploads_taken += uploads
            case Snapshot():
                self._inbox.append(message)

    def _complain(self, reason: str) -> None:
        if reason != self._complaint and not self._closing.is_set():
            log.warning("no link to %s (%s); adapting alone and retrying", self._address, reason)
        self._complaint = reason


def describe(error: grpc.RpcError) -> str:
    if error.code() is grpc.StatusCode.UNAVAILABLE:
        return "the server is unavailable"
    return f"{error.code().name}: {error.details()}"
