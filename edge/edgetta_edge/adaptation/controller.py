"""Following the stream: when to review it, what to upload, which model to want, and recovery."""

import logging
from collections import deque
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from edgetta_edge.adaptation.jobs import Jobs
from edgetta_edge.adaptation.memory import Entry, Memory
from edgetta_edge.adaptation.model_swap import ModelSwap
from edgetta_edge.adaptation.upload_selector import UploadSelector
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.link.interface import Port, Selected
from edgetta_edge.link.versions import Versions
from edgetta_edge.settings import Settings
from edgetta_edge.strategies.review import CHUNK_FRAMES, Review, Reviewer, Seen
from edgetta_edge.strategies.shift_detector import ShiftDetector
from edgetta_shared.arrays import Floats
from edgetta_shared.errors import first_line
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import Runtime
from edgetta_shared.protocol.messages import (
    Adaptation,
    Alarm,
    Checkpoint,
    Moments,
    Refusal,
    Snapshot,
)
from edgetta_shared.signals.condition import signature
from edgetta_shared.signals.entropy import softmax, variety
from edgetta_shared.signals.recovery import EntropyWatch

log = logging.getLogger("edgetta.device")

_RECENT_FRAMES = 32
# Routine reviews catch what the shift detector cannot see. They thin out while nothing changes.
_FIRST_REST_FRAMES, _LONGEST_REST_FRAMES = 128, 2048
# Under this, the server's batches would hold one subject, and their statistics would erase it.
_LEAST_UPLOAD_VARIETY = 0.5


class Controller:
    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        runtime: Runtime,
        port: Port,
        worker: Executor,
        decision_log: DecisionLog,
    ) -> None:
        self._bundle, self._settings, self._port, self._decision_log = (
            bundle,
            settings,
            port,
            decision_log,
        )
        self._jobs = Jobs(worker)
        self.stage = ModelSwap(bundle, runtime, self._jobs, decision_log)
        self.versions = Versions()
        self._reviewer = Reviewer(bundle, self.stage.source, runtime)
        self._selector = UploadSelector(settings.upload_fraction)
        self._detector = ShiftDetector()
        self._memory = Memory()
        self._recent: deque[Seen] = deque(maxlen=_RECENT_FRAMES)
        self._unreviewed, self._review, self._rest_frames = 0, Review(), _FIRST_REST_FRAMES
        self._watch, self._varied = EntropyWatch(), True
        self._unwatched: list[Floats] = []
        self._unsent: Moments | None = None
        self._suspicion = ""
        """Why the last model may have collapsed, while a review finds out whether it has."""

    def restore(self, checkpoint: Checkpoint) -> None:
        self.versions = Versions(checkpoint.version, checkpoint.generation, checkpoint.alarmed)
        for snapshot in checkpoint.snapshots:
            if snapshot.version <= checkpoint.version:
                self._remember(snapshot)
        for snapshot in checkpoint.newer_than(checkpoint.version):
            self._consider(snapshot)

    def checkpoint(self) -> Checkpoint:
        versions = self.versions
        snapshots = tuple(
            Snapshot(entry.version, versions.generation, entry.adaptation)
            for entry in self._memory.entries
        )
        return Checkpoint(versions.version, versions.generation, versions.alarmed, snapshots)

    @property
    def is_adapting(self) -> bool:
        return self._review.adapt

    def catch_up(self) -> None:
        """Before a frame: take in the server's news and the worker's results."""
        for news in self._port.receive():
            if isinstance(news, Snapshot):
                self._consider(news)
            else:
                self.versions = self.versions.overruling(news.generation)
        if error := self._jobs.collect():
            log.error("a background job failed", exc_info=error)
            self._decision_log.record("hold", f"a background job failed ({first_line(error)})")
            self._start_over(kept=0)
            self._review = Review(done=True)  # rest, and then try again

    def observe(self, frame: Frame, logits: Floats, entropy: float) -> None:
        measures = signature(frame.pixels)
        self._recent.append(
            Seen(frame.pixels, measures, logits, by_source=self.stage.entry is None)
        )
        self._unreviewed += 1
        if self.stage.entry:
            self._watch_answers(logits)
        before = self._detector.condition
        if kept := self._detector.observe(measures):
            self._decision_log.record(
                "shift", "the frames look different; back to the source for now"
            )
            self.versions = self.versions.shifting()
            self._start_over(kept)
        if self._detector.condition is not before:
            self._choose()
        self._upload(frame, measures, int(logits.argmax()), entropy)

    def start_job(self) -> None:
        if not self._jobs.busy:
            self.stage.start_build()
        if self._jobs.busy:
            return
        if self._review.done and self._unreviewed >= self._rest_frames:
            self._review = Review(self._review.verdict, routine=True)
            self._rest_frames = min(2 * self._rest_frames, _LONGEST_REST_FRAMES)
        if not self._review.done and self._unreviewed >= CHUNK_FRAMES:
            waiting = list(self._recent)[-self._unreviewed :]
            self._unreviewed = len(waiting) - CHUNK_FRAMES
            arguments = self._review, waiting[:CHUNK_FRAMES], not self.stage.has_learned
            self._jobs.start(self._on_reviewed, self._reviewer.advance, *arguments)

    def collapse(self, reason: str) -> None:
        self.versions = self.versions.alarming()
        self._port.send(Alarm(self.versions.generation, reason))
        self._reset(reason)

    def _watch_answers(self, logits: Floats) -> None:
        self._unwatched.append(logits)
        if len(self._unwatched) < CHUNK_FRAMES:
            return
        self._watch = self._watch.observe(softmax(np.array(self._unwatched)))
        self._unwatched.clear()
        if reason := self._watch.collapse():
            # A healthy model that is shown one class answers the same way. A review can tell.
            self._decision_log.record(
                "hold", f"{reason}; checking whether the frames are the cause"
            )
            self._start_over(kept=len(self._recent))
            self._suspicion = reason
            return
        adapted = [seen.logits for seen in self._recent if not seen.by_source]
        if self._bundle.layout.batch_layers and len(adapted) >= CHUNK_FRAMES:
            self._varied = variety(np.array(adapted)) >= _LEAST_UPLOAD_VARIETY

    def _upload(self, frame: Frame, measures: Floats, index: int, entropy: float) -> None:
        condition = self._detector.condition
        possible = self._review.adapt and not (self.versions.alarmed or self._suspicion)
        possible = possible and self._port.has_credit()
        if self._settings.share == "statistics":
            if possible and self._unsent:
                self._port.send(self._unsent)
                self._unsent = None
            return
        # The first frames after a shift come before it is detected, and often look certain. One
        # of them among the old condition's samples would swamp the statistics of its batch.
        possible = possible and self._varied and condition is not None and condition.fits(measures)
        if self._selector.select(index, entropy, possible) and condition:
            self._port.send(Selected(self.versions.generation, condition, frame))

    def _consider(self, snapshot: Snapshot) -> None:
        if refusal := self.versions.refusal(snapshot):
            self._port.send(Refusal(snapshot.version, refusal))
            self._decision_log.record(
                "reject", f"snapshot {snapshot.version} was dropped: {refusal}"
            )
            return
        if self.versions.brings_reset(snapshot) and self._memory.entries:
            self._reset("the server has reset the group")
        self.versions = self.versions.accepting(snapshot)
        self._remember(snapshot)
        self._choose()

    def _remember(self, snapshot: Snapshot) -> None:
        if snapshot.adaptation:
            self._memory.remember(Entry(snapshot.adaptation, snapshot.version))

    def _reset(self, reason: str) -> None:
        self._decision_log.record("reset", reason)
        self._memory = Memory()
        self._start_over(kept=0)

    def _start_over(self, kept: int) -> None:
        """Go back to the source, and drop all that came of any but the `kept` newest frames."""
        self._jobs.disown()
        self._unsent, self._suspicion = None, ""
        self._unreviewed, self._review, self._rest_frames = kept, Review(), _FIRST_REST_FRAMES
        self._selector.forget()
        self._want(None)

    def _choose(self) -> None:
        condition, review = self._detector.condition, self._review
        allowed = (review.adapt or review.verdict is None) and not self._suspicion
        self._want(self._memory.recall(condition) if condition and allowed else None)

    def _want(self, entry: Entry | None) -> None:
        self.stage.want(entry)
        if entry is None:
            self._watch, self._unwatched, self._varied = EntropyWatch(), [], True

    def _on_reviewed(self, review: Review) -> None:
        before, self._review = self._review, review
        if self._suspicion and len(review.source_logits) >= _RECENT_FRAMES:
            if review.adapt:
                self.collapse(f"{self._suspicion}, though the frames are varied")
                return
            self._suspicion = ""
        if review.verdict and (before.verdict is None or before.adapt != review.adapt):
            depth = "" if review.deep else "; the shallow layers only"
            self._decision_log.record(
                "adapt" if review.adapt else "hold", review.verdict.reason + depth
            )
        if not review.adapt:
            self._review = replace(review, estimate=None)
        elif review.estimate and review.estimate is not before.estimate:
            condition, estimate = self._detector.condition, review.estimate
            # An estimate is worth a new model each time that its frames have doubled.
            if condition and estimate.frames.bit_count() == 1:
                adaptation = Adaptation(condition, self._bundle.source_theta, estimate)
                self._memory.remember(Entry(adaptation))
                self._unsent = Moments(self.versions.generation, condition, estimate)
        self._choose()
