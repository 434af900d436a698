"""Removes what a scan's rays pass through. What they cannot reach is left alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.cell_update import ESTABLISHED, SEEN_THROUGH, has_shifted
from terrain_recon.intrinsics import lowest_bit
from terrain_recon.jit import lean_kernel
from terrain_recon.map.cells import HAS_RIVAL, RAISED, RIVAL, SURFACE, TILE_SIZE
from terrain_recon.map.hypotheses import weaken_rival, weaken_surface
from terrain_recon.map.observations import NearbyTops, Plane, Records, Window, from_sensor, plane_at
from terrain_recon.map.rays import Table, polar_bin, rings_per_metre

f32 = np.float32

# A ray must pass this far below a top, to allow for noise and for errors of attitude.
_MARGIN = 0.08  # m
_MARGIN_PER_METRE = 0.006
_EVERY_SCAN_WITHIN = 10.0  # m
_LONGEST_PERIOD = 4  # scans
_HIGHEST_SCREEN = 0.5  # m; something nearer that reaches this far above the ray may hide the cell


@lean_kernel
def clear_tile(
    tile: Records,
    clearable: NDArray[np.uint64],
    first_column: int,
    first_row: int,
    window: Window,
    correction: Plane,
    lowest: Table,
    highest: Table,
    level: bool,
    nearby: NearbyTops,
) -> tuple[int, int]:
    """Returns how many cells lost support, and how many of those now look different."""
    per_metre = rings_per_metre(window)
    weakened = changed = 0
    for row in range(TILE_SIZE):
        waiting = clearable[row]
        while waiting:
            column = lowest_bit(waiting)
            bit = np.uint64(1) << column
            waiting ^= bit
            x, y = from_sensor(window, first_column + np.int64(column), first_row + row)
            distance, ring, sector = polar_bin(x, y, per_metre)
            lowest_slope = lowest[ring, sector]
            # The tables lie in the cache and the cells do not, so they are asked first.
            ray: Any = lowest_slope * distance
            screen = highest[min(ring + np.uint32(1), np.uint32(len(highest) - 1)), sector] * distance
            if not (screen < ray + f32(_HIGHEST_SCREEN) and ray < f32(np.inf) and distance < window.reach):
                continue
            surface, rival = tile[SURFACE, row, column], tile[RIVAL, row, column]
            if not surface.flags & (RAISED | HAS_RIVAL):
                clearable[row] ^= bit
                continue
            margin = f32(_MARGIN) + f32(_MARGIN_PER_METRE) * distance
            if level:
                ray -= margin + f32(0.05)  # a level scanner's rays pass through its old hits, never below them
            # A top is seen through if the ray is below it, and nothing nearer reaches half way up to it.
            shift = plane_at(correction, x, y)
            gone_above = max(ray + margin, 2 * screen - ray) + f32(window.z) + shift
            if surface.flags & HAS_RIVAL and rival.flags & RAISED and rival.height > gone_above:
                weaken_rival(surface, rival, SEEN_THROUGH)
                weakened += 1
            if surface.flags & RAISED and surface.height > gone_above:
                if surface.support >= ESTABLISHED and has_shifted(
                    surface,
                    nearby,
                    first_column + np.int64(column),
                    first_row + row,
                    ray + f32(window.z) + shift,
                    shift,
                ):
                    continue
                changed += surface.support <= SEEN_THROUGH
                weaken_surface(surface, rival, SEEN_THROUGH)
                weakened += 1
    return weakened, changed


@lean_kernel
def clear_window(
    window: Window,
    correction: Plane,
    slots: NDArray[np.int32],
    pool: Records,
    clearable: NDArray[np.uint64],
    lowest: Table,
    highest: Table,
    level: bool,
    touched: NDArray[np.bool_],
    changes: NDArray[np.int32],
    nearby: NearbyTops,
    scan: int,
) -> None:
    """Far tiles take turns, by the number of the `scan`: they hold most of the cells, and matter least."""
    for row in range(slots.shape[0]):
        for column in range(slots.shape[1]):
            slot = slots[row, column]
            first_column, first_row = column * TILE_SIZE, row * TILE_SIZE
            x, y = from_sensor(window, first_column + TILE_SIZE // 2, first_row + TILE_SIZE // 2)
            period = 1 + int(np.sqrt(x * x + y * y) / _EVERY_SCAN_WITHIN)
            if slot >= 0 and (scan + row + column) % min(period, _LONGEST_PERIOD) == 0:
                weakened, changed = clear_tile(
                    pool[slot],
                    clearable[slot],
                    first_column,
                    first_row,
                    window,
                    correction,
                    lowest,
                    highest,
                    level,
                    nearby,
                )
                touched[row, column] |= weakened > 0
                changes[row, column] += changed
