"""Which voxels of a submap are really there."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.compose.trails import tops_of_trails
from terrain_recon.map.submap import (
    FIRM_EVIDENCE,
    GROUND_VOTE,
    KNOWN_BITS,
    LEVEL_BITS,
    LEVEL_MASK,
    MOST_EVIDENCE,
    Records,
    Submap,
    voxel_height,
)
from terrain_recon.runtime.jit import kernel

_BLOCK = 0.2  # m; a voxel's neighbourhood is its block and the 26 around that
_MOST_SAY = 3  # evidence that one voxel adds to its neighbourhood, or takes from it
_LEAST_SUPPORT = 3  # of a neighbourhood; less is dust, or the remains of something that moved
_FLOOR_SPREAD = 0.4  # m by which far views of the ground may miss it
_CLOSER = 4  # steps of sigma; a look from about half as far
_UNDERGROUND, _DEEPEST = 0.15, 2.5  # m under well-seen ground, between which there can be nothing
_STUMP = 0.35  # m; no ray can pass under so low a voxel, so it needs twice the evidence to stand alone
_POST = 0.65  # m of firm voxels in one column; the remains of traffic are never so whole
_IN_VIEW = 1.8  # m over the ground, up to which a sensor that sees the ground sees what is on it
_DOUBT = np.dtype([(name, "u4") for name in ("index", "row", "column", "layer")] + [("needed", "i4")])  # of support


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
    for voxel in voxels:  # with no branches, here and below, as they could not be predicted
        cell, level, is_thing = voxel.key >> LEVEL_BITS, np.int32(voxel.key & LEVEL_MASK), voxel.vote < GROUND_VOTE
        standing[cell] += is_thing * (int(voxel.evidence >= FIRM_EVIDENCE) - int(voxel.evidence < 0))
        is_no_ground = is_thing | (voxel.evidence <= 0)
        lowest[cell] = min(lowest[cell], level | LEVEL_MASK * is_no_ground)
        closest[cell] = min(closest[cell], voxel.sigma | 255 * is_no_ground)
        firmest[cell] = min(firmest[cell], level | LEVEL_MASK * (is_thing | (voxel.evidence < FIRM_EVIDENCE)))
        low, high = min(low, int(level >> up)), max(high, int(level >> up))
    side = (TILE_MASK >> across) + 3
    sums = np.zeros((side, side, max(high - low, 0) + 3), np.int16)
    doubted, count = np.empty(len(voxels) + 1, _DOUBT), 0
    for index in range(len(voxels)):
        voxel = voxels[index]
        cell, level = voxel.key >> LEVEL_BITS, np.int32(voxel.key & LEVEL_MASK)
        rise, depth = (level - lowest[cell]) * step, (firmest[cell] - level) * step
        evidence = voxel.evidence - is_trail[index] * (voxel.evidence + _MOST_SAY)
        is_there, is_weak = evidence > 0, evidence < FIRM_EVIDENCE
        is_reflection = is_weak & (depth > _UNDERGROUND) & (depth < _DEEPEST)  # one that its scan did not give away
        is_floor = (rise < 1.5 * step) | (depth == 0) | ((voxel.sigma == closest[cell]) & (rise < _FLOOR_SPREAD))
        is_floor &= is_there & (voxel.vote >= GROUND_VOTE) & ~is_reflection
        # From afar, and not found by the close look at the ground beneath it.
        is_glimpsed = is_there & is_weak & (voxel.sigma > closest[cell] + _CLOSER) & (rise < _IN_VIEW)
        has_say = ~(is_reflection | is_floor | is_glimpsed)
        is_firm = evidence >= FIRM_EVIDENCE * (2 - (standing[cell] * step > _POST))
        kept[index] = is_floor | (has_say & is_firm)
        row, column, layer = (cell >> TILE_SHIFT) >> across, (cell & TILE_MASK) >> across, (level >> up) - low
        say = has_say * min(max(evidence, -_MOST_SAY), _MOST_SAY)
        sums[np.uint32(row + 1), np.uint32(column + 1), np.uint32(layer + 1)] += say
        doubt, stands_alone = doubted[np.uint32(count)], ~is_weak & ((rise < 0) | (rise >= _STUMP))
        doubt.index, doubt.row, doubt.column, doubt.layer = index, row, column, layer
        doubt.needed = _LEAST_SUPPORT * (1 - 2 * stands_alone)
        count += has_say & is_there & ~is_firm
    for doubt in doubted[:count]:
        support = 0
        for y in range(3):
            for x in range(3):
                for z in range(3):
                    support += sums[np.uint32(doubt.row + y), np.uint32(doubt.column + x), np.uint32(doubt.layer + z)]
        kept[doubt.index] = support >= doubt.needed
    return kept


def believed_voxels(submap: Submap, resolution: float) -> Records:
    """In order of their keys, so that a submap gives the same tiles before and after it is pruned."""
    return _sorted(submap.voxels, believed(submap.voxels, resolution, voxel_height(resolution)))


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


def pruned(submap: Submap, resolution: float) -> Submap:
    """Only what is believed, and no finer than it is known, which makes it small in the file."""
    result = submap.copy()
    result.voxels = voxels = believed_voxels(submap, resolution)
    voxels["evidence"] = MOST_EVIDENCE
    for axis in "xy":
        voxels[axis] = voxels[axis] & KNOWN_BITS | 8
    return result
