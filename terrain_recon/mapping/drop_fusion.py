"""Records in the active submaps where a scan's rays should have met the ground and did not."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.runtime.jit import kernel
from terrain_recon.sensors.points.scan import Scan


def add_shadows(atlas: Atlas, scan: Scan) -> None:
    """Lower the `upper_bounds` of the cells that the scan's shadows lie over."""
    if not len(scan.shadows):
        return
    side = TILE_SIZE * atlas.resolution
    x, y, altitude = scan.viewpoint.tolist()
    radius = math.ceil(float(scan.shadows["far"].max()) / side) + 1
    west = math.floor(x / side) - radius
    south = math.floor(y / side) - radius
    column_angle = 2 * math.pi / scan.returns.nearest.shape[1]
    slots, bounds = _draw(
        scan.shadows, x - west * side, y - south * side, column_angle, atlas.resolution, 2 * radius + 1
    )
    changes = {}
    for row, column in np.argwhere(slots >= 0).tolist():
        key = (west + column, south + row)
        submap = atlas.activate(key, scan.ground_altitude).submap
        found = bounds[slots[row, column]] + np.float32(altitude)
        # The array is replaced and never changed, so copies of the submap can share it.
        submap.upper_bounds = found if submap.upper_bounds is None else np.fmin(submap.upper_bounds, found)
        changes[key] = 0
    atlas.touch(changes)


@kernel
def _draw(
    shadows: Records, x: float, y: float, column_angle: float, resolution: float, tiles: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Draw the shadows in a square of `tiles` by `tiles`, in which the viewpoint lies at (x, y).

    Returns each tile's index into the second result, or -1. That holds each cell's upper bound, or NaN.
    """
    slots = np.full((tiles, tiles), -1, np.int32)
    bounds = np.empty((tiles * tiles, TILE_SIZE, TILE_SIZE), np.float32)
    used = 0
    for shadow in shadows:
        run = shadow.near
        while run < shadow.far:
            bound = shadow.height + shadow.slope * run
            half_width = run * column_angle  # A ray may lie anywhere in its column, so each shadow is two wide.
            samples = int(2 * half_width / resolution) + 1
            for sample in range(samples):
                aside = half_width * ((2 * sample + 1) / samples - 1)
                column = int((x + run * shadow.east - aside * shadow.north) / resolution)
                row = int((y + run * shadow.north + aside * shadow.east) / resolution)
                tile = row >> TILE_SHIFT, column >> TILE_SHIFT
                if slots[tile] < 0:
                    slots[tile] = used
                    bounds[used] = np.nan
                    used += 1
                cell = slots[tile], row & TILE_MASK, column & TILE_MASK
                if not bounds[cell] < bound:
                    bounds[cell] = bound
            run += resolution / 2
    return slots, bounds
