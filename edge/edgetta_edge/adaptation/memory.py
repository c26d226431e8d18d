"""The adaptations that a device holds, one for each recent condition."""

from dataclasses import dataclass

from edgetta_shared.protocol.messages import Adaptation
from edgetta_shared.signals.condition import MAX_CONDITIONS, Condition


@dataclass(frozen=True, eq=False)
class Entry:
    adaptation: Adaptation
    version: int = 0
    """Of the snapshot that brought it, or 0 for the device's own statistics."""

    @property
    def rank(self) -> tuple[bool, int]:
        """Learned beats estimated. Then the newer wins, or the one from more frames."""
        learned = self.adaptation.steps > 0
        return learned, self.version if learned else self.adaptation.statistics.frames


class Memory:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """The least recently used first."""

    def remember(self, entry: Entry) -> None:
        rival = self._find(entry.adaptation.condition)
        if rival and rival.rank > entry.rank:
            return
        self._put_last(entry, rival)

    def recall(self, condition: Condition) -> Entry | None:
        entry = self._find(condition)
        if entry:
            self._put_last(entry, entry)
        return entry

    def _find(self, condition: Condition) -> Entry | None:
        return condition.best_match(self.entries, lambda entry: entry.adaptation.condition)

    def _put_last(self, entry: Entry, dropped: Entry | None) -> None:
        others = [other for other in self.entries if other is not dropped]
        self.entries = [*others, entry][-MAX_CONDITIONS:]
