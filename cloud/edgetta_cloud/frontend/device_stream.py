"""One device's open stream: its messages go to the group's host, and the news comes back."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from edgetta_cloud.hosting.host import Host
from edgetta_cloud.hosting.session import Session, credit_window
from edgetta_cloud.security.access import Caller, Context
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.errors import EdgettaError, MessageError, UnavailableError
from edgetta_shared.protocol import messages as m
from edgetta_shared.protocol.wire import Wire, size_bytes

log = logging.getLogger("edgetta.server")

MAX_MESSAGES_PER_S = 1000
_WRITE_TIMEOUT_S = 120.0


@dataclass
class Pressure:
    """Of all the streams of a front end."""

    sessions: int = 0
    backlog: int = 0


class DeviceStream:
    def __init__(
        self, hello: m.Hello, host: Host, wire: Wire, context: Context, pressure: Pressure
    ) -> None:
        self._hello, self._host, self._wire = hello, host, wire
        self._context, self._pressure = context, pressure
        self._session = Session(hello)
        self._news = m.Checkpoint(version=hello.version)
        self._overruled: m.Overruled | None = None
        self._uploads: set[asyncio.Task[object]] = set()
        self._wake = asyncio.Event()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._bytes_up = self._bytes_down = 0

    def end(self, error: BaseException | None = None) -> None:
        if self._ended.done():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def run(self, requests: AsyncIterator[pb.Up], caller: Caller) -> None:
        hello = self._hello
        self._overruled = await self._host.handle(hello.group, hello.device, hello)
        log.info("%s joined the group %s", hello.device, hello.group)
        self._pressure.sessions += 1
        parts = (self._write_all(), self._read_all(requests), self._watch(), caller.until_revoked())
        tasks = [asyncio.create_task(part) for part in parts]
        for task in tasks:
            task.add_done_callback(
                lambda done: None if done.cancelled() else self.end(done.exception())
            )
        try:
            await self._ended
        finally:
            self._pressure.sessions -= 1
            for unfinished in (*tasks, *self._uploads):
                unfinished.cancel()
            with contextlib.suppress(EdgettaError):
                await self._report(None)

    async def _read_all(self, requests: AsyncIterator[pb.Up]) -> None:
        group, device, due_s = self._hello.group, self._hello.device, 0.0
        async for request in requests:
            self._bytes_up += size_bytes(request)
            match message := self._wire.decode_up(request):
                case m.Hello():
                    raise MessageError("a stream has one hello")
                case m.Sample() | m.Moments():
                    self._start_upload(message)
                case m.Alarm():
                    self._overruled = await self._host.handle(group, device, message)
                case m.Ready():
                    self._session.ready = True
                case m.Report():
                    await self._report(message)
                case m.Refusal(version, reason):
                    log.debug("%s dropped snapshot %d: %s", device, version, reason)
            self._wake.set()
            # A device that sends too fast is read more slowly, and TCP holds it back.
            due_s = max(due_s, time.monotonic() - 1) + 1 / MAX_MESSAGES_PER_S
            if (early_s := due_s - time.monotonic()) > 0:
                await asyncio.sleep(early_s)
        await asyncio.gather(*self._uploads)

    def _start_upload(self, upload: m.Upload) -> None:
        def on_done(task: asyncio.Task[object]) -> None:
            self._uploads.remove(task)
            self._pressure.backlog -= 1
            self._session.taken()
            self._wake.set()
            if not task.cancelled() and task.exception():
                self.end(task.exception())

        self._session.spend()
        self._pressure.backlog += 1
        task: asyncio.Task[object] = asyncio.create_task(
            self._host.handle(self._hello.group, self._hello.device, upload)
        )
        self._uploads.add(task)
        task.add_done_callback(on_done)

    async def _watch(self) -> None:
        version, frozen = self._hello.version, False
        while True:
            if news := await self._host.watch(self._hello.group, version, frozen):
                self._news, version, frozen = news, max(version, news.version), news.frozen
                self._wake.set()
                del news  # the snapshots of an idle group should not stay in memory

    async def _write_all(self) -> None:
        session = self._session
        await self._write(session.welcome(self._window()))
        while True:
            self._wake.clear()
            if overruled := self._overruled:
                self._overruled = None
                await self._write(overruled)
            while snapshot := session.next_snapshot(self._news):
                await self._write(snapshot)
            if not self._news.newer_than(session.version):
                self._news = m.Checkpoint(frozen=self._news.frozen)
            if credit := session.credit(self._window()):
                await self._write(credit)
            await self._wake.wait()

    def _window(self) -> int:
        pressure = self._pressure
        return 0 if self._news.frozen else credit_window(pressure.sessions, pressure.backlog)

    async def _write(self, message: m.Down) -> None:
        encoded = self._wire.encode_down(message)
        self._bytes_down += size_bytes(encoded)
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT_S):
                await self._context.write(encoded)
        except TimeoutError as error:
            raise UnavailableError("the device has stopped reading its stream") from error

    async def _report(self, report: m.Report | None) -> None:
        counts, self._bytes_up, self._bytes_down = (self._bytes_up, self._bytes_down), 0, 0
        await self._host.report(self._hello.group, self._hello.device, report, *counts)
