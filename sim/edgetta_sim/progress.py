"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[T](items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    interval_s = 0.2 if sys.stderr.isatty() else 20.0
    return tqdm(items, what, total, unit=" frames", mininterval=interval_s, maxinterval=60)
