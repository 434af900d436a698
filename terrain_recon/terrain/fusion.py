"""Fuses observations into tiles.

Each cell holds two hypotheses: the surface that the map shows, and a rival. What does not fit the
surface becomes the rival, and they change places when enough scans have backed the rival or spoken
against the surface. So a passing car never shows on known ground, and the ground under a parked
one is remembered.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel, lean_kernel
from terrain_recon.terrain.cells import (
    ALOFT,
    HAS_RIVAL,
    RAISED,
    RIVAL,
    SIGMA_STEP,
    SURFACE,
    TILE_MASK,
    TILE_SHIFT,
    TILE_SIZE,
)
from terrain_recon.terrain.intrinsics import AHEAD, prefetch
from terrain_recon.terrain.observations import NearbyTops, Plane, Records, Window, from_sensor, plane_at, top_nearby
from terrain_recon.terrain.rays import Table, polar_bin, rings_per_metre

f32 = np.float32

GATE_SIGMAS = 2.5
MAX_SUPPORT = 40
ESTABLISHED = 10  # scans; a thing with this much support has stood still
SEEN_THROUGH = 3  # the support that a thing loses in a scan which shows that it is gone
VISIBLE_CHANGE = 0.01  # m
_MOST_AVERAGED = 64  # measurements; the variance stops falling there, so a cell can still follow slow change
_NEGLIGIBLE = 4  # times the best sigma; such a measurement would move the height by next to nothing
_SCANS_TO_JOIN = 3
_LEAST_THING = 0.25  # m; kerbs are lower, and must stay sharp
_SMALL_RISE = 0.5  # m; a known thing may grow by this much at once, as higher beams reach it


@inlined
def gate_slack(resolution: float) -> Any:
    """The part of the gate that allows for where in a sloping cell the points fell."""
    return f32(0.03 + 0.3 * resolution)


@inlined
def _fits(belief: Any, height: Any, sigma: Any, slack: Any) -> bool:
    # The best single sigma, not the fused one: errors of repeated far views do not average out.
    best = f32(belief.best_sigma) * f32(SIGMA_STEP)
    gap = height - belief.height
    return gap * gap <= f32(GATE_SIGMAS**2) * (sigma * sigma + best * best) + slack * slack


@inlined
def _sigma_steps(sigma: Any) -> Any:
    return np.int32(min(sigma * f32(1 / SIGMA_STEP) + f32(1), f32(65535)))


@inlined
def blend_color(belief: Any, seen: Any) -> None:
    """Nearer views take over; views about as near are averaged in, so changed light gets in too."""
    distance, best = np.int32(seen.color_range), np.int32(belief.color_range)
    if distance == 0 or (best != 0 and 4 * distance > 5 * best + 4):
        return
    share = 8 if best == 0 or 2 * distance < best else 4 if distance < best else 2  # eighths
    belief.red = (belief.red * (8 - share) + seen.red * share + 4) >> 3
    belief.green = (belief.green * (8 - share) + seen.green * share + 4) >> 3
    belief.blue = (belief.blue * (8 - share) + seen.blue * share + 4) >> 3
    belief.color_range = distance if best == 0 else min(distance, best)


@inlined
def _restart(belief: Any, seen: Any, height: Any, support: int) -> None:
    belief.height = height
    belief.variance = seen.sigma * seen.sigma
    belief.red, belief.green, belief.blue, belief.color_range = seen.red, seen.green, seen.blue, seen.color_range
    belief.best_sigma = _sigma_steps(seen.sigma)
    belief.support = support
    belief.flags = (belief.flags & HAS_RIVAL) | seen.flags


@inlined
def _refine(belief: Any, seen: Any, height: Any) -> None:
    """A Kalman update that weighs by the cube of sigma, not its square: far views share their errors."""
    steps = _sigma_steps(seen.sigma)
    best = np.int32(belief.best_sigma)
    if steps < _NEGLIGIBLE * best:
        weight, noise = belief.variance * f32(best), seen.sigma * seen.sigma
        gain = weight / (weight + noise * f32(steps))
        belief.height += gain * (height - belief.height)
        fused = max(gain * noise, (f32(1) - gain) * belief.variance)
        belief.variance = max(fused, min(belief.variance, noise * f32(1 / _MOST_AVERAGED)))
        belief.best_sigma = min(best, steps)
    belief.support = min(belief.support + 1, MAX_SUPPORT)
    belief.flags = (belief.flags & ~ALOFT) | (belief.flags & seen.flags & ALOFT) | (seen.flags & RAISED)
    blend_color(belief, seen)


@lean_kernel
def _swap(a: Any, b: Any) -> None:
    a.height, b.height = b.height, a.height
    a.variance, b.variance = b.variance, a.variance
    a.red, a.green, a.blue, b.red, b.green, b.blue = b.red, b.green, b.blue, a.red, a.green, a.blue
    a.color_range, b.color_range = b.color_range, a.color_range
    a.best_sigma, b.best_sigma = b.best_sigma, a.best_sigma
    a.support, b.support = b.support, a.support
    a.flags, b.flags = b.flags | HAS_RIVAL, a.flags & ~HAS_RIVAL


@lean_kernel
def weaken_rival(surface: Any, rival: Any, amount: int) -> None:
    if rival.support > amount:
        rival.support -= amount
        return
    # Zeros throughout, which cost nothing in the file.
    rival.height = rival.variance = 0
    rival.red = rival.green = rival.blue = rival.color_range = 0
    rival.best_sigma = rival.support = rival.flags = 0
    surface.flags &= ~HAS_RIVAL


@lean_kernel
def weaken_surface(surface: Any, rival: Any, amount: int) -> None:
    """When its support runs out, the rival takes its place, or the cell is unknown again."""
    if surface.support > amount:
        surface.support -= amount + (surface.support - amount) // 4 * (amount > 1)
    else:
        _swap(surface, rival)
        weaken_rival(surface, rival, 255)


@lean_kernel
def _contest_from_above(surface: Any, rival: Any, seen: Any, height: Any, slack: Any, confirm: int) -> None:
    if rival.support and rival.height > surface.height:
        if _fits(rival, height, seen.sigma, slack):
            _refine(rival, seen, height)
        elif height > rival.height or rival.support == 1:
            _restart(rival, seen, height, min(rival.support + 1, MAX_SUPPORT))
        else:
            rival.support = min(rival.support + 1, MAX_SUPPORT)  # a lower part of the same thing
    elif rival.support and (height - surface.height < _SMALL_RISE or surface.support < confirm):
        _restart(surface, seen, height, min(surface.support + 1, MAX_SUPPORT))
        return
    else:
        _restart(rival, seen, height, 1)
    rival.flags |= RAISED
    surface.flags |= HAS_RIVAL
    # A mere glimpse of the side of a thing is no reason to doubt the rest of it.
    doubt = surface.support if surface.flags & RAISED else 2 * surface.support
    if rival.support >= min(doubt + 1, confirm):
        _swap(surface, rival)


@lean_kernel
def _contest_from_below(surface: Any, rival: Any, seen: Any, height: Any, slack: Any, against: int) -> None:
    if not rival.support:
        _restart(rival, seen, height, 1)
        surface.flags |= HAS_RIVAL
    elif _fits(rival, height, seen.sigma, slack):
        _refine(rival, seen, height)
    elif rival.height < height:
        # Part way up a known thing: its side, unless nothing around is as high any more.
        if against == SEEN_THROUGH and surface.support <= against:
            _restart(surface, seen, height, 2)
            return
    elif rival.support <= SEEN_THROUGH:
        _restart(rival, seen, height, 1)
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
def _join_neighbor(surfaces: Records, row: int, column: int, rival: Any) -> None:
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
                _swap(surface, rival)
                return


@inlined
def has_shifted(surface: Any, nearby: NearbyTops, column: int, row: int, seen_at: Any, shift: Any) -> bool:
    """Whether a thing that is missing from its cell still stands close by, as when the navigation drifts."""
    rise = surface.height - seen_at
    return rise > _LEAST_THING and top_nearby(nearby, column, row) + shift > seen_at + min(rise / 2, _SMALL_RISE)


@lean_kernel
def fuse_observations(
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
    for index in range(len(cells)):
        coming = cells[min(index + AHEAD, len(cells) - 1)]
        its_slot = slots[np.uint32(coming.row >> TILE_SHIFT), np.uint32(coming.column >> TILE_SHIFT)]
        prefetch(
            pool, ((2 * its_slot << TILE_SHIFT | coming.row & TILE_MASK) << TILE_SHIFT) + (coming.column & TILE_MASK)
        )
        seen = cells[index]
        if np.isnan(seen.top):
            continue
        tile = np.uint32(seen.row >> TILE_SHIFT), np.uint32(seen.column >> TILE_SHIFT)
        slot, row, column = np.uint32(slots[tile]), np.uint32(seen.row & TILE_MASK), np.uint32(seen.column & TILE_MASK)
        surface, rival = pool[slot, SURFACE, row, column], pool[slot, RIVAL, row, column]
        x, y = from_sensor(window, seen.column, seen.row)
        shift = plane_at(correction, x, y)
        height = seen.top + shift
        before = surface.height
        if not surface.support:
            before = f32(np.inf)
            _restart(surface, seen, height, 1)
        elif _fits(surface, height, seen.sigma, slack):
            _refine(surface, seen, height)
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
            _restart(surface, seen, height, 1)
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


@kernel
def merge_cells(surfaces: Records, rivals: Records, others: Records, resolution: float) -> None:
    """Add another map's surface. Where the two disagree the surer one shows, and the other is its rival."""
    slack = gate_slack(resolution)
    for index in range(len(others)):
        surface, other = surfaces[index], others[index]
        if not other.support:
            continue
        other.flags &= ~HAS_RIVAL
        if not surface.support:
            surfaces[index] = other
        elif _fits(surface, other.height, f32(other.best_sigma * SIGMA_STEP), slack):
            gain = surface.variance / (surface.variance + other.variance)
            surface.height += gain * (other.height - surface.height)
            surface.variance = gain * other.variance
            surface.best_sigma = min(surface.best_sigma, other.best_sigma)
            surface.support = min(surface.support + other.support, MAX_SUPPORT)
            blend_color(surface, other)
        else:
            rivals[index] = other
            surface.flags |= HAS_RIVAL
            if other.variance < surface.variance:
                _swap(surface, rivals[index])
