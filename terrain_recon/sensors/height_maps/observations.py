"""The buffers that hold a height map after it was resampled to the cells of the map."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE, cell_index
from terrain_recon.map.channels import Records
from terrain_recon.map.height_cells import COLOR_RANGE_STEP
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined

_BORDER = 2  # Cells around the frame, so that kernels can look at neighbours with no check of bounds.

# What a height map says about one cell.
OBSERVATION = np.dtype(
    [
        ("column", "i2"),  # Within the window.
        ("row", "i2"),
        ("height", "f4"),
        ("sigma", "f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_range", "u1"),  # The distance from the sensor, in steps of COLOR_RANGE_STEP; 0 for no colour.
    ],
    align=True,
)


class SensorWindow(NamedTuple):
    """The square of whole tiles around a sensor. Kernels use coordinates within it, for which float32 is enough."""

    ix: int  # The first cell.
    iy: int
    side: int  # Cells.
    resolution: float
    x: float  # The sensor's position, in metres from the first cell's corner.
    y: float
    z: float  # The sensor's altitude.
    reach: float  # m


class Observations:
    """The observed cells of one frame. The buffers are reused, because allocating them costs more than filling them."""

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution
        self.window = SensorWindow(0, 0, 0, resolution, 0.0, 0.0, 0.0, 0.0)
        self.buffer: Records = np.zeros(0, OBSERVATION)
        self.count = 0
        self.lookup = np.zeros((0, 0), np.int32)  # For each cell of the window, its observation's index, or -1.
        self.touched = np.zeros((0, 0), np.bool_)  # For each tile of the window, whether it has an observation.

    @property
    def cells(self) -> Records:
        return self.buffer[: self.count]

    def begin(self, sensor: NDArray[np.float64], reach: float) -> SensorWindow:
        """Forget the last frame, and lay the window around the sensor."""
        self.lookup.fill(-1)
        self.count = 0
        x, y, z = sensor.tolist()
        radius = math.ceil(reach / self.resolution) + _BORDER
        ix, iy = ((cell_index(value, self.resolution) - radius) & ~TILE_MASK for value in (x, y))
        tiles = (2 * radius >> TILE_SHIFT) + 2
        side = tiles * TILE_SIZE
        if len(self.lookup) < side:
            # The odd row length keeps a column from landing in one set of the processor's cache.
            self.lookup = np.full((side, side + 17), -1, np.int32)
        self.touched = np.zeros((tiles, tiles), np.bool_)
        local_x = x - ix * self.resolution
        local_y = y - iy * self.resolution
        self.window = SensorWindow(ix, iy, side, self.resolution, local_x, local_y, z, float(reach))
        return self.window

    def reserve(self, cells: int) -> None:
        """Make room for at least so many observations."""
        if len(self.buffer) < cells:
            self.buffer = np.zeros(cells + cells // 4, OBSERVATION)


@inlined
def from_sensor(window: SensorWindow, column: Any, row: Any) -> tuple[Any, Any]:
    """Return the centre of a cell, in metres from the sensor."""
    size = np.float32(window.resolution)
    first_x = np.float32(window.resolution / 2 - window.x)
    first_y = np.float32(window.resolution / 2 - window.y)
    return np.float32(column) * size + first_x, np.float32(row) * size + first_y


@inlined
def color_range_of(distance: Any) -> Any:
    """Return a distance as a `color_range`."""
    return np.uint8(smaller(distance * np.float32(1 / COLOR_RANGE_STEP) + np.float32(1), np.float32(255)))
