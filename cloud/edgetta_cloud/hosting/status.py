"""What an operator is told of the fleet. `--json` and the fleet page give these records."""

from typing import NamedTuple

import msgspec

from edgetta_shared.protocol.messages import Decision, Serving
from edgetta_shared.state.checkpoints import Checkpoint


class GroupKey(NamedTuple):
    model: str
    """The bundle's fingerprint."""
    name: str


class DeviceStatus(msgspec.Struct):
    name: str
    streams: int = 0
    """0 when it is not connected."""
    last_seen_s: float = 0.0
    frames: int = 0
    version: int = 0
    serving: Serving = "source"
    entropy: float = 0.0


class Point(msgspec.Struct, array_like=True):
    time_s: float
    entropy: float | None
    """The mean of the connected devices' EMA entropy."""
    gate: float | None
    parameter_change: float
    bytes_up: int
    bytes_down: int


class GroupStatus(msgspec.Struct, kw_only=True):
    name: str
    version: int
    generation: int
    frozen: bool
    conditions: int
    in_memory: bool
    waiting_uploads: int
    uploads: int
    now: Point
    devices: list[DeviceStatus]
    decisions: list[Decision]
    curves: list[Point]
    """This and `decisions` are filled only when one group was asked for."""


class HostStatus(msgspec.Struct):
    groups: list[GroupStatus]
    memory_bytes: int
    pid: int


class Status(msgspec.Struct, kw_only=True):
    model: str
    fingerprint: str
    memory_bytes: int
    """Of this front end and of the learners."""
    learner_pids: list[int]
    unreachable_learners: int
    groups: list[GroupStatus]


class Stored(msgspec.Struct):
    """A state that a group can be rolled back to."""

    version: int
    generation: int
    time_s: float
    conditions: list[tuple[int, int]]
    """The version and the learning steps of each condition's snapshot."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Stored:
        snapshots = checkpoint.learned.snapshots
        held = [(s.version, s.adaptation.steps) for s in snapshots if s.adaptation]
        return cls(checkpoint.version, checkpoint.generation, checkpoint.time_s, held)


class History(msgspec.Struct):
    group: str
    states: list[Stored]
    decisions: list[Decision]
