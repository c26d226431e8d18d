"""Keeping the uploads to the class mix that the server will assume for them."""

from collections import Counter, deque

from edgetta_edge.strategies.tuning import Tuning


class UploadQuota:
    """A long run of one class would fill the server's batches, whose statistics would erase it."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._passed: deque[int] = deque()
        self._counts: Counter[int] = Counter()

    def passes(self, answer: int, share: float) -> bool:
        """`share` is that which the answered class should have."""
        tuning = self._tuning
        if (
            self._counts[answer]
            >= tuning.quota_factor * share * len(self._passed) + tuning.quota_slack
        ):
            return False
        self._passed.append(answer)
        self._counts[answer] += 1
        if len(self._passed) > tuning.pool_frames:
            self._counts[self._passed.popleft()] -= 1
        return True
