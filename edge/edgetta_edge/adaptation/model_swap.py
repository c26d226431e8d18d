"""Which model answers, and the background job that prepares the next."""

from functools import partial

from edgetta_edge.adaptation.jobs import Job, Jobs
from edgetta_edge.adaptation.memory import Entry
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.strategies.base import Setup
from edgetta_shared.model.runtime import AnswerModel
from edgetta_shared.protocol.messages import Serving

# A large group makes snapshots so fast that building each one would waste the device's time.
_LEAST_FRAMES_SERVED = 16


class ModelSwap:
    def __init__(self, setup: Setup, jobs: Jobs, decision_log: DecisionLog) -> None:
        self._setup, self._jobs, self._decision_log = setup, jobs, decision_log
        self.source = self.model = setup.source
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
        served = self._decision_log.counts["frames"] - self._since_frame
        is_due = self.serving != "cloud" or served >= _LEAST_FRAMES_SERVED
        if is_due and (entry := self._wanted) and entry is not self.entry:
            values = entry.adaptation.theta, entry.adaptation.statistics
            build = partial(AnswerModel, self._setup.bundle, self._setup.runtime, *values)
            self._jobs.start(Job("build", build), partial(self._on_built, entry))

    def _on_built(self, entry: Entry, model: AnswerModel) -> None:
        # A newer snapshot may be wanted by now. This one is still the best that is ready.
        if self._wanted:
            self._swap(entry, model)
            self._decision_log.counts[self.serving] += 1

    def _swap(self, entry: Entry | None, model: AnswerModel) -> None:
        retired = [self.model]
        self.entry, self.model, self._since_frame = (
            entry,
            model,
            self._decision_log.counts["frames"],
        )
        if retired[0] is not self.source:
            self._jobs.worker.submit(Job("release", retired.clear))  # freeing a session is slow too
