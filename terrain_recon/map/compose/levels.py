"""Handles places with more than one level, such as a bridge over a road.

A grid's ground is always its lowest level. The ground of an upper level is among its other points.
"""

import numpy as np

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.elevation import LEVEL_SEPARATION, OBSTACLE, ElevationGrid, cell_of
from terrain_recon.map.compose.overlay import LOWEST_OBSTACLE
from terrain_recon.runtime.jit import kernel

_MAX_DECK_GAP = 0.6  # m between the measured cells of an upper level.
_MIN_DECK_AREA = 0.5  # m² in one tile.


def has_upper_level(grid: ElevationGrid, resolution: float) -> bool:
    """Return whether enough ground was seen well above the grid's own."""
    return _has_deck(grid.ground, grid.points, resolution)


def on_level(grid: ElevationGrid, altitude: float, resolution: float) -> ElevationGrid:
    """Return the grid as a vehicle at this altitude meets it: its level is the ground, and nothing lies beneath."""
    if not has_upper_level(grid, resolution):
        return grid
    ground, points = _upper_level(grid.ground, grid.points, altitude, resolution)
    return grid._replace(ground=ground, points=points)


@kernel
def _has_deck(ground: Records, points: Records, resolution: float) -> bool:
    cells = 0
    for point in points:
        cells += point.kind != OBSTACLE and point.z > ground[cell_of(point, resolution)].z + LEVEL_SEPARATION
    return cells * resolution**2 > _MIN_DECK_AREA


@kernel
def _upper_level(ground: Records, points: Records, altitude: float, resolution: float) -> tuple[Records, Records]:
    """Return the ground and the other points of the highest level that is not above `altitude`."""
    result = ground.copy()
    reach = max(round(_MAX_DECK_GAP / resolution), 1)
    deck = np.full((TILE_SIZE, TILE_SIZE), -np.inf, np.float32)  # The level's altitude, with its gaps closed.
    for point in points:
        row, column = cell_of(point, resolution)
        lowest = ground[row, column].z + LEVEL_SEPARATION
        if point.kind != OBSTACLE and lowest < point.z < altitude + LEVEL_SEPARATION / 2:
            if not result[row, column].z > point.z:
                result[row, column] = point
            for y in range(max(row - reach, 0), min(row + reach + 1, TILE_SIZE)):
                for x in range(max(column - reach, 0), min(column + reach + 1, TILE_SIZE)):
                    deck[y, x] = max(deck[y, x], point.z)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if result[row, column].z < deck[row, column] - LEVEL_SEPARATION / 2:
                result[row, column].z = np.nan
    kept = np.empty(len(points), points.dtype)
    count = 0
    for point in points:
        kept[count] = point
        count += point.z > deck[cell_of(point, resolution)] - LOWEST_OBSTACLE
    return result, kept[:count].copy()
