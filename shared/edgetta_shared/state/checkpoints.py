"""All that a device or a group keeps through a restart, and the file that holds it.

The file is a SHA-256, and then a `Checkpoint` message.
"""

import hashlib
from dataclasses import asdict, dataclass

from google.protobuf.message import DecodeError

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.errors import MessageError, MismatchError
from edgetta_shared.protocol.messages import Adaptation, Decision, Report, Snapshot
from edgetta_shared.protocol.wire import Wire, decode_decision, decode_report, encode_decision

FORMAT = 1
_DIGEST_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Learned:
    """The part that a rollback restores."""

    snapshots: tuple[Snapshot, ...] = ()
    """On a device, any above its version are stored but not yet accepted."""
    undone: tuple[tuple[int, int], ...] = ()
    """Ranges of versions that were rolled back or issued again, which a rollback passes over."""

    @property
    def adaptations(self) -> list[Adaptation]:
        return [each.adaptation for each in self.snapshots if each.adaptation]

    def newer_than(self, version: int) -> list[Snapshot]:
        return [each for each in self.snapshots if each.version > version]


@dataclass(frozen=True)
class Orders:
    """The part that the operator set. It outlasts resets and rollbacks."""

    frozen: bool = False


@dataclass(frozen=True)
class DeviceSeen:
    name: str
    time_s: float
    report: Report


@dataclass(frozen=True)
class Observed:
    """The part that records what has happened in the group. Losing it changes no model."""

    decisions: tuple[Decision, ...] = ()
    devices: tuple[DeviceSeen, ...] = ()
    uploaders: tuple[str, ...] = ()
    """The devices behind the latest uploads, which have a say in a reset."""
    alarmed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    version: int = 0
    generation: int = 0
    learned: Learned = Learned()
    orders: Orders = Orders()
    observed: Observed = Observed()
    alarmed: bool = False
    """The device saw this generation collapse, and has not yet seen the next."""
    time_s: float = 0.0
    """When the version was issued."""
    group: str = ""


def encode_checkpoint(checkpoint: Checkpoint, wire: Wire) -> bytes:
    learned, observed = checkpoint.learned, checkpoint.observed
    body = pb.Checkpoint(
        format=FORMAT,
        version=checkpoint.version,
        generation=checkpoint.generation,
        snapshots=map(wire.encode_snapshot, learned.snapshots),
        undone=(pb.VersionRange(first=first, last=last) for first, last in learned.undone),
        frozen=checkpoint.orders.frozen,
        decisions=map(encode_decision, observed.decisions),
        devices=(pb.DeviceSeen(**asdict(each)) for each in observed.devices),
        uploaders=observed.uploaders,
        alarmed_devices=observed.alarmed,
        alarmed=checkpoint.alarmed,
        time_s=checkpoint.time_s,
        group=checkpoint.group,
    ).SerializeToString()
    return hashlib.sha256(body).digest() + body


def decode_checkpoint(data: bytes, wire: Wire) -> Checkpoint:
    """Raises `MessageError` if it is damaged, and `MismatchError` if a later edgetta wrote it."""
    body = data[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != data[:_DIGEST_BYTES]:
        raise MessageError("it does not match its checksum")
    try:
        stored = pb.Checkpoint.FromString(body)
    except DecodeError as error:
        raise MessageError("it is not a checkpoint") from error
    if stored.format != FORMAT:
        raise MismatchError(f"the state has format {stored.format}; this edgetta reads {FORMAT}")
    for snapshot in stored.snapshots:  # it may have been another bundle's, of the same model
        snapshot.fingerprint = wire.fingerprint
    return Checkpoint(
        stored.version,
        stored.generation,
        Learned(
            tuple(map(wire.decode_snapshot, stored.snapshots)),
            tuple((each.first, each.last) for each in stored.undone),
        ),
        Orders(stored.frozen),
        Observed(
            tuple(map(decode_decision, stored.decisions)),
            tuple(DeviceSeen(d.name, d.time_s, decode_report(d.report)) for d in stored.devices),
            tuple(stored.uploaders),
            tuple(stored.alarmed_devices),
        ),
        stored.alarmed,
        stored.time_s,
        stored.group,
    )
