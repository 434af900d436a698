"""Splits a tile's records into one array for each field. One pass is several times as fast as numpy's seven."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import COLORED, MEASURED
from terrain_recon.runtime.jit import kernel


@kernel
def unpack(cells: NDArray[Any], intensities: NDArray[np.float32]) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Return the cells' height, variance, colour, whether they have one, whether they were measured, and intensity."""
    shape = cells.shape
    rows, columns = shape
    height = np.empty(shape, np.float32)
    variance = np.empty(shape, np.float32)
    intensity = np.empty(shape, np.float32)
    has_color = np.empty(shape, np.bool_)
    measured = np.empty(shape, np.bool_)
    color = np.empty((rows, columns, 3), np.uint8)
    for y in range(rows):
        for x in range(columns):
            cell = cells[y, x]
            height[y, x] = cell.height
            variance[y, x] = cell.variance
            intensity[y, x] = intensities[cell.intensity]
            color[y, x, 0] = cell.red
            color[y, x, 1] = cell.green
            color[y, x, 2] = cell.blue
            has_color[y, x] = cell.flags & COLORED
            measured[y, x] = cell.flags & MEASURED
    return height, variance, color, has_color, measured, intensity


@kernel
def unpack_points(records: NDArray[Any], intensities: NDArray[np.float32]) -> tuple[Any, Any, Any, Any]:
    """Return the structure points' positions, colours, colour weights and intensity."""
    count = len(records)
    xyz = np.empty((count, 3), np.float32)
    colors = np.empty((count, 3), np.uint8)
    weight = np.empty(count, np.uint8)
    intensity = np.empty(count, np.float32)
    for index in range(count):
        point = records[index]
        xyz[index, 0] = point.x
        xyz[index, 1] = point.y
        xyz[index, 2] = point.z
        colors[index, 0] = point.red
        colors[index, 1] = point.green
        colors[index, 2] = point.blue
        weight[index] = point.color_weight
        intensity[index] = intensities[point.intensity]
    return xyz, colors, weight, intensity
