"""Reads what height maps measured into an elevation grid, after which it is composed like any other ground."""

import numpy as np

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.elevation import HEIGHT_MAP, OBSTACLE, ElevationGrid
from terrain_recon.map.height_cells import SHOWN, SIGMA_STEP, HeightCells
from terrain_recon.runtime.jit import kernel

_COLOR_WEIGHT = np.uint8(64)  # The weight that a colour map's colours get, of 255.


def add_height_cells(cells: HeightCells, grid: ElevationGrid, resolution: float) -> None:
    """Take the cells' heights as the grid's ground, wherever returns gave none or a less certain one."""
    _add_hypotheses(cells.hypotheses[SHOWN], grid.ground, resolution)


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
