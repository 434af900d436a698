"""Fuses observations into tiles.

Each cell holds two hypotheses: the surface that the map shows, and a rival. What does not fit the
surface becomes the rival, and they change places when enough scans have backed the rival or spoken
against the surface. So a passing car never shows on known ground, and the ground under a parked
one is remembered.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.intrinsics import AHEAD, prefetch
from terrain_recon.jit import inlined, lean_kernel
from terrain_recon.map.cells import (
    ALOFT,
    HAS_RIVAL,
    RAISED,
    RIVAL,
    SURFACE,
    TILE_MASK,
    TILE_SHIFT,
    TILE_SIZE,
)
from terrain_recon.map.hypotheses import (
    MAX_SUPPORT,
    average,
    fits,
    gate_slack,
    refine,
    restart,
    swap,
    weaken_rival,
    weaken_surface,
)
from terrain_recon.map.observations import NearbyTops, Plane, Records, Window, from_sensor, plane_at, top_nearby
from terrain_recon.map.rays import Table, polar_bin, rings_per_metre

f32 = np.float32


ESTABLISHED = 10  # scans; a thing with this much support has stood still
SEEN_THROUGH = 3  # the support that a thing loses in a scan which shows that it is gone
VISIBLE_CHANGE = 0.01  # m
_SCANS_TO_JOIN = 3
_LEAST_THING = 0.25  # m; kerbs are lower, and must stay sharp
_SMALL_RISE = 0.5  # m; a known thing may grow by this much at once, as higher beams reach it


@lean_kernel
def _contest_from_above(surface: Any, rival: Any, seen: Any, height: Any, slack: Any, confirm: int) -> None:
    if rival.support and rival.height > surface.height:
        if fits(rival, height, seen.sigma, slack):
            refine(rival, seen, height)
        elif height > rival.height or rival.support == 1:
            restart(rival, seen, height, min(rival.support + 1, MAX_SUPPORT))
        else:
            rival.support = min(rival.support + 1, MAX_SUPPORT)  # a lower part of the same thing
    elif rival.support and (height - surface.height < _SMALL_RISE or surface.support < confirm):
        restart(surface, seen, height, min(surface.support + 1, MAX_SUPPORT))
        return
    else:
        restart(rival, seen, height, 1)
    rival.flags |= RAISED
    surface.flags |= HAS_RIVAL
    # A mere glimpse of the side of a thing is no reason to doubt the rest of it.
    doubt = surface.support if surface.flags & RAISED else 2 * surface.support
    if rival.support >= min(doubt + 1, confirm):
        swap(surface, rival)


@lean_kernel
def _contest_from_below(surface: Any, rival: Any, seen: Any, height: Any, slack: Any, against: int) -> None:
    if not rival.support:
        restart(rival, seen, height, 1)
        surface.flags |= HAS_RIVAL
    elif fits(rival, height, seen.sigma, slack):
        refine(rival, seen, height)
    elif rival.height < height:
        # Part way up a known thing: its side, unless nothing around is as high any more.
        if against == SEEN_THROUGH and surface.support <= against:
            restart(surface, seen, height, 2)
            return
    elif rival.support <= SEEN_THROUGH:
        restart(rival, seen, height, 1)
    else:
        rival.support -= SEEN_THROUGH
        return
    weaken_surface(surface, rival, against)


@inlined
def _evidence_against(cells: Records, lookup: NDArray[np.int32], seen: Any, rise: Any) -> int:
    """How much it says that nothing stood `rise` above `seen`. At the edge of a thing it says little."""
    level = seen.top + rise * f32(0.5)
    against = SEEN_THROUGH
    for row in range(seen.row - 1, seen.row + 2):
        for column in range(seen.column - 1, seen.column + 2):
            other = lookup[row, column]
            if other >= 0 and cells[other].top > level:
                against = 1
    return against


@inlined
def _is_under(skyline: Table, window: Window, x: Any, y: Any, seen: Any, rise: Any) -> bool:
    """Whether `seen` was glimpsed beneath something, such as a parked car, that hides the space above it."""
    if not len(skyline) or rise < _SMALL_RISE:
        return False
    distance, ring, sector = polar_bin(x, y, rings_per_metre(window))
    return ring > 1 and skyline[ring - 2, sector] * distance + f32(window.z) > seen.top + rise * f32(0.6)


@lean_kernel
def _join_neighbor(surfaces: Records, row: Any, column: Any, rival: Any) -> None:
    """Show a rival early if it touches an established thing.

    Drifting navigation moves a post from cell to cell faster than any one cell could confirm it.
    """
    surface = surfaces[row, column]
    level = (surface.height + rival.height) / 2
    for other_row in range(max(row - 1, 0), min(row + 2, TILE_SIZE)):
        for other_column in range(max(column - 1, 0), min(column + 2, TILE_SIZE)):
            other = surfaces[other_row, other_column]
            if other.support >= ESTABLISHED and other.height > level:
                rival.support = ESTABLISHED
                swap(surface, rival)
                return


@lean_kernel
def _hangs_over_ground(surfaces: Records, row: Any, column: Any, bottom: Any) -> bool:
    """Whether known ground lies all around an unknown cell, well below `bottom`.

    A car's roof or a branch would show at once in such a gap between scan lines.
    """
    ground = 0
    for other_row in range(max(row - 1, 0), min(row + 2, TILE_SIZE)):
        for other_column in range(max(column - 1, 0), min(column + 2, TILE_SIZE)):
            other = surfaces[other_row, other_column]
            if other.support and other.height > bottom - _SMALL_RISE:
                return False
            ground += other.support > 0
    return ground >= 2


@inlined
def has_shifted(surface: Any, nearby: NearbyTops, column: Any, row: Any, seen_at: Any, shift: Any) -> bool:
    """Whether a thing that is missing from its cell still stands close by, as when the navigation drifts."""
    rise = surface.height - seen_at
    return rise > _LEAST_THING and top_nearby(nearby, column, row) + shift > seen_at + min(rise / 2, _SMALL_RISE)


@inlined
def _address(slots: NDArray[np.int32], seen: Any) -> Any:
    """Where the cell's surface lies in the flattened pool."""
    slot = np.int64(slots[np.uint32(seen.row >> TILE_SHIFT), np.uint32(seen.column >> TILE_SHIFT)])
    return (2 * slot << 2 * TILE_SHIFT) + ((seen.row & TILE_MASK) << TILE_SHIFT) + (seen.column & TILE_MASK)


@lean_kernel
def refine_undisputed(
    cells: Records,
    window: Window,
    correction: Plane,
    slots: NDArray[np.int32],
    flat_pool: Records,
    changes: NDArray[np.int32],
    others: NDArray[np.int32],
    in_rows: bool,
) -> int:
    """Fuse what plainly fits its cell, which most does, in a loop small enough to stay in registers.

    The rest are listed in `others`, and their number is returned.
    """
    slack, last = gate_slack(window.resolution), len(cells) - 1
    count = 0
    for index in range(len(cells)):
        if not (in_rows and index & 3):  # four cells of a row share a cache line
            prefetch(flat_pool, _address(slots, cells[np.uint32(min(index + AHEAD, last))]))
        seen = cells[index]
        if np.isnan(seen.top):
            continue
        surface = flat_pool[np.uint64(_address(slots, seen))]
        x, y = from_sensor(window, seen.column, seen.row)
        height, before = seen.top + plane_at(correction, x, y), surface.height
        plain = (
            (surface.support > 0)
            & (surface.flags & (HAS_RIVAL | ALOFT) == 0)
            & (seen.flags & ~surface.flags & RAISED == 0)
        )
        if plain & fits(surface, height, seen.sigma, slack):
            average(surface, seen, height)
            if not index & 3:  # the count only ranks tiles for display, so a sample will do
                tile = np.uint32(seen.row >> TILE_SHIFT), np.uint32(seen.column >> TILE_SHIFT)
                changes[tile] += 4 * (abs(surface.height - before) > f32(VISIBLE_CHANGE))
        else:
            others[np.uint32(count)] = index
            count += 1
    return count


@lean_kernel
def fuse_others(
    others: NDArray[np.int32],
    cells: Records,
    lookup: NDArray[np.int32],
    nearby: NearbyTops,
    skyline: Table,
    window: Window,
    correction: Plane,
    slots: NDArray[np.int32],
    pool: Records,
    clearable: NDArray[np.uint64],
    changes: NDArray[np.int32],
    confirm: int,
    clearance: float,
) -> None:
    """`changes` counts, for each tile of the window, the updates that would show."""
    slack = gate_slack(window.resolution)
    for turn in range(len(others)):
        coming = _address(slots, cells[np.uint32(others[min(turn + AHEAD, len(others) - 1)])])
        prefetch(pool, coming)
        prefetch(pool, coming + TILE_SIZE * TILE_SIZE)
        seen = cells[np.uint32(others[turn])]
        tile = np.uint32(seen.row >> TILE_SHIFT), np.uint32(seen.column >> TILE_SHIFT)
        slot, row, column = np.uint32(slots[tile]), np.uint32(seen.row & TILE_MASK), np.uint32(seen.column & TILE_MASK)
        surface, rival = pool[slot, SURFACE, row, column], pool[slot, RIVAL, row, column]
        x, y = from_sensor(window, seen.column, seen.row)
        shift = plane_at(correction, x, y)
        height = seen.top + shift
        before = surface.height
        if not surface.support:
            if seen.flags & RAISED and _hangs_over_ground(
                pool[slot, SURFACE], np.int64(row), np.int64(column), seen.bottom + shift
            ):
                continue
            before = f32(np.inf)
            restart(surface, seen, height, 1)
        elif fits(surface, height, seen.sigma, slack):
            refine(surface, seen, height)
            if surface.flags & HAS_RIVAL:
                if rival.height > height:
                    if not _is_under(skyline, window, x, y, seen, rival.height - height):
                        weaken_rival(surface, rival, _evidence_against(cells, lookup, seen, rival.height - height))
                elif rival.support == 1:
                    weaken_rival(surface, rival, 1)
        elif height > before:
            overhead = seen.flags & ALOFT and seen.bottom + shift > before + clearance
            if not overhead:
                _contest_from_above(surface, rival, seen, height, slack, confirm)
                if rival.support == _SCANS_TO_JOIN and rival.height - surface.height > _LEAST_THING:
                    _join_neighbor(pool[slot, SURFACE], np.int64(row), np.int64(column), rival)
        elif surface.flags & ALOFT and before - height > clearance and not seen.flags & RAISED:
            restart(surface, seen, height, 1)
            weaken_rival(surface, rival, 255)
        elif seen.top - seen.bottom > 2 * slack and surface.flags & RAISED and surface.support > 1:
            pass  # the side of a thing whose top this scan did not reach
        elif surface.support >= ESTABLISHED and has_shifted(surface, nearby, seen.column, seen.row, height, shift):
            if not rival.support:
                _contest_from_below(surface, rival, seen, height, slack, 0)
        else:
            hidden = _is_under(skyline, window, x, y, seen, before - height)
            against = 0 if hidden else _evidence_against(cells, lookup, seen, before - height)
            _contest_from_below(surface, rival, seen, height, slack, against)
        clearable[slot, row] |= np.uint64((surface.flags & (RAISED | HAS_RIVAL)) != 0) << np.uint64(column)
        changes[tile] += abs(surface.height - before) > f32(VISIBLE_CHANGE)
