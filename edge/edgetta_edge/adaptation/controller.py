"""Following one camera: its phase, its background jobs, its uploads and recovery from collapse."""

import logging
from concurrent.futures import Executor
from typing import Any

import numpy as np

from edgetta_edge.adaptation.jobs import Job, Jobs
from edgetta_edge.adaptation.membership import Membership
from edgetta_edge.adaptation.memory import Entry
from edgetta_edge.adaptation.model_swap import ModelSwap
from edgetta_edge.adaptation.phases import Event, Phase, after
from edgetta_edge.adaptation.repeat_filter import RepeatFilter
from edgetta_edge.adaptation.upload_selector import UploadSelector
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.link.interface import Selected
from edgetta_edge.strategies.base import Seen, Strategy
from edgetta_shared.arrays import Floats
from edgetta_shared.errors import first_line
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.protocol.messages import Adaptation, Moments
from edgetta_shared.signals.entropy import softmax
from edgetta_shared.signals.recovery import EntropyWatch

log = logging.getLogger("edgetta.device")

_WATCHED_TOGETHER = 16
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
        self._watch = EntropyWatch()
        self._unwatched: list[Floats] = []
        self._unsent: Moments | None = None
        self._suspicion, self._rest_frames = "", 0
        membership.cameras.append(self)

    def collect_job(self) -> None:
        if error := self._jobs.collect():
            log.error("a background job failed", exc_info=error)
            self._decision_log.record("hold", f"a background job failed ({first_line(error)})")
            self._start_over(Event.FAILURE)

    def observe(self, frame: Frame, seen: Seen, entropy: float) -> None:
        before = self.strategy.condition
        observation = self.strategy.observe(seen)
        self._rest_frames -= 1
        if observation.shift:
            self._decision_log.record("shift", f"{observation.shift}; back to the source for now")
            self._membership.versions = self._membership.versions.shifting()
            self._start_over(Event.SHIFT)
        elif not seen.by_source:
            self._watch_answers(seen.logits)
        if self.strategy.condition is not before:
            self.choose_model()
        self._upload(frame, int(seen.logits.argmax()), entropy, observation.is_teachable)

    def start_job(self) -> None:
        if not self._jobs.busy:
            self.swap.start_build()
        is_free = not self._jobs.busy and self._rest_frames <= 0
        if is_free and (review := self.strategy.review(not self.swap.has_learned)):
            self._jobs.start(Job("review", review), self._on_reviewed)

    def choose_model(self) -> None:
        condition, entry = self.strategy.condition, None
        if condition and self.phase.serves_adaptations:
            entry = self._membership.memory.recall(condition)
        self.swap.want(entry)
        if entry is None:
            self._watch, self._unwatched = EntropyWatch(), []

    def reset(self) -> None:
        self._start_over(Event.RESET)

    def _start_over(self, event: Event) -> None:
        """Go back to the source, and drop all that is under way."""
        self.phase = after(self.phase, event)
        if event is not Event.SHIFT:
            self.strategy.restart(reuse_frames=event is Event.SUSPICION)
        self._rest_frames = _REST_AFTER_FAILURE_FRAMES if event is Event.FAILURE else 0
        self._jobs.disown()
        self._selector.forget()
        self._watch, self._unwatched, self._unsent = EntropyWatch(), [], None
        self.swap.want(None)

    def _watch_answers(self, logits: Floats) -> None:
        self._unwatched.append(logits)
        if len(self._unwatched) < _WATCHED_TOGETHER:
            return
        self._watch = self._watch.observe(softmax(np.array(self._unwatched)))
        self._unwatched.clear()
        if reason := self._watch.collapse():
            # A healthy model that is shown one class answers the same way. A review can tell.
            self._suspicion = reason
            self._decision_log.record(
                "hold", f"{reason}; checking whether the frames are the cause"
            )
            self._start_over(Event.SUSPICION)

    def _upload(self, frame: Frame, index: int, entropy: float, is_teachable: bool) -> None:
        port, versions = self._membership.port, self._membership.versions
        possible = self.phase.uploads and not versions.alarmed and port.has_credit()
        if self._setup.settings.share == "statistics":
            if possible and self._unsent:
                port.send(self._unsent)
                self._unsent = None
        elif self._selector.select(index, entropy, possible and is_teachable) and (
            condition := self.strategy.condition
        ):
            port.send(Selected(versions.generation, condition, frame))

    def _on_reviewed(self, result: object) -> None:
        estimate, before = self.strategy.estimate(result), self.phase
        verdict, condition = estimate.verdict, self.strategy.condition
        if verdict and (verdict.is_firm or before is not Phase.CHECKING):
            self.phase = after(before, Event.ADAPT if verdict.adapt else Event.HOLD)
            if self.phase is Phase.LOOKING:
                self._membership.raise_alarm(f"{self._suspicion}, though the frames are varied")
                return
            if self.phase is not before:
                self._decision_log.record("adapt" if verdict.adapt else "hold", verdict.reason)
        if estimate.statistics and condition and self.phase is Phase.ADAPTING:
            adaptation = Adaptation(condition, self._setup.bundle.source_theta, estimate.statistics)
            self._membership.memory.remember(Entry(adaptation))
            generation = self._membership.versions.generation
            self._unsent = Moments(generation, condition, estimate.statistics)
        self.choose_model()
