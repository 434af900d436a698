"""Removes an area from the patches of an atlas."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import tile_bounds
from terrain_recon.map.compose.sheet import THING, decode, xyz_of
from terrain_recon.map.patch import CANDIDATE, HAS_CANDIDATE, RAISED, SHOWN, Patch, voxel_height
from terrain_recon.map.region import heights_at

_OFF_THE_GROUND = 0.15  # m


def erase(atlas: Atlas, area: Any, structure_only: bool = False) -> int:
    """Remove what lies within a shapely shape of the map frame. Returns how many voxels and cells went."""
    shapely.prepare(area)
    graph = atlas.graph
    keys = [key for key in graph.keys() if area.intersects(shapely.box(*tile_bounds(key, atlas.resolution)))]  # noqa: SIM118
    removed = 0
    for number in sorted({number for key in keys for number in graph.patches_over(key)}):
        if (stored := atlas.patch(number)) is not None:
            patch, matrix = stored.copy(), graph.matrix(atlas.rows[number], (0.0, 0.0))
            count = _erase_voxels(atlas, patch, matrix, area, structure_only)
            count += _erase_cells(patch, matrix, area, structure_only, atlas.resolution)
            if count:
                has_cells = patch.cells is not None and patch.cells["support"].any()
                atlas.replace(number, patch if has_cells or len(patch.voxels) else None)
            removed += count
    return removed


def _erase_voxels(atlas: Atlas, patch: Patch, matrix: NDArray[np.float64], area: Any, structure_only: bool) -> int:
    size = atlas.resolution
    points = decode(patch.voxels, size, voxel_height(size), patch.base)
    xyz = xyz_of(points) @ matrix[:, :3].T + matrix[:, 3]
    gone = shapely.intersects_xy(area, xyz[:, 0], xyz[:, 1])
    if structure_only:
        gone &= (points["kind"] == THING) | (xyz[:, 2] > heights_at(atlas.graph, xyz, "ground") + _OFF_THE_GROUND)
    patch.voxels = patch.voxels.compress(~gone)
    return int(gone.sum())


def _erase_cells(patch: Patch, matrix: NDArray[np.float64], area: Any, structure_only: bool, size: float) -> int:
    """A height map knows a thing from the ground only where it came later."""
    if patch.cells is None:
        return 0
    shown, candidate = patch.cells[SHOWN], patch.cells[CANDIDATE]
    y, x = (np.indices(shown.shape) + 0.5) * size
    places = np.dstack([x, y, shown["height"]]) @ matrix[:2, :3].T + matrix[:2, 3]
    gone = shapely.intersects_xy(area, places[..., 0], places[..., 1]) & (shown["support"] > 0)
    if structure_only:
        gone &= shown["flags"] & RAISED > 0
    uncovered = gone & structure_only & (candidate["height"] < shown["height"])
    shown[gone] = 0
    shown[uncovered] = candidate[uncovered]
    shown["flags"][gone] &= 0xFF ^ HAS_CANDIDATE
    candidate[gone] = 0
    return int(gone.sum())
