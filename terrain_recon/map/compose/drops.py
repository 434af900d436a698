"""Decides which cells are possible drops: those where rays should have met the ground, and none ever did.

A submap's `upper_bounds` say how high the ground can lie at most, in the cells where a scan expected it in vain. One
scan may be wrong about that, but then others measure the ground there.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import GROUND, MEASURED, POSSIBLE_DROP, TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.runtime.jit import kernel

Grid = NDArray[np.float32]

_NARROWEST_HOLE = 0.3  # m. A gap between measured cells that is narrower than this swallows no wheel.


def bounds_in_holes(upper_bounds: Grid | None, ground_z: Grid, resolution: float) -> Grid | None:
    """Return only those bounds that lie in a hole of the ground, or None if none does."""
    if upper_bounds is None:
        return None
    radius = max(round((_NARROWEST_HOLE / resolution - 1) / 2), 0)
    kept = _open(upper_bounds, np.isnan(ground_z), radius)
    return None if np.isnan(kept).all() else kept


def mark_drops(upper_bounds: Grid | None, cells: Records, resolution: float) -> None:
    """Flag the possible drops in all layers of a tile, and take away any ground that was interpolated over them."""
    if upper_bounds is None:
        return
    ground = cells[GROUND]
    measured_z = np.where(ground["flags"] & MEASURED, ground["height"], np.float32(np.nan))
    if (bounds := bounds_in_holes(upper_bounds, measured_z, resolution)) is None:
        return
    is_drop = ~np.isnan(bounds) & (cells["flags"] & MEASURED == 0)
    cells["height"][is_drop] = np.nan
    cells["variance"][is_drop] = np.nan
    cells["flags"][is_drop] = POSSIBLE_DROP


@kernel
def _open(bounds: Grid, is_gap: NDArray[np.bool_], radius: int) -> Grid:
    """Keep the bounds in each square of this radius that is all gap. This is a morphological opening."""
    kept = np.full(bounds.shape, np.nan, np.float32)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if np.isnan(bounds[row, column]) or not is_gap[row, column]:
                continue
            rows = slice(max(row - radius, 0), row + radius + 1)
            columns = slice(max(column - radius, 0), column + radius + 1)
            if is_gap[rows, columns].all():
                kept[rows, columns] = bounds[rows, columns]
    return kept
