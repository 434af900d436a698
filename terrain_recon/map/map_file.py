"""The file that one run maps into, from its first read to its last write."""

import contextlib
import enum
import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from terrain_recon.errors import MapError
from terrain_recon.files.paths import free_name_beside
from terrain_recon.map.database import FORMAT_VERSION
from terrain_recon.map.edits import Edits
from terrain_recon.map.file_errors import RESUME, DamagedMapError
from terrain_recon.map.lock import MapLock
from terrain_recon.map.reader import MapReader
from terrain_recon.map.store import MapWriter, apply_edits, copy_readable, is_map_file, lay_out, new_database

_FAILED = "The run failed, so {} is as it was. What the run made of it is kept as {}."


class Ending(enum.Enum):
    """How a run ended, which decides the fate of a map that it replaced or resumed."""

    FINISHED = enum.auto()  # The earlier map is deleted.
    STOPPED = enum.auto()  # The run can be resumed, and the earlier map is kept under another name.
    FAILED = enum.auto()  # The map is made what it was, and the run's work is kept under another name.


def ending_for(error: BaseException | None) -> Ending:
    """Return the ending of a run that raised this. Ctrl-C and a full disk stop a run, which can then be resumed."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return Ending.FINISHED
    is_disk_full = isinstance(error, MapError) and RESUME in error.args
    return Ending.STOPPED if is_disk_full or not isinstance(error, Exception) else Ending.FAILED


class MapFile:
    """Nothing on the disk changes before the first `write`, so a run that is refused leaves no trace.

    A resumed map is written in place, unless it is damaged or of an earlier format. In those cases, and where a map
    is overwritten, the first write makes a new file, and the earlier one waits as NAME.1.terrain until `close`.
    """

    def __init__(self, lock: MapLock, overwrite: bool = False, resume: bool = False) -> None:
        """Take over the lock, which is released on `close` or on a refusal."""
        self.reader: MapReader | None = None  # None until the file exists
        self.is_resumed = resume and lock.path.exists()
        self._lock = lock
        self._writer: MapWriter | None = None
        self._left_behind = contextlib.ExitStack()  # earlier readers, which other threads may still be using
        try:
            if self.is_resumed:
                self.reader = MapReader(lock.path)
            lock.check_replaceable(overwrite or self.is_resumed, can_resume=True)
        except BaseException:
            self.close(Ending.FAILED)
            raise

    @property
    def path(self) -> Path:
        return self._lock.path

    @property
    def is_missing(self) -> bool:
        """Whether somebody has deleted, moved or replaced the file during the run."""
        return self.reader is not None and not self._lock.is_in_place

    def write(self, edits: Edits, meta: Mapping[str, Any]) -> None:
        """Save in one transaction. A file that was deleted meanwhile is made again."""
        if self._writer is None and self._is_writable_in_place():
            # SQLite refuses if a reader in this process holds a killed run's log. A new file has no such reader.
            with contextlib.suppress(MapError):
                self._writer = MapWriter(self.path, undoable=True)
            if self._writer:  # The first reader may have opened the file in a way that does not see a new log.
                self._open_new_reader()
        if self._writer and self._lock.is_in_place:
            try:
                self._writer.commit(edits, meta)
                return
            except DamagedMapError:  # Only writing has shown the damage, so copy what can be read.
                self._left_behind.callback(self._writer.close, tidy=False)
                self._writer = None
        self._go_on_in(self._lock, edits, meta)

    def copy_to(self, path: Path, overwrite: bool, keep_earlier: bool = False) -> Path | None:
        """Copy what is saved. Return where a map that was at `path` is kept, if it is."""
        with MapLock(path) as lock:
            lock.check_replaceable(overwrite)
            self._write_copy(lock, Edits(), {}, keep_earlier)
            return lock.kept

    def move_to(
        self, path: Path, edits: Edits, meta: Mapping[str, Any], overwrite: bool, keep_earlier: bool
    ) -> Path | None:
        """Leave this file as it is, and go on in a copy that also holds the edits. The rest is as for `copy_to`."""
        with contextlib.ExitStack() as on_failure:
            lock = on_failure.enter_context(MapLock(path))
            lock.check_replaceable(overwrite)
            self._go_on_in(lock, edits, meta)
            on_failure.pop_all()
        self.is_resumed = False
        if not keep_earlier:
            lock.delete_kept()
        kept = lock.kept
        lock.kept = None  # How this run ends must not decide that map's fate.
        return kept

    def close(self, ending: Ending, warn: Callable[[str], None] = lambda text: None, undo: bool = False) -> None:
        """Release the file. With `undo`, the run has added nothing, and a resumed map is made what it was."""
        undo = undo and self.is_resumed
        with self._lock:
            try:
                if self.is_resumed and self._writer and self._lock.is_in_place and not self._lock.kept:
                    self._settle_rows(self._writer, ending, warn, undo)
            finally:
                self._left_behind.close()
                if self.reader:
                    self.reader.close()
                if self._writer:
                    self._writer.close(tidy=self._lock.is_in_place)
            if self._lock.kept and self._lock.kept.exists():
                self._settle_earlier_map(self._lock.kept, ending, warn, undo)

    def _is_writable_in_place(self) -> bool:
        reader = self.reader
        if reader is None or not self._lock.is_in_place:
            return False
        return reader.version == FORMAT_VERSION and not reader.is_cut_short and not reader.lost_while_reading

    def _write_copy(self, lock: MapLock, edits: Edits, meta: Mapping[str, Any], keep_earlier: bool) -> None:
        with lock.replacing(keep_earlier) as draft, new_database(draft) as database:
            self._copy_saved(database, meta)
            apply_edits(database, edits, meta)

    def _copy_saved(self, database: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
        if self._writer:
            self._writer.copy_into(database)
        elif self.reader:
            copy_readable(self.reader, database)
        else:
            lay_out(database, meta)

    def _go_on_in(self, lock: MapLock, edits: Edits, meta: Mapping[str, Any]) -> None:
        """Write the whole map to a new file at the lock's path, and use that file from now on."""
        self._write_copy(lock, edits, meta, keep_earlier=True)
        writer = MapWriter(lock.path)
        if self._writer:
            self._left_behind.callback(self._writer.close, tidy=False)
        if lock is not self._lock:
            self._left_behind.callback(self._lock.close)
        self._lock = lock
        self._writer = writer
        self._open_new_reader()

    def _open_new_reader(self) -> None:
        reader = MapReader(self.path)
        if self.reader:
            reader.damaged = self.reader.damaged
            reader.lost_while_reading |= self.reader.lost_while_reading
            self._left_behind.callback(self.reader.close)
        self.reader = reader

    def _settle_rows(self, writer: MapWriter, ending: Ending, warn: Callable[[str], None], undo: bool) -> None:
        """End a run that wrote into the map that it resumed."""
        if undo:
            writer.undo()
        elif ending is Ending.FAILED:
            self.copy_to(aside := free_name_beside(self.path), overwrite=False)
            writer.undo()
            warn(_FAILED.format(self.path, aside))

    def _settle_earlier_map(self, earlier: Path, ending: Ending, warn: Callable[[str], None], undo: bool) -> None:
        """End a run that put a new file in a map's place."""
        if not self._lock.is_in_place:
            warn(f"The earlier {self.path} is kept as {earlier}.")
        elif undo:
            self._lock.put_back(earlier, keep_present=False)
        elif ending is Ending.FINISHED:
            self._lock.delete_kept()
        elif ending is Ending.STOPPED or not is_map_file(earlier):
            warn(f"The run did not finish, so the earlier {self.path} is kept as {earlier}.")
        else:
            self._lock.put_back(earlier, keep_present=True)
            warn(_FAILED.format(self.path, self._lock.kept))
