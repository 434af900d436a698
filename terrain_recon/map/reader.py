"""Reads a map file and never writes it. It reads a map that is being written, and what is whole of a damaged one."""

import contextlib
import functools
import json
import re
import shutil
import sqlite3
import tempfile
import threading
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import MapError
from terrain_recon.files.paths import file_identity
from terrain_recon.map import format_1
from terrain_recon.map.cells import TileKey, tile_bounds
from terrain_recon.map.codec import DamageError, decode_submap, from_json, unpacked
from terrain_recon.map.edits import KeyframeRow, SubmapRow, TrajectoryRow
from terrain_recon.map.file_errors import explained, not_a_map
from terrain_recon.map.sighting import Sighting, last_sightings
from terrain_recon.map.submap import Submap

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"TERR", "big")
ARRAYS = "arrays"  # the record that holds the arrays of the state
# The keys of `meta` that are stored with a checksum, as a flipped bit in them would spoil a resumed run unnoticed.
CHECKSUM_KEYS = {"state": "state_crc32", "progress": "progress_crc32"}

_CONTENTS = {  # of each table, in a user's words
    "patches": "tiles",
    "keyframes": "keyframes",
    "trajectory": "poses",
    "meta": "settings and state",
    "records": "places and loops",
}
_POSE_GRAPH = "loops/"  # how the names of its records begin
_POSE_GRAPH_TABLE = re.compile(r"loops/(nodes|links|anchors|places)/")
_SIGNS_OF_DAMAGE = ("malformed", "decode", "no such")  # in the text of an error of SQLite
_READ_ONLY = "mode=ro&readonly_shm=1"
_MOST_ROWS_A_PAGE = 100
_LAST_ROW = 2**40
_SMALLEST_PAGE = 512  # bytes
_LOG_HEADER = 32  # bytes
_WAL_FLAG = 18  # the byte of SQLite's header that is 2 for a database in write-ahead mode

T = TypeVar("T")


def checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


class MapReader:
    """Reads the tables of one map, from any thread. It keeps to the file that it opened, whatever takes its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged: set[TileKey] = set()  # the submaps that could not be decoded
        self.lost_while_reading: set[str] = set()  # the tables of which some rows could not be read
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
            self._database = self._connect_with_log(resources)
            if file_identity(path) != self._identity:
                raise MapError(f"{path} was replaced just as it was opened; try again.")
            self.version = self._check_format()
            self.is_cut_short = self._find_whether_cut_short()
            if self.version == 1:
                for database in {self._database, self._without_log}:
                    format_1.present_as_format_2(database)
            self._resources = resources
            self.meta = self._transaction(self._read_meta)
            self._resources = resources.pop_all()
        # It is taken out so that no copy of the map inherits it.
        self.provisional: bool = self.meta.pop("provisional", False)

    @property
    def lost(self) -> set[str]:
        """The tables that lack rows, by damage to this file or to one that it was copied from."""
        return self.lost_while_reading | set(self.meta.get("lost", ()))

    def submaps(self) -> list[SubmapRow]:
        """Return the submaps in order of creation. Only the index is read, which damage to their data leaves whole."""
        rows = self._transaction(lambda: self._rows("patches", "id, x, y, keyframe, altitude, active", "x, y"))
        return [SubmapRow(number, (x, y), *rest) for number, x, y, *rest in sorted(rows)]

    def submap(self, number: int, key: TileKey) -> Submap | None:
        """Return a submap, or None if it is absent or damaged. A damaged one is noted in `damaged`."""
        data = self.submap_bytes(number)
        decode = format_1.decode_tile if format_1.is_tile(data) else decode_submap
        try:
            return None if data is None else decode(key, data)
        except DamageError:
            self.damaged.add(key)
            return None

    def submap_bytes(self, number: int) -> bytes | None:
        """Return a submap's stored bytes, which are empty if they are unreadable, or None if it is absent."""
        rows = self._transaction(lambda: self._if_whole("SELECT data FROM patches WHERE id = ?", (number,)))
        if rows:
            return rows[0][0] or b""
        return b"" if rows is None or self.is_cut_short else None

    def keyframes(self) -> list[KeyframeRow]:
        """Return every keyframe. One that is lost takes the correction of the one before it."""
        whole = {}
        for number, hidden, data in self._transaction(lambda: self._rows("keyframes", "id, hidden, correction")):
            if (matrix := _rigid_matrix(data)) is None:
                self.lost_while_reading.add("keyframes")
            else:
                whole[number] = KeyframeRow(number, bool(hidden), matrix)
        rows = []
        row = KeyframeRow(0, False, np.eye(3, 4))
        for number in range(max(whole, default=-1) + 1):
            row = whole.get(number) or row._replace(number=number)
            rows.append(row)
        return rows

    def record(self, name: str) -> bytes | None:
        """Return a named record, or None if it is absent or unreadable."""
        rows = self._transaction(lambda: self._if_whole("SELECT data FROM records WHERE name = ?", (name,)))
        if rows is None:
            self.lost_while_reading.add("records")
        return rows[0][0] if rows else None

    def record_names(self) -> list[str]:
        rows = self._transaction(lambda: self._rows("records", "name", "name"))
        names = [name for (name,) in rows if name != ARRAYS]
        return [name for name in names if self.record(name) is not None] if self.is_cut_short else names

    def spoilt_records(self) -> list[str]:
        """Return the names of all the pose graph's records if any of its tables is damaged, or else none.

        Its rows refer to each other, so a part is of no use. The back end makes a new one from the tiles.
        """
        names = [name for name in self.record_names() if name.startswith(_POSE_GRAPH)]
        try:
            for name in filter(_POSE_GRAPH_TABLE.match, names):
                unpacked(self.record(name) or b"")
        except (ValueError, TypeError):
            self.lost_while_reading.add("records")
        return names if "records" in self.lost_while_reading else []

    def state(self) -> dict[str, Any]:
        """Return what resuming needs, with its arrays. It is empty if it is damaged, which is then noted as lost."""
        if self.spoilt_records():
            return {}
        try:
            state: dict[str, Any] = from_json(self.meta.get("state", {}), self.record(ARRAYS))
            format_1.migrate_state(state)
        except (ValueError, LookupError, TypeError, AttributeError):
            self.lost_while_reading.add("meta")
            return {}
        return state

    def trajectory(self) -> list[TrajectoryRow]:
        """Return the vehicle's pose at each fused frame, in the local frame."""
        return self._transaction(lambda: self._rows("trajectory", "stamp, x, y, z, qx, qy, qz, qw, keyframe"))

    @functools.cached_property
    def sightings(self) -> dict[int, Sighting]:
        """The last sighting of each keyframe, as the stored trajectory gave it when this was first asked for."""
        return last_sightings(self._transaction(lambda: self._rows("trajectory", "stamp, keyframe")))

    def keyframes_of_last_poses(self, count: int) -> set[int]:
        """Return the keyframes that the last poses are tied to. Damage among them raises MapError."""
        query = "SELECT DISTINCT keyframe FROM (SELECT keyframe FROM trajectory ORDER BY id DESC LIMIT ?)"
        return {
            keyframe for (keyframe,) in self._transaction(lambda: self._database.execute(query, (count,)).fetchall())
        }

    def trajectory_length(self) -> int:
        rows = self._transaction(lambda: self._if_whole("SELECT coalesce(max(id), 0) FROM trajectory"))
        return int(rows[0][0]) if rows else len(self.trajectory())

    def damage_warning(self, tiles: int) -> str | None:
        """Return a sentence on the damage met so far, in a map of so many tiles, or None if there was none."""
        tables = sorted(self.lost & _CONTENTS.keys())
        losses = [f"some of {self.path}'s {_CONTENTS[table]} could not be read" for table in tables]
        if self.damaged:
            west, south, _, _ = tile_bounds(min(self.damaged), self.meta["resolution"])
            count = f"{len(self.damaged)} of the {tiles} tiles in {self.path}"
            losses.insert(0, f"{count} are damaged and were left out, the first at ({west:.1f}, {south:.1f})")
        elif losses:
            losses.insert(0, "The map is damaged")
        return "; ".join([*losses, "build the map again to restore them."]) if losses else None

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
        if self._database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise not_a_map(self.path)
        version: int = self._database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise MapError(
                f"{self.path} has format version {version}, newer than the {FORMAT_VERSION} that this release "
                "reads; upgrade terrain_recon."
            )
        return version

    def _find_whether_cut_short(self) -> bool:
        """Whether the file ends within a page, or has fewer pages than its header says."""
        self._database.execute("PRAGMA writable_schema = OFF")
        has_all_pages = self._if_whole("SELECT count(*) FROM sqlite_master") is not None
        self._database.execute("PRAGMA writable_schema = ON")
        return _size(self._real_path) % _SMALLEST_PAGE != 0 or not has_all_pages

    def _transaction(self, read: Callable[[], T], tries: int = 3) -> T:
        """Call `read` on one state of the file."""
        with self._lock, explained(self.path, "read"):
            if self._is_closed:
                raise MapError(f"{self.path} has been closed; open it again with open_map.")
            self._keep_to_own_file()
            self._follow_new_writer()
            self._database.execute("BEGIN")
            try:
                result = read()
                has_log = self._database.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
            except sqlite3.OperationalError as error:
                if "unable to open" not in str(error) or self._database is self._without_log or tries == 1:
                    raise
                # The map is in write-ahead mode but had no log. Either a writer has just made one, or it has gone.
                self._database.rollback()
                if not Path(f"{self._real_path}-shm").exists():
                    self._database = self._without_log
                return self._transaction(read, tries - 1)
            finally:
                self._database.rollback()
            if self._keep_to_own_file():
                return self._transaction(read)
            self._has_log = has_log
            return result

    def _follow_new_writer(self) -> None:
        """Begin to read the log of a writer that has come since the map was opened without one."""
        if self._database is not self._without_log or self.version == 1:
            return
        has_writer = all(Path(f"{self._real_path}{suffix}").exists() for suffix in ("-wal", "-shm"))
        is_empty = _size(Path(f"{self._real_path}-wal")) == _LOG_HEADER
        if has_writer and not is_empty and file_identity(self._real_path) == self._identity:
            self._database = _connect(self._real_path, _READ_ONLY, self._resources)

    def _keep_to_own_file(self) -> bool:
        """Stop looking for a log once another map has this one's name. Return whether that has just happened."""
        is_safe = self._has_log or self._database is self._without_log
        if is_safe or file_identity(self._real_path) == self._identity:
            return False
        self._database = self._without_log
        return True

    def _if_whole(self, statement: str, values: Sequence[Any] = ()) -> list[Any] | None:
        """Return a query's rows, or None if it meets damage."""
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            if not any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise
            return None

    def _rows(self, table: str, columns: str, order: str = "rowid") -> list[Any]:
        """Return all of a table's rows or, if it is damaged, those that can be reached one by one."""
        rows = self._if_whole(f"SELECT {columns} FROM {table} ORDER BY {order}")
        if rows is not None and not any(None in row for row in rows):
            return rows
        self.lost_while_reading.add(table)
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

    def _read_meta(self) -> dict[str, Any]:
        texts = dict(self._rows("meta", "key, value"))
        for key, checksum_key in CHECKSUM_KEYS.items():
            stored_checksum = texts.pop(checksum_key, None)
            if stored_checksum and stored_checksum != checksum(str(texts.get(key))):
                texts.pop(key, None)
                self.lost_while_reading.add("meta")
        meta = {}
        for key, text in texts.items():
            try:
                meta[key] = json.loads(text)
            except (ValueError, TypeError):
                self.lost_while_reading.add("meta")
        resolution = meta.get("resolution")
        has_resolution = isinstance(resolution, int | float) and resolution > 0
        if not has_resolution or (self.lost_while_reading and "crs" not in meta):
            raise MapError(f"{self.path} is damaged: its description is unreadable. Build it again.")
        return meta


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


def _rigid_matrix(data: Any) -> NDArray[np.float64] | None:
    """Return a keyframe's 3 by 4 matrix, or None if these bytes are no rigid transform."""
    if not isinstance(data, bytes) or len(data) != 12 * 8:
        return None
    matrix = np.frombuffer(data).reshape(3, 4)
    is_rigid = np.isfinite(matrix).all() and abs(np.linalg.det(matrix[:, :3]) - 1) < 0.1
    return matrix if is_rigid else None
