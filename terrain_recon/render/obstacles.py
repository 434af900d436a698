"""Finds what a camera, a vehicle or a prop would meet around a position."""

from collections.abc import Sequence

import numpy as np

from terrain_recon.geometry.bezier import Floats
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import read_region, read_structure
from terrain_recon.map.terrain_map import StoredMap

_LOWEST_OBSTACLE = 0.35  # m; grass and kerbs are lower


def heights_around(terrain: StoredMap, x: float, y: float, reach: float) -> Floats:
    """Return the known heights of the ground within a square that reaches `reach` to each side."""
    cells = cell_span((x - reach, y - reach, x + reach, y + reach), terrain.resolution)
    heights = read_region(terrain.graph, *cells, layer="ground").height
    return heights[np.isfinite(heights)].astype(float)


def structure_around(terrain: StoredMap, x: float, y: float, reach: float) -> Floats:
    """Return the heights of the structure's voxels within a square that reaches `reach` to each side."""
    cells = cell_span((x - reach, y - reach, x + reach, y + reach), terrain.resolution)
    return read_structure(terrain.graph, *cells).points[:, 2].astype(float)


def is_obstructed(terrain: StoredMap, base: Sequence[float] | Floats, reach: float, height: float) -> bool:
    """Return whether there is any structure in a box that stands on the point `base`."""
    rises = structure_around(terrain, base[0], base[1], reach) - base[2]
    return bool(((rises > _LOWEST_OBSTACLE) & (rises < height)).any())
