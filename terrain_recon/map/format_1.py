"""The migration of format 1, which release ba8dea3 wrote. No other module knows that format.

It happens as a map is opened, and never touches the file: temporary views present the tables as those of format 2.
Release 78e9c57 converted only the tables, so its files may also hold submaps and state of format 1.
"""

import io
import sqlite3
from collections.abc import Mapping
from typing import Any

import zstandard

from terrain_recon.map.cells import TileKey
from terrain_recon.map.codec import DamageError, read_planes, unpacked
from terrain_recon.map.height_cells import CELLS_SHAPE, HYPOTHESIS, HeightCells
from terrain_recon.map.submap import Submap

# Each tile becomes a retired submap of keyframe 0, whose correction is the identity.
_VIEWS = """
CREATE TEMP VIEW patches AS
    SELECT id AS rowid, id, x, y, 0 AS keyframe, 0.0 AS altitude, 0 AS active, cells AS data FROM main.tiles;
CREATE TEMP VIEW trajectory AS SELECT id AS rowid, *, 0 AS keyframe FROM main.trajectory;
CREATE TEMP TABLE keyframes (id, hidden, correction);
CREATE TEMP TABLE records (name, data);
"""

# Format 1 stored these records as rows of values, in this order.
_SAMPLE = (
    "stamp position quaternion lever forward yaw_rate velocity at_vehicle jumped guessed correction regime held_since"
)
_CHORD = "length angle curvature heading"
_TICK = "time x y heading"
_MARK = "time witness heading wander"
_BASELINES = "size height_encoding color_encoding roughness height_misfit color_misfit slight_height_misfit hue_gap"


def present_as_format_2(database: sqlite3.Connection) -> None:
    """Make a connection to a format 1 map answer the queries of format 2."""
    database.executescript(_VIEWS)


def is_tile(data: object) -> bool:
    """Whether a submap's stored bytes are those of format 1: a bare zstd frame of height cells."""
    return isinstance(data, bytes) and data.startswith(zstandard.FRAME_HEADER)


def decode_tile(key: TileKey, data: bytes) -> Submap:
    """Return a tile as a submap, or raise `DamageError`."""
    try:
        cells = HeightCells(read_planes(io.BytesIO(unpacked(data)), HYPOTHESIS, CELLS_SHAPE))
    except ValueError as error:
        raise DamageError from error
    return Submap(key, 0.0, cells.median_height(), height_cells=cells)


def migrate_state(state: dict[str, Any]) -> None:
    """Change the state for resuming, in place, to that of format 2. A state of a later format is left alone."""
    if history := state.get("navigation", {}).get("history"):
        corrector = history["corrector"]
        _name_rows(history, "samples", _SAMPLE)
        _name_rows(corrector["learner"], "chords", _CHORD)
        _name_rows(corrector["motion"], "ticks", _TICK)
        _name_rows(corrector["standstill"], "marks", _MARK)
    mapper = state.get("mapper", {})
    if "drift" in mapper:
        drift = mapper.pop("drift")
        mapper["tracker"] = {"offset": drift["offset"], "track": None}  # Only altitude was corrected.
        mapper["checks"]["habits"] = _named(mapper["checks"]["habits"], _BASELINES)
        mapper.update(loops=_last_session(state, drift["position"]), reach=0.0, track=[], free={})


def last_frame_stamp(meta: Mapping[str, Any]) -> int | None:
    """Return the stamp of a map's last frame. It stands in for the progress, which format 1 does not store.

    A map of a later format gives None.
    """
    mapper = meta.get("state", {}).get("mapper", {})
    return max(_frame_stamps(mapper), default=None) if "drift" in mapper else None


def _frame_stamps(mapper: dict[str, Any]) -> list[int]:
    return [stamp for of_topic in mapper["stamps"].values() for stamp in of_topic]


def _last_session(state: dict[str, Any], position: list[float] | None) -> dict[str, Any] | None:
    """Return the back end's state at the last frame, so that the rest of that drive goes on with no search."""
    navigation = state["navigation"]
    stamps = _frame_stamps(state["mapper"])
    if position is None or not stamps:
        return None
    crs = f"EPSG:{navigation['epsg']}" if navigation.get("epsg") else None
    frame = navigation["history"]["frame"]
    visit = {"frame": crs or frame, "stamp": max(stamps), "position": position, "mark": position, "trusted": True}
    visit |= {"place": 0, "votes": 0, "support": 0.0, "frames": len(stamps), "travelled": 0.0, "blind": 0.0}
    anchoring = {"first": 0, "receiver": False, "brought_crs": False}
    unused = {"largest_move": 0.0, "samples": 0, "sampled": {}}
    return {"map_frame": frame, "crs": crs, "visit": visit, "anchoring": anchoring, **unused}


def _name_rows(record: dict[str, Any], key: str, names: str) -> None:
    record[key] = [_named(row, names) if isinstance(row, list) else row for row in record[key]]


def _named(row: list[Any], names: str) -> dict[str, Any]:
    return dict(zip(names.split(), row, strict=True))
