"""Following one camera: its phase, its background jobs, its uploads and recovery from collapse."""

import logging
import random
from concurrent.futures import Executor
from typing import Any

from edgetta_edge.adaptation.collapse_watch import CollapseWatch
from edgetta_edge.adaptation.jobs import Job, Jobs
from edgetta_edge.adaptation.membership import Membership
from edgetta_edge.adaptation.memory import Entry
from edgetta_edge.adaptation.model_swap import ModelSwap
from edgetta_edge.adaptation.phases import Event, Phase, after
from edgetta_edge.adaptation.repeat_filter import RepeatFilter
from edgetta_edge.adaptation.upload_selector import UploadSelector
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.link.interface import Selected
from edgetta_edge.strategies.base import Estimate, Seen, Strategy
from edgetta_shared.errors import first_line
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.protocol.messages import Adaptation, Moments

log = logging.getLogger("edgetta.device")

_REST_AFTER_FAILURE_FRAMES = 128


class Controller:
    def __init__(
        self,
        strategy: Strategy[Any],
        membership: Membership,
        worker: Executor,
        decision_log: DecisionLog,
    ) -> None:
        self.strategy, self._membership, self._decision_log = strategy, membership, decision_log
        self._setup, self._jobs = strategy.setup, Jobs(worker)
        self.phase = Phase.LOOKING
        self.swap = ModelSwap(self._setup, self._jobs, decision_log)
        self.repeat_filter = RepeatFilter()
        self._selector = UploadSelector(self._setup.settings.upload_fraction)
        self._watch, self._own = CollapseWatch(self._setup), Estimate()
        """The last estimate that gave statistics."""
        self._unsent: Moments | None = None
        self._rng = random.Random(0)
        self._suspicion, self._rest_frames = "", 0
        membership.cameras.append(self)

    def collect_job(self) -> None:
        if error := self._jobs.collect():
            log.error("a background job failed", exc_info=error)
            self._decision_log.record("hold", f"a background job failed ({first_line(error)})")
            self._start_over(Event.FAILURE)

    def observe(self, frame: Frame, seen: Seen, entropy: float) -> None:
        before, is_teachable = self.strategy.condition, self.strategy.observe(seen)
        self._rest_frames -= 1
        if self.swap.serving == "cloud" and (reason := self._watch.observe(seen)):
            self._decision_log.record(
                "hold", f"{reason}; checking whether the frames are the cause"
            )
            self._suspicion = reason
            self._enter(Event.SUSPICION)
        elif self.strategy.condition is not before:
            self.choose_model()
        self._upload(frame, int(seen.logits.argmax()), entropy, is_teachable)

    def start_job(self) -> None:
        if not self._jobs.busy:
            self.swap.start_build()
        if self._jobs.busy or self._rest_frames > 0:
            return
        if self.phase is Phase.CHECKING:
            self._jobs.start(
                Job("review", self._watch.check(self._own.statistics)), self._on_checked
            )
        elif review := self.strategy.review(not self.swap.has_learned):
            self._jobs.start(Job("review", review), self._on_reviewed)

    def choose_model(self) -> None:
        condition, entry = self.strategy.condition, None
        if condition and self.phase.serves_adaptations:
            entry = self._membership.memory.recall(condition)
        self.swap.want(entry)

    def reset(self) -> None:
        self._start_over(Event.RESET)

    def _enter(self, event: Event) -> None:
        self.phase = after(self.phase, event)
        self.choose_model()

    def _start_over(self, event: Event) -> None:
        """Go back to the source, and drop all that is under way."""
        if event is not Event.SHIFT:
            self.strategy.restart()
        self._rest_frames = _REST_AFTER_FAILURE_FRAMES if event is Event.FAILURE else 0
        self._jobs.disown()
        self._selector.forget()
        self._watch, self._own, self._unsent = CollapseWatch(self._setup), Estimate(), None
        self.swap.want(None)
        self._enter(event)

    def _upload(self, frame: Frame, index: int, entropy: float, is_teachable: bool) -> None:
        port, versions = self._membership.port, self._membership.versions
        possible = self.phase.uploads and not versions.alarmed and port.has_credit()
        if self._setup.settings.share == "statistics":
            if possible and self._unsent:
                port.send(self._unsent)
                self._unsent = None
            return
        # The surest frames do not have the stream's mix of classes. Where the server is told that
        # mix, it needs a fair sample, and weighs the frames by their entropy itself.
        mix, condition = self._own.class_mix, self.strategy.condition
        rank = entropy if mix is None else self._rng.random()
        if self._selector.select(index, rank, possible and is_teachable) and condition:
            port.send(Selected(versions.generation, condition, frame, mix))

    def _on_checked(self, has_collapsed: bool) -> None:
        if has_collapsed:
            self._membership.raise_alarm(f"{self._suspicion}, though the frames show other classes")
        else:
            self._decision_log.record("adapt", "the frames do show few classes; nothing is wrong")
            self._enter(Event.CLEARED)

    def _on_reviewed(self, result: object) -> None:
        estimate, before, membership = self.strategy.estimate(result), self.phase, self._membership
        if estimate.shift:
            self._decision_log.record("shift", f"{estimate.shift}; back to the source for now")
            membership.versions = membership.versions.shifting()
            self._start_over(Event.SHIFT)
        if (statistics := estimate.statistics) and (condition := self.strategy.condition):
            adaptation = Adaptation(condition, self._setup.bundle.source_theta, statistics)
            membership.memory.remember(Entry(adaptation))
            self._own = estimate
            self._unsent = Moments(membership.versions.generation, condition, statistics)
        if verdict := estimate.verdict:
            self._enter(Event.ADAPT if verdict.adapt else Event.HOLD)
            if self.phase is not before:
                self._decision_log.record("adapt" if verdict.adapt else "hold", verdict.reason)
        else:
            self.choose_model()
