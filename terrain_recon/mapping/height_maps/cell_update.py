"""Fuses the observations of a height map into the cells of submaps.

A height map has no rays, so each cell holds two hypotheses: the one that the map shows, and a candidate. What does
not fit the first becomes the second, and they change places when enough frames have supported the candidate or
contradicted the other. So a passing car never shows on known ground, and the ground under a parked one is remembered.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.height_cells import HAS_CANDIDATE, MAX_SUPPORT, RAISED, SHOWN, SIGMA_STEP
from terrain_recon.mapping.height_maps.hypotheses import (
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
from terrain_recon.sensors.height_maps.observations import SensorWindow, from_sensor

f32 = np.float32

_MISS_SUPPORT = 3  # The support that an obstacle loses in a frame which shows that it is gone.
_VISIBLE_CHANGE = 0.03  # m
_SMALL_RISE = 0.5  # m. A known obstacle may grow by this much at once, as higher beams reach it.
_MAX_SAMPLES = 1500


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
    """Fuse each observed cell. `changes` counts, for each tile of the window, the updates that a viewer would see."""
    slack = gate_slack(resolution)
    last = len(cells) - 1
    for index in range(len(cells)):
        if not index & 3:  # Four cells of a row share a cache line.
            prefetch(flat_pool, _address(slots, cells[np.uint32(min(index + AHEAD, last))]))
        observed = cells[index]
        address = np.uint64(_address(slots, observed))
        shown = flat_pool[address]
        before = shown.height if shown.support else f32(np.inf)
        if (shown.support > 0) & (shown.flags & HAS_CANDIDATE == 0) & fits(shown, observed, slack):
            average(shown, observed)  # This is by far the most common case.
        else:
            candidate = flat_pool[address + np.uint64(TILE_SIZE**2)]
            _update_hypotheses(shown, candidate, observed, cells, lookup, slack, confirm)
        if abs(shown.height - before) > f32(_VISIBLE_CHANGE):
            changes[np.uint32(observed.row >> TILE_SHIFT), np.uint32(observed.column >> TILE_SHIFT)] += 1


@kernel
def sample_overlap(cells: Records, window: SensorWindow, slots: NDArray[np.int32], pool: Records) -> Samples:
    """Return an even sample of the cells that both the frame and the map know."""
    samples = np.full((_MAX_SAMPLES, COLUMNS), np.nan, np.float32)
    count = 0
    for index in range(0, len(cells), (len(cells) // _MAX_SAMPLES + 1) | 1):
        observed = cells[index]
        slot = slots[observed.row >> TILE_SHIFT, observed.column >> TILE_SHIFT]
        if slot < 0:
            continue
        shown = pool[slot, SHOWN, observed.row & TILE_MASK, observed.column & TILE_MASK]
        if not shown.support or (shown.flags & HAS_CANDIDATE and shown.support < 3):
            continue
        sample = samples[count]
        sample[X], sample[Y] = from_sensor(window, observed.column, observed.row)
        sample[GAP] = shown.height - observed.height
        sample[SIGMA] = np.sqrt(observed.sigma**2 + (shown.best_sigma * SIGMA_STEP) ** 2 + 0.01**2)
        if observed.color_range and shown.color_range:
            _put_color(sample, COLOR, observed)
            _put_color(sample, MAP_COLOR, shown)
        count += 1
    return samples[:count]


@inlined
def _put_color(sample: Samples, column: int, record: Any) -> None:
    sample[column] = record.red
    sample[column + 1] = record.green
    sample[column + 2] = record.blue


@inlined
def _address(slots: NDArray[np.int32], observed: Any) -> Any:
    """Return the index of an observed cell's shown hypothesis in the flattened pool."""
    slot = np.int64(slots[np.uint32(observed.row >> TILE_SHIFT), np.uint32(observed.column >> TILE_SHIFT)])
    return (2 * slot << 2 * TILE_SHIFT) + ((observed.row & TILE_MASK) << TILE_SHIFT) + (observed.column & TILE_MASK)


@lean_kernel
def _update_hypotheses(
    shown: Any, candidate: Any, observed: Any, cells: Records, lookup: NDArray[np.int32], slack: Any, confirm: int
) -> None:
    """Update a cell that is new, has a candidate, or does not fit the observation."""
    if not shown.support:
        restart(shown, observed, 1)
    elif fits(shown, observed, slack):
        average(shown, observed)
        if candidate.height > observed.height:
            weaken_candidate(shown, candidate, _support_lost(cells, lookup, observed, candidate.height))
        elif candidate.support == 1:
            weaken_candidate(shown, candidate, 1)
    elif observed.height > shown.height:
        _observe_higher(shown, candidate, observed, slack, confirm)
    else:
        _observe_lower(shown, candidate, observed, slack, _support_lost(cells, lookup, observed, shown.height))


@lean_kernel
def _observe_higher(shown: Any, candidate: Any, observed: Any, slack: Any, confirm: int) -> None:
    """Handle an observation above the shown height. It is shown once up to `confirm` frames have supported it."""
    if candidate.support and candidate.height > shown.height:
        if fits(candidate, observed, slack):
            average(candidate, observed)
        elif observed.height > candidate.height or candidate.support == 1:
            restart(candidate, observed, min(candidate.support + 1, MAX_SUPPORT))
        else:  # It is a lower part of the same obstacle.
            candidate.support = min(candidate.support + 1, MAX_SUPPORT)
    elif candidate.support and (observed.height - shown.height < _SMALL_RISE or shown.support < confirm):
        restart(shown, observed, min(shown.support + 1, MAX_SUPPORT))
        return
    else:
        restart(candidate, observed, 1)
    candidate.flags |= RAISED
    shown.flags |= HAS_CANDIDATE
    # A height that itself appeared on known ground may be only the side of the obstacle, so it gives way sooner.
    to_beat = shown.support if shown.flags & RAISED else 2 * shown.support
    if candidate.support >= min(to_beat + 1, confirm):
        swap(shown, candidate)


@lean_kernel
def _observe_lower(shown: Any, candidate: Any, observed: Any, slack: Any, lost: int) -> None:
    """Handle an observation below the shown height, which costs that height the support `lost`."""
    if not candidate.support:
        restart(candidate, observed, 1)
        shown.flags |= HAS_CANDIDATE
    elif fits(candidate, observed, slack):
        average(candidate, observed)
    elif candidate.height < observed.height:
        # It lies part of the way up a known obstacle. That is its side, unless nothing around is as high any more.
        if lost == _MISS_SUPPORT and shown.support <= lost:
            restart(shown, observed, 2)
            return
    elif candidate.support <= _MISS_SUPPORT:
        restart(candidate, observed, 1)
    else:
        candidate.support -= _MISS_SUPPORT
        return
    weaken_shown(shown, candidate, lost)


@lean_kernel
def _support_lost(cells: Records, lookup: NDArray[np.int32], observed: Any, height: Any) -> int:
    """Return the support that a height loses to a lower observation. At the edge of an obstacle it loses little."""
    for row in range(observed.row - 1, observed.row + 2):
        for column in range(observed.column - 1, observed.column + 2):
            other = lookup[row, column]
            if other >= 0 and cells[other].height > (observed.height + height) / 2:
                return 1
    return _MISS_SUPPORT
