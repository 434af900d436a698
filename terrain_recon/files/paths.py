"""Helpers for the names of a user's files."""

import itertools
import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """Expand `~` in a path that no shell has seen, such as one in a setting.

    A `~name` of no user stays as it is, where `Path.expanduser` would raise.
    """
    return Path(os.path.expanduser(text))


def free_name_beside(path: Path) -> Path:
    """Return the first of NAME.1.SUFFIX, NAME.2.SUFFIX and so on that no file has."""
    names = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def free_name(path: Path) -> Path:
    """Return the path itself if no file has it, or else a numbered name beside it."""
    return free_name_beside(path) if os.path.lexists(path) else path


def file_identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode of the file that has this name now, or None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
