"""Where a front end finds the host of each group: in its own process, or on a Ray cluster."""

import asyncio
import contextlib
import logging
import zlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from edgetta_cloud.hosting.core import Core
from edgetta_cloud.hosting.host import Host
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.hosting.status import GroupKey, HostStatus, Status
from edgetta_cloud.learning.engine import Engine
from edgetta_shared.errors import UnavailableError
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.state.folder import state_folder

log = logging.getLogger("edgetta.server")

_STATUS_TIMEOUT_S = 5.0


def place_of(group: str, hosts: int) -> int:
    return zlib.crc32(group.encode()) % hosts


@dataclass(frozen=True)
class Backend:
    bundle: Bundle
    hosts: Sequence[Host]

    def key(self, group: str) -> GroupKey:
        return GroupKey(self.bundle.fingerprint, group)

    def host_of(self, group: str) -> Host:
        return self.hosts[place_of(group, len(self.hosts))]

    async def status(self, group: str | None = None) -> Status:
        if group:
            answers: list[HostStatus | None] = [await self.host_of(group).status(self.key(group))]
        else:
            answers = await asyncio.gather(*map(_status_if_reachable, self.hosts))
        parts, own = [part for part in answers if part], psutil.Process()
        memory = {own.pid: own.memory_info().rss} | {part.pid: part.memory_bytes for part in parts}
        return Status(
            model=self.bundle.manifest.name,
            fingerprint=self.bundle.fingerprint,
            memory_bytes=sum(memory.values()),
            learner_pids=[part.pid for part in parts],
            unreachable_learners=len(answers) - len(parts),
            groups=sorted((each for part in parts for each in part.groups), key=lambda g: g.name),
        )


async def _status_if_reachable(host: Host) -> HostStatus | None:
    with contextlib.suppress(UnavailableError, TimeoutError):
        return await asyncio.wait_for(host.status(), _STATUS_TIMEOUT_S)
    return None


@contextlib.asynccontextmanager
async def local_backend(
    engine: Engine, state: Path | None, limits: Limits
) -> AsyncIterator[Backend]:
    """If the host fails, the block is cancelled and its error is raised."""
    with state_folder(state, f"server {engine.bundle.manifest.name}") as folder:
        host, block = Host(Core([engine], folder, limits)), asyncio.current_task()
        running = asyncio.create_task(host.run())
        running.add_done_callback(lambda _: block and running.exception() and block.cancel())
        log.info("keeping state in %s", folder)
        log.info("learning with %s on %s", engine.choice.name, engine.network.hardware)
        try:
            yield Backend(engine.bundle, [host])
        finally:
            host.stop()
            await running
