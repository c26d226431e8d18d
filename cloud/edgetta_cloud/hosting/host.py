"""A core on an event loop, with a thread for its work. Under Ray, each actor has one."""

import asyncio
import contextlib
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import psutil

from edgetta_cloud.hosting import commands
from edgetta_cloud.hosting.core import TIDY_EVERY_S, Core
from edgetta_cloud.hosting.session import Session
from edgetta_cloud.hosting.status import GroupKey, History, HostStatus
from edgetta_cloud.hosting.work import Job
from edgetta_shared.errors import UnavailableError
from edgetta_shared.protocol.messages import Down, Hello, Snapshot, Up

_POLL_S = 20.0


class Host:
    """Arguments and results are plain values, so that a front end can call it through Ray."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self._sessions: dict[str, Session] = {}
        self._wake, self._is_stopping = asyncio.Event(), False
        core.work.wake = self._wake.set

    async def run(self) -> None:
        """Run jobs until `stop`, then store every group. A GPU error raises `DeviceLostError`."""
        loop, core = asyncio.get_running_loop(), self.core
        tidying = asyncio.create_task(self._tidy())
        try:
            with ThreadPoolExecutor(1, "edgetta-learner") as thread:
                while (jobs := core.work.take()) or not self._is_stopping:
                    if jobs:
                        await loop.run_in_executor(thread, _run_all, jobs)
                        core.finish(jobs)
                    else:
                        self._wake.clear()
                        await self._wake.wait()
        finally:
            tidying.cancel()

    def stop(self) -> None:
        self._is_stopping = True
        self.core.tidy(is_stopping=True)
        self._wake.set()

    async def open(self, hello: Hello) -> str:
        """Return the stream's ticket, which the other calls take."""
        self._sessions[ticket := secrets.token_hex(8)] = self.core.open(hello)
        return ticket

    async def receive(self, ticket: str, message: Up | None, size_bytes: int) -> None:
        """Pass on a device's message. None means that the device has finished sending."""
        session = self._session(ticket)
        if message:
            self.core.receive(session, message, size_bytes)
        else:
            session.is_leaving = True
            session.wake()

    async def replies(self, ticket: str, sent_bytes: int) -> list[Down] | None:
        """As `Core.replies`, but it waits a while for there to be some."""
        session, woken = self._session(ticket), asyncio.Event()
        session.wake = woken.set
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_S):
                while (replies := self.core.replies(session, sent_bytes)) == []:
                    woken.clear()
                    sent_bytes = 0
                    await woken.wait()
                return replies
        return []

    async def close(self, ticket: str) -> None:
        if session := self._sessions.pop(ticket, None):
            self.core.close(session)

    async def status(self, key: GroupKey | None = None) -> HostStatus:
        return HostStatus(self.core.status(key), psutil.Process().memory_info().rss, os.getpid())

    async def history(self, key: GroupKey) -> History:
        group = self.core.known(key)
        states = await asyncio.to_thread(commands.stored_states, group)
        return History(key.name, states, group.decisions())

    async def snapshot(self, key: GroupKey, version: int) -> Snapshot | None:
        return await asyncio.to_thread(commands.stored_snapshot, self.core.known(key), version)

    async def command(self, key: GroupKey, action: str, version: int, operator: str) -> None:
        group = self.core.known(key)
        await self._do(Job(group, partial(commands.carry_out, group, action, version, operator)))

    async def forget(self, key: GroupKey) -> None:
        await self._do(self.core.forget(key))

    async def _do(self, job: Job[None]) -> None:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        job.on_result, job.on_error = done.set_result, done.set_exception
        self.core.work.add(job)
        await asyncio.shield(done)

    def _session(self, ticket: str) -> Session:
        if ticket not in self._sessions:
            raise UnavailableError("the learner has restarted, or has given this stream up")
        return self._sessions[ticket]

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_EVERY_S)
            # A session whose front end died never comes to `close`.
            self._sessions = {
                key: each for key, each in self._sessions.items() if not each.is_closed
            }
            self.core.tidy()


def _run_all(jobs: list[Job[Any]]) -> None:
    for job in jobs:
        job.run()
