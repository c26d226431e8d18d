"""A device's place in its group: the versions that it has accepted, and the adaptations it holds.

There is one for the device, however many cameras it has.
"""

from typing import Protocol

from edgetta_edge.adaptation.memory import Entry, Memory
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.link.interface import Port
from edgetta_edge.link.versions import Versions
from edgetta_shared.protocol.messages import Alarm, Refusal, Snapshot
from edgetta_shared.state.checkpoints import Checkpoint, Learned


class Camera(Protocol):
    def choose_model(self) -> None:
        """Choose again which model answers, since the memory has changed."""

    def reset(self) -> None: ...


class Membership:
    def __init__(self, port: Port, decision_log: DecisionLog, stored: Checkpoint) -> None:
        self.port, self._decision_log = port, decision_log
        self.versions = Versions(stored.version, stored.generation, stored.alarmed)
        self.memory = Memory()
        self.cameras: list[Camera] = []
        for snapshot in stored.learned.snapshots:
            if snapshot.version <= stored.version:
                self._remember(snapshot)
        for snapshot in stored.learned.newer_than(stored.version):
            self._consider(snapshot)

    def checkpoint(self) -> Checkpoint:
        held = self.versions
        snapshots = (
            Snapshot(e.version, held.generation, e.adaptation) for e in self.memory.entries
        )
        learned = Learned(tuple(snapshots))
        return Checkpoint(held.version, held.generation, learned, alarmed=held.alarmed)

    def take_news(self) -> None:
        for news in self.port.receive():
            if isinstance(news, Snapshot):
                self._consider(news)
            else:
                self.versions = self.versions.overruling(news.generation)

    def raise_alarm(self, reason: str) -> None:
        self.versions = self.versions.alarming()
        self.port.send(Alarm(self.versions.generation, reason))
        self._reset(reason)

    def _consider(self, snapshot: Snapshot) -> None:
        if refusal := self.versions.refusal(snapshot):
            self.port.send(Refusal(snapshot.version, refusal))
            if not self.versions.alarmed:  # after an alarm all are dropped, so log none
                reason = f"snapshot {snapshot.version} was dropped: {refusal}"
                self._decision_log.record("reject", reason)
            return
        if self.versions.brings_reset(snapshot) and self.memory.entries:
            self._reset("the server has reset the group")
        self.versions = self.versions.accepting(snapshot)
        self._remember(snapshot)
        for camera in self.cameras:
            camera.choose_model()

    def _remember(self, snapshot: Snapshot) -> None:
        if snapshot.adaptation:
            self.memory.remember(Entry(snapshot.adaptation, snapshot.version))

    def _reset(self, reason: str) -> None:
        self._decision_log.record("reset", reason)
        self.memory = Memory()
        for camera in self.cameras:
            camera.reset()
