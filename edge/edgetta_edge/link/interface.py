"""What the device needs of a link. gRPC and the simulator's virtual link both provide it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from edgetta_edge.results import Traffic
from edgetta_shared.arrays import Floats
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.protocol import messages
from edgetta_shared.signals.condition import Condition


@dataclass(frozen=True)
class Selected:
    """A frame chosen for upload. Encoding is slow, so the link's thread does it."""

    generation: int
    condition: Condition
    frame: Frame
    class_mix: Floats | None = None


Outgoing = messages.Up | Selected


class Port(Protocol):
    """No method may wait for the network."""

    traffic: Traffic

    def has_credit(self) -> bool:
        """Whether a sample or moments may be sent now."""

    def send(self, message: Outgoing) -> None:
        """Queue a message. It may be lost."""

    def receive(self) -> Iterable[messages.News]:
        """What has come since the last call."""


class Offline:
    def __init__(self) -> None:
        self.traffic = Traffic()

    def has_credit(self) -> bool:
        return False

    def send(self, message: Outgoing) -> None:
        """Without a server, messages are dropped."""

    def receive(self) -> Iterable[messages.News]:
        return ()
