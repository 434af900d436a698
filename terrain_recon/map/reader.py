"""Turns the tables of a map file into submaps, keyframes, poses and records, and notes what damage has cost."""

import functools
import json
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import MapError
from terrain_recon.map import format_1
from terrain_recon.map.cells import TileKey, tile_bounds
from terrain_recon.map.codec import DamageError, decode_submap, from_json, unpacked
from terrain_recon.map.database import ReadOnlyDatabase
from terrain_recon.map.edits import KeyframeRow, SubmapRow, TrajectoryRow
from terrain_recon.map.sighting import Sighting, last_sightings
from terrain_recon.map.submap import Submap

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


def checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


class MapReader:
    """Reads the tables of one map, from any thread. It keeps to the file that it opened, whatever takes its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged: set[TileKey] = set()  # the submaps that could not be decoded
        self._database = ReadOnlyDatabase(path)
        self.version = self._database.version
        self.is_cut_short = self._database.is_cut_short
        self.lost_while_reading = self._database.damaged_tables  # the tables of which some rows could not be read
        try:
            self.meta = self._read_meta()
        except BaseException:
            self.close()
            raise
        # It is taken out so that no copy of the map inherits it.
        self.provisional: bool = self.meta.pop("provisional", False)

    @property
    def lost(self) -> set[str]:
        """The tables that lack rows, by damage to this file or to one that it was copied from."""
        return self.lost_while_reading | set(self.meta.get("lost", ()))

    def submaps(self) -> list[SubmapRow]:
        """Return the submaps in order of creation. Only the index is read, which damage to their data leaves whole."""
        rows = self._database.rows("patches", "id, x, y, keyframe, altitude, active", "x, y")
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
        rows = self._database.query("SELECT data FROM patches WHERE id = ?", (number,))
        if rows:
            return rows[0][0] or b""
        return b"" if rows is None or self.is_cut_short else None

    def keyframes(self) -> list[KeyframeRow]:
        """Return every keyframe. One that is lost takes the correction of the one before it."""
        whole = {}
        for number, hidden, data in self._database.rows("keyframes", "id, hidden, correction"):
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
        rows = self._database.query("SELECT data FROM records WHERE name = ?", (name,))
        if rows is None:
            self.lost_while_reading.add("records")
        return rows[0][0] if rows else None

    def record_names(self) -> list[str]:
        rows = self._database.rows("records", "name", "name")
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
        return self._database.rows("trajectory", "stamp, x, y, z, qx, qy, qz, qw, keyframe")

    @functools.cached_property
    def sightings(self) -> dict[int, Sighting]:
        """The last sighting of each keyframe, as the stored trajectory gave it when this was first asked for."""
        return last_sightings(self._database.rows("trajectory", "stamp, keyframe"))

    def keyframes_of_last_poses(self, count: int) -> set[int]:
        """Return the keyframes that the last poses are tied to. Damage among them raises MapError."""
        query = "SELECT DISTINCT keyframe FROM (SELECT keyframe FROM trajectory ORDER BY id DESC LIMIT ?)"
        rows = self._database.transaction(lambda connection: connection.execute(query, (count,)).fetchall())
        return {keyframe for (keyframe,) in rows}

    def trajectory_length(self) -> int:
        rows = self._database.query("SELECT coalesce(max(id), 0) FROM trajectory")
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
        self._database.close()

    def _read_meta(self) -> dict[str, Any]:
        texts = dict(self._database.rows("meta", "key, value"))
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


def _rigid_matrix(data: Any) -> NDArray[np.float64] | None:
    """Return a keyframe's 3 by 4 matrix, or None if these bytes are no rigid transform."""
    if not isinstance(data, bytes) or len(data) != 12 * 8:
        return None
    matrix = np.frombuffer(data).reshape(3, 4)
    is_rigid = np.isfinite(matrix).all() and abs(np.linalg.det(matrix[:, :3]) - 1) < 0.1
    return matrix if is_rigid else None
