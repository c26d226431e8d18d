"""What a device and a server tell each other. `wire` turns these into protobuf and back."""

import re
from dataclasses import dataclass

from edgetta_shared.arrays import Floats
from edgetta_shared.condition import Condition
from edgetta_shared.errors import MessageError
from edgetta_shared.norms import Statistics

PROTOCOL = 1
UPLOAD_CREDIT = 32
"""How many uploads of one device may be on their way to the learner."""
MIN_MOMENT_FRAMES = 16
"""Moments are never sent for fewer frames than this."""


def check_name(what: str, name: str) -> None:
    """Names of devices and groups become file names."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise MessageError(
            f"{name[:80]!r} is not a valid {what}: use up to 64 ASCII letters, digits, dots, "
            "dashes and underscores, starting with a letter or a digit"
        )


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The values of every normalisation layer, for one condition."""

    condition: Condition
    theta: Floats
    statistics: Statistics
    steps: int = 0
    gate: float | None = None


@dataclass(frozen=True)
class Snapshot:
    version: int
    generation: int
    adaptation: Adaptation | None
    """None in a reset."""


@dataclass(frozen=True)
class Checkpoint:
    """All that a device or a group must keep through a restart."""

    version: int = 0
    generation: int = 0
    alarmed: bool = False
    """The device saw this generation collapse, and has not yet seen the next."""
    snapshots: tuple[Snapshot, ...] = ()

    def newer_than(self, version: int) -> list[Snapshot]:
        return [snapshot for snapshot in self.snapshots if snapshot.version > version]


@dataclass(frozen=True)
class Hello:
    fingerprint: str
    device: str
    group: str
    version: int = 0
    generation: int = 0
    alarmed: bool = False
    protocol: int = PROTOCOL


@dataclass(frozen=True)
class Sample:
    generation: int
    condition: Condition
    image: bytes


@dataclass(frozen=True)
class Moments:
    generation: int
    condition: Condition
    statistics: Statistics


@dataclass(frozen=True)
class Alarm:
    generation: int
    reason: str


@dataclass(frozen=True)
class Ack:
    version: int
    refusal: str = ""


@dataclass(frozen=True)
class Welcome:
    credit: int


@dataclass(frozen=True)
class Credit:
    uploads: int


Upload = Sample | Moments
"""The messages that cost one credit each."""
Up = Hello | Upload | Alarm | Ack
Down = Welcome | Credit | Snapshot
