"""A height map reduced to cells, for fusion."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE, cell_index
from terrain_recon.map.submap import COLOR_RANGE_STEP, Records
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined

_BORDER = 2  # cells; lets kernels look at neighbours with no bounds check

OBSERVATION = np.dtype(
    [
        ("column", "i2"),  # within the window
        ("row", "i2"),
        ("top", "f4"),
        ("sigma", "f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_range", "u1"),
    ],
    align=True,
)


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


class Observations:
    """Buffers that are reused from frame to frame: allocating them costs more than filling them."""

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution
        self.window = Window(0, 0, 0, resolution, 0.0, 0.0, 0.0, 0.0)
        self.buffer: Records = np.zeros(0, OBSERVATION)
        self.count = 0
        self.lookup = np.zeros((0, 0), np.int32)  # [row, column]: the observation's index, or -1
        self.touched = np.zeros((0, 0), np.bool_)  # [row, column] of tiles

    @property
    def cells(self) -> Records:
        return self.buffer[: self.count]

    def begin(self, sensor: NDArray[np.float64], reach: float) -> Window:
        """Forget the last frame, and lay the window around the sensor."""
        self.lookup.fill(-1)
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


@inlined
def from_sensor(window: Window, column: Any, row: Any) -> tuple[Any, Any]:
    """A cell's centre, in metres from the sensor."""
    size = np.float32(window.resolution)
    first_x, first_y = np.float32(window.resolution / 2 - window.x), np.float32(window.resolution / 2 - window.y)
    return np.float32(column) * size + first_x, np.float32(row) * size + first_y


@inlined
def color_range_of(distance: Any) -> Any:
    return np.uint8(smaller(distance * np.float32(1 / COLOR_RANGE_STEP) + np.float32(1), np.float32(255)))
