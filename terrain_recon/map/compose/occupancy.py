"""Decides which voxels of a submap are occupied. This is the one place that says whether a thing stayed or moved.

Positive log-odds are necessary but not enough, because the remains of traffic also collect a few hits that no ray
contradicts. A thing moves as a whole, so a voxel that has little evidence of its own goes by that of its neighbours.
A voxel with positive log-odds is occupied if

- its returns were labelled as ground, and it is the lowest such voxel of its column, or the lowest confident one; or
- its log-odds reach CERTAIN_LOG_ODDS, or CONFIDENT_LOG_ODDS in a column that is solid like a post; or
- the log-odds of the voxels around it add up to enough.

A voxel with low log-odds is never occupied if it lies under well-measured ground, where it must be a reflection, or
if it was seen only from afar although the ground beneath it was seen from close by. With higher log-odds, such a far
view counts as one hit in its neighbourhood. `trails` finds what is left of passing vehicles whose lower part was
cleared, and those voxels count as free.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.trails import block_of, find_trails
from terrain_recon.map.submap import (
    CERTAIN_LOG_ODDS,
    CONFIDENT_LOG_ODDS,
    HIT_LOG_ODDS,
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
_MIN_SUPPORT = 3  # The log-odds that a neighbourhood needs. No voxel adds more to it, or takes more from it.
_CLOSER_SIGMA_STEPS = 4  # A view whose sigma is this many steps smaller was from about half as far.
_MIN_POST_HEIGHT = 0.65  # m of confident voxels in one column. The remains of traffic are never so complete.
_MIN_REFLECTION_DEPTH = 0.15  # m under well-measured ground.
_MAX_REFLECTION_DEPTH = 2.5  # m. Anything deeper may be a lower level.
_IN_VIEW_HEIGHT = 2.0  # m. A sensor that sees the ground also sees what stands on it, up to this height.
_STORED_EXTENT_BITS = 0x70  # A retired voxel's width and tallness need no finer steps than 16 cm.

# A voxel that is occupied only if its neighbourhood has enough support, and the place of its block.
_UNDECIDED = np.dtype([(name, "u4") for name in ("index", "row", "column", "layer")])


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
    for extent in ("width", "tallness"):
        voxels[extent] = np.where(voxels["ground_share"] >= MIN_GROUND_SHARE, 0, voxels[extent] & _STORED_EXTENT_BITS)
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
    side = (TILE_MASK >> block_shift) + 3

    # First, the level of each column's lowest ground and how solid it is, and how well each block's ground was seen.
    lowest_ground = np.full(_COLUMNS, LEVEL_MASK, np.int32)
    lowest_confident_ground = np.full(_COLUMNS, LEVEL_MASK, np.int32)
    best_ground_sigma = np.full((side, side), 255, np.int32)
    solid_voxels = np.zeros(_COLUMNS, np.int32)  # The confident voxels that are not ground, less the free ones.
    first_layer = LEVEL_MASK
    last_layer = 0
    for voxel in voxels:
        cell = voxel.key >> LEVEL_BITS
        level = np.int32(voxel.key & LEVEL_MASK)
        is_not_ground = (voxel.ground_share < MIN_GROUND_SHARE) | (voxel.log_odds <= 0)
        lowest_ground[cell] = min(lowest_ground[cell], level | LEVEL_MASK * is_not_ground)
        is_unsure = is_not_ground | (voxel.log_odds < CONFIDENT_LOG_ODDS)
        lowest_confident_ground[cell] = min(lowest_confident_ground[cell], level | LEVEL_MASK * is_unsure)
        row, column = block_of(cell, block_shift)
        best_ground_sigma[row, column] = min(best_ground_sigma[row, column], voxel.sigma | 255 * is_not_ground)
        solid_voxels[cell] += is_not_ground * (int(voxel.log_odds >= CONFIDENT_LOG_ODDS) - int(voxel.log_odds < 0))
        first_layer = min(first_layer, int(level >> layer_shift))
        last_layer = max(last_layer, int(level >> layer_shift))

    # Then the voxels that can be decided on their own, and the log-odds of each block.
    occupied = np.zeros(len(voxels), np.bool_)
    block_sums = np.zeros((side, side, max(last_layer - first_layer, 0) + 3), np.int16)
    undecided = np.empty(len(voxels) + 1, _UNDECIDED)
    count = 0
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell = voxel.key >> LEVEL_BITS
        level = np.int32(voxel.key & LEVEL_MASK)
        levels_up = level - lowest_ground[cell]
        log_odds = voxel.log_odds - is_trail[index] * (voxel.log_odds + _MIN_SUPPORT)
        is_positive = log_odds > 0
        is_weak = log_odds < CONFIDENT_LOG_ODDS
        depth = (lowest_confident_ground[cell] - level) * step
        is_reflection = is_weak & (depth > _MIN_REFLECTION_DEPTH) & (depth < _MAX_REFLECTION_DEPTH)
        row, column = block_of(cell, block_shift)
        is_far_view = voxel.sigma > best_ground_sigma[row, column] + _CLOSER_SIGMA_STEPS
        is_far_view &= levels_up * step < _IN_VIEW_HEIGHT
        is_unconfirmed = is_positive & is_weak & is_far_view
        is_ground = (levels_up <= 1) | (depth == 0)
        is_ground &= is_positive & (voxel.ground_share >= MIN_GROUND_SHARE) & ~is_reflection & ~is_unconfirmed
        contributes = ~(is_ground | is_unconfirmed | is_reflection)
        is_in_post = solid_voxels[cell] * step > _MIN_POST_HEIGHT
        is_certain = log_odds >= (CONFIDENT_LOG_ODDS if is_in_post else CERTAIN_LOG_ODDS)
        occupied[index] = is_ground | is_certain

        layer = (level >> layer_shift) - first_layer
        contribution = contributes * min(max(log_odds, -_MIN_SUPPORT), HIT_LOG_ODDS if is_far_view else _MIN_SUPPORT)
        block_sums[np.uint32(row + 1), np.uint32(column + 1), np.uint32(layer + 1)] += contribution
        entry = undecided[np.uint32(count)]
        entry.index = index
        entry.row = row
        entry.column = column
        entry.layer = layer
        count += contributes & is_positive & ~is_certain

    # Last, the voxels that depend on their neighbourhood.
    for entry in undecided[:count]:
        support = 0
        for y in range(3):
            for x in range(3):
                for z in range(3):
                    block = np.uint32(entry.row + y), np.uint32(entry.column + x), np.uint32(entry.layer + z)
                    support += block_sums[block]
        occupied[entry.index] = support >= _MIN_SUPPORT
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
