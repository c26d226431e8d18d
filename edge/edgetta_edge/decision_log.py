"""What a device has done: its counts, and its decisions with their reasons."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator

from edgetta_shared.protocol.messages import MAX_DECISIONS, Decision, DecisionKind

log = logging.getLogger("edgetta.device")


class DecisionLog:
    def __init__(self, device: str = "") -> None:
        self._device = device
        self.counts: Counter[str] = Counter()
        self.decisions: deque[Decision] = deque(maxlen=MAX_DECISIONS)
        self._unreported: deque[Decision] = deque(maxlen=MAX_DECISIONS)

    def record(self, kind: DecisionKind, reason: str) -> None:
        decision = Decision(
            kind, f"at frame {self.counts['frames']}, {reason}", time.time(), self._device
        )
        level = logging.WARNING if kind == "reset" else logging.INFO
        log.log(level, "%s: %s", kind, decision.reason)
        self.counts[kind] += 1
        self.decisions.append(decision)
        self._unreported.append(decision)

    def unreported(self) -> Iterator[Decision]:
        """Take the decisions that no report has carried yet. The link's thread calls this."""
        for _ in range(len(self._unreported)):
            yield self._unreported.popleft()
