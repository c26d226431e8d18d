"""One group's learner: messages in, snapshots out. It has no thread or socket."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgetta_cloud.learning.condition_state import ConditionState, with_state_for
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.publisher import Publisher
from edgetta_cloud.learning.replay import Replay, decode_samples
from edgetta_cloud.methods.base import Batch, State, Step
from edgetta_cloud.model.network import to_numpy
from edgetta_shared.errors import MismatchError
from edgetta_shared.protocol.messages import (
    Adaptation,
    Alarm,
    Decision,
    Hello,
    Moments,
    Overruled,
    Sample,
    Upload,
)
from edgetta_shared.signals.condition import Condition
from edgetta_shared.signals.entropy import softmax
from edgetta_shared.signals.recovery import EntropyWatch, contradicts
from edgetta_shared.state.checkpoints import Checkpoint

Lesson = Hello | Alarm | Upload
"""The messages that a learner acts on."""

# Snapshots thin out as learning slows: one a batch at first, and in the end one in this many.
_MOST_BATCHES_A_SNAPSHOT = 16
_EARLY_STEPS = 32
_WITNESS_UPLOADS = 256


class Learner:
    """Its record is `checkpoint`. All else can be dropped after `finish`, and made again."""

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
        self._uploaders = deque(self.checkpoint.observed.uploaders, maxlen=_WITNESS_UPLOADS)
        self._start_from_checkpoint()

    @property
    def checkpoint(self) -> Checkpoint:
        return self.publisher.checkpoint

    @property
    def is_freshly_shifted(self) -> bool:
        return not self.conditions or self.conditions[-1].state.steps < _EARLY_STEPS

    def handle(self, device: str, message: Lesson) -> Overruled | None:
        match message:
            case Hello():
                return self._greet(message)
            case _ if message.generation != self.checkpoint.generation:
                pass  # from before a reset
            case Alarm(_, reason):
                return self._hear_alarm(device, reason)
            case _ if self.checkpoint.orders.frozen:
                pass
            case Sample():
                self._take_sample(device, message)
            case Moments():
                self._pool(device, message)
        return None

    def use_spare_time(self) -> None:
        """Early in a condition, more steps on the same uploads learn more."""
        if not self.conditions or self.checkpoint.orders.frozen:
            return
        own, method = self.conditions[-1], self._engine.method
        # The first step has nothing to replay, so it needs a full batch for its statistics.
        if 0 < own.state.steps < method.eager_steps and 2 * len(own.waiting) >= method.fresh:
            self._learn(own)

    def finish(self) -> list[tuple[str, Sample]]:
        """Store the steps that no snapshot holds yet, and give back the samples that still wait."""
        for own in self.conditions:
            if own.unpublished and not self.checkpoint.orders.frozen:
                self._publish(own, own.unpublished)
        return [sent for own in self.conditions for sent in own.waiting]

    def freeze(self, frozen: bool, reason: str) -> None:
        decision = Decision("freeze" if frozen else "resume", reason)
        self.publisher.record(decision, orders=replace(self.checkpoint.orders, frozen=frozen))
        if not self._objection():
            self.reset(f"{', '.join(self.checkpoint.observed.alarmed)} saw a collapse while frozen")

    def reset(self, reason: str) -> None:
        self.publisher.reset(reason)
        self._start_from_checkpoint()

    def roll_back(self, earlier: Checkpoint, reason: str) -> None:
        """A new generation, so that devices drop all that was learned since."""
        ours, decision = self.checkpoint, Decision("rollback", reason)
        self.publisher.reissue(earlier, ours.version, ours.generation + 1, decision)
        self._start_from_checkpoint()

    def _start_from_checkpoint(self) -> None:
        """Parameters, momentum, EMA and buffers all start here, so none outlives a reset."""
        self.replay = Replay()
        self.conditions = [
            ConditionState.restored(adaptation, self._engine.network)
            for adaptation in self.checkpoint.learned.adaptations
        ]
        """The least recently used first."""

    def _greet(self, hello: Hello) -> Overruled | None:
        self.publisher.catch_up(hello)
        self._is_awaited = True
        if hello.alarmed and hello.generation == self.checkpoint.generation:
            return self._hear_alarm(hello.device, "while it was out of touch")
        return None

    def _hear_alarm(self, device: str, reason: str) -> Overruled | None:
        before = self.checkpoint.observed.alarmed
        if device not in before:
            self.publisher.observe(alarmed=(*before, device)[-_WITNESS_UPLOADS:])
        if not (objection := self._objection()):
            self.reset(f"{device} saw a collapse: {reason}")
            return None
        if device not in before:
            self.publisher.record(Decision("reject", f"{device} saw a collapse, but {objection}"))
        return Overruled(self.checkpoint.generation)

    def _objection(self) -> str:
        """Why the alarms do not reset the group. One broken camera must not undo the others."""
        alarmed = self.checkpoint.observed.alarmed
        witnesses = {*alarmed, *self._uploaders}
        if not alarmed or 2 * len(alarmed) < len(witnesses):
            return f"only {len(alarmed)} of {len(witnesses)} devices agree"
        return "the group is frozen" if self.checkpoint.orders.frozen else ""

    def _take_sample(self, device: str, sample: Sample) -> None:
        measures = self._engine.strategy.observe(self._preprocessing.sample_pixels(sample.image))
        if measures.shape != sample.condition.mean.shape:
            raise MismatchError("the device and the server use different strategies")
        if not sample.condition.fits(measures):
            return  # a sound device sends none such
        own = self._state_for(device, sample.condition)
        own.hear_from(device, class_mix=sample.class_mix)
        if own.condition.fits(measures):
            own.waiting.append((device, sample))
        # A first step has nothing to replay, and a few samples cannot have a stated class mix.
        method, is_first = self._engine.method, own.class_mixes and not own.state.steps
        if len(own.waiting) >= method.fresh + (method.replayed if is_first else 0):
            self._learn(own)

    def _learn(self, own: ConditionState) -> None:
        engine, method = self._engine, self._engine.method
        images, own.waiting = [sample.image for _, sample in own.waiting], []
        wanted = max(0, method.fresh + method.replayed - len(images))
        drawn = self.replay.draw(own, wanted, self._rng)
        pixels = decode_samples(self._preprocessing, images + [kept.image for kept in drawn])
        tensor = engine.network.tensor(pixels)
        with engine.network.matched(engine.bundle.references, own.class_mix()):
            fresh = engine.annotate(tensor[: len(images)])
            batch = Replay.joined(tensor, fresh, drawn)
            step = method.step(own.state, batch, self._rng)
            self.batches += 1
            watch = own.watch.observe(softmax(to_numpy(step.output.logits[: len(images)])))
            reason = self._collapse(step, batch, watch)
        if reason:
            self.reset(reason)
            return
        statistics = engine.strategy.estimate(own.statistics, step.output.statistics())
        theta = to_numpy(step.state.theta)
        if own.average is not None:
            theta = theta + method.averaging * (own.average - theta)
        own.state, own.statistics, own.watch = step.state, statistics, watch
        own.average, own.samples = theta, own.samples + len(images)
        if method.replayed:
            self.replay.add(own, images, fresh)
        steps = step.state.steps
        due = method.fresh * min(1 + steps // _EARLY_STEPS, _MOST_BATCHES_A_SNAPSHOT)
        own.unpublished = Adaptation(own.condition, theta, statistics, steps, batch.gate())
        if self._is_awaited or own.samples >= due:
            self._publish(own, own.unpublished)

    def _collapse(self, step: Step, batch: Batch, watch: EntropyWatch) -> str | None:
        if not (step.state.theta.isfinite().all() and step.output.moments.isfinite().all()):
            return "a step gave values that are not finite"
        if self._engine.choice.reset == "none" or not (reason := step.collapse or watch.collapse()):
            return None
        # A healthy model that is shown one class looks the same, but then the source agrees.
        network, witness = self._engine.network, batch.source_logits
        if witness is None:
            witness = network(batch.pixels, network.source_theta).logits
        return reason if contradicts(to_numpy(witness), to_numpy(step.output.logits)) else None

    def _pool(self, device: str, moments: Moments) -> None:
        own = self._state_for(device, moments.condition)
        if own.state.steps:
            return  # the moments are the source's, and do not fit a θ that has been learned
        own.hear_from(device, moments.statistics)
        theta = self._engine.bundle.source_theta
        self._publish(own, Adaptation(own.condition, theta, own.pooled()))

    def _state_for(self, device: str, condition: Condition) -> ConditionState:
        self._uploaders.append(device)
        # A device that uploads is no longer alarmed.
        alarmed = tuple(each for each in self.checkpoint.observed.alarmed if each != device)
        self.publisher.observe(uploaders=tuple(dict.fromkeys(self._uploaders)), alarmed=alarmed)
        self.conditions = with_state_for(self.conditions, condition, device, self._engine.network)
        return self.conditions[-1]

    def _publish(self, own: ConditionState, adaptation: Adaptation) -> None:
        own.samples, own.unpublished, self._is_awaited = 0, None, False
        network, checks = self._engine.network, self._engine.check_set
        if failure := checks and checks.failure(adaptation):
            self.publisher.record(Decision("reject", f"a snapshot was not sent: {failure}"))
            # Learning goes on from the last that passed.
            passed = own.published and ConditionState.restored(own.published, network)
            own.state = passed.state if passed else State.at(network.source_theta)
            own.average, own.statistics = None, None
            return
        standing = [other.published for other in self.conditions if other is not own]
        self.publisher.publish(adaptation, standing)
        own.published = adaptation
