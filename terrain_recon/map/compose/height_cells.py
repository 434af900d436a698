"""Reads what height maps measured into an elevation grid, after which it is composed like any other ground."""

import numpy as np

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.elevation import HEIGHT_MAP, OBSTACLE, ElevationGrid
from terrain_recon.map.height_cells import CELLS_SHAPE, HYPOTHESIS, MAX_SUPPORT, SHOWN, SIGMA_STEP, HeightCells
from terrain_recon.runtime.jit import kernel

_COLOR_WEIGHT = np.uint8(64)  # The weight that a colour map's colours get, of 255.
_FARTHEST_COLOR = 255  # A grid does not say from how far a colour was seen, so any later view replaces it.


def add_height_cells(cells: HeightCells, grid: ElevationGrid, resolution: float) -> None:
    """Take the cells' heights as the grid's ground, wherever returns gave none or a less certain one."""
    _add_hypotheses(cells.hypotheses[SHOWN], grid.ground, resolution)


def height_cells_of(grid: ElevationGrid) -> HeightCells | None:
    """Return the part of a grid's ground that height maps gave, or None if there is none."""
    is_given = (grid.ground["kind"] == HEIGHT_MAP) & np.isfinite(grid.ground["z"])
    if not is_given.any():
        return None
    points = grid.ground[is_given]
    cells = np.zeros(len(points), HYPOTHESIS)
    cells["height"] = points["z"]
    for name in ("variance", "red", "green", "blue"):
        cells[name] = points[name]
    cells["color_range"] = np.where(points["color_weight"] > 0, _FARTHEST_COLOR, 0)
    cells["best_sigma"] = np.rint(points["sigma"] / SIGMA_STEP).clip(1, np.iinfo(np.uint16).max)
    cells["support"] = MAX_SUPPORT
    hypotheses = np.zeros(CELLS_SHAPE, HYPOTHESIS)
    hypotheses[SHOWN][is_given] = cells
    return HeightCells(hypotheses)


@kernel
def _add_hypotheses(shown: Records, ground: Records, resolution: float) -> None:
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell = shown[row, column]
            point = ground[row, column]
            if cell.support and (point.kind == OBSTACLE or cell.variance < point.variance):
                point.x = (column + 0.5) * resolution
                point.y = (row + 0.5) * resolution
                point.z = cell.height
                point.variance = cell.variance
                point.sigma = max(cell.best_sigma, 1) * SIGMA_STEP
                point.kind = HEIGHT_MAP
                if cell.color_range:
                    point.red = cell.red
                    point.green = cell.green
                    point.blue = cell.blue
                    point.color_weight = _COLOR_WEIGHT
