"""Opens a map's SQLite database for reading, and never writes to the file or to its write-ahead log.

It reads a map while a mapper is writing it, and reads the intact rows of a damaged one.
"""

import contextlib
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from terrain_recon.errors import MapError
from terrain_recon.files.paths import file_identity
from terrain_recon.map import format_1
from terrain_recon.map.file_errors import explained, not_a_map

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"TERR", "big")

_SIGNS_OF_DAMAGE = ("malformed", "decode", "no such")  # in the text of an error of SQLite
_READ_ONLY = "mode=ro&readonly_shm=1"
_MOST_ROWS_A_PAGE = 100
_LAST_ROW = 2**40
_SMALLEST_PAGE = 512  # bytes
_LOG_HEADER = 32  # bytes
_WAL_FLAG = 18  # the byte of SQLite's header that is 2 for a database in write-ahead mode

T = TypeVar("T")


class ReadOnlyDatabase:
    """Answers queries from any thread. It keeps to the file that it opened, even if another file takes its name."""

    def __init__(self, path: Path) -> None:
        """Raises MapError if the file is no map, or is of a format that is too new."""
        self.path = path
        self.damaged_tables: set[str] = set()  # those of which some rows could not be read
        self._lock = threading.RLock()
        self._real_path = path.resolve()
        self._has_log = False
        self._is_closed = False
        if not path.is_file():
            raise MapError(f"There is no map file at {path}.")
        with explained(path, "read"), contextlib.ExitStack() as resources:
            self._identity = file_identity(path)
            # SQLite finds a log by name. This connection ignores logs, for when the name is another map's.
            self._without_log = _connect(self._real_path, "immutable=1", resources)
            self._connection = self._connect_with_log(resources)
            if file_identity(path) != self._identity:
                raise MapError(f"{path} was replaced just as it was opened; try again.")
            self.version = self._check_format()
            self.is_cut_short = self._find_whether_cut_short()
            if self.version == 1:
                for connection in {self._connection, self._without_log}:
                    format_1.present_as_format_2(connection)
            self._resources = resources.pop_all()

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any] | None:
        """Return a query's rows, or None if it meets damage."""
        return self.transaction(lambda _: self._if_whole(statement, values))

    def rows(self, table: str, columns: str, order: str = "rowid") -> list[Any]:
        """Return all of a table's rows or, if it is damaged, those that can be reached one by one."""
        return self.transaction(lambda _: self._readable_rows(table, columns, order))

    def transaction(self, read: Callable[[sqlite3.Connection], T], tries: int = 3) -> T:
        """Call `read` on one state of the file. Any error of SQLite is raised as a MapError."""
        with self._lock, explained(self.path, "read"):
            if self._is_closed:
                raise MapError(f"{self.path} has been closed; open it again with open_map.")
            self._keep_to_own_file()
            self._follow_new_writer()
            self._connection.execute("BEGIN")
            try:
                result = read(self._connection)
                has_log = self._connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
            except sqlite3.OperationalError as error:
                if "unable to open" not in str(error) or self._connection is self._without_log or tries == 1:
                    raise
                # The map is in write-ahead mode but had no log. Either a writer has just made one, or it has gone.
                self._connection.rollback()
                if not Path(f"{self._real_path}-shm").exists():
                    self._connection = self._without_log
                return self.transaction(read, tries - 1)
            finally:
                self._connection.rollback()
            if self._keep_to_own_file():
                return self.transaction(read)
            self._has_log = has_log
            return result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._resources.close()

    def _connect_with_log(self, resources: contextlib.ExitStack) -> sqlite3.Connection:
        """Return a connection that sees the saves in the map's log, and changes no file.

        A reader that could write would tidy up the log as it closes. Over a network file system, where it cannot see
        the writer's locks, that destroys the map.
        """
        path = self._real_path
        log, index, journal = (Path(f"{path}{suffix}") for suffix in ("-wal", "-shm", "-journal"))
        if _size(log) == _LOG_HEADER:  # It holds no save, and a read-only SQLite would try to recover it for ever.
            return self._without_log
        if not (log.exists() and index.exists()):
            if _size(log) or _size(journal):  # SQLite can recover these only by writing, so it gets a copy.
                folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="terrain_recon-"))
                for file in (log, journal):
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copy(file, folder)
                self._has_log = True
                return _connect(Path(shutil.copyfile(path, Path(folder, path.name))), "mode=rw", resources)
            if _is_in_wal_mode(path):  # SQLite would make an empty log beside it.
                return self._without_log
        return _connect(path, _READ_ONLY, resources)

    def _check_format(self) -> int:
        if self._connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise not_a_map(self.path)
        version: int = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise MapError(
                f"{self.path} has format version {version}, newer than the {FORMAT_VERSION} that this release "
                "reads; upgrade terrain_recon."
            )
        return version

    def _find_whether_cut_short(self) -> bool:
        """Tell whether the file ends within a page, or has fewer pages than its header says."""
        self._connection.execute("PRAGMA writable_schema = OFF")
        has_all_pages = self._if_whole("SELECT count(*) FROM sqlite_master") is not None
        self._connection.execute("PRAGMA writable_schema = ON")
        return _size(self._real_path) % _SMALLEST_PAGE != 0 or not has_all_pages

    def _follow_new_writer(self) -> None:
        """Begin to read the log of a writer that has come since the map was opened without one."""
        if self._connection is not self._without_log or self.version == 1:
            return
        has_writer = all(Path(f"{self._real_path}{suffix}").exists() for suffix in ("-wal", "-shm"))
        is_empty = _size(Path(f"{self._real_path}-wal")) == _LOG_HEADER
        if has_writer and not is_empty and file_identity(self._real_path) == self._identity:
            self._connection = _connect(self._real_path, _READ_ONLY, self._resources)

    def _keep_to_own_file(self) -> bool:
        """Stop looking for a log once another map has this one's name. Return whether that has just happened."""
        is_safe = self._has_log or self._connection is self._without_log
        if is_safe or file_identity(self._real_path) == self._identity:
            return False
        self._connection = self._without_log
        return True

    def _if_whole(self, statement: str, values: Sequence[Any] = ()) -> list[Any] | None:
        """Do as `query`, within a transaction that has begun."""
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            if not any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise
            return None

    def _readable_rows(self, table: str, columns: str, order: str) -> list[Any]:
        rows = self._if_whole(f"SELECT {columns} FROM {table} ORDER BY {order}")
        if rows is not None and not any(None in row for row in rows):
            return rows
        self.damaged_tables.add(table)
        rows = []
        last = -1
        misses = 0
        query = f"SELECT rowid FROM {table} NOT INDEXED WHERE rowid > ? ORDER BY rowid LIMIT 1"
        while last < _LAST_ROW and (found := self._if_whole(query, (last,))) != []:
            if found and found[0][0] > last:
                last = found[0][0]
                misses = 0
                rows += self._if_whole(f"SELECT {columns} FROM {table} WHERE rowid = ?", (last,)) or []
            else:  # Step over one damaged page row by row, and over a longer stretch in growing strides.
                last += 2 ** max(misses - _MOST_ROWS_A_PAGE, 0)
                misses += 1
        return [row for row in rows if None not in row]


def _connect(path: Path, options: str, resources: contextlib.ExitStack) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?{options}", uri=True, timeout=30, check_same_thread=False)
    resources.callback(database.close)
    database.execute("PRAGMA writable_schema = ON")  # This makes SQLite tolerate a file that was cut short.
    return database


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _is_in_wal_mode(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_WAL_FLAG + 1)[_WAL_FLAG:] == b"\2"
