"""Tells what stands on the ground from what hangs over it."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.compose.elevation import cell_of
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import kernel

Grid = NDArray[np.float32]

_RUNG = 0.25  # m; a wall goes on above the clearance for as long as no two such rungs in a row are empty
_RUNGS = 62


@kernel
def standing_tops(points: Records, ground: Grid, resolution: float, clearance: float) -> Grid:
    """In each cell, the altitude up to which points belong to what a vehicle would meet. NaN where `ground` is."""
    rungs = np.zeros(ground.shape, np.int64)
    for point in points:
        cell = cell_of(point, resolution)
        rung = (point.z - ground[cell] - clearance) / _RUNG + 2  # the first two lie below the clearance
        if rung >= 0:
            rungs[cell] |= 1 << int(min(rung, _RUNGS))
    tops = ground + np.float32(clearance)
    for row in range(ground.shape[0]):
        for column in range(ground.shape[1]):
            left, climbed = rungs[row, column], 0
            while left & 3:
                left, climbed = left >> 1, climbed + 1
            tops[row, column] += np.inf if climbed >= _RUNGS else (climbed + (climbed > 0)) * _RUNG
    return tops
