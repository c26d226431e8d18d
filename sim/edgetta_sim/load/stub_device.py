"""A stub device: the real protocol and real frames, with no model. Thousands share one thread."""

import asyncio
import contextlib
import time
from typing import Any

import grpc

from edgetta_edge.link.flow_control import FlowControl
from edgetta_edge.link.grpc_stream import retry_waits
from edgetta_edge.link.interface import Selected
from edgetta_edge.link.versions import Versions
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol.messages import REPORT_EVERY_S, Report, Snapshot
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.signals.condition import Condition


class StubDevice:
    def __init__(self, endpoint: Endpoint, bundle: Bundle, name: str, group: str) -> None:
        self._endpoint, self._identity = endpoint, (bundle.fingerprint, name, group)
        self.group, self.flow, self.versions = group, FlowControl(bundle), Versions()
        self.connected = False
        self.offered = self.held_back = self.snapshots = self.streams_lost = 0
        self.waits_s: list[float] = []
        self._waiting_since: float | None = None
        self._wake = asyncio.Event()
        self.flow.wake = self._wake.set

    def offer(self, frame: Frame, condition: Condition) -> None:
        self.offered += 1
        if self.flow.has_credit():
            self.flow.send(Selected(self.versions.generation, condition, frame))
            self._waiting_since = self._waiting_since or time.monotonic()
        else:
            self.held_back += 1

    async def run(self) -> None:
        waits = retry_waits()
        async with self._endpoint.aio_channel() as socket:
            while True:
                with contextlib.suppress(grpc.RpcError):
                    await self._converse(EdgettaStub(socket).Adapt())
                if self.connected:
                    self.connected, self.streams_lost = False, self.streams_lost + 1
                    waits = retry_waits()
                await asyncio.sleep(next(waits))

    async def _converse(self, call: grpc.aio.StreamStreamCall[Any, Any]) -> None:
        self.flow.begin(lambda: self.versions.hello(*self._identity))
        writer = asyncio.create_task(self._write_all(call))
        try:
            async for down in call:
                self.connected = True
                self.flow.take(down)
                for news in self.flow.receive():
                    if isinstance(news, Snapshot):
                        self._accept(news)
        finally:
            writer.cancel()
            self.flow.end()

    async def _write_all(self, call: grpc.aio.StreamStreamCall[Any, Any]) -> None:
        report_s = time.monotonic() + REPORT_EVERY_S
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                self._wake.clear()
                while up := self.flow.next_up():
                    await call.write(up)
                try:
                    async with asyncio.timeout(report_s - time.monotonic()):
                        await self._wake.wait()
                except TimeoutError:
                    report_s = time.monotonic() + REPORT_EVERY_S
                    self.flow.send(Report(self.offered, self.versions.version))

    def _accept(self, snapshot: Snapshot) -> None:
        self.versions = self.versions.accepting(snapshot)
        self.snapshots += 1
        if self._waiting_since:
            self.waits_s.append(time.monotonic() - self._waiting_since)
        self._waiting_since = None
