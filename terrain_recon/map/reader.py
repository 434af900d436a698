"""Reads a map file: also while it is written or replaced, and what is whole of a damaged one."""

import contextlib
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from terrain_recon.errors import MapError, Setting
from terrain_recon.map.cells import TileKey, tile_bounds
from terrain_recon.map.codec import DamageError, decode_submap, from_json
from terrain_recon.map.edits import KeyframeRow, SubmapRow, TrajectoryRow
from terrain_recon.map.submap import Submap

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"TERR", "big")
ARRAYS = "arrays"  # the record that holds the arrays within `meta`
OVERWRITE, RESUME = (Setting(f"node.{name}", "true", f"--{name}") for name in ("overwrite", "resume"))
_CONTENTS = {"tiles": "tiles", "patches": "tiles", "keyframes": "keyframes", "trajectory": "poses"}
_CONTENTS |= {"meta": "settings and state", "records": "places and loops"}
_ROWS_A_PAGE = 100  # at most
_LAST_ROW = 2**40

T = TypeVar("T")


def identity(path: Path) -> tuple[int, int] | None:
    """Of the file that has this name now."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


class MapReader:
    """Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged: set[TileKey] = set()
        self.lost: set[str] = set()  # the tables of which some rows are unreadable
        self._lock = threading.RLock()
        self._real, self._has_log = path.resolve(), False
        if not path.is_file():
            raise MapError(f"There is no map file at {path}.")
        with explained(path, "read"), contextlib.ExitStack() as stack:
            self._identity = identity(path)
            self._unnamed = sqlite3.connect(f"{self._real.as_uri()}?immutable=1", uri=True, check_same_thread=False)
            stack.callback(self._unnamed.close)
            self._database = _connect_to_read(path)
            stack.callback(self._database.close)
            if identity(path) != self._identity:
                raise MapError(f"{path} was replaced just as it was opened; try again.")
            self.meta = self._transaction(self._read_meta)
            self._close = stack.pop_all().close
        self.lost.update(self.meta.get("lost", ()))
        self.provisional: bool = self.meta.pop("provisional", False)  # any other writer's save ends that

    def submaps(self) -> list[SubmapRow]:
        """In order of creation, read from the index alone, which damage to a submap's pages leaves whole."""

        def read(version: int) -> list[Any]:
            if version == 1:
                return self._rows("tiles", "id, x, y, 0, 0.0, 0", "x, y")
            return self._rows("patches", "id, x, y, keyframe, altitude, active", "x, y")

        return [SubmapRow(number, (x, y), *rest) for number, x, y, *rest in sorted(self._transaction(read))]

    def submap(self, number: int, key: TileKey) -> Submap | None:
        """None for a submap that is absent or damaged. A damaged one is noted in `damaged`."""
        try:
            return None if (blob := self.submap_bytes(number)) is None else decode_submap(key, blob)
        except DamageError:
            self.damaged.add(key)
            return None

    def submap_bytes(self, number: int) -> bytes | None:
        """Empty where they are unreadable."""

        def read(version: int) -> list[Any] | None:
            source = "cells FROM tiles" if version == 1 else "data FROM patches"
            return self._if_whole(f"SELECT {source} WHERE id = ?", (number,))

        rows = self._transaction(read)
        return (rows[0][0] or b"") if rows else b"" if rows is None or self.is_cut_short else None

    def keyframes(self) -> list[KeyframeRow]:
        """One that is lost takes the correction of the one before it."""
        rows = self._transaction(lambda v: self._rows("keyframes", "id, hidden, correction") if v > 1 else [])
        whole = {n: (bool(hidden), matrix) for n, hidden, data in rows if (matrix := _rigid(data)) is not None}
        if len(whole) < len(rows):
            self.lost.add("keyframes")
        last = False, np.eye(3, 4)
        return [KeyframeRow(n, *(last := whole.get(n, last))) for n in range(max(whole, default=-1) + 1)]

    def record(self, name: str) -> bytes | None:
        query = "SELECT data FROM records WHERE name = ?"
        rows = self._transaction(lambda version: self._if_whole(query, (name,)) if version > 1 else [])
        if rows is None:
            self.lost.add("records")
        return rows[0][0] if rows else None

    def record_names(self) -> list[str]:
        rows = self._transaction(lambda version: self._rows("records", "name", "name") if version > 1 else [])
        return [name for (name,) in rows if name != ARRAYS and (not self.is_cut_short or self.record(name) is not None)]

    def state(self) -> dict[str, Any]:
        """What resuming needs, with its arrays. Raises ValueError if it is damaged."""
        if "meta" in self.lost and "state" not in self.meta:
            raise ValueError("state")
        state: dict[str, Any] = from_json(self.meta.get("state", {}), self.record(ARRAYS))
        return state

    def trajectory(self) -> list[TrajectoryRow]:
        """In the local frame."""
        columns = "stamp, x, y, z, qx, qy, qz, qw"
        return self._transaction(lambda v: self._rows("trajectory", f"{columns}, {'keyframe' if v > 1 else 0}"))

    def trajectory_length(self) -> int:
        rows = self._transaction(lambda _: self._if_whole("SELECT coalesce(max(id), 0) FROM trajectory"))
        return int(rows[0][0]) if rows else len(self.trajectory())

    def damage_warning(self, tiles: int) -> str | None:
        """A sentence on the damage met so far, in a map of so many tiles."""
        losses = [f"some of {self.path}'s {_CONTENTS[table]} could not be read" for table in sorted(self.lost)]
        if self.damaged:
            west, south, _, _ = tile_bounds(min(self.damaged), self.meta["resolution"])
            count = f"{len(self.damaged)} of the {tiles} tiles in {self.path}"
            losses.insert(0, f"{count} are damaged and were left out, the first at ({west:.1f}, {south:.1f})")
        elif losses:
            losses.insert(0, "The map is damaged")
        return "; ".join([*losses, "build the map again to restore them."]) if losses else None

    def close(self) -> None:
        with self._lock:
            self._close()

    def _transaction(self, read: Callable[[int], T]) -> T:
        """`read` is given the format, as a mapper that resumes may migrate the file at any moment."""
        with self._lock, explained(self.path, "read"):
            self._keep_to_own_file()
            self._database.execute("BEGIN")
            try:
                result = read(self._database.execute("PRAGMA user_version").fetchone()[0])
                has_log = self._database.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
            finally:
                self._database.rollback()
            if self._keep_to_own_file():
                return self._transaction(read)
            self._has_log = has_log
            return result

    def _keep_to_own_file(self) -> bool:
        """SQLite looks for a log by name, and would mix in that of a map that has replaced this one."""
        if self._has_log or self._database is self._unnamed or identity(self._real) == self._identity:
            return False
        self._database = self._unnamed
        self._database.execute("PRAGMA writable_schema = ON")
        return True

    def _if_whole(self, statement: str, values: Sequence[Any] = ()) -> list[Any] | None:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            if "malformed" not in str(error) and "decode" not in str(error):
                raise
            return None

    def _rows(self, table: str, columns: str, order: str = "rowid") -> list[Any]:
        """All of them; or, past damaged pages, those that can be reached one by one."""
        rows = self._if_whole(f"SELECT {columns} FROM {table} ORDER BY {order}")
        if rows is not None and not any(None in row for row in rows):
            return rows
        self.lost.add(table)
        rows, last, misses = [], -1, 0
        query = f"SELECT rowid FROM {table} NOT INDEXED WHERE rowid > ? ORDER BY rowid LIMIT 1"
        while last < _LAST_ROW and (found := self._if_whole(query, (last,))) != []:
            if found and found[0][0] > last:
                last, misses = found[0][0], 0
                rows += self._if_whole(f"SELECT {columns} FROM {table} WHERE rowid = ?", (last,)) or []
            else:
                last, misses = last + 2 ** max(misses - _ROWS_A_PAGE, 0), misses + 1
        return [row for row in rows if None not in row]

    def _read_meta(self, version: int) -> dict[str, Any]:
        if self._database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise _not_a_map(self.path)
        if version > FORMAT_VERSION:
            raise MapError(
                f"{self.path} has format version {version}, newer than the {FORMAT_VERSION} that this release "
                "reads; upgrade terrain_recon."
            )
        self.version, self.is_cut_short, meta = version, _is_cut_short(self._real), {}
        for key, value in self._rows("meta", "key, value"):
            try:
                meta[key] = json.loads(value)
            except (ValueError, TypeError):
                self.lost.add("meta")
        resolution = meta.get("resolution")
        if not (isinstance(resolution, int | float) and resolution > 0) or (self.lost and "crs" not in meta):
            raise MapError(f"{self.path} is damaged: its description is unreadable. Build it again.")
        return meta


def _is_cut_short(path: Path) -> bool:
    """Within a page, or by SQLite's own check, which `writable_schema` turns off."""
    if not path.exists() or path.stat().st_size % 512:
        return path.exists()
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as database:
        try:
            database.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.DatabaseError as error:
            return "malformed" in str(error)
    return False


def _rigid(data: Any) -> Any:
    """A keyframe's matrix, or None if these bytes are none."""
    if not isinstance(data, bytes) or len(data) != 96 or not np.isfinite(matrix := np.frombuffer(data)).all():
        return None
    return matrix.reshape(3, 4) if abs(np.linalg.det(matrix.reshape(3, 4)[:, :3]) - 1) < 0.1 else None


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
def explained(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except MapError as error:
        if action == "make" and RESUME in error.args:  # a draft is removed, so nothing is left to resume
            raise MapError(f"Cannot write {path}: the disk is full or failing; free space and try again.") from error
        raise
    except (sqlite3.Error, OSError) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
        if "not a database" in cause:
            raise _not_a_map(path) from error
        if "malformed" in cause or "no such table" in cause:
            raise MapError(f"{path} is damaged ({cause}); restore a copy or build it again.") from error
        if action != "read" and any(sign in cause for sign in ("is full", "No space", "I/O error")):
            cure = ["go on with ", RESUME] if action == "write" else ["try again"]
            fault = f"Cannot write {path}: the disk is full or failing ({cause})."
            kept = " What was saved before is intact." if path.exists() else ""
            raise MapError(f"{fault}{kept} Free some space and ", *cure, ".") from error
        raise MapError(f"Cannot {action} {path}: {cause}.") from error
