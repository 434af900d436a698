"""Combines stored maps into one, tile by tile, in bounded memory."""

import contextlib
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import MapError
from terrain_recon.fusion.regridding import Regridded
from terrain_recon.map.cells import RIVAL, SURFACE, TILE_SIZE, Tile, TileKey, copy_cells
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.hypotheses import merge_cells
from terrain_recon.map.saver import Saver, Snapshot
from terrain_recon.map.store import drafting
from terrain_recon.map.terrain_map import TerrainMap, open_map
from terrain_recon.version import __version__

_LEAST_SHARED_CELLS = 50  # for a tile to have a say in the altitude offset
_LOCAL_TILES = 4  # the offset follows each drive's drift over about this many tiles each way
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
        merged = _Merged(maps[0], draft)
        stack.callback(merged.saver.close)
        waiting = [Regridded(source, maps[0].crs) for source in maps]
        total, done = sum(len(part.keys) for part in waiting), 0
        if not total:
            raise MapError(f"{', '.join(map(str, paths))}: there is no terrain to merge.")
        offsets = {}
        while waiting:
            # The best-connected map goes next, so that an offset is found through a chain of overlaps too.
            part = max(waiting, key=lambda part: sum(key in merged.graph for key in part.keys))
            waiting.remove(part)
            field = _OffsetField(merged.graph, part)
            offsets[str(part.source.path)] = round(field.overall, 4)
            for key in part.keys:
                merged.add(key, part.read(key), field.over(key))
                progress((done := done + 1) / total)
            merged.add_trajectory(part, field.overall)
            if damage := part.source.damage_warning():
                warn(damage)
        return {"tiles": len(merged.graph), "altitude_offsets": offsets}


def refusal_to_merge(first: Path, other: Path) -> str | None:
    """Why `merge_maps` would refuse these two, if it would."""
    with open_map(first) as ours, open_map(other) as theirs:
        try:
            _check_compatible(ours, theirs)
        except MapError as error:
            return str(error)
    return None


class _Merged:
    def __init__(self, first: TerrainMap, path: Path) -> None:
        self.graph = TileGraph(first.resolution, memory_mb=64)
        self._meta = {key: first.reader.meta.get(key) for key in ("resolution", "frame_id", "crs")}
        self._meta |= {"settings": first.settings, "software": __version__}
        if "navigation" in (state := first.reader.meta.get("state", {})):  # its origin, for --resume
            self._meta["state"] = {"navigation": state["navigation"]}
        self._rows: list[Any] = []
        self._saved_rows = 0
        self.saver = Saver(self.graph, path, self._snapshot, period=5.0)

    def add(self, key: TileKey, tile: Tile | None, offset: NDArray[np.float32]) -> None:
        if tile is None:
            return
        tile = copy_cells(tile)
        tile["height"] += np.where(tile["support"] > 0, offset, np.float32(0))
        with self.saver.mapping():
            if (ours := self.graph.read(key)) is not None:
                ours = copy_cells(ours)
                merge_cells(ours[SURFACE].ravel(), ours[RIVAL].ravel(), tile[SURFACE].ravel(), self.graph.resolution)
            self.graph.write(key, tile if ours is None else ours)

    def add_trajectory(self, part: Regridded, offset: float) -> None:
        rows = [[*row[:3], row[3] + offset, *row[4:]] for row in part.trajectory()]
        with self.saver.mapping():
            self._rows += rows

    def _snapshot(self) -> Snapshot:
        last = self.graph.last_updated
        snapshot = Snapshot(self._meta | {"last_updated": last.key if last else None}, self._saved_rows, self._rows)
        self._saved_rows, self._rows = self._saved_rows + len(self._rows), []
        return snapshot


class _OffsetField:
    """What to add to a map's heights to meet the merged map: local where they overlap, their median elsewhere."""

    def __init__(self, merged: TileGraph, part: Regridded) -> None:
        self._gaps: dict[TileKey, float] = {}
        for key in part.keys:
            if key in merged and (ours := merged.read(key)) is not None and (theirs := part.read(key)) is not None:
                shared = (ours[SURFACE]["support"] > 0) & (theirs[SURFACE]["support"] > 0)
                if shared.sum() >= _LEAST_SHARED_CELLS:
                    self._gaps[key] = float(np.median((ours[SURFACE]["height"] - theirs[SURFACE]["height"])[shared]))
        self.overall = statistics.median(self._gaps.values()) if self._gaps else 0.0

    def over(self, key: TileKey) -> NDArray[np.float32]:
        """Bilinear between the tile's corners, which its neighbours share."""
        corners = np.array([[self._at_corner(key[0] + dx, key[1] + dy) for dx in (0, 1)] for dy in (0, 1)])
        share = (np.arange(TILE_SIZE) + 0.5) / TILE_SIZE
        weights = np.column_stack([1 - share, share])
        return (weights @ corners @ weights.T).astype(np.float32)

    def _at_corner(self, x: int, y: int) -> float:
        steps = range(-_LOCAL_TILES, _LOCAL_TILES) if self._gaps else ()
        near = [gap for dy in steps for dx in steps if (gap := self._gaps.get((x + dx, y + dy))) is not None]
        # Medians, so that a heap that came between two drives does not bend the ground around it.
        return statistics.median([*near, *[self.overall] * 3])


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
