"""One group's learner: messages in, snapshots out. It has no thread, clock or socket."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from edgetta_cloud.engine import Engine
from edgetta_cloud.methods.base import State, Step
from edgetta_cloud.network import to_numpy
from edgetta_cloud.replay import Replay
from edgetta_shared.arrays import Pixels
from edgetta_shared.condition import MAX_CONDITIONS, Condition
from edgetta_shared.entropy import softmax
from edgetta_shared.messages import (
    Ack,
    Adaptation,
    Alarm,
    Checkpoint,
    Hello,
    Moments,
    Sample,
    Snapshot,
    Up,
)
from edgetta_shared.norms import Statistics
from edgetta_shared.recovery import EntropyWatch

log = logging.getLogger("edgetta.learner")

# The statistics must follow θ as it moves, so they remember only the last few batches.
_STATISTICS_WEIGHT = 0.3
_INHERITED_SHARE = 0.9
_MAX_POOLED_DEVICES = 64


@dataclass(eq=False)
class Track:
    """What the group is learning under one condition."""

    condition: Condition
    state: State
    statistics: Statistics | None = None
    watch: EntropyWatch = field(default_factory=EntropyWatch)
    waiting: list[tuple[bytes, Pixels]] = field(default_factory=list)
    moments: dict[str, Statistics] = field(default_factory=dict)
    published: Adaptation | None = None


class Learner:
    def __init__(
        self,
        engine: Engine,
        name: str,
        rng: np.random.Generator,
        checkpoint: Checkpoint | None = None,
        save: Callable[[Checkpoint], None] | None = None,
    ) -> None:
        self._engine, self._name, self._rng, self._save = engine, name, rng, save
        self._preprocessing = engine.bundle.manifest.preprocessing
        self.checkpoint = checkpoint or Checkpoint()
        """What may be sent. It is replaced whole, once stored, so any thread may read it."""
        self.replay = Replay(self._preprocessing)
        self.tracks = [
            self._restored(snapshot.adaptation)
            for snapshot in self.checkpoint.snapshots
            if snapshot.adaptation
        ]
        """The least recently used first."""

    def handle(self, device: str, message: Up) -> None:
        match message:
            case Hello():
                self._greet(message)
            case Ack(version, refusal):
                if refusal:
                    log.info("%s refused snapshot %d: %r", device, version, refusal)
            case _ if message.generation != self.checkpoint.generation:
                pass  # from before a reset
            case Alarm(_, reason):
                self._reset(f"{device} saw a collapse: {reason!r}")
            case Sample():
                self._take_sample(message)
            case Moments():
                self._pool(device, message)

    def _greet(self, hello: Hello) -> None:
        ours = self.checkpoint
        wanted = hello.generation + hello.alarmed
        if wanted > ours.generation:
            reason = f"{hello.device} saw a collapse, or a reset that this server has not"
            self._reset(reason, wanted, hello.version)
        elif hello.version > ours.version or (
            hello.version == ours.version and hello.generation < ours.generation
        ):
            # Our state is older than the device's. Issue it again, above what the device holds.
            snapshots = tuple(
                replace(snapshot, version=hello.version + offset)
                for offset, snapshot in enumerate(ours.snapshots, 1)
            )
            version = hello.version + len(snapshots)
            self._commit(Checkpoint(version, ours.generation, snapshots=snapshots))

    def _take_sample(self, sample: Sample) -> None:
        pixels = self._preprocessing.sample_pixels(sample.image)
        track = self._track(sample.condition)
        track.waiting.append((sample.image, pixels))
        if len(track.waiting) >= self._engine.method.fresh:
            self._learn(track)

    def _learn(self, track: Track) -> None:
        engine = self._engine
        images, pixels = zip(*track.waiting, strict=True)
        track.waiting = []
        fresh = engine.annotate(engine.network.tensor(np.stack(pixels)))
        batch = self.replay.extend(fresh, track, engine.method.replayed, self._rng)
        step = engine.method.step(track.state, batch, self._rng)

        watch = track.watch.observe(softmax(to_numpy(step.output.logits[: len(images)])))
        if reason := self._collapse(step, watch):
            self._reset(reason)
            return
        statistics = step.output.statistics()
        if track.statistics:
            statistics = track.statistics.updated(statistics, _STATISTICS_WEIGHT)
        track.state, track.statistics, track.watch = step.state, statistics, watch
        if engine.method.replayed:
            self.replay.add(track, images, fresh)
        theta = to_numpy(step.state.theta)
        if track.published and track.published.steps:
            theta = theta + engine.method.averaging * (track.published.theta - theta)
        adaptation = Adaptation(track.condition, theta, statistics, step.state.steps, batch.gate())
        self._publish(track, adaptation)

    def _collapse(self, step: Step, watch: EntropyWatch) -> str | None:
        if not (step.state.theta.isfinite().all() and step.output.moments.isfinite().all()):
            return "a step gave values that are not finite"
        return None if self._engine.choice.reset == "none" else step.collapse or watch.collapse()

    def _pool(self, device: str, moments: Moments) -> None:
        track = self._track(moments.condition)
        if track.state.steps:
            return  # the moments are the source's, and do not fit a θ that has been learned
        # A device sends its running estimate, so each message replaces its last.
        track.moments.pop(device, None)
        track.moments[device] = moments.statistics
        track.moments = dict(list(track.moments.items())[-_MAX_POOLED_DEVICES:])
        pooled = Statistics.pooled(list(track.moments.values()))
        self._publish(track, Adaptation(track.condition, self._engine.bundle.source_theta, pooled))

    def _track(self, condition: Condition) -> Track:
        track = condition.best_match(self.tracks, lambda track: track.condition)
        if track is None:
            track = Track(condition, State.at(self._inherited_theta()))
            log.info("group %s: learning a new condition", self._name)
        elif condition.frames > track.condition.frames:
            track.condition = condition
        others = [other for other in self.tracks if other is not track]
        self.tracks = [*others, track][-MAX_CONDITIONS:]
        return track

    def _inherited_theta(self) -> Tensor:
        """Where statistics take up a corruption, much of θ's change helps under the next one.

        Without them, θ holds the correction for the last corruption, and would do harm.
        """
        network = self._engine.network
        if not (self.tracks and network.layout.batch_layers):
            return network.source_theta
        return network.source_theta.lerp(self.tracks[-1].state.theta, _INHERITED_SHARE)

    def _restored(self, adaptation: Adaptation) -> Track:
        state = State.at(self._engine.network.tensor(adaptation.theta))
        state = replace(state, steps=adaptation.steps)
        return Track(adaptation.condition, state, adaptation.statistics, published=adaptation)

    def _publish(self, track: Track, adaptation: Adaptation) -> None:
        ours = self.checkpoint
        standing = [other.published for other in self.tracks if other is not track]
        snapshots = (
            *(old for old in ours.snapshots if old.adaptation and old.adaptation in standing),
            Snapshot(ours.version + 1, ours.generation, adaptation),
        )
        self._commit(Checkpoint(ours.version + 1, ours.generation, snapshots=snapshots))
        track.published = adaptation

    def _reset(self, reason: str, least_generation: int = 0, version_held: int = 0) -> None:
        """Parameters, momentum, EMA and buffers all live in the tracks and the replay."""
        generation = max(self.checkpoint.generation + 1, least_generation)
        version = max(self.checkpoint.version, version_held) + 1
        notice = Snapshot(version, generation, None)
        self._commit(Checkpoint(version, generation, snapshots=(notice,)))
        self.tracks, self.replay = [], Replay(self._preprocessing)
        log.warning("group %s: reset, to generation %d: %s", self._name, generation, reason)

    def _commit(self, checkpoint: Checkpoint) -> None:
        if self._save:
            self._save(checkpoint)
        self.checkpoint = checkpoint
