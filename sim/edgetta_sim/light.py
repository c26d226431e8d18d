"""A light device: the real protocol and real frames, with no model. Thousands share one thread."""

import asyncio
import contextlib
import time
from typing import Any

import grpc

from edgetta_edge.channel import Channel
from edgetta_edge.ledger import Ledger
from edgetta_edge.link import retry_waits
from edgetta_edge.port import Selected
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.bundle import Bundle
from edgetta_shared.condition import Condition
from edgetta_shared.messages import REPORT_EVERY_S, Report, Snapshot
from edgetta_shared.preprocessing import Frame
from edgetta_shared.transport import Endpoint


class LightDevice:
    def __init__(self, endpoint: Endpoint, bundle: Bundle, name: str, group: str) -> None:
        self._endpoint, self._identity = endpoint, (bundle.fingerprint, name, group)
        self.group, self.channel, self.ledger = group, Channel(bundle), Ledger()
        self.connected = False
        self.offered = self.held_back = self.snapshots = self.streams_lost = 0
        self.waits_s: list[float] = []
        self._waiting_since: float | None = None
        self._wake = asyncio.Event()
        self.channel.wake = self._wake.set

    def offer(self, frame: Frame, condition: Condition) -> None:
        self.offered += 1
        if self.channel.has_credit():
            self.channel.send(Selected(self.ledger.generation, condition, frame))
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
        self.channel.begin(lambda: self.ledger.hello(*self._identity))
        writer = asyncio.create_task(self._write_all(call))
        try:
            async for down in call:
                self.connected = True
                self.channel.take(down)
                for news in self.channel.receive():
                    if isinstance(news, Snapshot):
                        self._accept(news)
        finally:
            writer.cancel()
            self.channel.end()

    async def _write_all(self, call: grpc.aio.StreamStreamCall[Any, Any]) -> None:
        report_s = time.monotonic() + REPORT_EVERY_S
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                self._wake.clear()
                while up := self.channel.next_up():
                    await call.write(up)
                try:
                    async with asyncio.timeout(report_s - time.monotonic()):
                        await self._wake.wait()
                except TimeoutError:
                    report_s = time.monotonic() + REPORT_EVERY_S
                    self.channel.send(Report(self.offered, self.ledger.version))

    def _accept(self, snapshot: Snapshot) -> None:
        self.ledger = self.ledger.accepting(snapshot)
        self.snapshots += 1
        if self._waiting_since:
            self.waits_s.append(time.monotonic() - self._waiting_since)
        self._waiting_since = None
