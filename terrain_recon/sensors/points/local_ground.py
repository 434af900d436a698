"""Where the ground is around each part of a scan, judged from that scan alone, on a coarse grid."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.intrinsics import smaller
from terrain_recon.jit import kernel, lean_kernel
from terrain_recon.map.observations import Records, Window

_BLOCK = 0.8  # m
PAD = 4  # blocks around the grid, so that no look-up needs a bounds check

# Layers of the grid. Each holds a height relative to the sensor, or infinity.
FLOOR = 0  # points lower than this are suspected of being reflections
HERE = 1  # the block's lowest believable point
NEAR = 2  # the lowest of those within one block
AROUND = 3  # and within four
_PIT_DEPTH = 0.3  # m
_NEARBY = 8  # blocks; past the blind ring of a roof-mounted lidar


def block_shift(resolution: float) -> int:
    """A block is 2**shift cells a side."""
    return min(max(round(math.log2(_BLOCK / resolution)), 0), 6)


@kernel
def _spread_lowest(source: NDArray[np.float32], radius: int, into: NDArray[np.float32]) -> None:
    size = len(source)
    line = np.empty(size, np.float32)
    for row in range(PAD, size - PAD):
        line[:] = np.inf
        for other in range(row - radius, row + radius + 1):
            for column in range(size):
                line[column] = smaller(line[column], source[other, column])
        inner = into[row, PAD : size - PAD]
        for step in range(-radius, radius + 1):
            shifted = line[PAD + step : size - PAD + step]
            for column in range(len(inner)):
                inner[column] = smaller(inner[column], shifted[column])


@lean_kernel
def _rim_of_pit(lowest: NDArray[np.float32], row: int, column: int, level: np.float32) -> np.float32:
    """The lowest block around that is above `level`, if few are below it. A ditch fills more than reflections do."""
    rim, below, above = np.float32(np.inf), 0, 0
    for other_row in range(row - 2, row + 3):
        for other_column in range(column - 2, column + 3):
            value = lowest[np.uint32(other_row), np.uint32(other_column)]
            below, above = below + (value < level), above + ((value >= level) & (value < np.inf))
            rim = value if (value >= level) & (value < rim) else rim
    return rim if below <= 4 and above >= 3 * below else np.float32(np.inf)


@kernel
def find_local_ground(bins: Records, cells: Records, side: int, shift: int) -> NDArray[np.float32]:
    size = (side >> shift) + 2 * PAD
    ground = np.full((4, size, size), np.inf, np.float32)
    lowest = np.full((size, size), np.inf, np.float32)
    for index in range(len(cells)):
        block = np.uint32((cells[index].row >> shift) + PAD), np.uint32((cells[index].column >> shift) + PAD)
        lowest[block] = smaller(lowest[block], bins[index].lowest)
    for row in range(PAD, size - PAD):
        for column in range(PAD, size - PAD):
            own = ground[HERE, row, column] = lowest[row, column]
            if own == np.inf:
                continue
            ground[FLOOR, row, column] = -np.inf
            level = own + np.float32(_PIT_DEPTH)
            across = (lowest[row, column - 1] < level) + (lowest[row, column + 1] < level)
            if across + (lowest[row - 1, column] < level) + (lowest[row + 1, column] < level) >= 2:
                continue
            rim = _rim_of_pit(lowest, row, column, level)
            if rim < np.inf:
                ground[FLOOR, row, column], ground[HERE, row, column] = rim - np.float32(_PIT_DEPTH), rim
    _spread_lowest(ground[HERE], 1, ground[NEAR])
    _spread_lowest(ground[HERE], PAD, ground[AROUND])
    return ground


@kernel
def ground_below_sensor(
    ground: NDArray[np.float32], window: Window, shift: int, slope_x: float, slope_y: float
) -> float:
    """The height, relative to the sensor, of a plane with the given slopes through the ground nearby."""
    block = window.resolution * (1 << shift)
    center_row, center_column = int(window.y / block) + PAD, int(window.x / block) + PAD
    heights = np.empty((2 * _NEARBY + 1) ** 2)
    count = 0
    for row in range(max(center_row - _NEARBY, 0), min(center_row + _NEARBY + 1, ground.shape[1])):
        for column in range(max(center_column - _NEARBY, 0), min(center_column + _NEARBY + 1, ground.shape[2])):
            if ground[HERE, row, column] < np.inf:
                rise = (slope_x * (column - center_column) + slope_y * (row - center_row)) * block
                heights[count] = ground[HERE, row, column] - rise
                count += 1
    return np.sort(heights[:count])[count // 3] if count else -np.inf
