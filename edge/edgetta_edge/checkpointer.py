"""Keeping a device's state on disk, off the inference thread."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from edgetta_edge.link.interface import Port
from edgetta_shared.errors import UnavailableError
from edgetta_shared.protocol.messages import News, Snapshot
from edgetta_shared.state.checkpoints import Checkpoint, Learned
from edgetta_shared.state.store import Shelf

log = logging.getLogger("edgetta.device")

# Saves are spaced out, since flash memory wears.
_SNAPSHOTS_EVERY_S, _OWN_WORK_EVERY_S = 1.0, 60.0


class Checkpointer:
    """A port that stores each snapshot before the device sees it.

    So a version that an answer has carried is still there after a power cut.
    """

    def __init__(
        self,
        port: Port,
        shelf: Shelf,
        checkpoint: Callable[[], Checkpoint],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.traffic, self.has_credit, self.send = port.traffic, port.has_credit, port.send
        self._port, self._shelf, self._checkpoint = port, shelf, checkpoint
        self._clock = clock
        self._writer = ThreadPoolExecutor(1, "edgetta-checkpointer")
        self._held: list[News] = []
        self._saving: Future[None] | None = None
        self._saved_s = self._clock() - _SNAPSHOTS_EVERY_S
        self._progress = (0, 0)
        self._failing = False

    def receive(self) -> Iterator[News]:
        if self._saving and not self._saving.done():
            return
        held, self._held = self._held, []
        yield from held
        if self._clock() - self._saved_s >= _SNAPSHOTS_EVERY_S:
            self._held = list(self._port.receive())
            if self._held:
                self._save()

    def note(self, resets: int, local_updates: int) -> None:
        """Save local updates now and then, and a reset at once so that no restart undoes it."""
        is_due = self._clock() - self._saved_s > _OWN_WORK_EVERY_S
        if resets != self._progress[0] or (is_due and local_updates != self._progress[1]):
            self._progress = resets, local_updates
            self._save()

    def wait(self) -> None:
        """Wait until the save under way is done."""
        if self._saving:
            self._saving.result()

    def close(self) -> None:
        if self._checkpoint() != Checkpoint():
            self._save()
        self._writer.shutdown()

    def _save(self) -> None:
        checkpoint = self._checkpoint()
        ahead = (
            news
            for news in self._held
            if isinstance(news, Snapshot) and news.version > checkpoint.version
        )
        checkpoint = replace(checkpoint, learned=Learned((*checkpoint.learned.snapshots, *ahead)))
        self._saving, self._saved_s = self._writer.submit(self._write, checkpoint), self._clock()

    def _write(self, checkpoint: Checkpoint) -> None:
        try:
            self._shelf.save(checkpoint)
        except (OSError, UnavailableError) as error:
            if not self._failing:
                log.error("cannot save the device's state (%s); going on without", error)
            self._failing = True
        else:
            self._failing = False
