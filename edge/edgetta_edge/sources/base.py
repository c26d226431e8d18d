"""What every source gives, and pacing."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from edgetta_shared.frames.preprocessing import ImageLike

Named = tuple[str, ImageLike]
"""A frame, with the name of its file or its sender. An array is in BGR order."""

POLL_S = 0.2
"""The longest single wait. An endless one could miss a signal that came just before it."""


@dataclass
class Drops:
    """The frames that a live source has passed over for a newer one."""

    frames: int = 0


def paced[T](items: Iterable[T], fps: float | None) -> Iterator[T]:
    """Yield every item, at most `fps` a second. Up to a second of lost time is made up."""
    due = time.monotonic()
    for item in items:
        yield item
        if fps:  # the wait comes before the next item is taken, so that a live one is fresh
            now = time.monotonic()
            due = max(due, now - 1.0) + 1 / fps
            time.sleep(max(0.0, due - now))
