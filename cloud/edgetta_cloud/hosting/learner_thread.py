"""The one thread on which a host's learners run, fed from the event loop in fair turns."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from edgetta_cloud.hosting.group import Group
from edgetta_cloud.hosting.scheduler import Scheduler
from edgetta_cloud.learning.learner import Learner
from edgetta_shared.errors import EdgettaError, UnavailableError, first_line
from edgetta_shared.state.store import ReplacedError

log = logging.getLogger("edgetta.server")


_FRESH_WEIGHT = 4.0
_MOST_URGENT_A_TURN = 256


@dataclass(frozen=True)
class _Job:
    group: Group
    work: Callable[[], Any]
    future: asyncio.Future[Any]


class LearnerThread:
    def __init__(self, uploads_a_turn: int) -> None:
        self._uploads_a_turn = uploads_a_turn
        self._thread = ThreadPoolExecutor(1, "edgetta-learner")
        self._urgent: list[_Job] = []
        self.scheduler: Scheduler[_Job] = Scheduler()
        self._wake = asyncio.Event()
        self._unstarted = 0

    @property
    def has_spare_time(self) -> bool:
        """For a job under way: whether no other waits behind it."""
        return not (self._unstarted or self._urgent or self.scheduler)

    def submit[T](
        self, group: Group, work: Callable[[Learner], T], urgent: bool = True
    ) -> asyncio.Future[T]:
        """Urgent work is quick, and goes before any group's turn."""
        return self._add(group, lambda: work(group.loaded()), urgent)

    def unload(self, group: Group) -> asyncio.Future[None]:
        return self._add(group, group.unload, urgent=True)

    async def run(self, groups: dict[str, Group]) -> None:
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._urgent or self.scheduler:
                    urgent = self._urgent[:_MOST_URGENT_A_TURN]
                    del self._urgent[:_MOST_URGENT_A_TURN]
                    await self._do(urgent)
                    await self._do(self._next_turns(groups))
        finally:
            await asyncio.to_thread(self._thread.shutdown)  # a step under way ends, and is stored

    def _next_turns(self, groups: dict[str, Group]) -> list[_Job]:
        """Short turns go together, as each trip to the thread costs more than a sample does."""
        jobs: list[_Job] = []
        while self.scheduler and len(jobs) < self._uploads_a_turn:
            learner = groups[self.scheduler.next_group()].learner
            weight = _FRESH_WEIGHT if not learner or learner.is_freshly_shifted else 1
            jobs += self.scheduler.take(self._uploads_a_turn, weight)
        return jobs

    def _add[T](self, group: Group, work: Callable[[], T], urgent: bool) -> asyncio.Future[T]:
        job = _Job(group, work, asyncio.get_running_loop().create_future())
        if urgent:
            self._urgent.append(job)
        else:
            self.scheduler.add(group.name, job)
        self._wake.set()
        return job.future

    async def _do(self, jobs: list[_Job]) -> None:
        if not (jobs := [job for job in jobs if not job.future.cancelled()]):
            return
        loop = asyncio.get_running_loop()
        outcomes = await loop.run_in_executor(self._thread, self._attempt_all, jobs)
        for group in {job.group for job in jobs}:
            if group.learner:
                group.used_s = time.monotonic()
                group.announce(group.learner.checkpoint)
        for job, (result, error) in zip(jobs, outcomes, strict=True):
            if job.future.cancelled():
                continue
            if error:
                job.future.set_exception(error)
            else:
                job.future.set_result(result)

    def _attempt_all(self, jobs: list[_Job]) -> list[tuple[Any, EdgettaError | None]]:
        outcomes = []
        for place, job in enumerate(jobs, 1):
            self._unstarted = len(jobs) - place
            outcomes.append(_attempt(job))
        return outcomes


def _attempt(job: _Job) -> tuple[Any, EdgettaError | None]:
    try:
        return job.work(), None
    except ReplacedError as error:
        job.group.unload()
        return None, error
    except EdgettaError as error:
        return None, error
    except OSError as error:
        log.error("group %s: cannot store its state: %s", job.group.name, error)
        return None, UnavailableError(f"the server cannot store its state: {error.strerror}")
    except Exception as error:
        log.exception("group %s: the learner failed; going on from its last state", job.group.name)
        job.group.unload()
        return None, UnavailableError(f"the learner failed ({first_line(error)})")
