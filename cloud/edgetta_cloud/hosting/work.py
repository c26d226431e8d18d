"""The jobs that wait for a host's one learning thread, and the order in which they get it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from edgetta_cloud.hosting.group import Group
from edgetta_cloud.hosting.scheduler import Scheduler
from edgetta_shared.errors import EdgettaError, UnavailableError, first_line
from edgetta_shared.state.checkpoints import Checkpoint
from edgetta_shared.state.store import ReplacedError

log = logging.getLogger("edgetta.server")

_FRESH_WEIGHT = 4.0
_MOST_URGENT_A_TURN = 256


class DeviceLostError(EdgettaError):
    """The accelerator has failed, and stays unusable until the process ends."""


@dataclass(eq=False)
class Job[T]:
    """`run` is the only part that is called on the learning thread."""

    group: Group
    work: Callable[[], T]
    on_result: Callable[[T], object] = lambda _: None
    on_error: Callable[[EdgettaError], object] = lambda _: None
    is_wanted: Callable[[], bool] = lambda: True
    has_spare_time: bool = False
    """Whether no other upload is waiting, so that the learner may take an extra step."""
    steps: int = 0
    checkpoint: Checkpoint | None = None
    """The group's state after the job."""
    conclude: Callable[[], object] = field(init=False)

    def run(self) -> None:
        group = self.group
        before = group.learner.batches if group.learner else 0
        try:
            result = self.work()
            self.conclude = lambda: self.on_result(result)
        except torch.AcceleratorError as error:
            raise DeviceLostError(f"the GPU has failed ({first_line(error)})") from error
        except Exception as error:
            failure = self._failure(error)
            self.conclude = lambda: self.on_error(failure)
        if learner := group.learner:
            self.checkpoint, self.steps = learner.checkpoint, learner.batches - before

    def _failure(self, error: Exception) -> EdgettaError:
        name = self.group.key.name
        if isinstance(error, OSError):
            log.error("group %s: cannot store its state: %s", name, error)
            return UnavailableError(f"the server cannot store its state: {error.strerror}")
        if isinstance(error, ReplacedError) or not isinstance(error, EdgettaError):
            self.group.learner = None
        if isinstance(error, EdgettaError):
            return error
        log.exception("group %s: the learner failed; going on from its last state", name)
        return UnavailableError(f"the learner failed ({first_line(error)})")


class WorkQueue:
    """Uploads take fair turns by group. Other jobs are quick, and go in between the turns."""

    def __init__(self, uploads_a_turn: int) -> None:
        self._uploads_a_turn = uploads_a_turn
        self._urgent: list[Job[Any]] = []
        self._was_urgent = False
        self.uploads: Scheduler[Group, Job[Any]] = Scheduler()
        self.wake: Callable[[], None] = lambda: None

    def add(self, job: Job[Any], is_upload: bool = False) -> None:
        if is_upload:
            self.uploads.add(job.group, job)
        else:
            self._urgent.append(job)
        self.wake()

    def take(self) -> list[Job[Any]]:
        """The jobs to run next, in order. They are batched, as a switch of thread is slow."""
        jobs: list[Job[Any]] = []
        while not jobs and (self._urgent or self.uploads):
            self._was_urgent = bool(self._urgent) and not (self._was_urgent and self.uploads)
            taken = self._take_urgent() if self._was_urgent else self._take_turns()
            jobs = [job for job in taken if job.is_wanted()]
        if jobs and not (self._was_urgent or self._urgent or self.uploads):
            jobs[-1].has_spare_time = True
        return jobs

    def _take_urgent(self) -> list[Job[Any]]:
        jobs, self._urgent = self._urgent[:_MOST_URGENT_A_TURN], self._urgent[_MOST_URGENT_A_TURN:]
        return jobs

    def _take_turns(self) -> list[Job[Any]]:
        jobs: list[Job[Any]] = []
        while self.uploads and len(jobs) < self._uploads_a_turn:
            learner = self.uploads.next_group().learner
            weight = _FRESH_WEIGHT if not learner or learner.is_freshly_shifted else 1
            jobs += self.uploads.take(self._uploads_a_turn, weight)
        return jobs
