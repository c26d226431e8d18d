"""Watching the answers of a model from the server for collapse."""

from collections import deque
from collections.abc import Callable

import numpy as np

from edgetta_edge.strategies.base import Seen, Setup
from edgetta_shared.model.norms import Statistics
from edgetta_shared.model.runtime import AnswerModel
from edgetta_shared.signals.entropy import softmax
from edgetta_shared.signals.recovery import EntropyWatch, contradicts

_WATCHED_TOGETHER = 16
_TRUSTED_FRAMES = 512


class CollapseWatch:
    """A healthy model that is shown one class looks collapsed too, so a suspicion is checked."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._watch, self._frames = setup, EntropyWatch(), 0
        self._latest: deque[Seen] = deque(maxlen=2 * _WATCHED_TOGETHER)

    def observe(self, seen: Seen) -> str | None:
        """Why the model may have collapsed, or None."""
        self._latest.append(seen)
        self._frames += 1
        if self._frames <= 0 or self._frames % _WATCHED_TOGETHER:
            return None
        logits = np.array([each.logits for each in self._latest])[-_WATCHED_TOGETHER:]
        self._watch = self._watch.observe(softmax(logits))
        return self._watch.collapse()

    def check(self, own: Statistics | None) -> Callable[[], bool]:
        """A slow job: whether the source, under the device's own statistics, sees other classes."""
        setup, latest = self._setup, list(self._latest)
        self._watch, self._frames = EntropyWatch(), -_TRUSTED_FRAMES

        def has_collapsed() -> bool:
            witness = AnswerModel(setup.bundle, setup.runtime, statistics=own)
            found = np.array([witness.logits(each.pixels) for each in latest])
            return contradicts(found, np.array([each.logits for each in latest]))

        return has_collapsed
