"""What a camera, a vehicle or a prop meets around a place."""

from collections.abc import Sequence

import numpy as np

from terrain_recon.geometry.bezier import Floats
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import read_region, read_structure
from terrain_recon.map.terrain_map import TerrainMap

_LOWEST_OBSTACLE = 0.35  # m; grass and kerbs are lower


def heights_around(terrain: TerrainMap, x: float, y: float, reach: float) -> Floats:
    """The ground's known heights in a square."""
    cells = cell_span((x - reach, y - reach, x + reach, y + reach), terrain.resolution)
    heights = read_region(terrain.graph, *cells, layer="ground").height
    return heights[np.isfinite(heights)].astype(float)


def structure_around(terrain: TerrainMap, x: float, y: float, reach: float) -> Floats:
    """The heights of the structure in a square."""
    cells = cell_span((x - reach, y - reach, x + reach, y + reach), terrain.resolution)
    return read_structure(terrain.graph, *cells).points[:, 2].astype(float)


def is_obstructed(terrain: TerrainMap, foot: Sequence[float] | Floats, reach: float, height: float) -> bool:
    """Whether a box that stands at `foot` holds structure."""
    rises = structure_around(terrain, foot[0], foot[1], reach) - foot[2]
    return bool(((rises > _LOWEST_OBSTACLE) & (rises < height)).any())
