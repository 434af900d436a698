"""A tile's records as one array for each field. One pass is several times as fast as numpy's seven."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel
from terrain_recon.map.cells import COLORED, MEASURED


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
