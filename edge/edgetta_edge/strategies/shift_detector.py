"""Noticing that the condition has changed."""

from collections import deque

import numpy as np

from edgetta_shared.arrays import Floats
from edgetta_shared.signals.condition import Condition

# The short window finds a large shift quickly, and the long one finds a small shift.
_WINDOWS = (8, 16, 32)
_MIN_REFERENCE_FRAMES = 16
# Then the reference stands still, so that slow drift also ends in a shift.
_MAX_REFERENCE_FRAMES = 256
_CHECK_EVERY = 2


class ShiftDetector:
    """Compares the newest frames with the first frames since the last shift."""

    def __init__(self) -> None:
        self._first: list[Floats] = []
        self._newest: deque[Floats] = deque(maxlen=max(_WINDOWS))
        self._frames = 0
        self.condition: Condition | None = None
        """None until enough frames have come since the last shift."""

    def observe(self, signature: Floats) -> int:
        """Return 0, or on a shift how many of the newest frames belong to the new condition."""
        self._frames += 1
        self._newest.append(signature)
        if len(self._first) < _MAX_REFERENCE_FRAMES:
            self._first.append(signature)
            if len(self._first) % _MIN_REFERENCE_FRAMES == 0:
                self.condition = Condition.of(np.array(self._first))
        if self._frames % (
            _CHECK_EVERY if self._frames < _MAX_REFERENCE_FRAMES else 2 * _CHECK_EVERY
        ):
            return 0
        newest = np.array(self._newest)
        for window in _WINDOWS:
            reference = self._before(window)
            if reference and not reference.matches(Condition.of(newest[-window:])):
                # The older half of the window may still be from before the shift.
                kept = list(newest[-window // 2 :])
                self._first, self._frames, self.condition = kept, len(kept), None
                self._newest = deque(kept, maxlen=max(_WINDOWS))
                return len(kept)
        return 0

    def _before(self, window: int) -> Condition | None:
        frames = self._frames - window
        if frames >= _MAX_REFERENCE_FRAMES:
            return self.condition
        if frames >= _MIN_REFERENCE_FRAMES:
            return Condition.of(np.array(self._first[:frames]))
        return None
