"""A group on its host: its shelf, its learner while that is in memory, and what it has done."""

import asyncio
import time
from collections import deque
from dataclasses import replace

import numpy as np

from edgetta_cloud.hosting.status import DeviceStatus, GroupStatus, Point
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner
from edgetta_shared.protocol.messages import MAX_DECISIONS, Checkpoint, Decision, Report
from edgetta_shared.state.store import Shelf

_CURVE_POINTS = 120
_MAX_ABSENT_DEVICES = 64
# More versions than can have been issued between two sound checkpoints that are both kept.
_GAP_AFTER_DAMAGE = 1_000_000


class Group:
    """`loaded` and `unload` run on the learners' thread, and the rest on the event loop."""

    def __init__(self, name: str, engine: Engine, shelf: Shelf) -> None:
        self.name, self.shelf, self._engine = name, shelf, engine
        self.learner: Learner | None = None
        self.outline = Checkpoint()
        """The newest checkpoint without its snapshots, which may be on disk only."""
        self.changed = asyncio.Event()
        self.used_s = time.monotonic()
        self.uploads = self.bytes_up = self.bytes_down = 0
        self.devices: dict[str, DeviceStatus] = {}
        self._decisions: deque[Decision] = deque(maxlen=MAX_DECISIONS)
        self._curves: deque[Point] = deque(maxlen=_CURVE_POINTS)
        self._conditions, self._change = 0, 0.0
        self._gate: float | None = None

    def loaded(self) -> Learner:
        if self.learner is None:
            checkpoint, rng = self.shelf.claim(), np.random.default_rng()
            learner = Learner(self._engine, self.name, rng, checkpoint, self.shelf.save)
            if self.shelf.was_damaged:
                decision = Decision(
                    "rollback", "the newest state was damaged; using the one before"
                )
                learner.publisher.reissue(checkpoint.version + _GAP_AFTER_DAMAGE, decision)
            self.learner = learner
        return self.learner

    def unload(self) -> None:
        self.learner = None

    def announce(self, checkpoint: Checkpoint) -> None:
        outline = replace(checkpoint, snapshots=())
        if outline == self.outline:
            return
        adaptations = [each.adaptation for each in checkpoint.snapshots if each.adaptation]
        self.outline, self._conditions = outline, len(adaptations)
        self._gate, self._change = None, 0.0
        if adaptations:
            change = adaptations[-1].theta - self._engine.bundle.source_theta
            self._gate, self._change = adaptations[-1].gate, float(np.linalg.norm(change))
        self.changed.set()
        self.changed = asyncio.Event()

    def note_stream(self, name: str, change: int) -> None:
        device = self._device(name)
        device.streams = max(0, device.streams + change)
        if len(self.devices) > _MAX_ABSENT_DEVICES:
            absent = [each.name for each in self.devices.values() if not each.streams]
            for gone in absent[:-_MAX_ABSENT_DEVICES]:
                del self.devices[gone]

    def note_report(self, name: str, report: Report) -> None:
        device = self._device(name)
        device.streams = max(device.streams, 1)
        device.frames, device.version = report.frames, report.version
        device.serving, device.entropy = report.serving, report.entropy
        for decision in report.decisions:
            self._decisions.append(replace(decision, device=name, time_s=device.last_seen_s))

    def sample_curves(self, silence_s: float) -> None:
        """A device that has been silent so long is gone, even if its front end never said so."""
        for device in self.devices.values():
            if time.time() - device.last_seen_s > silence_s:
                device.streams = 0
        if self.is_connected:
            self._curves.append(self._point())

    @property
    def is_connected(self) -> bool:
        return any(device.streams for device in self.devices.values())

    def decisions(self) -> list[Decision]:
        return sorted([*self.outline.decisions, *self._decisions], key=lambda each: each.time_s)

    def status(self, waiting_uploads: int, in_detail: bool) -> GroupStatus:
        return GroupStatus(
            name=self.name,
            version=self.outline.version,
            generation=self.outline.generation,
            frozen=self.outline.frozen,
            conditions=self._conditions,
            in_memory=self.learner is not None,
            waiting_uploads=waiting_uploads,
            uploads=self.uploads,
            now=self._point(),
            devices=list(self.devices.values()),
            decisions=self.decisions() if in_detail else [],
            curves=list(self._curves) if in_detail else [],
        )

    def _device(self, name: str) -> DeviceStatus:
        device = self.devices.setdefault(name, DeviceStatus(name))
        device.last_seen_s = time.time()
        return device

    def _point(self) -> Point:
        entropies = [each.entropy for each in self.devices.values() if each.streams and each.frames]
        entropy = sum(entropies) / len(entropies) if entropies else None
        return Point(time.time(), entropy, self._gate, self._change, self.bytes_up, self.bytes_down)
