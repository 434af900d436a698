"""Turns the errors of SQLite and of the operating system into sentences about a map file."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from terrain_recon.errors import MapError, Setting

OVERWRITE = Setting("node.overwrite", "true", "--overwrite")
RESUME = Setting("node.resume", "true", "--resume")

_SIGNS_OF_A_FULL_DISK = ("is full", "No space", "I/O error")


class DamagedMapError(MapError):
    """SQLite has met a damaged page."""


def not_a_map(path: Path) -> MapError:
    return MapError(f"{path} is not a terrain map; make one with `terrain-recon build`.")


@contextlib.contextmanager
def explained(path: Path, action: Literal["read", "write", "make"]) -> Iterator[None]:
    """Raise a MapError for any file error in the block. To "write" is to add to a map; to "make" is to draft one."""
    try:
        yield
    except MapError as error:
        if action == "make" and RESUME in error.args:  # A failed draft is removed, so there is nothing to resume.
            raise MapError(f"Cannot write {path}: the disk is full or failing; free space and try again.") from error
        raise
    except (sqlite3.Error, OSError) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
        if "not a database" in cause:
            raise not_a_map(path) from error
        if "malformed" in cause or "no such table" in cause:
            raise DamagedMapError(f"{path} is damaged ({cause}); restore a copy or build it again.") from error
        if action != "read" and any(sign in cause for sign in _SIGNS_OF_A_FULL_DISK):
            cure = ["go on with ", RESUME] if action == "write" else ["try again"]
            fault = f"Cannot write {path}: the disk is full or failing ({cause})."
            kept = " What was saved before is intact." if path.exists() else ""
            raise MapError(f"{fault}{kept} Free some space and ", *cure, ".") from error
        raise MapError(f"Cannot {action} {path}: {cause}.") from error
