"""What a tile holds, and how cells and tiles are indexed.

Cell (ix, iy) covers x in [ix, ix + 1) and y in [iy, iy + 1), times the resolution. Tile (tx, ty)
holds the cells with ix // 64 == tx and iy // 64 == ty. Arrays are indexed [y, x], so row 0 is the
southern one.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.map.channels import BUILT_IN, ExtraChannel, Records, fields_of

TILE_SHIFT = 6
TILE_SIZE = 1 << TILE_SHIFT
TILE_MASK = TILE_SIZE - 1
MAX_REACH_CELLS = 1500  # The most cells that a sensor's range may span. The submaps within it take hundreds of MB.

TileKey = tuple[int, int]
Bounds = tuple[float, float, float, float]  # West, south, east and north.

# Each cell has three heights. `ground` is the bare earth, `height` is what a vehicle would meet, which leaves out
# overhangs, and `surface` is the highest static point.
LAYERS = ("ground", "height", "surface")
GROUND, HEIGHT, SURFACE = range(len(LAYERS))

# One cell of one layer. It has the flag COLORED in place of the colour's weight, which keeps it to 16 bytes.
CELL = np.dtype(
    [
        ("height", "<f4"),  # NaN where it is unknown.
        ("variance", "<f4"),
        *(field for field in fields_of(BUILT_IN) if field[0] != "color_weight"),
        ("rise", "<u2"),  # In the HEIGHT layer, how far the cell stands above the ground, in steps of RISE_STEP.
        ("headroom", "u1"),  # In the HEIGHT layer, 1 + the steps from the ground to the lowest structure; 0 for none.
        ("flags", "u1"),
    ],
    align=True,
)
RISE_STEP = 0.001  # m
HEADROOM_STEP = 0.05  # m
MEASURED = 1  # A flag: the height was measured, not interpolated.
COLORED = 2  # A flag: the cell has a colour.
POSSIBLE_DROP = 4  # A flag: rays should have met the ground here, and did not. The height is unknown.

# A point of the structure, which is all that stands on the ground or hangs over it. Its x and y count from the
# tile's south-western corner.
STRUCTURE = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), *fields_of(BUILT_IN)], align=True)

# An unknown cell as one 16-byte number, with which numpy fills an array much faster than with a record.
UNKNOWN_CELL = np.array([(np.nan, np.nan, *[0] * 7)], CELL).view(np.complex128)[0]


class ChannelValues(NamedTuple):
    """The values of one extra channel in a tile, with NaN where there is none."""

    cells: NDArray[Any]  # Indexed [layer, y, x].
    structure: NDArray[Any]  # One for each point of the structure.


class Tile(NamedTuple):
    """A square of the finished map."""

    cells: Records  # CELL records, indexed [layer, y, x].
    structure: Records = np.zeros(0, STRUCTURE)
    channels: Mapping[ExtraChannel, ChannelValues] = MappingProxyType({})


def unknown_cells(*shape: int) -> Records:
    """Return an array of cells of which nothing is known."""
    return np.full(shape, UNKNOWN_CELL).view(CELL)


def empty_tile() -> Tile:
    """Return a tile of which nothing is known."""
    return Tile(unknown_cells(len(LAYERS), TILE_SIZE, TILE_SIZE))


def flat_tile(heights: ArrayLike) -> Tile:
    """Return a tile with nothing but measured ground, which has no colour."""
    cells = empty_tile().cells
    cells["height"] = heights
    known = np.isfinite(cells["height"])
    cells["variance"][known] = 1e-4
    cells["flags"][known] = MEASURED
    return Tile(cells)


def cell_index(coordinate: float, resolution: float) -> int:
    """Return the index of the cell that holds an x or a y."""
    # The small term puts 0.3 / 0.1, which is 2.9999..., on the edge where it belongs.
    return math.floor(coordinate / resolution + 1e-6)


def cell_span(bounds: Bounds, resolution: float) -> tuple[int, int, int, int]:
    """Return the cells that `bounds` touches, as the first ix, the first iy, columns and rows."""
    west, south, east, north = bounds
    ix = cell_index(west, resolution)
    iy = cell_index(south, resolution)
    end_x = -cell_index(-east, resolution)
    end_y = -cell_index(-north, resolution)
    return ix, iy, max(end_x - ix, 1), max(end_y - iy, 1)


def tile_at(x: float, y: float, resolution: float) -> TileKey:
    """Return the key of the tile that holds a position."""
    return cell_index(x, resolution) >> TILE_SHIFT, cell_index(y, resolution) >> TILE_SHIFT


def tile_bounds(key: TileKey, resolution: float) -> Bounds:
    """Return the western, southern, eastern and northern edges of a tile."""
    side = TILE_SIZE * resolution
    return key[0] * side, key[1] * side, (key[0] + 1) * side, (key[1] + 1) * side


def around(x: int, y: int) -> list[TileKey]:
    """Return the keys of a tile and its eight neighbours, as three rows from the south-west."""
    return [(column, row) for row in (y - 1, y, y + 1) for column in (x - 1, x, x + 1)]
