"""The device's end of the link, without the socket: its queues, its credit and its budget.

The gRPC link, the load's stub devices and the simulator's virtual link all drive this.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator

from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_edge.link.interface import Outgoing, Selected
from edgetta_edge.results import Traffic
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.errors import MessageError
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol import messages as m
from edgetta_shared.protocol.wire import Wire, size_bytes
from edgetta_shared.signals.condition import MAX_CONDITIONS

log = logging.getLogger("edgetta.link")

# Bounds the queue of other messages. Credit already bounds the uploads.
_MAX_QUEUED = 2 * m.UPLOAD_CREDIT
# Kept back from the budget for hellos, credits and alarms, which cannot wait for it.
_SLACK_BYTES = 2048

_Upload = Selected | m.Upload


class FlowControl:
    def __init__(
        self, bundle: Bundle, budget: ByteBudget | None = None, traffic: Traffic | None = None
    ) -> None:
        self.traffic, self.budget = traffic or Traffic(), budget or ByteBudget()
        self.wake: Callable[[], None] = lambda: None
        """Called, on any thread, when `next_up` may have something new."""
        self.welcomed = False
        self._wire = Wire(bundle)
        self._lock = threading.RLock()
        self._outbox: deque[Outgoing] | None = None
        # A snapshot needs no earlier one, so a device that falls behind may lose the oldest.
        self._inbox: deque[m.News] = deque(maxlen=2 * MAX_CONDITIONS)
        self._credit = self._upload_bytes = 0
        self._owes_ready = self._has_paid = False

    # The device's side

    def has_credit(self) -> bool:
        with self._lock:
            # A snapshot is what the uploads are for, so it has first call on the budget.
            waiting = len(self._outbox or ())
            wanted = (waiting + 1) * self._upload_bytes + self._unpaid_bytes()
            return self._credit > 0 and self._affords(wanted)

    def send(self, message: Outgoing) -> None:
        with self._lock:
            outbox = self._outbox
            if outbox is None or (len(outbox) >= _MAX_QUEUED and not isinstance(message, m.Alarm)):
                return
            if isinstance(message, _Upload):
                if self._credit < 1:  # the credit was for a connection that has ended
                    return
                self._credit -= 1
            outbox.append(message)
        self.wake()

    def receive(self) -> Iterator[m.News]:
        while self._inbox:
            yield self._inbox.popleft()

    # The connection's side

    def is_exhausted(self) -> bool:
        """Whether the day's budget is too low for a connection to be of any use."""
        with self._lock:
            return not self.budget.lasts(self._unpaid_bytes() + self._upload_bytes + _SLACK_BYTES)

    def begin(self, hello: Callable[[], m.Hello]) -> None:
        with self._lock:  # so that no alarm is lost between the hello and the queue
            self._outbox, self._credit = deque([hello()]), 0
            self._owes_ready, self.welcomed = True, False

    def end(self) -> None:
        with self._lock:
            self._outbox, self._credit, self._owes_ready = None, 0, False

    def next_up(self) -> pb.Up | None:
        """The next message to go now. Encoding a sample is slow, so no lock is held for it."""
        while message := self._next_message():
            if isinstance(message, Selected):
                message = m.Sample(
                    message.generation, message.condition, message.frame.encode(), message.class_mix
                )
            encoded = self._wire.encode_up(message)
            if self._pay(message, size_bytes(encoded)):
                return encoded
        return None

    def take(self, down: pb.Down) -> None:
        size = size_bytes(down)
        with self._lock:
            self.traffic.bytes_down += size
            if down.HasField("snapshot"):
                size -= self._has_paid * self._wire.max_snapshot_bytes
                self._owes_ready, self._has_paid = True, False
            self.budget.spend(size)
            try:
                self._act_on(self._wire.decode_down(down))
            except MessageError as error:
                log.warning("dropped a message from the server: %s", error)
                self.send(m.Refusal(down.snapshot.version, str(error)))
        self.wake()

    def _act_on(self, message: m.Down) -> None:
        match message:
            case m.Welcome(credit):
                self._credit, self.welcomed = min(credit, m.UPLOAD_CREDIT), True
                if self._outbox and not credit:  # the group is frozen
                    waiting = (each for each in self._outbox if not isinstance(each, _Upload))
                    self._outbox = deque(waiting)
            case m.Credit(uploads, taken):
                self._credit = min(self._credit + uploads, m.UPLOAD_CREDIT)
                self.traffic.uploads_taken += taken
            case _:
                self._inbox.append(message)

    def _next_message(self) -> Outgoing | None:
        with self._lock:
            if self._outbox and isinstance(self._outbox[0], m.Hello):
                return self._outbox.popleft()
            # Each Ready brings one snapshot, so its bytes are taken from the budget in advance.
            if self._owes_ready and (self._has_paid or self._affords(self._unpaid_bytes())):
                self.budget.spend(self._unpaid_bytes())
                self._owes_ready, self._has_paid = False, True
                return m.Ready()
            return self._outbox.popleft() if self._outbox else None

    def _pay(self, message: m.Up, size: int) -> bool:
        with self._lock:
            is_upload = isinstance(message, m.Upload)
            if is_upload:
                self._upload_bytes = size
            if not isinstance(message, m.Hello | m.Ready | m.Alarm) and not self._affords(size):
                self._credit += is_upload and self._outbox is not None
                return False
            self.budget.spend(size)
            self.traffic.uploaded_frames += isinstance(message, m.Sample)
            self.traffic.bytes_up += size
            return True

    def _affords(self, size: int) -> bool:
        return self.budget.allows(size + _SLACK_BYTES)

    def _unpaid_bytes(self) -> int:
        return 0 if self._has_paid else self._wire.max_snapshot_bytes
