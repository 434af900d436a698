"""No ray comes back from the sky, so none proves the top of a passing lorry gone. Its lower part tells."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.submap import FIRM_EVIDENCE, GROUND_VOTE, LEVEL_BITS, LEVEL_MASK, MOST_EVIDENCE, Records
from terrain_recon.runtime.jit import inlined, kernel

_RUNG = 0.1  # m; a column is a word with one bit for each
_TALLEST = 45  # rungs over the ground; what goes on above that is no vehicle
_STUMP, _LOWEST_BODY, _WIDEST_GAP = 3, 10, 6  # rungs
_FEWEST_GONE = 4  # rungs
_BLOCK_SHIFT = 3  # cells a side that share their lowest ground, as a power of two


@inlined
def _block_of(key: int) -> tuple[np.uint32, np.uint32]:
    cell = key >> LEVEL_BITS
    return np.uint32(cell >> TILE_SHIFT >> _BLOCK_SHIFT), np.uint32((cell & TILE_MASK) >> _BLOCK_SHIFT)


@kernel
def tops_of_trails(voxels: Records, step: float) -> NDArray[np.bool_]:
    """The voxels of columns that are gone from the ground up to some height, and go on above it; and their stumps."""
    cells, side = 1 << 2 * TILE_SHIFT, (TILE_MASK >> _BLOCK_SHIFT) + 1
    ground = np.full((side, side), LEVEL_MASK, np.int64)
    gone, there = np.zeros(cells, np.int64), np.zeros(cells, np.int64)
    rungs, found = np.empty(len(voxels), np.int64), np.zeros(len(voxels), np.bool_)
    for voxel in voxels:
        block, is_no_ground = _block_of(voxel.key), (voxel.evidence <= 0) | (voxel.vote < GROUND_VOTE)
        ground[block] = min(ground[block], voxel.key & LEVEL_MASK | LEVEL_MASK * is_no_ground)
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell, level = voxel.key >> LEVEL_BITS, (voxel.key & LEVEL_MASK) - ground[_block_of(voxel.key)]
        rungs[index] = rung = min(int(level * step / _RUNG), 62)
        bit = int(rung >= _STUMP) << (rung & 63)
        there[cell] |= bit * (voxel.evidence > 0)
        gone[cell] |= bit * (voxel.evidence <= 0)
    tops, is_passed = np.zeros(cells, np.int64), np.zeros(cells, np.bool_)
    for cell in range(cells):
        if gone[cell] & (gone[cell] - 1) == 0:  # one rung proves nothing
            continue
        lost, last = 0, _LOWEST_BODY - _WIDEST_GAP
        for rung in range(_STUMP, 63):
            if rung - last > _WIDEST_GAP or (there[cell] >> rung & 1 and lost < _FEWEST_GONE):
                break
            lost += gone[cell] >> rung & 1
            last = rung if (gone[cell] | there[cell]) >> rung & 1 else last
        tops[cell] = last if lost >= _FEWEST_GONE and last < _TALLEST else 0
        beneath = gone[cell] & ((there[cell] & -there[cell]) - 1)  # all that is gone under the lowest that is there
        is_passed[cell] = beneath & (beneath - 1) != 0 and beneath & ((1 << _LOWEST_BODY) - 1) != 0
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell, rung = voxel.key >> LEVEL_BITS, rungs[index]
        if not (tops[cell] | is_passed[cell]):
            continue
        if rung < _STUMP:
            found[index] = tops[cell] > 0 and voxel.vote < GROUND_VOTE and voxel.evidence < 2 * FIRM_EVIDENCE
        elif rung <= tops[cell]:
            found[index] = voxel.evidence < MOST_EVIDENCE
        else:  # from afar the scan lines are too few to make an unbroken column
            found[index] = is_passed[cell] and rung < _TALLEST and voxel.evidence < FIRM_EVIDENCE // 2
    return found
