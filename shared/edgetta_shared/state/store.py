"""A shelf of checkpoints for each group, in a state folder.

    STATE/<bundle>/model-<id>
    STATE/<bundle>/<group>/name
    STATE/<bundle>/<group>/<epoch>/<serial>.checkpoint    one for each version that is kept
    STATE/<bundle>/<group>/<epoch>/<serial>.copy          of the newest, after a reset or a freeze

A process claims a shelf by renaming its epoch folder to the next number. The last owner's path
is then gone, so it cannot overwrite the new owner's files, and no lock has to expire.
"""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edgetta_shared.errors import MessageError, UnavailableError
from edgetta_shared.files import PARTIAL, sync, write_atomically
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.state.checkpoints import Checkpoint, decode_checkpoint, encode_checkpoint
from edgetta_shared.state.folder import folder_name

log = logging.getLogger("edgetta.store")

_DAMAGED = "damaged"


class ReplacedError(UnavailableError):
    """Another process has claimed the shelf."""


def bundle_folder(state: Path, bundle: Bundle) -> Path:
    """One for each model, so that trying another loses nothing learned for this one.

    It is named after the first of the model's bundles that was used here.
    """
    named = [state / fingerprint[:16] for fingerprint in bundle.fingerprints]
    marked = (file.parent for file in state.glob(f"*/{_mark(bundle)}"))
    return next((each for each in (*named, *marked) if each.is_dir()), named[0])


def _mark(bundle: Bundle) -> str:
    return f"model-{bundle.manifest.model_id[:16]}"


def stored_groups(state: Path, bundle: Bundle) -> list[str]:
    names = []
    for folder in bundle_folder(state, bundle).glob("[!.]*/"):
        found = _possible_names(folder, bundle)
        if name := next((each for each in found if folder_name(each) == folder.name), None):
            names.append(name)
        else:
            log.warning("%s has lost its group's name, until one of its devices connects", folder)
    return sorted(names)


def _possible_names(folder: Path, bundle: Bundle) -> Iterator[str]:
    """Candidates for a folder's group name, from several places in case one is damaged."""
    yield folder.name.rpartition("-")[0]
    yield from (file.read_text("utf-8", errors="replace") for file in folder.glob("name"))
    yield from (checkpoint.group for checkpoint in _history(folder, Wire(bundle)))


class Shelf:
    def __init__(self, state: Path, bundle: Bundle, group: str, keep: int = 2) -> None:
        """It holds `keep` versions: the newest two, and older ones ever further apart."""
        self.folder = bundle_folder(state, bundle) / folder_name(group)
        self._group, self._wire, self._keep = group, Wire(bundle), keep
        self._mark = self.folder.with_name(_mark(bundle))
        self._own: Path | None = None
        self._version = 0
        self._copied: object = None
        self.was_damaged = False
        """The claim used an older checkpoint, so higher versions may already have been issued."""

    def claim(self) -> Checkpoint:
        self._own, self._version, self._copied, self.was_damaged = None, 0, None, False
        if (epoch := _epoch(self.folder)) is None:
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
                self._version = checkpoint.version
                return checkpoint
        return Checkpoint()

    def history(self) -> Iterator[Checkpoint]:
        """The sound checkpoints, the newest first. It needs no claim."""
        return _history(self.folder, self._wire)

    def save(self, checkpoint: Checkpoint) -> None:
        """A new version gets a file of its own. Any other change replaces the newest file."""
        own = self._own = self._own or self._create()
        data = encode_checkpoint(replace(checkpoint, group=self._group), self._wire)
        # One damaged file must not undo a reset or an order, so a change in those is copied.
        vital = checkpoint.generation, checkpoint.alarmed, checkpoint.orders
        try:
            paths = _newest_first(own)
            serial = int(paths[0].stem) if paths else 1
            serial += self._version not in (0, checkpoint.version)
            write_atomically(own / f"{serial}.checkpoint", data)
            self._version = checkpoint.version
            if vital != self._copied:
                self._mark.touch()
                write_atomically(own / f"{serial}.copy", data)
                self._copied = vital
            serials = sorted({serial, *(int(path.stem) for path in paths)})
            while len(serials) > self._keep:
                del serials[_least_missed(serials)]
            for path in paths:
                if int(path.stem) not in (serials if path.suffix == ".checkpoint" else [serial]):
                    path.unlink()
        except FileNotFoundError as error:
            raise self._replaced() from error

    def remove(self) -> None:
        if self.folder.exists():
            # In one step, so that a crash leaves the group whole or gone.
            gone = self.folder.rename(tempfile.mkdtemp(PARTIAL, ".", self.folder.parent))
            sync(gone.parent)
            shutil.rmtree(gone)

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


def _epoch(folder: Path) -> Path | None:
    epochs = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return max(epochs, key=lambda path: int(path.name), default=None)


def _history(folder: Path, wire: Wire) -> Iterator[Checkpoint]:
    epoch = _epoch(folder)
    for path in _newest_first(epoch) if epoch else ():
        try:
            yield decode_checkpoint(path.read_bytes(), wire)
        except MessageError, FileNotFoundError:
            continue


def _newest_first(epoch: Path) -> list[Path]:
    """A checkpoint comes before its copy."""
    paths = (*epoch.glob("*.checkpoint"), *epoch.glob("*.copy"))
    return sorted((path for path in paths if path.stem.isdecimal()), key=lambda p: -int(p.stem))


def _least_missed(serials: list[int]) -> int:
    """The index of the checkpoint to delete: the smallest gap for its age, not the newest two."""

    def gap(place: int) -> float:
        return (serials[place + 1] - serials[place - 1]) / (serials[-1] - serials[place])

    return min(range(1, len(serials) - 2), key=gap, default=0)
