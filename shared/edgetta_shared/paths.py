"""Tests of a path that report a permission error, which `Path.is_file` and `is_dir` hide."""

import stat
from pathlib import Path

from edgetta_shared.errors import EdgettaError


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def _mode(path: Path) -> int:
    """The path's mode, or 0 if it does not exist. A lack of permission is an error."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):  # libraries would call it missing, or of another format
            path.open("rb").close()
    except PermissionError as error:
        raise EdgettaError(f"cannot read {path}: {error.strerror}") from error
    except OSError, ValueError:
        return 0
    return mode
