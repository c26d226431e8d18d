"""The state folder, and in it a shelf of checkpoints for each group.

    STATE/<bundle>/<group>/name
    STATE/<bundle>/<group>/<epoch>/<serial>.checkpoint

A process claims a shelf by renaming its epoch to the next. Whoever held it before can then no
longer reach it, so a replaced owner cannot overwrite its successor, and no lock has to expire.
"""

import hashlib
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from edgetta_shared.errors import EdgettaError, MessageError, UnavailableError
from edgetta_shared.files import PARTIAL, sync, write_atomically
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol.messages import Checkpoint
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.state.checkpoints import decode_checkpoint, encode_checkpoint

log = logging.getLogger("edgetta.store")

_DAMAGED = "damaged"


class ReplacedError(UnavailableError):
    """Another process has claimed the shelf."""


@contextmanager
def state_folder(path: Path | None) -> Iterator[Path]:
    """A folder that this process alone may use. Without a path, a temporary one."""
    if path is None:
        with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
            yield Path(scratch)
        return
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(path / "lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise EdgettaError(f"another process is using the state folder {path}") from error
    try:
        yield path
    finally:
        lock.release()


def bundle_folder(state: Path, bundle: Bundle) -> Path:
    """One for each bundle, so that trying another model loses nothing learned for this one."""
    return state / bundle.fingerprint[:16]


def stored_groups(state: Path, bundle: Bundle) -> list[str]:
    files = bundle_folder(state, bundle).glob("[!.]*/name")
    return sorted(file.read_text("utf-8", errors="replace") for file in files)


class Shelf:
    def __init__(self, state: Path, bundle: Bundle, group: str, keep: int = 2) -> None:
        """It holds `keep` checkpoints: the newest two, and older ones ever further apart."""
        readable = re.sub(r"[^a-z0-9]+", "-", group.lower())[:32].strip("-") or "group"
        digest = hashlib.sha256(group.encode()).hexdigest()[:16]
        self.folder = bundle_folder(state, bundle) / f"{readable}-{digest}"
        self._group, self._wire, self._keep = group, Wire(bundle), keep
        self._own: Path | None = None
        self._generation = 0
        self.was_damaged = False
        """The claim fell back, so versions above its checkpoint's may have been handed out."""

    def claim(self) -> Checkpoint:
        self._own, self.was_damaged = None, False
        if (epoch := self._epoch()) is None:
            return Checkpoint()  # the first save makes the folder
        try:
            self._own = epoch.rename(epoch.with_name(str(int(epoch.name) + 1)))
        except FileNotFoundError as error:
            raise self._replaced() from error
        for partial in self._own.glob(f".*{PARTIAL}"):
            partial.unlink()
        for path in _newest_first(self._own):
            try:
                checkpoint = decode_checkpoint(path.read_bytes(), self._wire)
            except MessageError as error:
                kept = path.replace(self.folder / _DAMAGED)
                log.warning("%s is damaged (%s); using the one before. See %s", path, error, kept)
                self.was_damaged = True
            else:
                self._generation = checkpoint.generation + checkpoint.alarmed
                return checkpoint
        return Checkpoint()

    def history(self) -> Iterator[Checkpoint]:
        """The sound checkpoints, the newest first. It needs no claim."""
        epoch = self._epoch()
        for path in _newest_first(epoch) if epoch else ():
            try:
                yield decode_checkpoint(path.read_bytes(), self._wire)
            except MessageError, FileNotFoundError:
                continue

    def save(self, checkpoint: Checkpoint) -> None:
        own = self._own = self._own or self._create()
        data = encode_checkpoint(checkpoint, self._wire)
        generation = checkpoint.generation + checkpoint.alarmed
        try:
            serials = sorted(int(path.stem) for path in _newest_first(own))
            # A reset is written twice, so that falling back by one file cannot undo it.
            for _ in range(1 if generation == self._generation else 2):
                serials.append(serials[-1] + 1 if serials else 1)
                write_atomically(own / f"{serials[-1]}.checkpoint", data)
            while len(serials) > self._keep:
                (own / f"{serials.pop(_least_missed(serials))}.checkpoint").unlink()
        except FileNotFoundError as error:
            raise self._replaced() from error
        self._generation = generation

    def _epoch(self) -> Path | None:
        epochs = [path for path in self.folder.glob("[0-9]*") if path.name.isdecimal()]
        return max(epochs, key=lambda path: int(path.name), default=None)

    def _create(self) -> Path:
        parent = self.folder.parent
        parent.mkdir(parents=True, exist_ok=True)
        fresh = Path(tempfile.mkdtemp(PARTIAL, ".", parent))
        try:
            (fresh / "1").mkdir()
            write_atomically(fresh / "name", self._group.encode())
            fresh.rename(self.folder)
        except OSError as error:
            shutil.rmtree(fresh)
            if self.folder.exists():
                raise self._replaced() from error
            raise
        for folder in (parent, parent.parent):
            sync(folder)
        return self.folder / "1"

    def _replaced(self) -> ReplacedError:
        return ReplacedError(f"the state of the group {self._group} was claimed or removed")


def _newest_first(epoch: Path) -> list[Path]:
    paths = (path for path in epoch.glob("*.checkpoint") if path.stem.isdecimal())
    return sorted(paths, key=lambda path: -int(path.stem))


def _least_missed(serials: list[int]) -> int:
    """The place of the one that leaves the smallest gap for its age. Never the newest two."""

    def gap(place: int) -> float:
        return (serials[place + 1] - serials[place - 1]) / (serials[-1] - serials[place])

    return min(range(1, len(serials) - 2), key=gap, default=0)
