"""Combines stored maps into one, tile by tile, in bounded memory."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from terrain_recon.errors import MapError
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.saver import Saver
from terrain_recon.map.store import drafting
from terrain_recon.map.terrain_map import TerrainMap, open_map
from terrain_recon.version import __version__

_FARTHEST_ZONE = 1  # beyond the next zone, UTM distorts too much


def merge_maps(
    paths: Sequence[Path],
    output: Path,
    warn: Callable[[str], None],
    progress: Callable[[float], None] = lambda fraction: None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """The first map sets the grid and the altitude. Returns the tile count and what was added to each map's heights."""
    with drafting(output, overwrite) as draft, contextlib.ExitStack() as stack:
        maps = [stack.enter_context(open_map(path)) for path in paths]
        for other in maps[1:]:
            _check_compatible(maps[0], other)
        if not any(len(source.atlas) for source in maps):
            raise MapError(f"{', '.join(map(str, paths))}: there is no terrain to merge.")
        first = maps[0]
        meta = {key: first.reader.meta.get(key) for key in ("resolution", "frame_id", "crs")}
        meta |= {"settings": first.settings, "software": __version__}
        if "navigation" in (state := first.reader.state()):  # its origin, for --resume
            meta["state"] = {"navigation": state["navigation"]}
        atlas = Atlas(first.resolution, 2.0)
        saver = Saver(atlas, draft, lambda: meta, period=5.0)
        stack.callback(saver.close)
        for done, source in enumerate(maps):
            steps = atlas.adopt(source.atlas, source.reader)
            for _ in range(len(source.atlas) + 1):
                with saver.mapping():
                    next(steps)
            progress((done + 1) / len(maps))
            if damage := source.damage_warning():
                warn(damage)
        return {"tiles": len(atlas.graph), "altitude_offsets": {}}


def refusal_to_merge(first: Path, other: Path) -> str | None:
    """Why `merge_maps` would refuse these two, if it would."""
    with open_map(first) as ours, open_map(other) as theirs:
        try:
            _check_compatible(ours, theirs)
        except MapError as error:
            return str(error)
    return None


def _check_compatible(first: TerrainMap, other: TerrainMap) -> None:
    both = f"{first.path} and {other.path}"
    if first.resolution != other.resolution:
        sizes = f"{first.resolution:g} m and {other.resolution:g} m"
        raise MapError(f"{both} differ in resolution ({sizes}); build them with the same one.")
    if first.crs and other.crs:
        apart = abs(int(first.crs[-2:]) - int(other.crs[-2:]))
        if min(apart, 60 - apart) > _FARTHEST_ZONE:
            raise MapError(f"{both} lie too far apart for one grid ({first.crs} and {other.crs}); keep them separate.")
    elif first.crs or other.crs:
        raise MapError(f"Only one of {both} is georeferenced, so they cannot be lined up; build both from GNSS.")
    elif first.frame_id != other.frame_id:
        frames = f"{first.frame_id!r} and {other.frame_id!r}"
        raise MapError(f"{both} are in different frames ({frames}); build them from poses in one frame.")
