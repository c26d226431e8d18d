"""What a path leads to. `Path.is_file` and `Path.is_dir` call an unreadable one missing."""

import stat
from pathlib import Path

from edgetta_shared.errors import EdgettaError


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def _mode(path: Path) -> int:
    """0 where nothing is there. What may not be reached or read is an error."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):  # libraries would call it missing, or of another format
            path.open("rb").close()
    except PermissionError as error:
        raise EdgettaError(f"cannot read {path}: {error.strerror}") from error
    except OSError, ValueError:
        return 0
    return mode
