"""Whose turn it is at the learners' one thread."""

import heapq
import itertools
from collections import deque


class Scheduler[T]:
    """Stride scheduling: each group's clock advances by its work over its weight, and the group
    with the earliest clock is next. So shares follow the weights, and none is starved."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[T]] = {}
        self._clocks: dict[str, float] = {}
        self._order: list[tuple[float, int, str]] = []
        self._tickets = itertools.count()
        self._now = 0.0

    def __bool__(self) -> bool:
        return bool(self._order)

    def waiting(self, group: str) -> int:
        return len(self._queues.get(group, ()))

    def add(self, group: str, item: T) -> None:
        if group not in self._queues:
            self._queues[group] = deque()
            self._line_up(group)
        self._queues[group].append(item)

    def next_group(self) -> str:
        return self._order[0][2]

    def take(self, most: int, weight: float) -> list[T]:
        """Up to `most` items of `next_group`."""
        self._now, _, group = heapq.heappop(self._order)
        queue = self._queues[group]
        items = [queue.popleft() for _ in range(min(most, len(queue)))]
        self._clocks[group] = self._now + len(items) / weight
        if queue:
            self._line_up(group)
        else:
            del self._queues[group]
        return items

    def forget(self, group: str) -> None:
        self._clocks.pop(group, None)

    def _line_up(self, group: str) -> None:
        # A group that has been idle has saved up no claim.
        clock = max(self._now, self._clocks.get(group, 0.0))
        heapq.heappush(self._order, (clock, next(self._tickets), group))
