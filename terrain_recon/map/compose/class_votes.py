"""Lets neighbouring voxels decide the class of one that has few votes of its own, or none.

Most voxels are hit only once or twice, so their own votes cannot outvote a wrong label. And a camera labels only what
it sees, which is not every voxel of a bush. This is a majority filter, which leaves well-observed voxels as they are.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.channels import Records, extra_channels
from terrain_recon.map.submap import LEVEL_BITS, LEVEL_MASK, copy_records
from terrain_recon.runtime.jit import inlined, kernel

_DECISIVE_LEAD = 3  # A class that leads by so many votes is settled. No neighbour has more votes than this.
_FARTHEST = 3  # Voxels in each direction, up to which the neighbourhood grows until a class is settled.
_MOST_CLASSES = 16  # That are counted in one neighbourhood.


def vote_on_classes(voxels: Records) -> Records:
    """Return the voxels with their classes filtered. Voxels that have no classes are returned as they are."""
    channels = [channel for channel in extra_channels(voxels.dtype) if channel.kind == "class"]
    if not channels:
        return voxels
    voxels = copy_records(voxels)
    order = np.argsort(voxels["key"])
    keys = voxels["key"][order]
    for channel in channels:
        classes, leads = _vote(keys, voxels[channel.value_field][order], voxels[channel.weight_field][order])
        voxels[channel.value_field][order] = classes
        voxels[channel.weight_field][order] = leads
    return voxels


@kernel
def _vote(keys: NDArray[np.uint32], classes: NDArray[np.uint16], leads: NDArray[np.uint16]) -> tuple[Any, Any]:
    """Return the new class and lead of each voxel. The keys are sorted, so each column's voxels are a run."""
    voters = np.flatnonzero(leads)
    voter_keys = keys[voters]
    starts = np.searchsorted(voter_keys >> LEVEL_BITS, np.arange(TILE_SIZE**2 + 1))
    new_classes = classes.copy()
    new_leads = leads.copy()
    candidates = np.empty(_MOST_CLASSES, np.uint16)
    votes = np.empty(_MOST_CLASSES, np.int64)
    for index in np.flatnonzero(leads < _DECISIVE_LEAD):
        row = int(keys[index]) >> (LEVEL_BITS + TILE_SHIFT)
        column = (int(keys[index]) >> LEVEL_BITS) & TILE_MASK
        level = int(keys[index]) & LEVEL_MASK
        candidates[0] = classes[index]  # The first candidate wins a tie.
        for reach in range(1, _FARTHEST + 1):
            votes[0] = 0
            count = 1
            for y in range(max(row - reach, 0), min(row + reach + 1, TILE_SIZE)):
                first = starts[y * TILE_SIZE + max(column - reach, 0)]
                last = starts[y * TILE_SIZE + min(column + reach + 1, TILE_SIZE)]
                for at in range(first, last):
                    if abs((int(voter_keys[at]) & LEVEL_MASK) - level) <= reach:
                        weight = min(int(leads[voters[at]]), _DECISIVE_LEAD)
                        count = _add_vote(candidates, votes, count, classes[voters[at]], weight)
            best = np.argmax(votes[:count])
            if votes[best]:
                new_classes[index] = candidates[best]
                new_leads[index] = max(leads[index], 1)
            if 2 * votes[best] - votes[:count].sum() >= _DECISIVE_LEAD:
                break
    return new_classes, new_leads


@inlined
def _add_vote(candidates: NDArray[np.uint16], votes: NDArray[np.int64], count: int, chosen: Any, weight: int) -> int:
    """Add votes for a class to the first `count` candidates, and return their new number."""
    at = 0
    while at < count and candidates[at] != chosen:
        at += 1
    if at == count and count < _MOST_CLASSES:
        candidates[at] = chosen
        votes[at] = 0
        count += 1
    if at < count:
        votes[at] += weight
    return count
