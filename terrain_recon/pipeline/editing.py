"""Clears a part of a stored map. The work is done on a copy, which takes the map's name once it is complete."""

import contextlib
import itertools
import sqlite3
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from terrain_recon.errors import InputError
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.editing import erase
from terrain_recon.map.saver import Saver
from terrain_recon.map.store import drafting
from terrain_recon.map.terrain_map import TerrainMap

_SAVE_PERIOD = 3600.0  # s; a draft needs no save before its last


def clear_stored(
    terrain: TerrainMap, area: BaseGeometry, structure_only: bool, output: Path | None, overwrite: bool
) -> str:
    """With no `output` the map is replaced, and kept as it was under another name. Returns the text for the user."""
    in_place = output is None or output.resolve() == terrain.path.resolve()
    target, kept = output or terrain.path, ""
    if target.exists() and not (in_place or overwrite):
        raise InputError(f"{target} already exists; pass --overwrite to replace it.")
    with drafting(target, overwrite=True) as draft:
        _copy(terrain.path, draft)
        atlas = Atlas(terrain.resolution, terrain.clearance)
        with contextlib.closing(Saver(atlas, draft, dict, _SAVE_PERIOD, resume=True)):
            cleared = clear(atlas, area, structure_only)
            if not len(atlas):
                raise InputError("The polygon holds the whole map, so nothing would be left; choose a smaller one.")
        if in_place:
            with drafting(aside := free_name_beside(target), overwrite=False) as copy:
                _copy(terrain.path, copy)
            kept = f" The map as it was is kept as {aside}."
    return f"{cleared} Wrote {target}.{kept}"


def clear(atlas: Atlas, area: BaseGeometry, structure_only: bool) -> str:
    what = "structure" if structure_only else "terrain"
    if not (removed := erase(atlas, area, structure_only)):
        bounds = atlas.graph.bounds()
        extent = ", which spans {:.1f},{:.1f} to {:.1f},{:.1f}".format(*bounds) if bounds else ""
        raise InputError(f"The polygon holds no {what} of the map{extent}; nothing was changed.")
    return f"Cleared the {what} of {area.area:,.1f} m²: {removed:,} voxels and cells."


def free_name_beside(path: Path) -> Path:
    names = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _copy(source: Path, target: Path) -> None:
    """Through SQLite, since the last saves may still lie in the log beside the file."""
    address = f"{source.resolve().as_uri()}?mode=ro"
    with (
        contextlib.closing(sqlite3.connect(address, uri=True)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)
        new.execute("PRAGMA journal_mode = DELETE")
