"""The server's end of one device's stream, without the socket: its credit and its turn."""

from edgetta_shared.errors import LimitError
from edgetta_shared.protocol.messages import (
    UPLOAD_CREDIT,
    Checkpoint,
    Credit,
    Hello,
    Snapshot,
    Welcome,
)

_LEAST_CREDIT = 2
# Uploads that may wait in all, and how many mean that the learners are behind.
_MOST_UPLOADS, _BACKLOG = 4096, 256


def credit_window(sessions: int, backlog: int) -> int:
    """How many uploads each device may have under way. It shrinks as the server falls behind."""
    share = min(_MOST_UPLOADS // max(sessions, 1), UPLOAD_CREDIT * _BACKLOG // max(backlog, 1))
    return max(_LEAST_CREDIT, min(share, UPLOAD_CREDIT))


class Session:
    """Nothing queues on the way down: a device that is slow to ask gets the newest."""

    def __init__(self, hello: Hello) -> None:
        self.version = hello.version
        self.ready = False
        self._unspent = self._waiting = self._taken = 0

    def welcome(self, window: int) -> Welcome:
        self._unspent = window
        return Welcome(window)

    def spend(self) -> None:
        if self._unspent < 1:
            raise LimitError("the device has sent more uploads than it had credit for")
        self._unspent -= 1
        self._waiting += 1

    def taken(self) -> None:
        self._waiting -= 1
        self._taken += 1

    def credit(self, window: int) -> Credit | None:
        credit = Credit(max(0, window - self._unspent - self._waiting), self._taken)
        self._unspent, self._taken = self._unspent + credit.uploads, 0
        return credit if credit.uploads or credit.taken else None

    def next_snapshot(self, checkpoint: Checkpoint) -> Snapshot | None:
        """A reset is small and urgent, so it does not wait to be asked for."""
        for snapshot in checkpoint.newer_than(self.version)[:1]:
            if self.ready or snapshot.adaptation is None:
                self.version, self.ready = snapshot.version, False
                return snapshot
        return None
