"""Decides which voxels of a submap are occupied.

Positive log-odds are necessary but not enough, because dust, reflections and the remains of traffic also collect a
few hits that no ray contradicts. So a voxel with positive log-odds is occupied if

- it is the ground of its column; or
- its log-odds are high; or
- the log-odds of the voxels around it add up to enough.

A voxel with low log-odds is never occupied if it lies under well-measured ground, where it must be a reflection, or
if it was seen only from afar although the ground beneath it was seen from close by. `trails` finds what is left of
moving vehicles, and those voxels count as free.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.trails import find_trails
from terrain_recon.map.submap import (
    CONFIDENT_LOG_ODDS,
    LEVEL_BITS,
    LEVEL_MASK,
    MAX_LOG_ODDS,
    MIN_GROUND_SHARE,
    SIGNIFICANT_BITS,
    Submap,
    voxel_height,
)
from terrain_recon.runtime.jit import kernel

_COLUMNS = 1 << 2 * TILE_SHIFT  # In a submap.
_BLOCK = 0.2  # m. A voxel's neighbourhood is its block of this size and the 26 blocks around that.
_MAX_CONTRIBUTION = 3  # The most log-odds that one voxel adds to its neighbourhood or takes from it.
_MIN_SUPPORT = 3  # The log-odds that a neighbourhood needs. Less is dust, or the remains of something that moved.
_GROUND_SPREAD = 0.4  # m. Far views of the ground may be off by this much.
_CLOSER_SIGMA_STEPS = 4  # A view whose sigma is this many steps smaller was from about half as far.
_MIN_REFLECTION_DEPTH = 0.15  # m under well-measured ground.
_MAX_REFLECTION_DEPTH = 2.5  # m. Anything deeper may be a lower level.
_LOWEST_CLEARABLE = 0.35  # m. No ray passes under a lower voxel, so it needs twice the log-odds to stand alone.
_MIN_POST_HEIGHT = 0.65  # m of confident voxels in one column. The remains of traffic are never so complete.
_IN_VIEW_HEIGHT = 1.8  # m. A sensor that sees the ground also sees what stands on it, up to this height.

# A voxel that is occupied only if the log-odds of its neighbourhood reach `needed`. The rest is its block's place.
_UNDECIDED = np.dtype([(name, "u4") for name in ("index", "row", "column", "layer")] + [("needed", "i4")])


def occupied_voxels(submap: Submap, resolution: float) -> Records:
    """Return the occupied voxels, sorted by key so that a submap gives the same tiles before and after pruning."""
    if not len(submap.voxels):
        return submap.voxels
    return _sorted_by_key(submap.voxels, find_occupied(submap.voxels, resolution, voxel_height(resolution)))


def pruned(submap: Submap, resolution: float) -> Submap:
    """Return a copy with only the occupied voxels, stored no finer than they are known, which compresses well."""
    result = submap.copy()
    voxels = occupied_voxels(result, resolution)
    voxels["log_odds"] = MAX_LOG_ODDS
    for axis in "xy":
        voxels[axis] = voxels[axis] & SIGNIFICANT_BITS | 8
    result.voxels = voxels
    return result


@kernel
def find_occupied(voxels: Records, resolution: float, step: float) -> NDArray[np.bool_]:
    """Return whether each voxel is occupied, by the rules at the top of this module. Voxels are `step` high.

    The loops multiply by booleans in place of branches, which the processor could not predict.
    """
    is_trail = find_trails(voxels, step)
    block_shift = max(round(np.log2(_BLOCK / resolution)), 0)
    layer_shift = max(round(np.log2(_BLOCK / step)), 0)

    # First, what each column knows of its ground.
    lowest_ground = np.full(_COLUMNS, LEVEL_MASK, np.int32)
    lowest_confident_ground = np.full(_COLUMNS, LEVEL_MASK, np.int32)
    best_ground_sigma = np.full(_COLUMNS, 255, np.int32)
    solid_voxels = np.zeros(_COLUMNS, np.int32)  # The confident obstacle voxels, less the free ones.
    first_layer = LEVEL_MASK
    last_layer = 0
    for voxel in voxels:
        cell = voxel.key >> LEVEL_BITS
        level = np.int32(voxel.key & LEVEL_MASK)
        is_obstacle = voxel.ground_share < MIN_GROUND_SHARE
        solid_voxels[cell] += is_obstacle * (int(voxel.log_odds >= CONFIDENT_LOG_ODDS) - int(voxel.log_odds < 0))
        is_not_ground = is_obstacle | (voxel.log_odds <= 0)
        is_not_confident_ground = is_obstacle | (voxel.log_odds < CONFIDENT_LOG_ODDS)
        lowest_ground[cell] = min(lowest_ground[cell], level | LEVEL_MASK * is_not_ground)
        lowest_confident_ground[cell] = min(lowest_confident_ground[cell], level | LEVEL_MASK * is_not_confident_ground)
        best_ground_sigma[cell] = min(best_ground_sigma[cell], voxel.sigma | 255 * is_not_ground)
        first_layer = min(first_layer, int(level >> layer_shift))
        last_layer = max(last_layer, int(level >> layer_shift))

    # Then the voxels that can be decided on their own, and the log-odds of each block.
    occupied = np.zeros(len(voxels), np.bool_)
    side = (TILE_MASK >> block_shift) + 3
    block_sums = np.zeros((side, side, max(last_layer - first_layer, 0) + 3), np.int16)
    undecided = np.empty(len(voxels) + 1, _UNDECIDED)
    count = 0
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell = voxel.key >> LEVEL_BITS
        level = np.int32(voxel.key & LEVEL_MASK)
        rise = (level - lowest_ground[cell]) * step
        depth = (lowest_confident_ground[cell] - level) * step
        log_odds = voxel.log_odds - is_trail[index] * (voxel.log_odds + _MAX_CONTRIBUTION)
        is_positive = log_odds > 0
        is_weak = log_odds < CONFIDENT_LOG_ODDS
        is_reflection = is_weak & (depth > _MIN_REFLECTION_DEPTH) & (depth < _MAX_REFLECTION_DEPTH)
        is_best_view = (voxel.sigma == best_ground_sigma[cell]) & (rise < _GROUND_SPREAD)
        is_ground = (rise < 1.5 * step) | (depth == 0) | is_best_view
        is_ground &= is_positive & (voxel.ground_share >= MIN_GROUND_SHARE) & ~is_reflection
        is_far_view = voxel.sigma > best_ground_sigma[cell] + _CLOSER_SIGMA_STEPS
        is_unconfirmed = is_positive & is_weak & is_far_view & (rise < _IN_VIEW_HEIGHT)
        contributes = ~(is_reflection | is_ground | is_unconfirmed)
        is_certain = log_odds >= CONFIDENT_LOG_ODDS * (2 - (solid_voxels[cell] * step > _MIN_POST_HEIGHT))
        occupied[index] = is_ground | (contributes & is_certain)

        row = (cell >> TILE_SHIFT) >> block_shift
        column = (cell & TILE_MASK) >> block_shift
        layer = (level >> layer_shift) - first_layer
        contribution = contributes * min(max(log_odds, -_MAX_CONTRIBUTION), _MAX_CONTRIBUTION)
        block_sums[np.uint32(row + 1), np.uint32(column + 1), np.uint32(layer + 1)] += contribution
        # A confident voxel that rays could have cleared stays, unless its neighbourhood is clearly free.
        may_stand_alone = ~is_weak & ((rise < 0) | (rise >= _LOWEST_CLEARABLE))
        entry = undecided[np.uint32(count)]
        entry.index = index
        entry.row = row
        entry.column = column
        entry.layer = layer
        entry.needed = _MIN_SUPPORT * (1 - 2 * may_stand_alone)
        count += contributes & is_positive & ~is_certain

    # Last, the voxels that depend on their neighbourhood.
    for entry in undecided[:count]:
        support = 0
        for y in range(3):
            for x in range(3):
                for z in range(3):
                    block = np.uint32(entry.row + y), np.uint32(entry.column + x), np.uint32(entry.layer + z)
                    support += block_sums[block]
        occupied[entry.index] = support >= entry.needed
    return occupied


@kernel
def _sorted_by_key(voxels: Records, kept: NDArray[np.bool_]) -> Records:
    """Return the kept voxels in order, by a counting sort into columns and an insertion sort within each."""
    starts = np.zeros(_COLUMNS + 1, np.uint32)
    for index in range(len(voxels)):
        starts[(voxels[index].key >> LEVEL_BITS) + 1] += kept[index]
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    ends = starts.copy()
    order = np.empty(starts[-1], np.int64)  # Each entry is a key, followed by 31 bits of index.
    for source in np.flatnonzero(kept):
        cell = voxels[source].key >> LEVEL_BITS
        entry = np.int64(voxels[source].key) << 31 | source
        at = np.int64(ends[cell])
        while at > starts[cell] and order[at - 1] > entry:
            order[at] = order[at - 1]
            at -= 1
        order[at] = entry
        ends[cell] += 1
    result = np.empty(len(order), voxels.dtype)
    for index in range(len(order)):
        result[index] = voxels[order[index] & (2**31 - 1)]
    return result
