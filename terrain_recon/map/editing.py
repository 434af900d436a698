"""Removes an area from the submaps of an atlas."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import tile_bounds
from terrain_recon.map.compose.elevation import OBSTACLE, voxels_to_points, xyz_of
from terrain_recon.map.region import heights_at
from terrain_recon.map.submap import CANDIDATE, HAS_CANDIDATE, RAISED, SHOWN, Submap, voxel_height

_OFF_THE_GROUND = 0.15  # m


def erase(atlas: Atlas, area: Any, structure_only: bool = False) -> int:
    """Remove what lies within a shapely shape of the map frame. Returns how many voxels and cells went."""
    shapely.prepare(area)
    graph = atlas.graph
    keys = [key for key in graph.keys() if area.intersects(shapely.box(*tile_bounds(key, atlas.resolution)))]  # noqa: SIM118
    removed = 0
    for number in sorted({number for key in keys for number in graph.submaps_over(key)}):
        if (stored := atlas.submap(number)) is not None:
            submap, matrix = stored.copy(), graph.matrix(atlas.rows[number], (0.0, 0.0))
            count = _erase_voxels(atlas, submap, matrix, area, structure_only)
            count += _erase_cells(submap, matrix, area, structure_only, atlas.resolution)
            if count:
                has_cells = submap.cells is not None and submap.cells["support"].any()
                atlas.replace(number, submap if has_cells or len(submap.voxels) else None)
            removed += count
    return removed


def _erase_voxels(atlas: Atlas, submap: Submap, matrix: NDArray[np.float64], area: Any, structure_only: bool) -> int:
    size = atlas.resolution
    points = voxels_to_points(submap.voxels, size, voxel_height(size), submap.base)
    xyz = xyz_of(points) @ matrix[:, :3].T + matrix[:, 3]
    gone = shapely.intersects_xy(area, xyz[:, 0], xyz[:, 1])
    if structure_only:
        gone &= (points["kind"] == OBSTACLE) | (xyz[:, 2] > heights_at(atlas.graph, xyz, "ground") + _OFF_THE_GROUND)
    submap.voxels = submap.voxels.compress(~gone)
    return int(gone.sum())


def _erase_cells(submap: Submap, matrix: NDArray[np.float64], area: Any, structure_only: bool, size: float) -> int:
    """A height map knows a thing from the ground only where it came later."""
    if submap.cells is None:
        return 0
    shown, candidate = submap.cells[SHOWN], submap.cells[CANDIDATE]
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
