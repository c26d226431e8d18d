"""The device's gRPC stream, on threads of its own. It reconnects for as long as it is open."""

import logging
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import grpc

from edgetta_edge.link.flow_control import FlowControl
from edgetta_edge.results import Traffic
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.protocol.messages import REPORT_EVERY_S, Hello, Report
from edgetta_shared.protocol.transport import LONGEST_PATIENCE_S, Endpoint

log = logging.getLogger("edgetta.link")

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 2.0
_REFUSED_RETRY_S = 5.0
_REFUSALS = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)
_FLUSH_TIMEOUT_S = 1.0
_POLL_S = 0.5
# With a ping every 2 s, a link that has gone silent is given up within 6 s.
_FIRST_PATIENCE_S = 4.0
_NEXT_ATTEMPT_S = 4.0
_PROBE = "/grpc.health.v1.Health/Check"


def retry_waits() -> Iterator[float]:
    """Growing waits between attempts, jittered so that a fleet does not reconnect all at once."""
    longest_s = _FIRST_RETRY_S
    while True:
        yield longest_s * random.uniform(0.5, 1)
        longest_s = min(2 * longest_s, _LONGEST_RETRY_S)


class GrpcStream:
    def __init__(
        self,
        endpoint: Endpoint,
        flow: FlowControl,
        hello: Callable[[], Hello],
        report: Callable[[], Report],
        on_mismatch: Callable[[], None],
    ) -> None:
        """The three functions are called on the link's threads."""
        self._endpoint, self._flow = endpoint, flow
        self._hello, self._report, self._on_mismatch = hello, report, on_mismatch
        self._socket: grpc.Channel | None = None
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._patience_s = _FIRST_PATIENCE_S
        self._closing = threading.Event()
        self._complaint = ""
        self.connected = False
        self._thread = threading.Thread(target=self._run, name="edgetta-link", daemon=True)

    def open(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._finished.put(None)
        self._flow.wake()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_FLUSH_TIMEOUT_S)
        if socket := self._socket:
            socket.close()

    def _run(self) -> None:
        waits = retry_waits()
        while not self._closing.is_set():
            if self._flow.is_exhausted():
                self._complain("the day's budget of bytes is spent")
                self._flow.budget.book()
                self._closing.wait(_REFUSED_RETRY_S)
                continue
            began_s, status = time.monotonic(), self._converse()
            if status is grpc.StatusCode.FAILED_PRECONDITION:
                self._on_mismatch()
            if self._flow.welcomed and time.monotonic() - began_s > _LONGEST_RETRY_S:
                waits = retry_waits()
            self._closing.wait(next(waits) + _REFUSED_RETRY_S * (status in _REFUSALS))

    def _converse(self) -> grpc.StatusCode:
        wake, ended = threading.Event(), threading.Event()
        self._flow.wake = wake.set
        heard_s, before, sockets = 0.0, replace(self._flow.traffic), ExitStack()
        try:
            socket = self._socket = sockets.enter_context(self._connect())
            self._flow.begin(self._hello)
            for down in EdgettaStub(socket).Adapt(self._requests(wake, ended)):
                heard_s = time.monotonic()
                self._flow.take(down)
                if not self.connected:
                    self.connected, self._complaint = True, ""
                    log.info("connected to %s", self._endpoint.address)
            if not self._flow.is_exhausted():
                self._complain("the server ended the stream")
        except grpc.RpcError as error:
            self._complain(self._endpoint.describe(error))
            if "ping timeout" in str(error.details()) and self._is_thin(heard_s, before):
                self._patience_s = min(2 * self._patience_s, LONGEST_PATIENCE_S)
            return error.code()
        except ValueError:  # gRPC raises this for a closed channel
            if not self._closing.is_set():
                raise
        finally:
            self.connected = False
            self._flow.end()
            ended.set()
            wake.set()
            sockets.close()
        return grpc.StatusCode.OK

    def _connect(self) -> grpc.Channel:
        """The first channel that the server answers on. Raises `RpcError` if one fails first.

        Attempts overlap, so that a lost one does not delay the next, and a slow one can still
        succeed. Each has a new channel, so that gRPC looks the name up again and forgets its
        back-off.
        """
        attempts: dict[object, grpc.Channel] = {}
        finished = self._finished = queue.SimpleQueue()
        try:
            while not self._closing.is_set():
                channel = self._endpoint.channel(self._patience_s)
                ask: Any = channel.unary_unary(_PROBE)
                attempts[probe := ask.future(b"")] = channel
                probe.add_done_callback(finished.put)
                with suppress(queue.Empty):
                    if first := finished.get(timeout=_NEXT_ATTEMPT_S):
                        if first.code() is grpc.StatusCode.UNAVAILABLE:
                            raise first
                        return attempts.pop(first)
            raise ValueError("the link is closed")
        finally:
            for channel in attempts.values():
                channel.close()

    def _is_thin(self, heard_s: float, before: Traffic) -> bool:
        """Whether the ping was only stuck behind our own uploads, on a link that is alive."""
        now = self._flow.traffic
        none_arrived = now.uploads_taken == before.uploads_taken
        return time.monotonic() - heard_s < 0.8 * self._patience_s or (
            none_arrived and now.uploaded_frames > before.uploaded_frames
        )

    def _requests(self, wake: threading.Event, ended: threading.Event) -> Iterator[pb.Up]:
        flow, report_s = self._flow, 0.0
        while not ended.is_set():
            wake.clear()
            leaving = self._closing.is_set() or flow.is_exhausted()
            if flow.welcomed and (leaving or time.monotonic() >= report_s):
                report_s = time.monotonic() + REPORT_EVERY_S
                flow.send(self._report())
            while not ended.is_set() and (up := flow.next_up()):
                flow.budget.book()
                yield up
            if leaving:
                return
            wake.wait(_POLL_S)

    def _complain(self, reason: str) -> None:
        if reason != self._complaint and not self._closing.is_set():
            address = self._endpoint.address
            log.warning("no link to %s (%s); adapting alone and retrying", address, reason)
        self._complaint = reason
