"""Writes a map to its SQLite database. docs/map-format.md describes the tables."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from terrain_recon.files.outputs import MAP, kind_of
from terrain_recon.map.codec import encode_submap, to_json
from terrain_recon.map.database import APPLICATION_ID, FORMAT_VERSION
from terrain_recon.map.edits import Edits
from terrain_recon.map.file_errors import explained
from terrain_recon.map.reader import ARRAYS, CHECKSUM_KEYS, MapReader, checksum

_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE trajectory (
    id INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, x REAL, y REAL, z REAL, qx REAL, qy REAL, qz REAL, qw REAL,
    keyframe INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE patches (
    id INTEGER PRIMARY KEY, x INTEGER NOT NULL, y INTEGER NOT NULL, keyframe INTEGER NOT NULL,
    altitude REAL NOT NULL, active INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX patch_index ON patches (x, y, keyframe, altitude, active);
CREATE TABLE keyframes (id INTEGER PRIMARY KEY, hidden INTEGER NOT NULL, correction BLOB NOT NULL);
CREATE TABLE records (name TEXT PRIMARY KEY, data BLOB NOT NULL);
"""
_PRIMARY_KEYS = {"meta": "key", "trajectory": "id", "patches": "id", "keyframes": "id", "records": "name"}


def is_map_file(path: Path) -> bool:
    """Whether the file begins as a map does."""
    return kind_of(path) == MAP


class MapWriter:
    """Adds to an existing map, whose `MapLock` the caller holds. Each `commit` reaches the disk whole or not at all."""

    def __init__(self, path: Path, undoable: bool = False) -> None:
        """If `undoable`, `undo` can take back all commits."""
        self._path = path
        with explained(path, "write"), contextlib.ExitStack() as on_failure:
            self._database = sqlite3.connect(path, timeout=30, check_same_thread=False)
            on_failure.callback(self._database.close)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA cache_size = -12000")  # kB. A save that spills writes pages twice.
            self._database.execute("BEGIN IMMEDIATE")  # This opens the log now, while the file has its name.
            self._database.rollback()
            if undoable:
                _keep_replaced_rows(self._database)
            on_failure.pop_all()

    def commit(self, edits: Edits, meta: Mapping[str, Any]) -> None:
        with explained(self._path, "write"):
            apply_edits(self._database, edits, meta)
            # This keeps the main file current, for someone who copies it alone after a crash.
            self._database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def undo(self) -> None:
        """Make every row what it was when this writer was opened."""
        with explained(self._path, "write"), self._database as database:
            for table, key in _PRIMARY_KEYS.items():
                database.execute(f"DELETE FROM main.{table} WHERE {key} IN touched_{table}")
                database.execute(f"INSERT INTO main.{table} SELECT * FROM replaced_{table}")

    def copy_into(self, target: sqlite3.Connection) -> None:
        """Copy the map into an empty database. This works even after the map's file was deleted."""
        self._database.backup(target)
        target.execute("PRAGMA journal_mode = DELETE")

    def close(self, tidy: bool = True) -> None:
        """With `tidy`, leave one file without logs, unless a reader prevents that.

        A file that has lost its name must not be tidied, as a log of that name may be another map's.
        """
        if tidy:
            with contextlib.suppress(sqlite3.Error):
                self._database.execute("PRAGMA busy_timeout = 200")
                self._database.executescript("PRAGMA incremental_vacuum")  # It frees the room of replaced submaps.
                self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()


@contextlib.contextmanager
def new_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a draft that nobody else can see."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA synchronous = OFF")  # A draft is flushed once, before it gets its name.
        yield database


def lay_out(database: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    """Make the tables of an empty map. The description comes first, where a file that is cut short keeps it."""
    database.executescript(_SCHEMA)
    apply_edits(database, Edits(), meta)


def copy_readable(reader: MapReader, database: sqlite3.Connection) -> None:
    """Write all that the reader can read into an empty database, in the present format.

    This is how a damaged map, or one of an earlier format, becomes writable. The copy records what was lost.
    """
    spoilt = set(reader.spoilt_records())
    lay_out(database, reader.meta | ({"state": {}} if spoilt else {}))
    with database:
        for row in reader.submaps():
            data = reader.submap_bytes(row.number) or b""
            values = (row.number, *row.key, row.keyframe, row.altitude, row.active, data)
            database.execute("INSERT INTO patches VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        for name in (*reader.record_names(), ARRAYS):
            if name not in spoilt:
                _write_record(database, name, reader.record(name))
    edits = Edits(keyframes=dict(enumerate(reader.keyframes())), trajectory=reader.trajectory())
    apply_edits(database, edits, {"lost": sorted(reader.lost)} if reader.lost else {})


def apply_edits(database: sqlite3.Connection, edits: Edits, meta: Mapping[str, Any]) -> None:
    """Write the edits and these keys of the description in one transaction."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        _write_submaps(database, edits)
        _write_keyframes(database, edits)
        _write_trajectory(database, edits)
        for name, data in edits.records.items():
            _write_record(database, name, data)
        _write_meta(database, meta)


def _write_submaps(database: sqlite3.Connection, edits: Edits) -> None:
    for number, entry in edits.submaps.items():
        if entry is None:
            database.execute("DELETE FROM patches WHERE id = ?", (number,))
        else:
            row, submap = entry
            # The voxels of an active submap are soon pruned or replaced, so they are not worth compressing well.
            data = encode_submap(submap, quickly=row.active and submap.has_only_voxels)
            values = (number, *row.key, row.keyframe, row.altitude, row.active, data)
            database.execute("INSERT OR REPLACE INTO patches VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def _write_keyframes(database: sqlite3.Connection, edits: Edits) -> None:
    if edits.keyframe_count is not None:
        database.execute("DELETE FROM keyframes WHERE id >= ?", (edits.keyframe_count,))
    rows = [(row.number, row.hidden, row.correction.tobytes()) for row in edits.keyframes.values()]
    database.executemany("INSERT OR REPLACE INTO keyframes VALUES (?, ?, ?)", rows)


def _write_trajectory(database: sqlite3.Connection, edits: Edits) -> None:
    if edits.trajectory_from is not None:
        database.execute("DELETE FROM trajectory WHERE id > ?", (edits.trajectory_from,))
    (last,) = database.execute("SELECT coalesce(max(id), 0) FROM trajectory").fetchone()
    rows = ((number, *row) for number, row in enumerate(edits.trajectory, start=last + 1))
    database.executemany("INSERT INTO trajectory VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def _write_record(database: sqlite3.Connection, name: str, data: bytes | None) -> None:
    if data is None:
        database.execute("DELETE FROM records WHERE name = ?", (name,))
    else:
        database.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", (name, data))


def _write_meta(database: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    texts, arrays = to_json(meta)
    texts |= {checksum_key: checksum(texts[key]) for key, checksum_key in CHECKSUM_KEYS.items() if key in texts}
    if "state" in texts:
        _write_record(database, ARRAYS, arrays)
    # Any save but those of the run that began a map ends its being provisional, so that it is not mapped anew.
    database.execute("DELETE FROM meta WHERE key = 'provisional'")
    update = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
    database.executemany(update, texts.items())


def _keep_replaced_rows(database: sqlite3.Connection) -> None:
    """Have triggers copy each row to a temporary table before it is first changed.

    This is the method of SQLite's document "Automatic Undo/Redo". It costs in proportion to the changes, not the map.
    """
    for table, key in _PRIMARY_KEYS.items():
        database.execute(f"CREATE TEMP TABLE touched_{table} (key PRIMARY KEY)")
        database.execute(f"CREATE TEMP TABLE replaced_{table} AS SELECT * FROM main.{table} WHERE false")
        for event, row in (("INSERT", "NEW"), ("DELETE", "OLD")):
            database.execute(
                f"""CREATE TEMP TRIGGER before_{event}_{table} BEFORE {event} ON main.{table}
                WHEN NOT EXISTS (SELECT 1 FROM touched_{table} WHERE key = +{row}.{key}) BEGIN
                    INSERT INTO replaced_{table} SELECT * FROM {table} WHERE {key} = {row}.{key};
                    INSERT INTO touched_{table} VALUES ({row}.{key});
                END"""
            )
