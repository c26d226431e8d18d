"""The server's end of one device's stream, without the socket: its credit and its replies."""

from collections.abc import Callable

from edgetta_shared.errors import EdgettaError, LimitError
from edgetta_shared.protocol import messages as m
from edgetta_shared.state.checkpoints import Checkpoint

_LEAST_CREDIT = 2
# The most uploads that may wait on a host, and the backlog at which credit starts to shrink.
_MOST_UPLOADS, _BACKLOG = 4096, 256


def credit_window(sessions: int, backlog: int) -> int:
    """How many uploads each device may have under way. It shrinks as the server falls behind."""
    share = min(_MOST_UPLOADS // max(sessions, 1), m.UPLOAD_CREDIT * _BACKLOG // max(backlog, 1))
    return max(_LEAST_CREDIT, min(share, m.UPLOAD_CREDIT))


class Session:
    """Snapshots are not queued, so a slow device gets the newest and takes up no memory."""

    def __init__(self, hello: m.Hello, window: int, now_s: float) -> None:
        self.device, self.version = hello.device, hello.version
        self.heard_s = self.polled_s = now_s
        self.is_greeted = self.is_ready = self.is_leaving = self.is_closed = False
        self.alarm: m.Alarm | None = None
        """An alarm that the learner has not yet handled."""
        self.overruled: m.Overruled | None = None
        self.error: EdgettaError | None = None
        self.wake: Callable[[], None] = lambda: None
        """Called when there may be something new to send."""
        self.waiting = 0
        """Uploads that the learner has not yet taken in."""
        self._unspent, self._withdrawn, self._taken = window, 0, 0
        self._was_frozen: bool | None = None

    def spend(self) -> None:
        if self._unspent:
            self._unspent -= 1
        elif self._withdrawn:  # it was on its way when the group was frozen
            self._withdrawn -= 1
        else:
            raise LimitError("the device has sent more uploads than it had credit for")
        self.waiting += 1

    def note_taken(self) -> None:
        self.waiting -= 1
        self._taken += 1

    def replies(self, checkpoint: Checkpoint, window: int) -> list[m.Down]:
        replies: list[m.Down] = []
        frozen = checkpoint.orders.frozen
        if frozen:
            self._withdrawn, self._unspent = max(self._withdrawn, self._unspent), 0
        credit = 0 if frozen else max(0, window - self._unspent - self.waiting)
        self._unspent += credit
        if frozen != self._was_frozen:
            replies.append(m.Welcome(self._unspent))
            self._was_frozen, credit = frozen, 0
        if self.overruled:
            replies.append(self.overruled)
        for snapshot in checkpoint.learned.newer_than(self.version):
            if snapshot.adaptation and not self.is_ready:  # a reset does not wait to be asked for
                break
            self.version, self.is_ready = snapshot.version, False
            replies.append(snapshot)
        if credit or self._taken:
            replies.append(m.Credit(credit, self._taken))
        self.overruled, self._taken = None, 0
        return replies
