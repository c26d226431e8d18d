"""Reading text, and replacing files and folders so that a crash never leaves a part of one."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edgetta_shared.errors import EdgettaError

PARTIAL = ".partial"


def write_atomically(path: Path, data: bytes, mode: int | None = 0o600) -> None:
    """Replace a file whole, and sync it to the disk. Without a `mode`, the umask decides."""
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL}")
    try:
        with open(
            partial, "xb", opener=lambda name, how: os.open(name, how, mode or 0o666)
        ) as file:
            if mode:
                partial.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()
    sync(path.parent)


def write_output(path: Path, data: bytes) -> None:
    """Replace a file that the user named. It keeps its permissions, or gets the usual ones."""
    if not path.exists():
        write_atomically(path.resolve(), data, None)
    elif path.is_file():
        write_atomically(path.resolve(), data, stat.S_IMODE(path.stat().st_mode))
    else:
        path.write_bytes(data)  # a pipe or a device, such as /dev/stdout


def check_output(path: Path) -> None:
    """Make the folder of a file that `write_output` will write, and fail now if it could not."""
    if path.is_dir():
        raise EdgettaError(f"{path} is a folder; name a file")
    if path.is_file() or not path.exists():
        folder = path.resolve().parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise EdgettaError(f"cannot write {path} in {folder}: {error.strerror}") from error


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
