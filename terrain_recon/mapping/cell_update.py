"""Fuses a height map's cells into submaps.

A height map has no rays, so each cell holds two hypotheses: the one that the map shows, and a candidate. What does
not fit the first becomes the second, and they change places when enough frames have backed the candidate or spoken
against the other. So a passing car never shows on known ground, and the ground under a parked one is remembered.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.submap import HAS_CANDIDATE, RAISED, SHOWN, SIGMA_STEP, Records
from terrain_recon.mapping.hypotheses import (
    MAX_SUPPORT,
    average,
    fits,
    gate_slack,
    restart,
    swap,
    weaken_candidate,
    weaken_shown,
)
from terrain_recon.runtime.intrinsics import AHEAD, prefetch
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.height_maps.comparison import COLOR, COLUMNS, GAP, MAP_COLOR, SIGMA, Samples, X, Y
from terrain_recon.sensors.height_maps.observations import Window, from_sensor

f32 = np.float32

_SEEN_GONE = 3  # the support that a thing loses in a frame which shows that it is gone
_VISIBLE_CHANGE = 0.03  # m
_SMALL_RISE = 0.5  # m; a known thing may grow by this much at once, as higher beams reach it
_MOST_SAMPLES = 1500


@lean_kernel
def _contest_from_above(shown: Any, candidate: Any, seen: Any, slack: Any, confirm: int) -> None:
    if candidate.support and candidate.height > shown.height:
        if fits(candidate, seen, slack):
            average(candidate, seen)
        elif seen.top > candidate.height or candidate.support == 1:
            restart(candidate, seen, min(candidate.support + 1, MAX_SUPPORT))
        else:
            candidate.support = min(candidate.support + 1, MAX_SUPPORT)  # a lower part of the same thing
    elif candidate.support and (seen.top - shown.height < _SMALL_RISE or shown.support < confirm):
        restart(shown, seen, min(shown.support + 1, MAX_SUPPORT))
        return
    else:
        restart(candidate, seen, 1)
    candidate.flags |= RAISED
    shown.flags |= HAS_CANDIDATE
    # A mere glimpse of the side of a thing is no reason to doubt the rest of it.
    doubt = shown.support if shown.flags & RAISED else 2 * shown.support
    if candidate.support >= min(doubt + 1, confirm):
        swap(shown, candidate)


@lean_kernel
def _contest_from_below(shown: Any, candidate: Any, seen: Any, slack: Any, against: int) -> None:
    if not candidate.support:
        restart(candidate, seen, 1)
        shown.flags |= HAS_CANDIDATE
    elif fits(candidate, seen, slack):
        average(candidate, seen)
    elif candidate.height < seen.top:
        # Part way up a known thing: its side, unless nothing around is as high any more.
        if against == _SEEN_GONE and shown.support <= against:
            restart(shown, seen, 2)
            return
    elif candidate.support <= _SEEN_GONE:
        restart(candidate, seen, 1)
    else:
        candidate.support -= _SEEN_GONE
        return
    weaken_shown(shown, candidate, against)


@lean_kernel
def _evidence_against(cells: Records, lookup: NDArray[np.int32], seen: Any, height: Any) -> int:
    """How much it says that nothing stood at `height` over `seen`. At the edge of a thing it says little."""
    for row in range(seen.row - 1, seen.row + 2):
        for column in range(seen.column - 1, seen.column + 2):
            other = lookup[row, column]
            if other >= 0 and cells[other].top > (seen.top + height) / 2:
                return 1
    return _SEEN_GONE


@lean_kernel
def _dispute(
    shown: Any, candidate: Any, seen: Any, cells: Records, lookup: NDArray[np.int32], slack: Any, confirm: int
) -> None:
    if not shown.support:
        restart(shown, seen, 1)
    elif fits(shown, seen, slack):
        average(shown, seen)
        if candidate.height > seen.top:
            weaken_candidate(shown, candidate, _evidence_against(cells, lookup, seen, candidate.height))
        elif candidate.support == 1:
            weaken_candidate(shown, candidate, 1)
    elif seen.top > shown.height:
        _contest_from_above(shown, candidate, seen, slack, confirm)
    else:
        _contest_from_below(shown, candidate, seen, slack, _evidence_against(cells, lookup, seen, shown.height))


@inlined
def _address(slots: NDArray[np.int32], seen: Any) -> Any:
    """Where the cell's shown hypothesis lies in the flattened pool."""
    slot = np.int64(slots[np.uint32(seen.row >> TILE_SHIFT), np.uint32(seen.column >> TILE_SHIFT)])
    return (2 * slot << 2 * TILE_SHIFT) + ((seen.row & TILE_MASK) << TILE_SHIFT) + (seen.column & TILE_MASK)


@lean_kernel
def fuse_cells(
    cells: Records,
    lookup: NDArray[np.int32],
    resolution: float,
    slots: NDArray[np.int32],
    flat_pool: Records,
    changes: NDArray[np.int32],
    confirm: int,
) -> None:
    """`changes` counts, for each tile of the window, the updates that would show."""
    slack, last = gate_slack(resolution), len(cells) - 1
    for index in range(len(cells)):
        if not index & 3:  # four cells of a row share a cache line
            prefetch(flat_pool, _address(slots, cells[np.uint32(min(index + AHEAD, last))]))
        seen = cells[index]
        address = np.uint64(_address(slots, seen))
        shown = flat_pool[address]
        before = shown.height if shown.support else f32(np.inf)
        if (shown.support > 0) & (shown.flags & HAS_CANDIDATE == 0) & fits(shown, seen, slack):
            average(shown, seen)
        else:
            _dispute(shown, flat_pool[address + np.uint64(TILE_SIZE**2)], seen, cells, lookup, slack, confirm)
        if abs(shown.height - before) > f32(_VISIBLE_CHANGE):
            changes[np.uint32(seen.row >> TILE_SHIFT), np.uint32(seen.column >> TILE_SHIFT)] += 1


@kernel
def sample_overlap(cells: Records, window: Window, slots: NDArray[np.int32], pool: Records) -> Samples:
    """An even pick of the cells that both the frame and the map know."""
    samples = np.full((_MOST_SAMPLES, COLUMNS), np.nan, np.float32)
    count = 0
    for index in range(0, len(cells), (len(cells) // _MOST_SAMPLES + 1) | 1):
        seen = cells[index]
        slot = slots[seen.row >> TILE_SHIFT, seen.column >> TILE_SHIFT]
        if slot < 0:
            continue
        shown = pool[slot, SHOWN, seen.row & TILE_MASK, seen.column & TILE_MASK]
        if not shown.support or (shown.flags & HAS_CANDIDATE and shown.support < 3):
            continue
        sample = samples[count]
        sample[X], sample[Y] = from_sensor(window, seen.column, seen.row)
        sample[GAP] = shown.height - seen.top
        sample[SIGMA] = np.sqrt(seen.sigma**2 + (shown.best_sigma * SIGMA_STEP) ** 2 + 0.01**2)
        if seen.color_range and shown.color_range:
            sample[COLOR], sample[COLOR + 1], sample[COLOR + 2] = seen.red, seen.green, seen.blue
            sample[MAP_COLOR], sample[MAP_COLOR + 1], sample[MAP_COLOR + 2] = shown.red, shown.green, shown.blue
        count += 1
    return samples[:count]
