"""The groups that one process holds. A server has one host, or under Ray one in each actor."""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from edgetta_cloud.hosting.group import Group
from edgetta_cloud.hosting.learner_thread import LearnerThread
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.hosting.status import History, HostStatus, Stored
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner, Lesson
from edgetta_shared.errors import EdgettaError, LimitError
from edgetta_shared.protocol.messages import (
    REPORT_EVERY_S,
    Checkpoint,
    Decision,
    Hello,
    Overruled,
    Report,
    Snapshot,
    Upload,
)
from edgetta_shared.state.store import Shelf, stored_groups

STATES_KEPT = 12
_SILENCE_S = 12 * REPORT_EVERY_S
_WATCH_S = 20.0
_TIDY_EVERY_S = 2.0


class Host:
    def __init__(
        self,
        engine: Engine,
        state: Path,
        limits: Limits,
        lasting: bool = True,
        owns: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """A state that is not `lasting` is a scratch folder, from which absent groups go."""
        self._engine, self._state, self._limits, self._lasting = engine, state, limits, lasting
        self._worker = LearnerThread(engine.method.fresh)
        self.groups: dict[str, Group] = {}
        self._replay_bytes = limits.replay_mb * 10**6
        for name in filter(owns, stored_groups(state, engine.bundle)):
            group = self._add(name)
            group.announce(next(group.shelf.history(), Checkpoint()))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._worker.run(self.groups))
            while True:
                await asyncio.sleep(_TIDY_EVERY_S)
                self._tidy()

    async def handle(self, name: str, device: str, message: Lesson) -> Overruled | None:
        group, is_upload = self._group(name), isinstance(message, Upload)
        group.used_s = time.monotonic()

        def work(learner: Learner) -> Overruled | None:
            version = learner.checkpoint.version
            reply = learner.handle(device, message)
            if is_upload and self._worker.has_spare_time:
                learner.use_spare_time()
            if learner.checkpoint.version != version:
                learner.replay.trim(self._replay_bytes)
            return reply

        reply = await self._worker.submit(group, work, urgent=not is_upload)
        group.uploads += is_upload
        if isinstance(message, Hello):
            group.note_stream(device, +1)
        return reply

    async def report(
        self, name: str, device: str, report: Report | None, bytes_up: int, bytes_down: int
    ) -> None:
        """With the bytes since the last. Without a report, the device's stream has ended."""
        group = self._group(name)
        group.bytes_up += bytes_up
        group.bytes_down += bytes_down
        if report:
            group.note_report(device, report)
        else:
            group.note_stream(device, -1)

    async def watch(self, name: str, version: int, frozen: bool) -> Checkpoint | None:
        """The group's checkpoint, once it differs from what the caller has; None after a while."""
        group = self._group(name)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_S):
                while group.outline.version <= version and group.outline.frozen == frozen:
                    await group.changed.wait()
                if learner := group.learner:
                    return learner.checkpoint
                return await self._worker.submit(group, lambda learner: learner.checkpoint)
        return None

    async def status(self, name: str | None = None) -> HostStatus:
        groups = [self._known(name)] if name else self.groups.values()
        waiting = self._worker.scheduler.waiting
        statuses = [group.status(waiting(group.name), in_detail=bool(name)) for group in groups]
        return HostStatus(statuses, psutil.Process().memory_info().rss, os.getpid())

    async def history(self, name: str) -> History:
        group = self._known(name)
        states = {each.version: Stored.of(each) for each in reversed(await _stored(group))}
        return History(name, list(states.values()), group.decisions())

    async def snapshot(self, name: str, version: int) -> Snapshot | None:
        """The one with that version, or with 0 the newest. None if the group has the source."""
        stored = await _stored(self._known(name))
        if not version:
            return stored[0].snapshots[-1] if stored and stored[0].snapshots else None
        for snapshot in (each for checkpoint in stored for each in checkpoint.snapshots):
            if snapshot.version == version:
                return snapshot
        raise _not_kept(name, version)

    async def command(self, name: str, action: str, version: int, operator: str) -> None:
        group, reason = self._known(name), f"by {operator}"
        earlier = await _earlier(group, version) if action == "rollback" else None

        def work(learner: Learner) -> None:
            if earlier:
                learner.roll_back(earlier, f"to version {earlier.version}, {reason}")
            elif action == "reset":
                learner.reset(reason)
            else:
                frozen = action == "freeze"
                learner.publisher.record(Decision("freeze" if frozen else "resume", reason), frozen)

        await self._worker.submit(group, work)

    def _known(self, name: str) -> Group:
        if name not in self.groups:
            raise EdgettaError(f"there is no group {name!r}; `edgetta-cloud status` lists them")
        return self.groups[name]

    def _group(self, name: str) -> Group:
        if name not in self.groups and len(self.groups) >= self._limits.max_groups:
            raise LimitError(f"the server holds its limit of {self._limits.max_groups} groups")
        return self.groups.get(name) or self._add(name)

    def _add(self, name: str) -> Group:
        shelf = Shelf(self._state, self._engine.bundle, name, STATES_KEPT)
        group = self.groups[name] = Group(name, self._engine, shelf)
        return group

    def _tidy(self) -> None:
        groups, now = list(self.groups.values()), time.monotonic()
        resident = sum(group.learner is not None for group in groups)
        self._replay_bytes = self._limits.replay_mb * 10**6 // max(resident, 1)
        for group in groups:
            group.sample_curves(_SILENCE_S)
            if now - group.used_s < self._limits.idle_s or self._worker.scheduler.waiting(
                group.name
            ):
                continue
            if group.learner:
                self._worker.unload(group)
            elif not group.is_connected and not (self._lasting and group.outline.time_s):
                del self.groups[group.name]
                self._worker.scheduler.forget(group.name)
                if not self._lasting:
                    shutil.rmtree(group.shelf.folder, ignore_errors=True)


async def _stored(group: Group) -> list[Checkpoint]:
    return await asyncio.to_thread(list, group.shelf.history())


async def _earlier(group: Group, version: int) -> Checkpoint:
    """The state with that version, or with 0 the one before the newest."""
    for checkpoint in await _stored(group):
        if checkpoint.version == version if version else checkpoint.version < group.outline.version:
            return checkpoint
    raise _not_kept(group.name, version)


def _not_kept(name: str, version: int) -> EdgettaError:
    what = f"version {version}" if version else "earlier version"
    return EdgettaError(f"the group {name} keeps no {what}; `edgetta-cloud history` lists them")
