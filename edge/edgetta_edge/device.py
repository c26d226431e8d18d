"""The device's logic, with no thread, clock or socket of its own.

It is given a worker for slow jobs and a port for messages, and looks at both between frames.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

import numpy as np

from edgetta_edge.detection import ShiftDetector
from edgetta_edge.ledger import Ledger
from edgetta_edge.memory import Entry, Memory
from edgetta_edge.port import Port, Selected
from edgetta_edge.precision import choose_runtime
from edgetta_edge.records import Answer, Diagnostics, Serving, Settings, Summary
from edgetta_edge.review import CHUNK_FRAMES, Review, Reviewer, Seen
from edgetta_edge.selection import Selector
from edgetta_shared.arrays import Floats
from edgetta_shared.bundle import Bundle
from edgetta_shared.condition import Condition, signature
from edgetta_shared.entropy import entropy, softmax, uncertainty, variety
from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.messages import Ack, Adaptation, Alarm, Checkpoint, Moments, Snapshot
from edgetta_shared.preprocessing import Frame
from edgetta_shared.recovery import EntropyWatch
from edgetta_shared.runtime import AnswerModel

log = logging.getLogger("edgetta.device")

_RECENT_FRAMES = 32
# Routine reviews catch what the shift detector cannot see. They thin out while nothing changes.
_FIRST_REST_FRAMES, _LONGEST_REST_FRAMES = 256, 2048
# Under this, the server's batches would hold one subject, and their statistics would erase it.
_LEAST_UPLOAD_VARIETY = 0.5


class Device:
    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        port: Port,
        worker: Executor,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        if settings.share == "statistics" and not bundle.layout.batch_layers:
            raise EdgettaError(
                f"{bundle.manifest.name} has no BatchNorm layers, so it has no statistics to share"
            )
        if settings.flip_average and not bundle.manifest.mirror:
            raise EdgettaError(
                "the flip average needs a bundle whose classes survive mirroring (prepare --mirror)"
            )
        self._bundle, self._settings, self._port, self._worker = bundle, settings, port, worker
        self.runtime = choose_runtime(bundle, settings)
        self._source = self.model = AnswerModel(bundle, self.runtime)
        self._reviewer = Reviewer(bundle, self._source, self.runtime)
        self._selector = Selector(settings.upload_fraction)
        self._detector = ShiftDetector()
        self._memory = Memory()
        self._watch = EntropyWatch()
        self._counts: Counter[str] = Counter()

        self.serving: Entry | None = None
        """What `model` was built from, or None for the source."""
        self._frames_served = 0
        self._wanted: Entry | None = None
        self._job: Future[Any] | None = None
        self._on_result: Callable[[Any], None] | None = None

        self._recent: deque[Seen] = deque(maxlen=_RECENT_FRAMES)
        self._unreviewed = 0
        self._review = Review()
        self._rest_frames = _FIRST_REST_FRAMES
        self._varied = True
        self._unsent: Moments | None = None

        checkpoint = checkpoint or Checkpoint()
        self.ledger = Ledger(checkpoint.version, checkpoint.generation, checkpoint.alarmed)
        for snapshot in checkpoint.snapshots:
            self._remember(snapshot)

    def predict(self, frame: Frame) -> Answer:
        for snapshot in self._port.receive():
            self._consider(snapshot)
        self._collect_job()

        logits = self._logits(frame)
        probabilities = softmax(logits)
        best = int(logits.argmax())
        answer = Answer(
            frame=self._counts["frames"],
            class_index=best,
            label=self._bundle.manifest.classes[best],
            confidence=float(probabilities[best]),
            entropy=float(entropy(probabilities)),
            version=self.ledger.version,
            serving=self._origin(),
        )
        self._counts["frames"] += 1
        if self._settings.adapt:
            measures = signature(frame.pixels)
            self._observe(frame, measures, logits, probabilities)
            self._upload(frame, measures, answer)
            self._start_job()
        return answer

    def checkpoint(self) -> Checkpoint:
        ledger = self.ledger
        snapshots = tuple(
            Snapshot(entry.version, ledger.generation, entry.adaptation)
            for entry in self._memory.entries
        )
        return Checkpoint(ledger.version, ledger.generation, ledger.alarmed, snapshots)

    def summary(self) -> Summary:
        counts, traffic = self._counts, self._port.traffic
        return Summary(
            frames=counts["frames"],
            uploaded_frames=traffic.uploaded_frames,
            bytes_up=traffic.bytes_up,
            bytes_down=traffic.bytes_down,
            updates_applied=counts["cloud"],
            local_updates=counts["local"],
            shifts=counts["shifts"],
            resets=counts["resets"],
            version=self.ledger.version,
        )

    def diagnostics(self) -> Diagnostics:
        change, gate, traffic = 0.0, None, self._port.traffic
        if self.serving:
            adaptation = self.serving.adaptation
            change = float(np.linalg.norm(adaptation.theta - self._bundle.source_theta))
            gate = adaptation.gate
        return Diagnostics(change, gate, traffic.bytes_up, traffic.bytes_down)

    def _origin(self) -> Serving:
        if self.serving is None:
            return "source"
        return "cloud" if self.serving.version else "local"

    def _logits(self, frame: Frame) -> Floats:
        logits = self.model.logits(frame.pixels)
        if self._settings.flip_average:
            # RMemSafe's answer: the less sure the model, the more the second view counts.
            share = 0.5 * min(1.0, 2.5 * uncertainty(softmax(logits)))
            logits = (1 - share) * logits + share * self.model.logits(frame.pixels[:, ::-1])
        if np.isfinite(logits).all():
            return logits
        if self.serving is None:
            raise FrameError("the source model's answer to this frame is not finite")
        self._collapse("an answer is not finite")
        return self._logits(frame)

    def _observe(
        self, frame: Frame, measures: Floats, logits: Floats, probabilities: Floats
    ) -> None:
        self._recent.append(Seen(frame.pixels, logits, by_source=self.serving is None))
        self._unreviewed += 1
        self._frames_served += 1
        if self.serving:
            self._watch = self._watch.observe(probabilities[None])
            if reason := self._watch.collapse():
                self._collapse(reason)
        if self.serving and self._bundle.layout.batch_layers:
            self._check_variety()

        before = self._detector.condition
        if kept := self._detector.observe(measures):
            log.info("frame %d: the condition has changed", self._counts["frames"])
            self._counts["shifts"] += 1
            self._start_over(kept)
        if self._detector.condition is not before:
            self._choose()

    def _check_variety(self) -> None:
        if self._counts["frames"] % CHUNK_FRAMES == 0:
            adapted = [seen.logits for seen in self._recent if not seen.by_source]
            if len(adapted) >= CHUNK_FRAMES:
                self._varied = variety(np.array(adapted)) >= _LEAST_UPLOAD_VARIETY

    def _upload(self, frame: Frame, measures: Floats, answer: Answer) -> None:
        condition = self._detector.condition
        possible = self._review.adapt and not self.ledger.alarmed and self._port.has_credit()
        if self._settings.share == "statistics":
            if possible and self._unsent:
                self._port.send(self._unsent)
                self._unsent = None
            return
        # The first frames after a shift come before it is detected, and often look certain. One
        # of them among the old condition's samples would swamp the statistics of its batch.
        possible = (
            possible
            and self._varied
            and condition is not None
            and condition.matches(Condition.of(measures[None]))
        )
        if self._selector.select(answer.class_index, answer.entropy, possible) and condition:
            self._port.send(Selected(self.ledger.generation, condition, frame))

    # Snapshots and recovery

    def _consider(self, snapshot: Snapshot) -> None:
        refusal = self.ledger.refusal(snapshot)
        self._port.send(Ack(snapshot.version, refusal))
        if refusal:
            return
        if self.ledger.brings_reset(snapshot) and self._memory.entries:
            self._reset("the server has reset the group")
        self.ledger = self.ledger.accepting(snapshot)
        self._remember(snapshot)
        self._choose()

    def _remember(self, snapshot: Snapshot) -> None:
        if snapshot.adaptation:
            self._memory.remember(Entry(snapshot.adaptation, snapshot.version))

    def _collapse(self, reason: str) -> None:
        self.ledger = self.ledger.alarming()
        self._port.send(Alarm(self.ledger.generation, reason))
        self._reset(reason)

    def _reset(self, reason: str) -> None:
        log.warning("frame %d: reset to the source model: %s", self._counts["frames"], reason)
        self._counts["resets"] += 1
        self._memory = Memory()
        self._start_over(kept=0)

    def _start_over(self, kept: int) -> None:
        """Go back to the source, and drop all that came of any but the `kept` newest frames."""
        self._on_result = self._unsent = None
        self._unreviewed = kept
        self._review = Review()
        self._rest_frames = _FIRST_REST_FRAMES
        self._selector.forget()
        self._serve_source()

    # Which model answers

    def _choose(self) -> None:
        condition, review = self._detector.condition, self._review
        if condition and (review.adapt or review.verdict is None):
            self._wanted = self._memory.recall(condition)
        else:
            self._wanted = None
        if self._wanted is None:
            self._serve_source()

    def _serve_source(self) -> None:
        self._wanted = None
        self._watch = EntropyWatch()
        self._varied = True
        self._swap(None, self._source)

    def _swap(self, entry: Entry | None, model: AnswerModel) -> None:
        retired = [self.model]
        self.serving, self.model, self._frames_served = entry, model, 0
        if retired[0] is not self._source:
            self._worker.submit(retired.clear)  # freeing a session is slow too

    # Background jobs, one at a time

    def _start_job(self) -> None:
        if self._job:
            return
        # A large group makes snapshots faster than it pays to build them.
        may_build = self._origin() != "cloud" or self._frames_served >= CHUNK_FRAMES
        if may_build and (entry := self._wanted) and entry is not self.serving:
            theta, statistics = entry.adaptation.theta, entry.adaptation.statistics
            self._job = self._worker.submit(
                AnswerModel, self._bundle, self.runtime, theta, statistics
            )
            self._on_result = partial(self._on_built, entry)
            return
        if self._review.done and self._unreviewed >= self._rest_frames:
            self._review = Review(self._review.verdict, routine=True)
            self._rest_frames = min(2 * self._rest_frames, _LONGEST_REST_FRAMES)
        if not self._review.done and self._unreviewed >= CHUNK_FRAMES:
            waiting = list(self._recent)[-self._unreviewed :]
            self._unreviewed = len(waiting) - CHUNK_FRAMES
            chunk = waiting[:CHUNK_FRAMES]
            self._job = self._worker.submit(self._reviewer.advance, self._review, chunk)
            self._on_result = self._on_reviewed

    def _collect_job(self) -> None:
        if not (self._job and self._job.done()):
            return
        job, on_result, self._job, self._on_result = self._job, self._on_result, None, None
        if error := job.exception():
            log.error("a background job failed; answering with the source", exc_info=error)
            self._memory = Memory()
            self._start_over(kept=0)
            self._review = Review(done=True)  # rest, and then try again
        elif on_result:
            on_result(job.result())

    def _on_built(self, entry: Entry, model: AnswerModel) -> None:
        # A newer snapshot may be wanted by now. This one is still the best that is ready.
        if self._wanted:
            self._swap(entry, model)
            self._counts[self._origin()] += 1

    def _on_reviewed(self, review: Review) -> None:
        before, self._review = self._review, review
        if review.verdict and (before.verdict is None or before.adapt != review.adapt):
            action = "adapting" if review.adapt else "holding the source model"
            log.info("frame %d: %s: %s", self._counts["frames"], action, review.verdict.reason)
        condition, estimate = self._detector.condition, review.estimate
        if condition and estimate and review.adapt and _is_milestone(estimate.frames):
            self._memory.remember(Entry(Adaptation(condition, self._bundle.source_theta, estimate)))
            self._unsent = Moments(self.ledger.generation, condition, estimate)
        self._choose()


def _is_milestone(frames: int) -> bool:
    """An estimate is worth a new model each time that its frames have doubled."""
    return frames.bit_count() == 1
