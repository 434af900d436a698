"""Finds the ghost trails that tall moving vehicles leave in the voxels.

A voxel is cleared only by rays that return from behind it. No ray returns from the sky, so nothing clears the top of
a passing lorry. Its lower part is cleared, though. So where a column is free from the ground up to some height and
occupied just above that, the occupied part is taken for a trail.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.channels import Records
from terrain_recon.map.submap import (
    CERTAIN_LOG_ODDS,
    CONFIDENT_LOG_ODDS,
    LEVEL_BITS,
    LEVEL_MASK,
    MAX_LOG_ODDS,
    MIN_GROUND_SHARE,
)
from terrain_recon.runtime.jit import inlined, kernel

_BIN_HEIGHT = 0.1  # m. A column is a 64-bit word, with one bit for each bin above the ground.
# These count bins.
_TALLEST_VEHICLE = 45
_LOWEST_CLEARABLE = 3  # No ray passes under a lower voxel.
_HIGHEST_UNDERSIDE = 10  # A vehicle's body begins below this.
_WIDEST_GAP = 6  # Between the scan lines on one vehicle.
_MIN_FREE = 4  # A trail has at least this many free bins beneath it.

_BLOCK_SHIFT = 3  # Blocks of 8 by 8 cells share their lowest ground.


@inlined
def block_of(cell: int, block_shift: int) -> tuple[np.uint32, np.uint32]:
    """Return the row and the column of a cell's block, whose side is 2**`block_shift` cells."""
    return np.uint32(cell >> TILE_SHIFT >> block_shift), np.uint32((cell & TILE_MASK) >> block_shift)


@kernel
def find_trails(voxels: Records, step: float) -> NDArray[np.bool_]:
    """Return whether each voxel is the top of a trail, or its bottom, which is too low for rays to clear."""
    cells = 1 << 2 * TILE_SHIFT
    side = (TILE_MASK >> _BLOCK_SHIFT) + 1
    ground = np.full((side, side), LEVEL_MASK, np.int64)
    for voxel in voxels:
        block = block_of(voxel.key >> LEVEL_BITS, _BLOCK_SHIFT)
        is_not_ground = (voxel.log_odds <= 0) | (voxel.ground_share < MIN_GROUND_SHARE)
        ground[block] = min(ground[block], voxel.key & LEVEL_MASK | LEVEL_MASK * is_not_ground)

    free = np.zeros(cells, np.int64)
    occupied = np.zeros(cells, np.int64)
    bins = np.empty(len(voxels), np.int64)
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell = voxel.key >> LEVEL_BITS
        level = (voxel.key & LEVEL_MASK) - ground[block_of(cell, _BLOCK_SHIFT)]
        height = min(int(level * step / _BIN_HEIGHT), 62)
        bins[index] = height
        bit = int(height >= _LOWEST_CLEARABLE) << (height & 63)
        occupied[cell] |= bit * (voxel.log_odds > 0)
        free[cell] |= bit * (voxel.log_odds <= 0)

    trail_tops = np.zeros(cells, np.int64)
    is_free_beneath = np.zeros(cells, np.bool_)
    for cell in range(cells):
        if free[cell] & (free[cell] - 1) == 0:  # A single free bin proves nothing.
            continue
        free_bins = 0
        last = _HIGHEST_UNDERSIDE - _WIDEST_GAP
        for height in range(_LOWEST_CLEARABLE, 63):
            if height - last > _WIDEST_GAP or (occupied[cell] >> height & 1 and free_bins < _MIN_FREE):
                break
            free_bins += free[cell] >> height & 1
            last = height if (free[cell] | occupied[cell]) >> height & 1 else last
        trail_tops[cell] = last if free_bins >= _MIN_FREE and last < _TALLEST_VEHICLE else 0
        beneath = free[cell] & ((occupied[cell] & -occupied[cell]) - 1)  # The free bins under the lowest occupied one.
        is_free_beneath[cell] = beneath & (beneath - 1) != 0 and beneath & ((1 << _HIGHEST_UNDERSIDE) - 1) != 0

    is_trail = np.zeros(len(voxels), np.bool_)
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell = voxel.key >> LEVEL_BITS
        height = bins[index]
        if not (trail_tops[cell] | is_free_beneath[cell]):
            continue
        if height < _LOWEST_CLEARABLE:
            is_obstacle = voxel.ground_share < MIN_GROUND_SHARE
            is_trail[index] = trail_tops[cell] > 0 and is_obstacle and voxel.log_odds < CERTAIN_LOG_ODDS
        elif height <= trail_tops[cell]:
            is_trail[index] = voxel.log_odds < MAX_LOG_ODDS
        else:  # From afar, the scan lines are too few to make an unbroken column.
            is_very_weak = voxel.log_odds < CONFIDENT_LOG_ODDS // 2
            is_trail[index] = is_free_beneath[cell] and height < _TALLEST_VEHICLE and is_very_weak
    return is_trail
