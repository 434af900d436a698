"""What a cell holds, and how cells and tiles are indexed.

Cell (ix, iy) covers x in [ix, ix + 1) and y in [iy, iy + 1), times the resolution. Tile (tx, ty)
holds the cells with ix // 64 == tx and iy // 64 == ty. Arrays are indexed [y, x], so row 0 is the
southern one.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE_SHIFT = 6
TILE_SIZE = 1 << TILE_SHIFT
TILE_MASK = TILE_SIZE - 1

TileKey = tuple[int, int]
Bounds = tuple[float, float, float, float]  # west, south, east, north

# One belief about a cell's height. A `support` of zero means that there is none.
HYPOTHESIS = np.dtype(
    [
        ("height", "<f4"),
        ("variance", "<f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_range", "u1"),  # how near the nearest camera was, in COLOR_RANGE_STEP; 0 for no colour
        ("best_sigma", "<u2"),  # of the best single measurement, in SIGMA_STEP
        ("support", "u1"),  # scans for it, less scans against it
        ("flags", "u1"),
    ],
    align=True,
)
COLOR_RANGE_STEP = 0.25
SIGMA_STEP = 1e-4

HAS_RIVAL = 1  # on the surface: the cell's rival is in use, which spares most cells a look at it
RAISED = 2  # stood above the ground around it, so rays may clear it
ALOFT = 4  # nothing was seen to hold it up, so ground far below replaces it at once

# A tile is a (2, 64, 64) array of hypotheses: what the map shows, and what competes with that.
SURFACE, RIVAL = 0, 1
TILE_SHAPE = (2, TILE_SIZE, TILE_SIZE)
TILE_BYTES = math.prod(TILE_SHAPE) * HYPOTHESIS.itemsize
Tile = NDArray[Any]


def empty_tile() -> Tile:
    return np.zeros(TILE_SHAPE, HYPOTHESIS)


def copy_cells(cells: NDArray[Any]) -> NDArray[Any]:
    """Copy hypotheses as plain words: numpy copies records field by field, many times slower."""
    return cells.view(np.uint64).copy().view(HYPOTHESIS)


def cell_index(coordinate: float, resolution: float) -> int:
    # The nudge puts 0.3 / 0.1, which is 2.9999..., on the edge where it belongs.
    return math.floor(coordinate / resolution + 1e-6)


def cell_span(bounds: Bounds, resolution: float) -> tuple[int, int, int, int]:
    """The cells that `bounds` touches: first ix, first iy, columns, rows."""
    ix, iy = cell_index(bounds[0], resolution), cell_index(bounds[1], resolution)
    end_x, end_y = -cell_index(-bounds[2], resolution), -cell_index(-bounds[3], resolution)
    return ix, iy, max(end_x - ix, 1), max(end_y - iy, 1)


def tile_at(x: float, y: float, resolution: float) -> TileKey:
    return cell_index(x, resolution) >> TILE_SHIFT, cell_index(y, resolution) >> TILE_SHIFT


def tile_bounds(key: TileKey, resolution: float) -> Bounds:
    side = TILE_SIZE * resolution
    return key[0] * side, key[1] * side, (key[0] + 1) * side, (key[1] + 1) * side
