"""Slow work, done off the inference thread."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, Literal

type JobKind = Literal["review", "build", "release"]


@dataclass(frozen=True)
class Job[T]:
    kind: JobKind
    """The simulator's virtual clock takes the job's duration from this."""
    work: Callable[[], T]

    def __call__(self) -> T:
        return self.work()


class Jobs:
    """One job at a time, whose result takes effect between frames."""

    def __init__(self, worker: Executor) -> None:
        self.worker = worker
        self._running: Future[Any] | None = None
        self._on_result: Callable[[Any], None] | None = None

    @property
    def busy(self) -> bool:
        return self._running is not None

    def start[T](self, job: Job[T], on_result: Callable[[T], None]) -> None:
        self._running, self._on_result = self.worker.submit(job), on_result

    def disown(self) -> None:
        """Ignore the result of the job that is running."""
        self._on_result = None

    def collect(self) -> BaseException | None:
        """Act on a finished job, or return what it raised."""
        if not (self._running and self._running.done()):
            return None
        done, self._running = self._running, None
        if self._on_result and not done.exception():
            self._on_result(done.result())
        return done.exception()
