"""A tile's records as one array for each field. One pass is several times as fast as numpy's seven."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import COLORED, MEASURED
from terrain_recon.runtime.jit import kernel


@kernel
def unpack(cells: NDArray[Any], intensities: NDArray[np.float32]) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Height, variance, colour, whether there is one, whether the cell was measured, and intensity."""
    rows, columns = shape = cells.shape
    height, variance, intensity = np.empty(shape, np.float32), np.empty(shape, np.float32), np.empty(shape, np.float32)
    has_color, measured = np.empty(shape, np.bool_), np.empty(shape, np.bool_)
    color = np.empty((rows, columns, 3), np.uint8)
    for y in range(rows):
        for x in range(columns):
            cell = cells[y, x]
            height[y, x], variance[y, x], intensity[y, x] = cell.height, cell.variance, intensities[cell.intensity]
            color[y, x, 0], color[y, x, 1], color[y, x, 2] = cell.red, cell.green, cell.blue
            has_color[y, x], measured[y, x] = cell.flags & COLORED, cell.flags & MEASURED
    return height, variance, color, has_color, measured, intensity


@kernel
def unpack_points(records: NDArray[Any], intensities: NDArray[np.float32]) -> tuple[Any, Any, Any, Any]:
    """Of the structure: places, colours, how well those were seen, and intensity."""
    count = len(records)
    xyz, colors = np.empty((count, 3), np.float32), np.empty((count, 3), np.uint8)
    weight, intensity = np.empty(count, np.uint8), np.empty(count, np.float32)
    for index in range(count):
        point = records[index]
        xyz[index, 0], xyz[index, 1], xyz[index, 2] = point.x, point.y, point.z
        colors[index, 0], colors[index, 1], colors[index, 2] = point.red, point.green, point.blue
        weight[index], intensity[index] = point.color_weight, intensities[point.intensity]
    return xyz, colors, weight, intensity
