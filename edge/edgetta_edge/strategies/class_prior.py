"""Settling unsure answers by what the camera has lately seen, where it sees few classes.

Statistics cannot be learned from such a stream, but the stream itself says which classes are
likely. The classes that it favours may be wrong, so each class gives up its answer on only a
small share of the frames. That share is the most that the class's own frames can lose.
"""

import math
from collections import deque

import numpy as np

from edgetta_shared.arrays import Floats
from edgetta_shared.signals.entropy import softmax, variety

QUOTA = 0.015
"""The share of the frames on which any one class may be overruled."""

_FRAMES = 16
_SURE = 0.6
_LEAST_LEAD = 0.1
# A class with this much of the leader's share may well be the true one.
_RIVAL = 0.2
_MOST_VARIETY = 0.6
_STEADY_FRAMES = 8
_LEAST_STEADINESS = 0.22
_FIRST_SAVED, _MOST_SAVED = 0.5, 3.0


class ClassPrior:
    def __init__(self, classes: int, doubt_limit: float) -> None:
        self._entropy_limit = doubt_limit * math.log(classes)
        self._logits: deque[Floats] = deque(maxlen=_FRAMES)
        self._frames = 0
        self._shares = np.zeros(classes, np.float32)
        self._entropy = 0.0
        self._earned = _FIRST_SAVED
        self._spent = np.zeros(classes)

    def choose(self, logits: Floats, probabilities: Floats, entropy: float) -> int:
        """Take in the source's view of a frame, and return the class to answer with."""
        best = choice = int(logits.argmax())
        self._logits.append(logits)
        if self._applies():
            self._earned += QUOTA
            saved = min(self._earned - self._spent[best], _MOST_SAVED)
            is_rival = self._shares[best] >= _RIVAL * self._shares.max()
            if probabilities[best] < _SURE and saved >= 1 and not is_rival:
                choice = int((probabilities * np.square(self._shares + 1e-4)).argmax())
            if choice != best and not self._shows_one_subject():
                choice = best
            if choice != best:
                self._spent[best] = self._earned - saved + 1
        self._frames += 1
        self._shares += (probabilities - self._shares) / min(self._frames, _FRAMES)
        self._entropy += (entropy - self._entropy) / min(self._frames, 2 * _FRAMES)
        return choice

    def _applies(self) -> bool:
        """Only under a shift, and only while one class leads."""
        lead = _LEAST_LEAD + (1 - _LEAST_LEAD) / len(self._shares)
        return (
            self._frames >= _FRAMES
            and self._entropy > self._entropy_limit
            and float(self._shares.max()) > lead
        )

    def _shows_one_subject(self) -> bool:
        """Where several take turns, each would lose its quota to whichever leads.

        One subject keeps some class likely on every frame, so its geometric mean stays high.
        """
        logits = np.array(self._logits)
        logs = np.log(softmax(logits[-_STEADY_FRAMES:]) + 1e-12)
        is_steady = math.exp(logs.mean(axis=0).max()) > _LEAST_STEADINESS * float(
            self._shares.max()
        )
        return is_steady and variety(logits) <= _MOST_VARIETY
