"""One group's learner: messages in, snapshots out. It has no thread or socket."""

from collections import deque
from collections.abc import Callable

import numpy as np

from edgetta_cloud.learning.condition_state import ConditionState, with_track_for
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.publisher import Publisher
from edgetta_cloud.learning.replay import Replay, decode_samples
from edgetta_cloud.methods.base import State, Step
from edgetta_cloud.model.network import to_numpy
from edgetta_shared.protocol.messages import (
    Adaptation,
    Alarm,
    Checkpoint,
    Decision,
    Hello,
    Moments,
    Overruled,
    Sample,
    Upload,
)
from edgetta_shared.signals.condition import Condition, signature
from edgetta_shared.signals.entropy import softmax
from edgetta_shared.signals.recovery import EntropyWatch

Lesson = Hello | Alarm | Upload
"""The messages that a learner acts on."""

# The statistics must follow θ as it moves, so they remember only the last few batches.
_STATISTICS_WEIGHT = 0.4
# Snapshots thin out as learning slows: one a batch at first, and in the end one in this many.
_MOST_BATCHES_A_SNAPSHOT = 16
_EARLY_STEPS = 32
_WITNESS_UPLOADS = 256


class Learner:
    def __init__(
        self,
        engine: Engine,
        name: str,
        rng: np.random.Generator,
        checkpoint: Checkpoint | None = None,
        save: Callable[[Checkpoint], None] | None = None,
    ) -> None:
        self._engine, self._rng = engine, rng
        self._preprocessing = engine.bundle.manifest.preprocessing
        self.publisher = Publisher(name, checkpoint or Checkpoint(), save)
        self.batches = 0
        """Learned from, since it was made."""
        self._is_awaited = False
        """A device has just come back, and should soon see that learning goes on."""
        self._start_from_checkpoint()

    @property
    def checkpoint(self) -> Checkpoint:
        return self.publisher.checkpoint

    @property
    def is_freshly_shifted(self) -> bool:
        return not self.tracks or self.tracks[-1].state.steps < _EARLY_STEPS

    def handle(self, device: str, message: Lesson) -> Overruled | None:
        match message:
            case Hello():
                return self._greet(message)
            case _ if message.generation != self.checkpoint.generation:
                pass  # from before a reset
            case Alarm(_, reason):
                return self._hear_alarm(device, reason)
            case _ if self.checkpoint.frozen:
                pass
            case Sample():
                self._take_sample(device, message)
            case Moments():
                self._pool(device, message)
        return None

    def use_spare_time(self) -> None:
        """Early in a condition, more steps on the same uploads learn more."""
        if not self.tracks or self.checkpoint.frozen:
            return
        track, method = self.tracks[-1], self._engine.method
        # The first step has nothing to replay, so it needs a full batch for its statistics.
        if 0 < track.state.steps < method.eager_steps and 2 * len(track.waiting) >= method.fresh:
            self._learn(track)

    def reset(self, reason: str, least_generation: int = 0) -> None:
        self.publisher.begin_generation(Decision("reset", reason), least=least_generation)
        self._start_from_checkpoint()

    def roll_back(self, earlier: Checkpoint, reason: str) -> None:
        """A new generation, so that devices drop all that was learned since."""
        adaptations = (each.adaptation for each in earlier.snapshots if each.adaptation)
        self.publisher.begin_generation(Decision("rollback", reason), adaptations)
        self._start_from_checkpoint()

    def _start_from_checkpoint(self) -> None:
        """Parameters, momentum, EMA and buffers all start here, so none outlives a reset."""
        self.replay = Replay()
        self.tracks = [
            ConditionState.restored(snapshot.adaptation, self._engine.network)
            for snapshot in self.checkpoint.snapshots
            if snapshot.adaptation
        ]
        """The least recently used first."""
        self._uploaders: deque[str] = deque(maxlen=_WITNESS_UPLOADS)
        self._alarmed: set[str] = set()

    def _greet(self, hello: Hello) -> Overruled | None:
        self.publisher.catch_up(hello)
        self._is_awaited = True
        if hello.generation > self.checkpoint.generation:
            reason = f"{hello.device} has seen a reset that this server's state lacks"
            self.reset(reason, hello.generation + hello.alarmed)
        elif hello.alarmed and hello.generation == self.checkpoint.generation:
            return self._hear_alarm(hello.device, "while it was out of touch")
        return None

    def _hear_alarm(self, device: str, reason: str) -> Overruled | None:
        """One broken camera must not undo what the others have learned."""
        alarmed = self._alarmed | {device}
        witnesses = alarmed | set(self._uploaders)
        if 2 * len(alarmed) >= len(witnesses):
            self.reset(f"{device} saw a collapse: {reason}")
            return None
        if device not in self._alarmed:
            share = f"only {len(alarmed)} of {len(witnesses)} devices agree"
            self.publisher.record(Decision("reject", f"{device} saw a collapse, but {share}"))
        self._alarmed = alarmed
        return Overruled(self.checkpoint.generation)

    def _take_sample(self, device: str, sample: Sample) -> None:
        measures = signature(self._preprocessing.sample_pixels(sample.image))
        if not sample.condition.fits(measures):
            return  # a sound device sends none such
        track = self._track(device, sample.condition)
        track.hear_from(device)
        if track.condition.fits(measures):
            track.waiting.append(sample.image)
        if len(track.waiting) >= self._engine.method.fresh:
            self._learn(track)

    def _learn(self, track: ConditionState) -> None:
        engine, method = self._engine, self._engine.method
        images, track.waiting = track.waiting, []
        drawn = self.replay.draw(track, method.fresh + method.replayed - len(images), self._rng)
        pixels = decode_samples(self._preprocessing, images + [kept.image for kept in drawn])
        tensor = engine.network.tensor(pixels)
        fresh = engine.annotate(tensor[: len(images)])
        batch = Replay.joined(tensor, fresh, drawn)
        step = method.step(track.state, batch, self._rng)
        self.batches += 1

        watch = track.watch.observe(softmax(to_numpy(step.output.logits[: len(images)])))
        if reason := self._collapse(step, watch):
            self.reset(reason)
            return
        statistics, theta = step.output.statistics(), to_numpy(step.state.theta)
        if track.statistics:
            statistics = track.statistics.updated(statistics, _STATISTICS_WEIGHT)
        if track.average is not None:
            theta = theta + method.averaging * (track.average - theta)
        track.state, track.statistics, track.watch = step.state, statistics, watch
        track.average, track.samples = theta, track.samples + len(images)
        if method.replayed:
            self.replay.add(track, images, fresh)
        steps = step.state.steps
        due = method.fresh * min(1 + steps // _EARLY_STEPS, _MOST_BATCHES_A_SNAPSHOT)
        if self._is_awaited or track.samples >= due:
            self._publish(
                track, Adaptation(track.condition, theta, statistics, steps, batch.gate())
            )

    def _collapse(self, step: Step, watch: EntropyWatch) -> str | None:
        if not (step.state.theta.isfinite().all() and step.output.moments.isfinite().all()):
            return "a step gave values that are not finite"
        return None if self._engine.choice.reset == "none" else step.collapse or watch.collapse()

    def _pool(self, device: str, moments: Moments) -> None:
        track = self._track(device, moments.condition)
        if track.state.steps:
            return  # the moments are the source's, and do not fit a θ that has been learned
        track.hear_from(device, moments.statistics)
        theta = self._engine.bundle.source_theta
        self._publish(track, Adaptation(track.condition, theta, track.pooled()))

    def _track(self, device: str, condition: Condition) -> ConditionState:
        self._uploaders.append(device)
        self.tracks = with_track_for(self.tracks, condition, device, self._engine.network)
        return self.tracks[-1]

    def _publish(self, track: ConditionState, adaptation: Adaptation) -> None:
        track.samples, self._is_awaited = 0, False
        network, checks = self._engine.network, self._engine.check_set
        if failure := checks and checks.failure(adaptation):
            self.publisher.record(Decision("reject", f"a snapshot was not sent: {failure}"))
            # Learning goes on from the last that passed.
            passed = track.published and ConditionState.restored(track.published, network)
            track.state = passed.state if passed else State.at(network.source_theta)
            track.average, track.statistics = None, None
            return
        standing = [other.published for other in self.tracks if other is not track]
        self.publisher.publish(adaptation, standing)
        track.published = adaptation
