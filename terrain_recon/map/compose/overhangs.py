"""Tells obstacles that stand on the ground from overhangs, such as branches and bridges."""

import numpy as np

from terrain_recon.map.channels import Records
from terrain_recon.map.compose.elevation import Grid, cell_of
from terrain_recon.runtime.jit import kernel

_BIN_HEIGHT = 0.25  # m. A column is a 64-bit word, with one bit for each bin.
_LAST_BIN = 62


@kernel
def obstacle_tops(points: Records, ground: Grid, resolution: float, clearance: float) -> Grid:
    """Return for each cell the altitude above which points are overhangs, or NaN where `ground` is NaN.

    All that is lower than `clearance` above the ground is an obstacle. An obstacle such as a wall goes on above
    that height until two bins in a row are empty.
    """
    bins = np.zeros(ground.shape, np.int64)
    for point in points:
        cell = cell_of(point, resolution)
        height = (point.z - ground[cell] - clearance) / _BIN_HEIGHT + 2  # The first two bins lie below the clearance.
        if height >= 0:
            bins[cell] |= 1 << int(min(height, _LAST_BIN))
    tops = ground + np.float32(clearance)
    for row in range(ground.shape[0]):
        for column in range(ground.shape[1]):
            remaining = bins[row, column]
            climbed = 0
            while remaining & 3:
                remaining >>= 1
                climbed += 1
            tops[row, column] += np.inf if climbed >= _LAST_BIN else (climbed + (climbed > 0)) * _BIN_HEIGHT
    return tops
