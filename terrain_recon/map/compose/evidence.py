"""Which voxels of a patch are really there."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel
from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.patch import (
    FIRM_EVIDENCE,
    GROUND_VOTE,
    LEVEL_BITS,
    LEVEL_MASK,
    MOST_EVIDENCE,
    Patch,
    Records,
    voxel_height,
)

_BLOCK = 0.2  # m; a voxel's neighbourhood is its block and the 26 around that
_MOST_SAY = 3  # evidence that one voxel adds to its neighbourhood, or takes from it
_LEAST_SUPPORT = 3  # of a neighbourhood; less is dust, or the remains of something that moved


@kernel
def believed(voxels: Records, resolution: float, step: float) -> NDArray[np.bool_]:
    """Firm voxels and the lowest ground stand alone. Others need neighbours that were not seen through."""
    kept = np.zeros(len(voxels), np.bool_)
    across, up = max(round(np.log2(_BLOCK / resolution)), 0), max(round(np.log2(_BLOCK / step)), 0)
    low, high = LEVEL_MASK, 0
    lowest = np.full(1 << 2 * TILE_SHIFT, LEVEL_MASK, np.int32)  # of each column's ground
    for voxel in voxels:
        if voxel.evidence > 0 and voxel.vote >= GROUND_VOTE:
            lowest[voxel.key >> LEVEL_BITS] = min(lowest[voxel.key >> LEVEL_BITS], voxel.key & LEVEL_MASK)
        low, high = min(low, (voxel.key & LEVEL_MASK) >> up), max(high, (voxel.key & LEVEL_MASK) >> up)
    side = (TILE_MASK >> across) + 3
    sums = np.zeros((side, side, max(high - low, 0) + 3), np.int16)
    for counting in (True, False):
        for index in range(len(voxels)):
            voxel = voxels[index]
            row = (voxel.key >> (LEVEL_BITS + TILE_SHIFT)) >> across
            column = ((voxel.key >> LEVEL_BITS) & TILE_MASK) >> across
            level = ((voxel.key & LEVEL_MASK) >> up) - low
            is_low = (voxel.key & LEVEL_MASK) <= lowest[voxel.key >> LEVEL_BITS] + 1
            if voxel.evidence > 0 and voxel.vote >= GROUND_VOTE and is_low:
                kept[index] = True
            elif counting:
                sums[row + 1, column + 1, level + 1] += min(max(voxel.evidence, -_MOST_SAY), _MOST_SAY)
            elif voxel.evidence >= FIRM_EVIDENCE:
                kept[index] = True
            elif voxel.evidence > 0:
                support = 0
                for y in range(row, row + 3):
                    for x in range(column, column + 3):
                        support += sums[y, x, level] + sums[y, x, level + 1] + sums[y, x, level + 2]
                kept[index] = support >= _LEAST_SUPPORT
    return kept


def pruned(patch: Patch, resolution: float) -> Patch:
    """Only what is believed, in order and no finer than it is known, which makes it small in the file."""
    result = patch.copy()
    kept = np.flatnonzero(believed(patch.voxels, resolution, voxel_height(resolution)))
    result.voxels = voxels = patch.voxels.take(kept[np.argsort(patch.voxels["key"][kept])])
    voxels["evidence"] = np.where(voxels["evidence"] > FIRM_EVIDENCE, MOST_EVIDENCE, FIRM_EVIDENCE)
    for axis in "xy":
        voxels[axis] = voxels[axis] & 0xF0 | 0x08
    return result
