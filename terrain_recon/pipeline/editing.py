"""Clears a part of a stored map. The work is done on a copy, which takes the map's name once it is complete."""

from collections.abc import Callable
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from terrain_recon.errors import InputError
from terrain_recon.map.editing import plan_clearing
from terrain_recon.map.edits import Edits
from terrain_recon.map.lock import MapLock
from terrain_recon.map.store import apply_edits, copy_readable, new_database
from terrain_recon.map.terrain_map import open_map


def clear_stored(
    source: Path,
    read_area: Callable[[str | None], BaseGeometry],
    structure_only: bool,
    output: Path | None,
    overwrite: bool,
    warn: Callable[[str], None],
) -> str:
    """Clear the area that `read_area` gives for the map's CRS, and return what to say.

    With no `output` the map is replaced, and kept as it was under another name.
    """
    target = output or source
    in_place = target.resolve() == source.resolve()
    if target.exists() and not (in_place or overwrite):
        raise InputError(f"{target} already exists; pass --overwrite to replace it.")
    with MapLock(target) as lock, open_map(source) as terrain:
        lock.check_replaceable(overwrite=True)
        clearing = plan_clearing(terrain.atlas, read_area(terrain.crs), structure_only)
        rows = terrain.atlas.rows
        edits = Edits({n: None if submap is None else (rows[n], submap) for n, submap in clearing.submaps.items()})
        with lock.replacing(keep_earlier=in_place) as draft, new_database(draft) as database:
            copy_readable(terrain.reader, database)
            apply_edits(database, edits, {})
            database.executescript("PRAGMA incremental_vacuum")
        if damage := terrain.damage_warning():
            warn(damage)
    kept = f" The map as it was is kept as {lock.kept}." if lock.kept else ""
    return f"{clearing.summary} Wrote {target}.{kept}"
