"""Removes what a scan's rays pass through. What they cannot reach is left alone."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from terrain_recon.jit import kernel
from terrain_recon.terrain.cells import HAS_RIVAL, RAISED, RIVAL, SURFACE, TILE_SIZE
from terrain_recon.terrain.fusion import SEEN_THROUGH, weaken_rival, weaken_surface
from terrain_recon.terrain.observations import Plane, Records, Window, from_sensor, plane_at
from terrain_recon.terrain.rays import Table, polar_bin, rings_per_metre

f32 = np.float32

# A ray must pass this far below a top, to allow for noise and for errors of attitude.
_MARGIN = 0.08  # m
_MARGIN_PER_METRE = 0.006
_HIGHEST_SCREEN = 0.5  # m; something nearer that reaches this far above the ray may hide the cell


@kernel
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
) -> tuple[int, int]:
    """Returns how many cells lost support, and how many of those now look different."""
    per_metre = rings_per_metre(window)
    weakened = changed = 0
    for row in range(TILE_SIZE):
        waiting = clearable[row]
        while waiting:
            column = trailing_zeros(waiting)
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
            gone_above = max(ray + margin, 2 * screen - ray) + f32(window.z) + plane_at(correction, x, y)
            if surface.flags & HAS_RIVAL and rival.flags & RAISED and rival.height > gone_above:
                weaken_rival(surface, rival, SEEN_THROUGH)
                weakened += 1
            if surface.flags & RAISED and surface.height > gone_above:
                changed += surface.support <= SEEN_THROUGH
                weaken_surface(surface, rival, SEEN_THROUGH)
                weakened += 1
    return weakened, changed


@kernel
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
) -> None:
    for row in range(slots.shape[0]):
        for column in range(slots.shape[1]):
            slot = slots[row, column]
            if slot >= 0:
                first_column, first_row = column * TILE_SIZE, row * TILE_SIZE
                weakened, changed = clear_tile(
                    pool[slot], clearable[slot], first_column, first_row, window, correction, lowest, highest, level
                )
                touched[row, column] |= weakened > 0
                changes[row, column] += changed
