"""Sharing a host's one learning thread fairly between its groups."""

import heapq
import itertools
from collections import deque
from weakref import WeakKeyDictionary


class Scheduler[K, T]:
    """Stride scheduling: each group's clock advances by its work over its weight, and the group
    with the earliest clock is next. So shares follow the weights, and none is starved."""

    def __init__(self) -> None:
        self._queues: dict[K, deque[T]] = {}
        self._clocks: WeakKeyDictionary[K, float] = WeakKeyDictionary()
        self._order: list[tuple[float, int, K]] = []
        self._tickets = itertools.count()
        self._now, self._items = 0.0, 0

    def __len__(self) -> int:
        return self._items

    def waiting(self, group: K) -> int:
        return len(self._queues.get(group, ()))

    def add(self, group: K, item: T) -> None:
        if group not in self._queues:
            self._queues[group] = deque()
            self._line_up(group)
        self._queues[group].append(item)
        self._items += 1

    def next_group(self) -> K:
        return self._order[0][2]

    def take(self, most: int, weight: float) -> list[T]:
        """Up to `most` items of `next_group`."""
        self._now, _, group = heapq.heappop(self._order)
        queue = self._queues[group]
        items = [queue.popleft() for _ in range(min(most, len(queue)))]
        self._items -= len(items)
        self._clocks[group] = self._now + len(items) / weight
        if queue:
            self._line_up(group)
        else:
            del self._queues[group]
        return items

    def _line_up(self, group: K) -> None:
        # An idle group does not save up turns.
        clock = max(self._now, self._clocks.get(group, 0.0))
        heapq.heappush(self._order, (clock, next(self._tickets), group))
