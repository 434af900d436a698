"""Writes the map file: one SQLite database. docs/map-format.md describes it."""

import contextlib
import fcntl
import os
import sqlite3
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from terrain_recon.errors import MapError
from terrain_recon.files.outputs import MAP, check_output, kind_of
from terrain_recon.files.writing import drafted
from terrain_recon.map.codec import encode_submap, to_json
from terrain_recon.map.edits import Edits
from terrain_recon.map.reader import APPLICATION_ID, ARRAYS, OVERWRITE, RESUME, MapReader, explained, identity

__all__ = ["MapReader", "MapWriter", "check_writable", "claim", "drafting", "is_map_file", "repair", "write_map"]

# A struct flock for one byte past SQLite's own locks. NFS would turn flock() into a lock on all of them.
_WRITERS_BYTE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 2**30 + 1024, 1, 0)
_FORMAT_1 = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = {APPLICATION_ID};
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


def is_map_file(path: Path) -> bool:
    """Whether the file begins as a map does."""
    return kind_of(path) == MAP


class MapWriter:
    """The one writer of a map. Each `commit` reaches the disk whole or not at all."""

    def __init__(self, path: Path) -> None:
        """Open an existing map."""
        self.path = path
        with explained(path, "write"):
            self._claim = claim(path)
            try:
                self._database = sqlite3.connect(path, timeout=30, check_same_thread=False)
                self._database.execute("PRAGMA journal_mode = WAL")
                self._database.execute("PRAGMA synchronous = FULL")
                self._database.execute("PRAGMA cache_size = -12000")  # kB; a save that spills writes pages twice
                self._database.execute("PRAGMA user_version")  # opens the log now, while it has a name
            except sqlite3.Error:
                os.close(self._claim)
                raise

    def commit(self, edits: Edits, meta: Mapping[str, Any]) -> None:
        """A map of an older format is migrated by its first commit."""
        with explained(self.path, "write"):
            with self._database as database:
                _apply(database, edits, meta)
            # Keeps the main file current, for someone who copies it alone after a crash.
            self._database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @property
    def is_in_place(self) -> bool:
        """False once the file was deleted, moved or replaced."""
        status = os.fstat(self._claim)
        return identity(self.path) == (status.st_dev, status.st_ino)

    def copy_to(self, path: Path, edits: Edits, meta: Mapping[str, Any], overwrite: bool) -> None:
        """With these edits made to the copy alone."""
        with _replacing(path, overwrite) as database:
            self._database.backup(database)
            database.execute("PRAGMA journal_mode = DELETE")
            _apply(database, edits, meta)

    def close(self) -> None:
        # Leaves one file, readable from a read-only folder. An open reader prevents that, harmlessly.
        with contextlib.suppress(sqlite3.Error):
            if self.is_in_place:  # or the log of that name is another map's
                self._database.execute("PRAGMA busy_timeout = 200")
                self._database.executescript("PRAGMA incremental_vacuum")  # gives back the room of replaced submaps
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()
        os.close(self._claim)


def write_map(path: Path, edits: Edits, meta: Mapping[str, Any], overwrite: bool) -> None:
    """A new map. An old one stays until this one is on the disk."""
    with _replacing(path, overwrite) as database:
        _lay_out(database, meta)
        _apply(database, edits, meta)


def repair(reader: MapReader) -> None:
    """Write what is whole of a damaged file afresh, as SQLite cannot add to it. The new file tells of the loss."""
    with _replacing(reader.path, overwrite=True) as database:
        _lay_out(database, reader.meta)
        for row in reader.submaps():
            values = (row.number, *row.key, *row[2:], reader.submap_bytes(row.number) or b"")
            database.execute("INSERT INTO patches VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        records = {name: reader.record(name) for name in (*reader.record_names(), ARRAYS)}
        edits = Edits({}, dict(enumerate(reader.keyframes())), None, records, None, reader.trajectory())
        database.commit()
        _apply(database, edits, {"lost": sorted(reader.lost)})


def claim(path: Path) -> int:
    """Become the map's one writer, until the returned descriptor is closed or the process dies."""
    descriptor = os.open(path, os.O_RDWR)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WRITERS_BYTE)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        raise MapError(f"Another process is writing {path}; stop it, or choose another map file.") from None
    return descriptor


def check_writable(path: Path, overwrite: bool, can_resume: bool = True) -> None:
    """Refuse now what creating the map would refuse later."""
    with explained(path, "write"):
        check_output(path, MAP)
        if path.exists():
            os.close(claim(path))
            if not overwrite:
                other = [" or ", RESUME, " to add to it"] if can_resume else []
                raise MapError(f"{path} already exists; pass ", OVERWRITE, " to replace it", *other, ".")
        path.parent.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def drafting(path: Path, overwrite: bool) -> Iterator[Path]:
    """A file beside `path` that takes its name once the block has ended well."""
    check_writable(path, overwrite, can_resume=False)
    with explained(path, "make"), drafted(path, MAP) as draft:
        yield draft
        check_writable(path, overwrite, can_resume=False)
        if Path(f"{path.resolve()}-wal").exists() and is_map_file(path):
            with contextlib.suppress(MapError):  # the old map must be whole without its log, until it is replaced
                MapWriter(path).close()
        for suffix in ("-wal", "-shm", "-journal"):  # SQLite would apply an old map's log to the new one
            Path(f"{path.resolve()}{suffix}").unlink(missing_ok=True)


@contextlib.contextmanager
def _replacing(path: Path, overwrite: bool) -> Iterator[sqlite3.Connection]:
    with drafting(path, overwrite) as draft, contextlib.closing(sqlite3.connect(draft)) as database, database:
        yield database


def _lay_out(database: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    """The description comes first, where a file that is cut short keeps it."""
    database.executescript(_FORMAT_1)
    _migrate(database)
    _write_meta(database, meta)
    database.commit()


def _apply(database: sqlite3.Connection, edits: Edits, meta: Mapping[str, Any]) -> None:
    database.execute("BEGIN IMMEDIATE")
    _migrate(database)
    for number, entry in edits.submaps.items():
        if entry is None:
            database.execute("DELETE FROM patches WHERE id = ?", (number,))
        else:
            row, submap = entry
            blob = encode_submap(submap, quickly=row.active and submap.cells is None)  # it is soon pruned or replaced
            values = (number, *row.key, row.keyframe, row.altitude, row.active, blob)
            database.execute("INSERT OR REPLACE INTO patches VALUES (?, ?, ?, ?, ?, ?, ?)", values)
    if edits.keyframe_count is not None:
        database.execute("DELETE FROM keyframes WHERE id >= ?", (edits.keyframe_count,))
    rows = [(row.number, row.hidden, row.correction.tobytes()) for row in edits.keyframes.values()]
    database.executemany("INSERT OR REPLACE INTO keyframes VALUES (?, ?, ?)", rows)
    for name, data in edits.records.items():
        _write_record(database, name, data)
    if edits.trajectory_from is not None:
        database.execute("DELETE FROM trajectory WHERE id > ?", (edits.trajectory_from,))
    database.executemany("INSERT INTO trajectory VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", edits.trajectory)
    _write_meta(database, meta)


def _migrate(database: sqlite3.Connection) -> None:
    """Each tile of format 1 becomes a retired submap of the first keyframe, with its bytes as they are."""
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
    database.execute("DELETE FROM meta WHERE key = 'provisional'")
    update = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
    database.executemany(update, texts.items())
    if "state" in meta:
        _write_record(database, ARRAYS, arrays)
