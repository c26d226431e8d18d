"""Which model answers, and the background job that prepares the next."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from edgetta_edge.journal import Journal
from edgetta_edge.memory import Entry
from edgetta_shared.bundle import Bundle
from edgetta_shared.messages import Serving
from edgetta_shared.runtime import AnswerModel, Runtime

# A large group makes snapshots faster than it pays to build them.
_LEAST_FRAMES_SERVED = 16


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


class Stage:
    def __init__(self, bundle: Bundle, runtime: Runtime, jobs: Jobs, journal: Journal) -> None:
        self._bundle, self._runtime, self._jobs, self._journal = bundle, runtime, jobs, journal
        self.source = self.model = AnswerModel(bundle, runtime)
        self.entry: Entry | None = None
        """What `model` was built from, or None for the source."""
        self._wanted: Entry | None = None
        self._since_frame = 0

    @property
    def serving(self) -> Serving:
        entry = self.entry
        return "source" if entry is None else "cloud" if entry.version else "local"

    @property
    def has_learned(self) -> bool:
        return self._wanted is not None and self._wanted.adaptation.steps > 0

    def want(self, entry: Entry | None) -> None:
        """The source takes over at once, and any other model once it is built."""
        self._wanted = entry
        if entry is None:
            self._swap(None, self.source)

    def start_build(self) -> None:
        served = self._journal.counts["frames"] - self._since_frame
        is_due = self.serving != "cloud" or served >= _LEAST_FRAMES_SERVED
        if is_due and (entry := self._wanted) and entry is not self.entry:
            values = entry.adaptation.theta, entry.adaptation.statistics
            on_built = partial(self._on_built, entry)
            self._jobs.start(on_built, AnswerModel, self._bundle, self._runtime, *values)

    def _on_built(self, entry: Entry, model: AnswerModel) -> None:
        # A newer snapshot may be wanted by now. This one is still the best that is ready.
        if self._wanted:
            self._swap(entry, model)
            self._journal.counts[self.serving] += 1

    def _swap(self, entry: Entry | None, model: AnswerModel) -> None:
        retired = [self.model]
        self.entry, self.model, self._since_frame = entry, model, self._journal.counts["frames"]
        if retired[0] is not self.source:
            self._jobs.worker.submit(retired.clear)  # freeing a session is slow too
