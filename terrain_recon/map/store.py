"""The map file: one SQLite database. docs/map-format.md describes it."""

import contextlib
import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from terrain_recon.errors import MapError, Setting
from terrain_recon.files.writing import drafted
from terrain_recon.map.cells import TileKey
from terrain_recon.map.codec import DamageError, decode_patch, encode_patch, from_json, to_json
from terrain_recon.map.edits import Edits, KeyframeRow, PatchRow, TrajectoryRow
from terrain_recon.map.patch import Patch

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"TERR", "big")
_SQLITE_MAGIC = b"SQLite format 3\0"
_OVERWRITE, _RESUME = (Setting(f"node.{name}", "true", f"--{name}") for name in ("overwrite", "resume"))
_FORMAT_1 = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE tiles (id INTEGER PRIMARY KEY, x INTEGER NOT NULL, y INTEGER NOT NULL, cells BLOB NOT NULL, UNIQUE (x, y));
CREATE TABLE trajectory (
    id INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, x REAL, y REAL, z REAL, qx REAL, qy REAL, qz REAL, qw REAL
);
"""
# A new map is made by this migration too, so that there is one way to the present layout.
_TO_FORMAT_2 = (
    "CREATE TABLE patches (id INTEGER PRIMARY KEY, x INTEGER NOT NULL, y INTEGER NOT NULL, keyframe INTEGER NOT NULL, "
    "altitude REAL NOT NULL, active INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX patch_index ON patches (x, y, keyframe, altitude, active)",
    "CREATE TABLE keyframes (id INTEGER PRIMARY KEY, hidden INTEGER NOT NULL, correction BLOB NOT NULL)",
    "CREATE TABLE records (name TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "ALTER TABLE trajectory ADD COLUMN keyframe INTEGER NOT NULL DEFAULT 0",
    "PRAGMA user_version = 2",
)
_ARRAYS = "arrays"  # the record that holds the arrays within `meta`


def is_map_file(path: Path) -> bool:
    """Whether the file begins as a map does."""
    try:
        with path.open("rb") as file:
            header = file.read(72)
    except OSError:
        return False
    return header.startswith(_SQLITE_MAGIC) and int.from_bytes(header[68:], "big") == _APPLICATION_ID


class MapReader:
    """Reads a map, also while it is being written. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged: set[TileKey] = set()
        self._lock = threading.RLock()
        if not path.is_file():
            raise MapError(f"There is no map file at {path}.")
        with _explained(path, "read"):
            self._database = _connect_to_read(path)
        try:
            self.meta = self._read_meta()
        except MapError:
            self.close()
            raise

    def patches(self) -> list[PatchRow]:
        """In order of creation, read from the index alone, which damage to a patch's pages leaves whole."""
        with self._versioned() as version:
            columns = "0, 0.0, 0 FROM tiles" if version == 1 else "keyframe, altitude, active FROM patches"
            rows = self._query(f"SELECT id, x, y, {columns} ORDER BY x, y")
        return [PatchRow(number, (x, y), *rest) for number, x, y, *rest in sorted(rows)]

    def patch(self, number: int, key: TileKey) -> Patch | None:
        """None for a patch that is absent or damaged. A damaged one is noted in `damaged`."""
        try:
            with self._versioned() as version:
                source = "cells FROM tiles" if version == 1 else "data FROM patches"
                rows = self._query(f"SELECT {source} WHERE id = ?", (number,))
            return decode_patch(key, rows[0][0]) if rows else None
        except MapError as error:
            if isinstance(error.__cause__, sqlite3.OperationalError | sqlite3.ProgrammingError):
                raise
        except DamageError:
            pass
        self.damaged.add(key)
        return None

    def keyframes(self) -> list[KeyframeRow]:
        with self._versioned() as version:
            rows = self._query("SELECT id, hidden, correction FROM keyframes ORDER BY id") if version > 1 else []
        try:
            return [
                KeyframeRow(number, bool(hidden), np.frombuffer(data).reshape(3, 4)) for number, hidden, data in rows
            ]
        except (ValueError, TypeError) as error:
            raise MapError(f"{self.path} is damaged: its keyframes are unreadable. Build it again.") from error

    def record(self, name: str) -> bytes | None:
        with self._versioned() as version:
            rows = self._query("SELECT data FROM records WHERE name = ?", (name,)) if version > 1 else []
        return rows[0][0] if rows else None

    def record_names(self) -> list[str]:
        with self._versioned() as version:
            rows = self._query("SELECT name FROM records WHERE name != ?", (_ARRAYS,)) if version > 1 else []
        return [name for (name,) in rows]

    def state(self) -> dict[str, Any]:
        """What resuming needs, with its arrays. Raises ValueError if it is damaged."""
        state: dict[str, Any] = from_json(self.meta.get("state", {}), self.record(_ARRAYS))
        return state

    def trajectory(self) -> list[TrajectoryRow]:
        """In the local frame."""
        with self._versioned() as version:
            keyframe = "keyframe" if version > 1 else "0"
            return self._query(f"SELECT stamp, x, y, z, qx, qy, qz, qw, {keyframe} FROM trajectory ORDER BY id")

    def trajectory_length(self) -> int:
        return int(self._query("SELECT coalesce(max(id), 0) FROM trajectory")[0][0])

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextlib.contextmanager
    def _versioned(self) -> Iterator[int]:
        """One transaction and its format, as a mapper that resumes may migrate the file at any moment."""
        with self._lock:
            self._query("BEGIN")
            try:
                yield self.version if self.version == FORMAT_VERSION else self._query("PRAGMA user_version")[0][0]
            finally:
                self._database.rollback()

    def _query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._lock, _explained(self.path, "read"):
            return self._database.execute(statement, values).fetchall()

    def _read_meta(self) -> dict[str, Any]:
        if self._query("PRAGMA application_id")[0][0] != _APPLICATION_ID:
            raise _not_a_map(self.path)
        self.version: int = self._query("PRAGMA user_version")[0][0]
        if self.version > FORMAT_VERSION:
            raise MapError(
                f"{self.path} has format version {self.version}, newer than the {FORMAT_VERSION} that this release "
                "reads; upgrade terrain_recon."
            )
        try:
            meta = {key: json.loads(value) for key, value in self._query("SELECT key, value FROM meta")}
            if not meta["resolution"] > 0:
                raise ValueError("resolution")
        except (ValueError, KeyError, TypeError) as error:
            raise MapError(f"{self.path} is damaged: its description is unreadable. Build it again.") from error
        return meta


class MapWriter:
    """The one writer of a map. Each `commit` reaches the disk whole or not at all."""

    def __init__(self, path: Path) -> None:
        """Open an existing map."""
        self.path = path
        with _explained(path, "write"):
            self._claim = claim(path)
            try:
                self._database = sqlite3.connect(path, timeout=30, check_same_thread=False)
                self._database.execute("PRAGMA journal_mode = WAL")
                self._database.execute("PRAGMA synchronous = FULL")
            except sqlite3.Error:
                os.close(self._claim)
                raise

    @staticmethod
    def create(path: Path, meta: Mapping[str, Any], overwrite: bool) -> "MapWriter":
        """Start an empty map. It takes its name only once it is valid."""
        with _replacing(path, overwrite) as database:
            database.executescript(_FORMAT_1)
            _migrate(database)
            _write_meta(database, meta)
        return MapWriter(path)

    def commit(self, edits: Edits, meta: Mapping[str, Any]) -> None:
        """A map of an older format is migrated by its first commit."""
        with _explained(self.path, "write"):
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                _migrate(database)
                for number, entry in edits.patches.items():
                    if entry is None:
                        database.execute("DELETE FROM patches WHERE id = ?", (number,))
                    else:
                        row, patch = entry
                        values = (number, *row.key, row.keyframe, row.altitude, row.active, encode_patch(patch))
                        database.execute("INSERT OR REPLACE INTO patches VALUES (?, ?, ?, ?, ?, ?, ?)", values)
                if edits.keyframe_count is not None:
                    database.execute("DELETE FROM keyframes WHERE id >= ?", (edits.keyframe_count,))
                rows = [(row.number, row.hidden, row.correction.tobytes()) for row in edits.keyframes.values()]
                database.executemany("INSERT OR REPLACE INTO keyframes VALUES (?, ?, ?)", rows)
                for name, data in edits.records.items():
                    _write_record(database, name, data)
                if edits.trajectory_from is not None:
                    database.execute("DELETE FROM trajectory WHERE id > ?", (edits.trajectory_from,))
                database.executemany(
                    "INSERT INTO trajectory VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", edits.trajectory
                )
                _write_meta(database, meta)
            # Keeps the main file current, for someone who copies it alone after a crash.
            self._database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def copy_to(self, path: Path, overwrite: bool) -> None:
        with _replacing(path, overwrite) as database:
            self._database.backup(database)
            database.execute("PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        # Leaves one file, readable from a read-only folder. An open reader prevents that, harmlessly.
        with contextlib.suppress(sqlite3.Error):
            self._database.execute("PRAGMA busy_timeout = 200")
            self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()
        os.close(self._claim)


def claim(path: Path) -> int:
    """Become the map's one writer, until the returned descriptor is closed or the process dies."""
    descriptor = os.open(path, os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise MapError(f"Another process is writing {path}; stop it, or choose another map file.") from None
    return descriptor


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse now what creating the map would refuse later."""
    if path.is_dir():
        raise MapError(f"{path} is a folder; name a map file, such as {path / 'map.terrain'}.")
    with _explained(path, "write"):
        if path.exists():
            os.close(claim(path))
            if not overwrite:
                raise MapError(
                    f"{path} already exists; pass ", _OVERWRITE, " to replace it or ", _RESUME, " to add to it."
                )
        path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise MapError(f"Cannot write {path}: its folder is read-only.")


@contextlib.contextmanager
def drafting(path: Path, overwrite: bool) -> Iterator[Path]:
    """A file beside `path` that takes its name once the block has ended well."""
    check_writable(path, overwrite)
    with _explained(path, "write"), drafted(path) as draft:
        yield draft
        check_writable(path, overwrite)
        for suffix in ("-wal", "-shm", "-journal"):  # SQLite would apply an old map's log to the new one
            Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextlib.contextmanager
def _replacing(path: Path, overwrite: bool) -> Iterator[sqlite3.Connection]:
    with drafting(path, overwrite) as draft, contextlib.closing(sqlite3.connect(draft)) as database, database:
        yield database


def _migrate(database: sqlite3.Connection) -> None:
    """Each tile of format 1 becomes a retired patch of the first keyframe, with its bytes as they are."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        for statement in _TO_FORMAT_2:
            database.execute(statement)
        database.execute("INSERT INTO patches SELECT id, x, y, 0, 0.0, 0, cells FROM tiles")
        database.execute("DROP TABLE tiles")


def _write_record(database: sqlite3.Connection, name: str, data: bytes | None) -> None:
    if data is None:
        database.execute("DELETE FROM records WHERE name = ?", (name,))
    else:
        database.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", (name, data))


def _write_meta(database: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    texts, arrays = to_json(meta)
    database.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", texts.items())
    if "state" in meta:
        _write_record(database, _ARRAYS, arrays)


def _connect_to_read(path: Path) -> sqlite3.Connection:
    address = path.resolve().as_uri()
    # Opening for writing, where allowed, lets SQLite tidy up after a writer that was killed.
    database = sqlite3.connect(f"{address}?mode=rw", uri=True, timeout=30, check_same_thread=False)
    try:
        database.execute("PRAGMA writable_schema = ON")  # tolerates a file that was cut short
        database.execute("PRAGMA query_only = ON")
        database.execute("PRAGMA user_version")
    except sqlite3.Error:
        database.close()
        if os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
            raise
        return sqlite3.connect(f"{address}?immutable=1", uri=True, check_same_thread=False)
    return database


def _not_a_map(path: Path) -> MapError:
    return MapError(f"{path} is not a terrain map; make one with `terrain-recon build`.")


@contextlib.contextmanager
def _explained(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
        if "not a database" in cause:
            raise _not_a_map(path) from error
        if "malformed" in cause or "no such table" in cause:
            raise MapError(f"{path} is damaged ({cause}); restore a copy or build it again.") from error
        if action == "write" and any(sign in cause for sign in ("is full", "No space", "I/O error")):
            raise MapError(
                f"Cannot write {path}: the disk is full or failing ({cause}). What was saved before is intact; "
                "free some space and go on with ",
                _RESUME,
                ".",
            ) from error
        raise MapError(f"Cannot {action} {path}: {cause}.") from error
