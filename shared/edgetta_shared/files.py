"""Reading text, and replacing files and folders so that a crash never leaves a part of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgetta_shared.errors import EdgettaError

PARTIAL = ".partial"


def write_atomically(path: Path, data: bytes) -> None:
    """The file is its owner's alone, and outlasts a power cut once this returns."""
    handle, partial = tempfile.mkstemp(PARTIAL, ".", path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk."""
    if os.name == "posix":
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        fresh = scratch / "new"
        fresh.mkdir()
        yield fresh
        for each in (*fresh.iterdir(), fresh):
            sync(each)
        if path.exists():
            path.rename(scratch / "old")
        fresh.rename(path)
        sync(path.parent)
    finally:
        shutil.rmtree(scratch)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EdgettaError(f"{path} is not UTF-8 text; save it again as UTF-8") from error
