"""Which frames to upload."""

from collections import deque

_HISTORY_FRAMES = 128
_LEAST_PEERS = 6
# Aim a little above the upload fraction, so that chance does not leave part of it unused.
_OVERSHOOT = 1.05
_SLACK_UPLOADS = 16

EARLY_FRAMES = 1024
"""How long a condition counts as new. Unused uploads are saved from at most this many frames."""
_SPENDING, _SAVING = 2.5, 0.5
# A burst takes at most this share of frames, since the rest are too unsure to learn from.
_MOST_SPENDING_SHARE = 0.5
_LEAST_UNHINDERED_FRAMES = 32


class UploadSelector:
    """Picks the lowest-entropy share of recent frames, and never more than `fraction` of all.

    A fixed threshold would starve the server: after a shift few frames pass it, so nothing is
    learned, so few frames pass. A frame of a common class is ranked within that class, or else
    the easy classes would fill the uploads and bend the server's statistics.
    """

    def __init__(self, fraction: float) -> None:
        self._fraction = fraction
        self._allowance = 0.0
        self._most_saved = max(fraction * EARLY_FRAMES, _SLACK_UPLOADS)
        self._recent: deque[tuple[int, float]] = deque(maxlen=_HISTORY_FRAMES)
        self._chances = self._unhindered = 0

    def select(self, class_index: int, entropy: float, possible: bool) -> bool:
        """Call this for every frame, with whether an upload is possible now."""
        self._allowance = min(self._allowance + self._fraction, self._most_saved)
        self._recent.append((class_index, entropy))
        self._chances += possible
        self._unhindered = self._unhindered + 1 if possible else 0
        if not possible or self._allowance < 1:
            return False
        peers = [other for index, other in self._recent if index == class_index]
        if len(peers) < _LEAST_PEERS:
            peers = [other for _, other in self._recent]
        if sum(other < entropy for other in peers) + 0.5 > _OVERSHOOT * self._share() * len(peers):
            return False
        self._allowance -= 1
        return True

    def forget(self) -> None:
        """Start the ranking afresh, after a shift or a reset."""
        self._recent.clear()
        self._chances = 0

    def _share(self) -> float:
        """The share of frames to pick now: more early in a condition, where samples teach most."""
        fraction = self._fraction
        if fraction >= _MOST_SPENDING_SHARE:
            return fraction
        if self._chances > EARLY_FRAMES:
            is_full = self._allowance >= self._most_saved - _SLACK_UPLOADS
            return fraction if is_full else _SAVING * fraction
        # A link or a server that is at its limit would get no more samples, only worse ones.
        if self._allowance > _SLACK_UPLOADS and self._unhindered >= _LEAST_UNHINDERED_FRAMES:
            return min(_SPENDING * fraction, _MOST_SPENDING_SHARE)
        return fraction
