"""The map file: one SQLite database. docs/map-format.md describes it."""

import contextlib
import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from terrain_recon.errors import MapError, Setting
from terrain_recon.files.writing import drafted
from terrain_recon.map.cells import HYPOTHESIS, TILE_BYTES, TILE_SHAPE, Tile, TileKey

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"TERR", "big")
_SQLITE_MAGIC = b"SQLite format 3\0"
_OVERWRITE, _RESUME = (Setting(f"node.{name}", "true", f"--{name}") for name in ("overwrite", "resume"))
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE tiles (id INTEGER PRIMARY KEY, x INTEGER NOT NULL, y INTEGER NOT NULL, cells BLOB NOT NULL, UNIQUE (x, y));
CREATE TABLE trajectory (
    id INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, x REAL, y REAL, z REAL, qx REAL, qy REAL, qz REAL, qw REAL
);
"""

TrajectoryRow = Sequence[Any]  # stamp, x, y, z, qx, qy, qz, qw


def encode_tile(tile: Tile) -> bytes:
    # Byte planes compress far better than records do.
    planes = np.ascontiguousarray(tile.view(np.uint8).reshape(-1, HYPOTHESIS.itemsize).T)
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(planes.data)


def decode_tile(blob: bytes) -> Tile:
    if zstandard.frame_content_size(blob) != TILE_BYTES:
        raise zstandard.ZstdError("wrong size")
    planes = np.frombuffer(zstandard.ZstdDecompressor().decompress(blob), np.uint8).reshape(HYPOTHESIS.itemsize, -1)
    return np.ascontiguousarray(planes.T).view(HYPOTHESIS).reshape(TILE_SHAPE)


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
        self._lock = threading.Lock()
        if not path.is_file():
            raise MapError(f"There is no map file at {path}.")
        with _explained(path, "read"):
            self._database = _connect_to_read(path)
        try:
            self.meta = self._read_meta()
        except MapError:
            self.close()
            raise

    def keys(self) -> list[TileKey]:
        """In order of creation, read from the index alone, which damage to a tile's pages leaves whole."""
        rows = self._query("SELECT id, x, y FROM tiles ORDER BY x, y")
        return [(x, y) for _, x, y in sorted(rows)]

    def tile(self, key: TileKey) -> Tile | None:
        """None for a tile that is absent or damaged. A damaged one is noted in `damaged`."""
        try:
            rows = self._query("SELECT cells FROM tiles WHERE x = ? AND y = ?", key)
            return decode_tile(rows[0][0]) if rows else None
        except MapError as error:
            if isinstance(error.__cause__, sqlite3.OperationalError | sqlite3.ProgrammingError):
                raise
        except (zstandard.ZstdError, TypeError):
            pass
        self.damaged.add(key)
        return None

    def trajectory(self) -> list[TrajectoryRow]:
        return self._query("SELECT stamp, x, y, z, qx, qy, qz, qw FROM trajectory ORDER BY id")

    def trajectory_length(self) -> int:
        return int(self._query("SELECT coalesce(max(id), 0) FROM trajectory")[0][0])

    def close(self) -> None:
        with self._lock:
            self._database.close()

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
            database.executescript(_SCHEMA)
            _write_meta(database, meta)
        return MapWriter(path)

    def commit(
        self,
        tiles: Iterable[tuple[TileKey, Tile | None]],
        meta: Mapping[str, Any],
        trajectory: Sequence[TrajectoryRow] = (),
        trajectory_from: int | None = None,
    ) -> None:
        """Write tiles (None removes one) and `meta`, and replace the trajectory from the given row on."""
        with _explained(self.path, "write"):
            with self._database as database:
                for key, tile in tiles:
                    if tile is None:
                        database.execute("DELETE FROM tiles WHERE x = ? AND y = ?", key)
                    else:
                        database.execute(
                            "INSERT INTO tiles (x, y, cells) VALUES (?, ?, ?) "
                            "ON CONFLICT (x, y) DO UPDATE SET cells = excluded.cells",
                            (*key, encode_tile(tile)),
                        )
                if trajectory_from is not None:
                    database.execute("DELETE FROM trajectory WHERE id > ?", (trajectory_from,))
                database.executemany("INSERT INTO trajectory VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", trajectory)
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


def _write_meta(database: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    rows = [(key, json.dumps(value)) for key, value in meta.items()]
    database.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", rows)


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
