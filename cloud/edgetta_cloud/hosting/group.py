"""A group on its host: its record, its streams, and its learner while that is in memory."""

import time
from collections import Counter, deque
from dataclasses import replace

import numpy as np

from edgetta_cloud.hosting.roster import Roster
from edgetta_cloud.hosting.session import Session
from edgetta_cloud.hosting.status import DeviceStatus, GroupKey, GroupStatus, Point
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner
from edgetta_shared.protocol.messages import REPORT_EVERY_S, Decision, Sample
from edgetta_shared.state.checkpoints import Checkpoint, DeviceSeen, Learned
from edgetta_shared.state.store import Shelf

_CURVE_POINTS = 120
# A device that has missed two reports is hung or gone, though its stream may look open.
_SILENCE_S = 2.5 * REPORT_EVERY_S
# Versions to skip after falling back from a damaged checkpoint, so that none is issued twice.
_GAP_AFTER_DAMAGE = 1_000_000


class Group:
    """`loaded`, `unload` and `save_roster` run on the learning thread; the rest do not."""

    def __init__(
        self, key: GroupKey, engine: Engine, shelf: Shelf, stored: Checkpoint, seed: int | None
    ) -> None:
        self.key, self.shelf, self._engine, self._seed = key, shelf, engine, seed
        self.learner: Learner | None = None
        self.sessions: list[Session] = []
        self.roster = Roster(stored.observed.devices)
        self.used_s = 0.0
        self.is_being_tidied = False
        self.uploads = self.bytes_up = self.bytes_down = 0
        self._waiting: list[tuple[str, Sample]] = []
        """Samples from before an unload. They stay in memory, as no frame is written to disk."""
        self._curves: deque[Point] = deque(maxlen=_CURVE_POINTS)
        self._conditions, self._change = 0, 0.0
        self._gate: float | None = None
        self.checkpoint = Checkpoint()
        """The state after the last finished job. An idle group's snapshots are on disk only."""
        self.announce(stored)
        self.drop_sent_snapshots()

    def loaded(self) -> Learner:
        if self.learner is None:
            stored, rng = self.shelf.claim(), np.random.default_rng(self._seed)
            learner = Learner(self._engine, self.key.name, rng, stored, self.shelf.save)
            if self.shelf.was_damaged:
                why = Decision("rollback", "the newest state was damaged; using the one before")
                above = stored.version + _GAP_AFTER_DAMAGE
                learner.publisher.reissue(stored, above, stored.generation, why)
            self.learner, waiting, self._waiting = learner, self._waiting, []
            for device, sample in waiting:
                learner.handle(device, sample)
        return self.learner

    def unload(self) -> Checkpoint:
        learner = self.loaded()
        self._waiting, self.learner = learner.finish(), None
        return learner.checkpoint

    def save_roster(self, devices: tuple[DeviceSeen, ...], decisions: tuple[Decision, ...]) -> None:
        publisher = self.loaded().publisher
        publisher.observe(devices=devices)
        publisher.record(*decisions)

    def announce(self, checkpoint: Checkpoint) -> None:
        before, self.checkpoint = self.checkpoint, checkpoint
        if checkpoint.version != before.version:
            adaptations = checkpoint.learned.adaptations
            self._conditions, self._gate, self._change = len(adaptations), None, 0.0
            if adaptations:
                change = adaptations[-1].theta - self._engine.bundle.source_theta
                self._gate, self._change = adaptations[-1].gate, float(np.linalg.norm(change))
        if (checkpoint.version, checkpoint.orders) != (before.version, before.orders):
            for session in self.sessions:
                session.wake()

    def drop_sent_snapshots(self) -> None:
        if not any(self.checkpoint.learned.newer_than(each.version) for each in self.sessions):
            self.checkpoint = replace(self.checkpoint, learned=Learned())

    def sample_curves(self, now_s: float) -> None:
        if self.sessions:
            self._curves.append(self._point(self._devices(now_s)))

    def decisions(self) -> list[Decision]:
        both = dict.fromkeys([*self.checkpoint.observed.decisions, *self.roster.decisions])
        return sorted(both, key=lambda each: each.time_s)

    def status(self, now_s: float, waiting_uploads: int, in_detail: bool) -> GroupStatus:
        devices = self._devices(now_s)
        return GroupStatus(
            name=self.key.name,
            version=self.checkpoint.version,
            generation=self.checkpoint.generation,
            frozen=self.checkpoint.orders.frozen,
            conditions=self._conditions,
            in_memory=self.learner is not None,
            waiting_uploads=waiting_uploads,
            uploads=self.uploads,
            now=self._point(devices),
            devices=devices,
            decisions=self.decisions() if in_detail else [],
            curves=list(self._curves) if in_detail else [],
        )

    def _devices(self, now_s: float) -> list[DeviceStatus]:
        streams = Counter(s.device for s in self.sessions if now_s - s.heard_s <= _SILENCE_S)
        return [
            DeviceStatus(name, streams[name], d.time_s, r.frames, r.version, r.serving, r.entropy)
            for name, d in sorted(self.roster.devices.items())
            for r in [d.report]
        ]

    def _point(self, devices: list[DeviceStatus]) -> Point:
        entropies = [each.entropy for each in devices if each.streams and each.frames]
        entropy = sum(entropies) / len(entropies) if entropies else None
        return Point(time.time(), entropy, self._gate, self._change, self.bytes_up, self.bytes_down)
