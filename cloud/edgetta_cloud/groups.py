"""The server's groups. Their learners all run on one thread, off the event loop."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import numpy as np

from edgetta_cloud.engine import Engine
from edgetta_cloud.learner import Learner
from edgetta_shared.errors import EdgettaError
from edgetta_shared.messages import Checkpoint, Up
from edgetta_shared.store import CheckpointFile, StateFolder

MAX_GROUPS = 256


class TooManyGroupsError(EdgettaError):
    pass


class Group:
    def __init__(self, name: str, engine: Engine, state: StateFolder | None, worker: Executor):
        self._name, self._engine, self._worker = name, engine, worker
        self._file = CheckpointFile(state, engine.bundle, name) if state else None
        self._learner: Learner | None = None
        self.listeners: set[asyncio.Event] = set()
        """One for each open stream. It is set when there may be a snapshot to send."""

    @property
    def checkpoint(self) -> Checkpoint:
        return self._learner.checkpoint if self._learner else Checkpoint()

    async def handle(self, device: str, message: Up) -> None:
        before = self.checkpoint

        def announce(_: object) -> None:
            if self.checkpoint is not before:
                for listener in self.listeners:
                    listener.set()

        loop = asyncio.get_running_loop()
        job = loop.run_in_executor(self._worker, self._handle, device, message)
        job.add_done_callback(announce)
        # The others must hear of a snapshot even if this device hangs up during the step.
        await asyncio.shield(job)

    def _handle(self, device: str, message: Up) -> None:
        if self._learner is None:
            checkpoint, save = (self._file.load(), self._file.save) if self._file else (None, None)
            rng = np.random.default_rng()
            self._learner = Learner(self._engine, self._name, rng, checkpoint, save)
        self._learner.handle(device, message)


class Groups:
    def __init__(self, engine: Engine, state: StateFolder | None, worker: Executor) -> None:
        self._engine, self._state, self._worker = engine, state, worker
        self._groups: dict[str, Group] = {}  # the least recently joined first

    @contextmanager
    def join(self, name: str, listener: asyncio.Event) -> Iterator[Group]:
        group = self._groups.pop(name, None)
        if group is None:
            self._make_room()
            group = Group(name, self._engine, self._state, self._worker)
        self._groups[name] = group
        group.listeners.add(listener)
        try:
            yield group
        finally:
            group.listeners.remove(listener)

    def _make_room(self) -> None:
        if len(self._groups) < MAX_GROUPS:
            return
        idle = next((name for name, group in self._groups.items() if not group.listeners), None)
        if idle is None:
            raise TooManyGroupsError(f"the server holds its limit of {MAX_GROUPS} groups")
        del self._groups[idle]
