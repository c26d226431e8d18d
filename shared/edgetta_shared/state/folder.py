"""Finding a state folder, and holding it for one process."""

import hashlib
import itertools
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from edgetta_shared.errors import EdgettaError

log = logging.getLogger("edgetta.store")


class InUseError(EdgettaError):
    pass


def folder_name(text: str) -> str:
    """Safe on any file system, readable, and different for each text."""
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower())[:32].strip("-") or "group"
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


@contextmanager
def state_folder(path: Path | None, owner: str) -> Iterator[Path]:
    """A folder that this process alone may use.

    Without a path, it is the first of `owner`'s folders in the platform's usual place that no
    other process holds.
    """
    with ExitStack() as stack:
        yield stack.enter_context(_locked(path)) if path else _usual_folder(owner, stack)


def _usual_folder(owner: str, stack: ExitStack) -> Path:
    parent = platformdirs.user_state_path("edgetta", appauthor=False) / folder_name(owner)
    numbers = itertools.count(1)
    try:
        while True:
            with suppress(InUseError):
                return stack.enter_context(_locked(parent / str(next(numbers))))
    except OSError as error:  # such as a container's read-only home
        log.warning("nothing will outlast this run (%s); give --state a folder to write", error)
        folder, pid = Path(tempfile.mkdtemp(prefix="edgetta-")), os.getpid()
        stack.callback(lambda: os.getpid() == pid and shutil.rmtree(folder))  # not from a fork
        return folder


@contextmanager
def _locked(path: Path) -> Iterator[Path]:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(path / "lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InUseError(f"another process is using the state folder {path}") from error
    try:
        yield path
    finally:
        lock.release()
