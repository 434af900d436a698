"""The lock that gives a map file one owner. Only its owner may write, replace or move a map."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path

from terrain_recon.errors import MapError
from terrain_recon.files.outputs import MAP, check_output, kind_of
from terrain_recon.files.paths import file_identity, free_name_beside
from terrain_recon.files.writing import drafted
from terrain_recon.map.file_errors import OVERWRITE, RESUME, explained

# A `struct flock` for one byte past SQLite's own locks. NFS would turn flock() into a lock on all of them.
_OWNERS_BYTE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 2**30 + 1024, 1, 0)
_LOG_SUFFIXES = ("-wal", "-shm", "-journal")


class MapLock:
    """Holds the map at `path` until `close`, or until the process dies. Take it before the first read.

    The lock lies on the file itself, and passes to each file that `replacing` puts in its place. Where there is no
    file yet, the first run to write one owns it, and `replacing` refuses any other.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.kept: Path | None = None  # where `replacing` last kept the earlier map
        with explained(path, "write"):
            self._descriptor = _lock(path) if path.is_file() else None

    @property
    def is_in_place(self) -> bool:
        """Whether the locked file has the name. It loses it when somebody deletes, moves or replaces it."""
        return self._descriptor is not None and _has_name(self._descriptor, self.path)

    def check_replaceable(self, overwrite: bool, can_resume: bool = False) -> None:
        """Refuse now what writing a new map here would refuse later."""
        with explained(self.path, "write"):
            check_output(self.path, MAP)
        if self.path.exists() and not overwrite:
            other_way = [" or ", RESUME, " to add to it"] if can_resume else []
            raise MapError(f"{self.path} already exists; pass ", OVERWRITE, " to replace it", *other_way, ".")

    @contextlib.contextmanager
    def replacing(self, keep_earlier: bool = False) -> Iterator[Path]:
        """Give the path of a draft, which takes the map's name if the block ends well.

        With `keep_earlier`, a map that was there lives on as NAME.1.terrain, whose path is then in `kept`.
        """
        self._check_not_displaced()
        with contextlib.ExitStack() as on_failure:
            with explained(self.path, "make"), drafted(self.path, MAP) as draft:
                yield draft
                self._check_not_displaced()
                descriptor = _lock(draft)
                on_failure.callback(os.close, descriptor)
                _empty_log(self.path)
                kept = None
                if keep_earlier and self.path.exists():
                    kept = _link_beside(self.path)
                    on_failure.callback(kept.unlink)
                _remove_logs(self.path)  # SQLite would apply the earlier map's log to the new one.
            on_failure.pop_all()
        self.close()
        self._descriptor = descriptor
        self.kept = kept or self.kept

    def set_aside(self) -> Path:
        """Rename the map to NAME.1.terrain, or to the next free number, release it, and return that path."""
        with explained(self.path, "write"):
            _empty_log(self.path)
            aside = _link_beside(self.path)
            self.path.resolve().unlink()
            _remove_logs(self.path)
        self.close()
        return aside

    def put_back(self, earlier: Path, keep_present: bool) -> None:
        """Give the name back to a map that `replacing` kept. With `keep_present`, the two maps swap their names."""
        with self.replacing(keep_present) as draft:
            _link(earlier, draft)
        with explained(self.path, "write"):
            _move_logs(earlier, self.path)
            if keep_present and self.kept:
                _move_logs(self.kept, earlier)
                self.kept = self.kept.replace(earlier)
            else:
                earlier.unlink()

    def delete_kept(self) -> None:
        """Delete the earlier map that `replacing` kept, unless somebody has taken it into use."""
        if self.kept:
            with contextlib.suppress(MapError, FileNotFoundError), MapLock(self.kept):
                self.kept.unlink()
                _remove_logs(self.kept)
                self.kept = None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> "MapLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_not_displaced(self) -> None:
        if self.path.exists() and not self.is_in_place:
            raise MapError(f"Another file has taken the place of {self.path}, so the map is not saved.")


def _lock(path: Path) -> int:
    """Return a descriptor of the file, which holds its lock."""
    descriptor = os.open(path, os.O_RDWR)
    with contextlib.suppress(BlockingIOError, PermissionError):
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _OWNERS_BYTE)
        if _has_name(descriptor, path):  # Otherwise its owner has just replaced it.
            return descriptor
    os.close(descriptor)
    raise MapError(f"Another process is writing {path}; stop it, or choose another map file.")


def _has_name(descriptor: int, path: Path) -> bool:
    status = os.fstat(descriptor)
    return file_identity(path) == (status.st_dev, status.st_ino)


def _logs(path: Path) -> list[Path]:
    """Return the paths of the files that SQLite may keep beside a map."""
    return [Path(f"{path.resolve()}{suffix}") for suffix in _LOG_SUFFIXES]


def _remove_logs(path: Path) -> None:
    for log in _logs(path):
        log.unlink(missing_ok=True)


def _move_logs(source: Path, target: Path) -> None:
    for log, moved in zip(_logs(source), _logs(target), strict=True):
        if log.exists():
            log.rename(moved)


def _empty_log(path: Path) -> None:
    """Move the saves that a killed run left in the log into the map itself, as far as readers allow."""
    if any(log.exists() for log in _logs(path)) and kind_of(path) == MAP:
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path, timeout=0.2)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            database.execute("PRAGMA journal_mode = DELETE")


def _link_beside(path: Path) -> Path:
    """Give the map, and any log that it still needs, a second name."""
    aside = free_name_beside(path.resolve() if path.is_symlink() else path)
    _remove_logs(aside)
    for source, target in zip([*_logs(path), path.resolve()], [*_logs(aside), aside], strict=True):
        if source.exists():
            _link(source, target)
    return aside


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # FAT and some network file systems have no hard links.
        with drafted(target) as draft:
            shutil.copyfile(source, draft)
