"""Slow work, done off the inference thread."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class Jobs:
    """One job at a time, whose result takes effect between frames."""

    def __init__(self, worker: Executor) -> None:
        self.worker = worker
        self._job: Future[Any] | None = None
        self._on_result: Callable[[Any], None] | None = None

    @property
    def busy(self) -> bool:
        return self._job is not None

    def start[T](
        self, on_result: Callable[[T], None], job: Callable[..., T], *args: object
    ) -> None:
        self._job, self._on_result = self.worker.submit(job, *args), on_result

    def disown(self) -> None:
        self._on_result = None

    def collect(self) -> BaseException | None:
        """Act on a finished job, or return what it raised."""
        if not (self._job and self._job.done()):
            return None
        job, on_result, self._job, self._on_result = self._job, self._on_result, None, None
        if on_result and not job.exception():
            on_result(job.result())
        return job.exception()
