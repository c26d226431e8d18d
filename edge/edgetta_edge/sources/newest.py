"""Reading a live source as fast as it sends, so that no frame grows old in a queue."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from edgetta_edge.sources.base import POLL_S, Drops

_CLOSING_S = 5.0


@contextmanager
def newest[T](
    read: Callable[[threading.Event], Iterable[T]], drops: Drops
) -> Iterator[Iterator[T]]:
    """Run `read` on a thread, and yield its newest items. It must stop once its event is set."""
    slot: list[T] = []
    failures: list[Exception] = []
    changed, closing = threading.Condition(), threading.Event()

    def fill() -> None:
        try:
            for item in read(closing):
                with changed:
                    drops.frames += len(slot)
                    slot[:] = [item]
                    changed.notify()
        except Exception as error:  # raised again on the reader's thread
            failures.append(error)

    def take() -> Iterator[T]:
        while not failures:
            with changed:
                changed.wait_for(lambda: slot, POLL_S)
                taken, slot[:] = slot[:], []
            yield from taken
        raise failures[0]

    thread = threading.Thread(target=fill, name="edgetta-source", daemon=True)
    thread.start()
    try:
        yield take()
    finally:
        closing.set()
        thread.join(_CLOSING_S)
