"""Which frames to upload."""

from collections import deque

_HISTORY_FRAMES = 128
_LEAST_PEERS = 6
_MAX_SAVED_UPLOADS = 16
# Ask for a little more than the budget, so that chance does not leave it unspent.
_OVERSHOOT = 1.05


class Selector:
    """Picks the lowest-entropy share of recent frames, and never exceeds that share.

    A fixed threshold would starve the server: after a shift few frames pass it, so nothing is
    learned, so few frames pass. A frame of a common class is ranked within that class, or else
    the easy classes would fill the uploads and bend the server's statistics.
    """

    def __init__(self, fraction: float) -> None:
        self._fraction = fraction
        self._allowance = 0.0
        self._recent: deque[tuple[int, float]] = deque(maxlen=_HISTORY_FRAMES)

    def select(self, class_index: int, entropy: float, possible: bool) -> bool:
        """Call this for every frame, with whether an upload is possible now."""
        self._allowance = min(self._allowance + self._fraction, _MAX_SAVED_UPLOADS)
        self._recent.append((class_index, entropy))
        if not possible or self._allowance < 1:
            return False
        peers = [other for index, other in self._recent if index == class_index]
        if len(peers) < _LEAST_PEERS:
            peers = [other for _, other in self._recent]
        if sum(other < entropy for other in peers) + 0.5 > _OVERSHOOT * self._fraction * len(peers):
            return False
        self._allowance -= 1
        return True

    def forget(self) -> None:
        """The entropies so far say nothing about those to come."""
        self._recent.clear()
