"""Which voxels of a patch are really there."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel
from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.compose.trails import tops_of_trails
from terrain_recon.map.patch import (
    FIRM_EVIDENCE,
    GROUND_VOTE,
    KNOWN_BITS,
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
_FLOOR_SPREAD = 0.4  # m by which far views of the ground may miss it
_CLOSER = 4  # steps of sigma; a look from about half as far
_UNDERGROUND, _DEEPEST = 0.15, 2.5  # m under well-seen ground, between which there can be nothing
_STUMP = 0.35  # m; no ray can pass under so low a voxel, so it needs twice the evidence to stand alone
_POST = 0.65  # m of firm voxels in one column; the remains of traffic are never so whole
_IN_VIEW = 1.8  # m over the ground, up to which a sensor that sees the ground sees what is on it


@kernel
def believed(voxels: Records, resolution: float, step: float) -> NDArray[np.bool_]:
    """The ground and what many scans hit. Others must not lie amid what was seen through, nor weak ones alone."""
    kept, is_trail = np.zeros(len(voxels), np.bool_), tops_of_trails(voxels, step)
    across, up = max(round(np.log2(_BLOCK / resolution)), 0), max(round(np.log2(_BLOCK / step)), 0)
    low, high = LEVEL_MASK, 0
    lowest = np.full(1 << 2 * TILE_SHIFT, LEVEL_MASK, np.int32)  # of each column's ground
    closest = np.full(1 << 2 * TILE_SHIFT, 255, np.int32)  # the best sigma of that
    firmest = np.full(1 << 2 * TILE_SHIFT, LEVEL_MASK, np.int32)  # and the lowest level at which it was seen many times
    standing = np.zeros(1 << 2 * TILE_SHIFT, np.int32)  # each column's firm voxels, less those that were seen through
    for voxel in voxels:
        if voxel.vote < GROUND_VOTE:
            standing[voxel.key >> LEVEL_BITS] += int(voxel.evidence >= FIRM_EVIDENCE) - int(voxel.evidence < 0)
        if voxel.evidence > 0 and voxel.vote >= GROUND_VOTE:
            cell = voxel.key >> LEVEL_BITS
            lowest[cell], closest[cell] = min(lowest[cell], voxel.key & LEVEL_MASK), min(closest[cell], voxel.sigma)
            firmest[cell] = min(
                firmest[cell], voxel.key & LEVEL_MASK if voxel.evidence >= FIRM_EVIDENCE else LEVEL_MASK
            )
        low, high = min(low, (voxel.key & LEVEL_MASK) >> up), max(high, (voxel.key & LEVEL_MASK) >> up)
    side = (TILE_MASK >> across) + 3
    sums = np.zeros((side, side, max(high - low, 0) + 3), np.int16)
    for counting in (True, False):
        for index in range(len(voxels)):
            voxel = voxels[index]
            row = (voxel.key >> (LEVEL_BITS + TILE_SHIFT)) >> across
            column = ((voxel.key >> LEVEL_BITS) & TILE_MASK) >> across
            level = ((voxel.key & LEVEL_MASK) >> up) - low
            cell = voxel.key >> LEVEL_BITS
            rise = ((voxel.key & LEVEL_MASK) - lowest[cell]) * step
            depth = (firmest[cell] - (voxel.key & LEVEL_MASK)) * step if firmest[cell] < LEVEL_MASK else 0.0
            is_floor = rise < 1.5 * step or (voxel.key & LEVEL_MASK) == firmest[cell]
            is_floor |= voxel.sigma == closest[cell] and rise < _FLOOR_SPREAD
            evidence = -_MOST_SAY if is_trail[index] else voxel.evidence
            if evidence < FIRM_EVIDENCE and _UNDERGROUND < depth < _DEEPEST:
                pass  # a reflection that its scan did not give away
            elif evidence > 0 and voxel.vote >= GROUND_VOTE and is_floor:
                kept[index] = True
            elif 0 < evidence < FIRM_EVIDENCE and voxel.sigma > closest[cell] + _CLOSER and rise < _IN_VIEW:
                pass  # glimpsed from afar, and not found by the close look at the ground beneath it
            elif counting:
                sums[row + 1, column + 1, level + 1] += min(max(evidence, -_MOST_SAY), _MOST_SAY)
            elif evidence >= (FIRM_EVIDENCE if standing[cell] * step > _POST else 2 * FIRM_EVIDENCE):
                kept[index] = True
            elif evidence > 0:
                support = 0
                for y in range(row, row + 3):
                    for x in range(column, column + 3):
                        support += sums[y, x, level] + sums[y, x, level + 1] + sums[y, x, level + 2]
                stands_alone = evidence >= FIRM_EVIDENCE and not 0 <= rise < _STUMP
                kept[index] = support >= (-_LEAST_SUPPORT if stands_alone else _LEAST_SUPPORT)
    return kept


def believed_voxels(patch: Patch, resolution: float) -> Records:
    """In order of their keys, so that a patch gives the same tiles before and after it is pruned."""
    return _sorted(patch.voxels, believed(patch.voxels, resolution, voxel_height(resolution)))


@kernel
def _sorted(voxels: Records, kept: NDArray[np.bool_]) -> Records:
    """Counted out into their columns, each of which is short enough to sort by insertion."""
    starts = np.zeros((1 << 2 * TILE_SHIFT) + 1, np.uint32)
    for index in range(len(voxels)):
        starts[(voxels[index].key >> LEVEL_BITS) + 1] += kept[index]
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    ends, order = starts.copy(), np.empty(starts[-1], np.int64)  # each a key, followed by an index
    for source in np.flatnonzero(kept):
        cell, entry = voxels[source].key >> LEVEL_BITS, np.int64(voxels[source].key) << 31 | source
        at = np.int64(ends[cell])
        while at > starts[cell] and order[at - 1] > entry:
            order[at], at = order[at - 1], at - 1
        order[at] = entry
        ends[cell] += 1
    result = np.empty(len(order), voxels.dtype)
    for index in range(len(order)):
        result[index] = voxels[order[index] & (2**31 - 1)]
    return result


def pruned(patch: Patch, resolution: float) -> Patch:
    """Only what is believed, and no finer than it is known, which makes it small in the file."""
    result = patch.copy()
    result.voxels = voxels = believed_voxels(patch, resolution)
    voxels["evidence"] = MOST_EVIDENCE
    for axis in "xy":
        voxels[axis] = voxels[axis] & KNOWN_BITS | 8
    return result
