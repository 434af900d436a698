"""Clears a part of a stored map, or its photos. The work is done on a copy, which then takes the map's name."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from terrain_recon.errors import InputError
from terrain_recon.map.album import photo_records, record_of
from terrain_recon.map.editing import Clearing, plan_clearing
from terrain_recon.map.edits import Edits
from terrain_recon.map.lock import MapLock
from terrain_recon.map.store import apply_edits, copy_readable, new_database
from terrain_recon.map.terrain_map import open_map


def clear_stored(
    source: Path,
    read_area: Callable[[str | None], BaseGeometry] | None,
    structure_only: bool,
    output: Path | None,
    overwrite: bool,
    warn: Callable[[str], None],
    strip_photos: bool = False,
) -> str:
    """Clear the area that `read_area` gives for the map's CRS, or the photos, or both, and return what to say.

    With no `output` the map is replaced, and kept as it was under another name.
    """
    target = output or source
    in_place = target.resolve() == source.resolve()
    if target.exists() and not (in_place or overwrite):
        raise InputError(f"{target} already exists; pass --overwrite to replace it.")
    said = []
    with MapLock(target) as lock, open_map(source) as terrain:
        lock.check_replaceable(overwrite=True)
        clearing = plan_clearing(terrain.atlas, read_area(terrain.crs), structure_only) if read_area else None
        with lock.replacing(keep_earlier=in_place) as draft, new_database(draft) as database:
            database.execute("PRAGMA secure_delete = ON")  # What is removed leaves no bytes behind in the file.
            copy_readable(terrain.reader, database)
            if clearing:
                _write_clearing(database, clearing)
                said.append(clearing.summary)
            if strip_photos:
                apply_edits(database, Edits(records=dict.fromkeys(photo_records(terrain.atlas.records))), {})
                said.append(f"Removed {len(terrain.atlas.photos):,} photos.")
            database.executescript("PRAGMA incremental_vacuum")
        if damage := terrain.damage_warning():
            warn(damage)
    kept = f" The map as it was is kept as {lock.kept}." if lock.kept else ""
    return f"{' '.join(said)} Wrote {target}.{kept}"


def _write_clearing(database: sqlite3.Connection, clearing: Clearing) -> None:
    rows = clearing.atlas.rows
    submaps = {number: None if left is None else (rows[number], left) for number, left in clearing.submaps.items()}
    apply_edits(database, Edits(submaps), {})
    for number, photo in clearing.photos():  # One at a time, so that memory stays bounded.
        apply_edits(database, Edits(records={record_of(number): photo.encode()}), {})
