"""What a device and a server tell each other. `wire` turns these into protobuf and back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from edgetta_shared.arrays import Floats
from edgetta_shared.errors import MessageError
from edgetta_shared.model.norms import Statistics
from edgetta_shared.signals.condition import Condition

PROTOCOL = 1
UPLOAD_CREDIT = 32
"""The most uploads of one device that may be on their way to the learner."""
MIN_MOMENT_FRAMES = 16
"""Moments are never sent for fewer frames than this."""
MAX_DECISIONS = 32
"""How many of its newest decisions a device or a group keeps."""
REPORT_EVERY_S = 5.0

Serving = Literal["source", "local", "cloud"]
DecisionKind = Literal["shift", "hold", "adapt", "reject", "reset", "freeze", "resume", "rollback"]


def check_name(what: str, name: str) -> None:
    """A name is any short, printable text that does not look like a path out of a folder."""
    if (
        not name.isprintable()
        or not 0 < len(name.encode()) <= 64
        or name != name.strip()
        or ".." in name
    ):
        raise MessageError(
            f"{name[:80]!r} is not a valid {what}: use 1 to 64 bytes of printable text, "
            "with no '..' and no space at either end"
        )


@dataclass(frozen=True)
class Decision:
    """Something that a device or a learner chose to do, in words for an operator."""

    kind: DecisionKind
    reason: str
    time_s: float = 0.0
    device: str = ""
    """Empty for the server's own."""


def trimmed(decisions: Iterable[Decision]) -> tuple[Decision, ...]:
    """At most `MAX_DECISIONS`. The commonest sort loses its oldest, so none floods the others."""
    kept = list(decisions)
    while len(kept) > MAX_DECISIONS:
        sorts = [(each.device, each.kind) for each in kept]
        del kept[sorts.index(Counter(sorts).most_common(1)[0][0])]
    return tuple(kept)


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
    class_mix: Floats | None = None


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
class Overruled:
    generation: int


@dataclass(frozen=True)
class Refusal:
    version: int
    reason: str


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Report:
    frames: int = 0
    version: int = 0
    serving: Serving = "source"
    entropy: float = 0.0
    decisions: tuple[Decision, ...] = ()


@dataclass(frozen=True)
class Welcome:
    credit: int


@dataclass(frozen=True)
class Credit:
    uploads: int
    taken: int = 0


Upload = Sample | Moments
"""The messages that cost one credit each."""
Up = Hello | Upload | Alarm | Refusal | Ready | Report
News = Snapshot | Overruled
"""What a device's logic hears of. Its link deals with the rest."""
Down = Welcome | Credit | News
