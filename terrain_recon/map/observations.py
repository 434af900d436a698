"""One frame reduced to cells: what sensors hand to fusion."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.intrinsics import larger, smaller
from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import COLOR_RANGE_STEP, TILE_MASK, TILE_SHIFT, TILE_SIZE, cell_index

MAX_REACH_CELLS = 1500  # the tiles within this many cells of a sensor take about 250 MB
_BORDER = 2  # cells; lets kernels look at neighbours with no bounds check
_NEARBY_BLOCK, _NEARBY_BLOCKS = 0.8, 1  # m, and how many each way

OBSERVATION = np.dtype(
    [
        ("column", "i2"),  # within the window
        ("row", "i2"),
        ("top", "f4"),  # NaN where the cell's points were all left out
        ("bottom", "f4"),
        ("sigma", "f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_range", "u1"),
        ("flags", "u1"),  # RAISED and ALOFT
    ],
    align=True,
)
Records = NDArray[Any]


class Window(NamedTuple):
    """The square of whole tiles around a sensor. Kernels work in it, in float32."""

    ix: int  # the first cell
    iy: int
    side: int  # cells
    resolution: float
    x: float  # the sensor, in metres from the first cell's corner
    y: float
    z: float  # the sensor's altitude
    reach: float  # m


class Plane(NamedTuple):
    """A height to add to a frame: `offset` at the sensor, rising by the slopes along x and y."""

    offset: float = 0.0
    slope_x: float = 0.0
    slope_y: float = 0.0


class NearbyTops(NamedTuple):
    """The frame's highest top in each block of 2**shift cells a side."""

    tops: NDArray[np.float32]
    shift: int


class Observations:
    """Buffers that are reused from frame to frame: allocating them costs more than filling them."""

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution
        self.window = Window(0, 0, 0, resolution, 0.0, 0.0, 0.0, 0.0)
        self.buffer: Records = np.zeros(0, OBSERVATION)
        self.count = 0
        self.lookup = np.zeros((0, 0), np.int32)  # [row, column]: the observation's index, or -1
        self.touched = np.zeros((0, 0), np.bool_)  # [row, column] of tiles
        self.nearby = NearbyTops(np.zeros((0, 0), np.float32), 0)

    @property
    def cells(self) -> Records:
        return self.buffer[: self.count]

    @property
    def is_dense(self) -> bool:
        """Whether most cells in view are observed, as by a height map."""
        return self.count * 8 > self.window.side**2

    def begin(self, sensor: NDArray[np.float64], reach: float) -> Window:
        """Forget the last frame, and lay the window around the sensor."""
        if self.is_dense:
            self.lookup.fill(-1)
        else:
            _forget(self.cells, self.lookup)
        self.count = 0
        x, y, z = sensor.tolist()
        radius = math.ceil(reach / self.resolution) + _BORDER
        ix, iy = ((cell_index(value, self.resolution) - radius) & ~TILE_MASK for value in (x, y))
        tiles = (2 * radius >> TILE_SHIFT) + 2
        side = tiles * TILE_SIZE
        if len(self.lookup) < side:
            # The odd row length keeps a column from landing in one cache set.
            self.lookup = np.full((side, side + 17), -1, np.int32)
        self.touched = np.zeros((tiles, tiles), np.bool_)
        local_x, local_y = x - ix * self.resolution, y - iy * self.resolution
        self.window = Window(ix, iy, side, self.resolution, local_x, local_y, z, float(reach))
        return self.window

    def reserve(self, cells: int) -> None:
        if len(self.buffer) < cells:
            self.buffer = np.zeros(cells + cells // 4, OBSERVATION)

    def end(self, every: int = 1) -> None:
        """Note the tiles where data landed, and how high things stand around each place.

        A dense frame that has marked its own tiles need only have `every` so many cells looked at.
        """
        shift = min(max(round(math.log2(_NEARBY_BLOCK / self.resolution)), 0), TILE_SHIFT)
        self.nearby = NearbyTops(_survey(self.cells, self.touched, shift, every), shift)


@kernel
def _survey(cells: Records, touched: NDArray[np.bool_], shift: int, every: int) -> NDArray[np.float32]:
    size = (len(touched) << TILE_SHIFT >> shift) + 2 * _NEARBY_BLOCKS
    tops = np.full((size, size), -np.inf, np.float32)
    for index in range(0, len(cells), every):
        seen = cells[np.uint32(index)]
        if not np.isnan(seen.top):
            touched[np.uint16(seen.row >> TILE_SHIFT), np.uint16(seen.column >> TILE_SHIFT)] = True
            block = np.uint16((seen.row >> shift) + _NEARBY_BLOCKS), np.uint16((seen.column >> shift) + _NEARBY_BLOCKS)
            tops[block] = larger(tops[block], seen.top)
    return tops


@inlined
def top_nearby(nearby: NearbyTops, column: int, row: int) -> Any:
    """The highest top within about a metre."""
    top = np.float32(-np.inf)
    for down in range(2 * _NEARBY_BLOCKS + 1):
        for across in range(2 * _NEARBY_BLOCKS + 1):
            block = np.uint32((row >> nearby.shift) + down), np.uint32((column >> nearby.shift) + across)
            top = larger(top, nearby.tops[block])
    return top


@kernel
def _forget(cells: Records, lookup: NDArray[np.int32]) -> None:
    for index in range(len(cells)):
        lookup[np.uint16(cells[index].row), np.uint16(cells[index].column)] = -1


@inlined
def from_sensor(window: Window, column: Any, row: Any) -> tuple[Any, Any]:
    """A cell's centre, in metres from the sensor."""
    size = np.float32(window.resolution)
    first_x, first_y = np.float32(window.resolution / 2 - window.x), np.float32(window.resolution / 2 - window.y)
    return np.float32(column) * size + first_x, np.float32(row) * size + first_y


@inlined
def plane_at(plane: Plane, x: Any, y: Any) -> Any:
    return np.float32(plane.offset) + np.float32(plane.slope_x) * x + np.float32(plane.slope_y) * y


@inlined
def color_range_of(distance: Any) -> Any:
    return np.uint8(smaller(distance * np.float32(1 / COLOR_RANGE_STEP) + np.float32(1), np.float32(255)))
