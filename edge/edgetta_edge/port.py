"""What the device needs of a link. gRPC and the simulator's virtual link both provide it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from edgetta_edge.records import Traffic
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared import messages
from edgetta_shared.condition import Condition
from edgetta_shared.preprocessing import Frame
from edgetta_shared.wire import Wire, size_bytes


@dataclass(frozen=True)
class Selected:
    """A sample that is not yet encoded. That is slow, so the link does it."""

    generation: int
    condition: Condition
    frame: Frame


Outgoing = messages.Up | Selected


class Port(Protocol):
    """No method may wait for the network."""

    traffic: Traffic

    def has_credit(self) -> bool:
        """Whether a sample or moments may be sent now."""

    def send(self, message: Outgoing) -> None:
        """Queue a message. It may be lost."""

    def receive(self) -> Iterable[messages.Snapshot]:
        """The snapshots that have come since the last call."""


def costs_credit(message: Outgoing) -> bool:
    return isinstance(message, Selected | messages.Upload)


def encode_and_count(message: Outgoing, wire: Wire, traffic: Traffic) -> pb.Up:
    if isinstance(message, Selected):
        message = messages.Sample(message.generation, message.condition, message.frame.encode())
    encoded = wire.encode_up(message)
    traffic.uploaded_frames += isinstance(message, messages.Sample)
    traffic.bytes_up += size_bytes(encoded)
    return encoded


class Offline:
    def __init__(self) -> None:
        self.traffic = Traffic()

    def has_credit(self) -> bool:
        return False

    def send(self, message: Outgoing) -> None:
        """There is nobody to tell."""

    def receive(self) -> Iterable[messages.Snapshot]:
        return ()
