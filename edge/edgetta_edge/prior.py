"""Settling unsure answers by what the camera has lately seen, where it sees few classes.

Statistics cannot be learned from such a stream, but the stream itself says which classes are
likely. The classes that it favours may be wrong, so each class gives up its answer on only a
small share of the frames. That share is the most that the class's own frames can lose.
"""

from collections import deque

import numpy as np

from edgetta_shared.arrays import Floats
from edgetta_shared.entropy import uncertainty, variety

QUOTA = 0.015
"""The share of the frames on which any one class may be overruled."""

_FRAMES = 16
_SURE = 0.9
_MOST_VARIETY = 0.6
_LEAST_LEAD = 0.08
_FIRST_SAVED, _MOST_SAVED = 0.5, 1.5


class ClassPrior:
    def __init__(self, classes: int, doubt_limit: float) -> None:
        self._doubt_limit = doubt_limit
        self._logits: deque[Floats] = deque(maxlen=_FRAMES)
        self._frames = 0
        self._shares = np.zeros(classes, np.float32)
        self._doubt = 0.0
        self._earned = _FIRST_SAVED
        self._spent = np.zeros(classes)

    def choose(self, logits: Floats, probabilities: Floats) -> int:
        """Take in the source's view of a frame, and return the class to answer with."""
        best = choice = int(logits.argmax())
        self._logits.append(logits)
        if self._applies():
            self._earned += QUOTA
            saved = min(self._earned - self._spent[best], _MOST_SAVED)
            if probabilities[best] < _SURE and saved >= 1:
                choice = int((probabilities * np.square(self._shares + 1e-4)).argmax())
            if choice != best and variety(np.array(self._logits)) > _MOST_VARIETY:
                choice = best
            if choice != best:
                self._spent[best] = self._earned - saved + 1
        self._frames += 1
        self._shares += (probabilities - self._shares) / min(self._frames, _FRAMES)
        self._doubt += (uncertainty(probabilities) - self._doubt) / min(self._frames, 2 * _FRAMES)
        return choice

    def _applies(self) -> bool:
        """Only under a shift, and only while one class leads."""
        lead = _LEAST_LEAD + (1 - _LEAST_LEAD) / len(self._shares)
        return (
            self._frames >= _FRAMES
            and self._doubt > self._doubt_limit
            and self._shares.max() > lead
        )
