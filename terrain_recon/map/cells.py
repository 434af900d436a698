"""What a tile holds, and how cells and tiles are indexed.

Cell (ix, iy) covers x in [ix, ix + 1) and y in [iy, iy + 1), times the resolution. Tile (tx, ty)
holds the cells with ix // 64 == tx and iy // 64 == ty. Arrays are indexed [y, x], so row 0 is the
southern one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

TILE_SHIFT = 6
TILE_SIZE = 1 << TILE_SHIFT
TILE_MASK = TILE_SIZE - 1
MAX_REACH_CELLS = 1500  # of a sensor; the submaps within so many take hundreds of MB

TileKey = tuple[int, int]
Bounds = tuple[float, float, float, float]  # west, south, east, north

CELL = np.dtype(
    [
        ("height", "<f4"),  # NaN where unknown
        ("variance", "<f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("intensity", "u1"),  # 1 to 255; 0 for none
        ("rise", "<u2"),  # in the HEIGHT layer: how far it stands over the ground, in RISE_STEP
        ("headroom", "u1"),  # in the HEIGHT layer: from the ground to the lowest structure, in HEADROOM_STEP, plus one
        ("flags", "u1"),
    ],
    align=True,
)
RISE_STEP, HEADROOM_STEP = 0.001, 0.05  # m
MEASURED, COLORED = 1, 2

# The bare earth; what a vehicle would meet, without overhangs; and the highest thing that stays.
LAYERS = ("ground", "height", "surface")
GROUND, HEIGHT, SURFACE = range(len(LAYERS))

STRUCTURE = np.dtype(
    [
        ("x", "<f4"),  # m from the tile's corner
        ("y", "<f4"),
        ("z", "<f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("intensity", "u1"),
        ("color_weight", "u1"),  # how well cameras saw it; 0 for no colour
    ],
    align=True,
)
UNKNOWN_CELL = np.array([(np.nan, np.nan, *[0] * 7)], CELL).view(np.complex128)[0]  # as one number, which fills fast


class Tile(NamedTuple):
    cells: NDArray[Any]  # [layer, y, x]
    structure: NDArray[Any] = np.zeros(0, STRUCTURE)  # all that stands on or over the ground


def unknown_cells(*shape: int) -> NDArray[Any]:
    return np.full(shape, UNKNOWN_CELL).view(CELL)


def empty_tile() -> Tile:
    return Tile(unknown_cells(len(LAYERS), TILE_SIZE, TILE_SIZE))


def flat_tile(heights: ArrayLike, variance: float = 1e-4) -> Tile:
    """A tile with nothing but measured ground, which has no colour."""
    cells = empty_tile().cells
    cells["height"] = heights
    known = np.isfinite(cells["height"])
    cells["variance"][known], cells["flags"][known] = variance, MEASURED
    return Tile(cells)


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


def around(x: int, y: int) -> list[TileKey]:
    """A tile and its eight neighbours, as three rows from the south-west."""
    return [(column, row) for row in (y - 1, y, y + 1) for column in (x - 1, x, x + 1)]
