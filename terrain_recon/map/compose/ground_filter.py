"""Removes cells that single scans took for ground, but that their neighbours show to be something else.

Ground segmentation sees one scan at a time, and takes some car roofs, bushes and false returns for ground. Four
tests compare each cell with those around it. A removed point is not lost: `layers` adds it to the structure if it
stands above the ground. Indices are cast to unsigned types, which spares numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.compose.elevation import BARE_GROUND, HEIGHT_MAP, OBSTACLE_BASE, Grid
from terrain_recon.map.compose.neighbourhood import SIDE, GroundArrays
from terrain_recon.map.gaps import AXES
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32

_BLOCK = 4  # Cells on a side of the blocks in which protrusions are sought.
_BLOCKS_AROUND = 3  # A block is compared with this many others in each direction.
_BORDER = _BLOCK * _BLOCKS_AROUND  # Cells at the edge of the arrays, which are not tested.
_MIN_PROTRUSION = 0.25  # m
_WEAK_VARIANCE = 0.02**2  # m². A cell with more variance needs to protrude only half as far.

_WINDOW = 3  # Cells each way, with which a possible outlier or obstacle's base is compared.
_BETTER_SIGMA_SHARE = 0.7  # Neighbours whose sigma is under this share of a cell's were seen from much nearer.
_BEST_SIGMA = 0.015  # m. A smaller sigma counts as no better than this.
_FEW_MEASUREMENTS = 2.5  # Only a cell with no more than this can be an outlier.
_OUTLIER_HEIGHT = 0.14  # m above or below the cells around it.
_MAX_OUTLIER_CELLS = 2  # At an outlier's height, itself included.
_MAX_BASE_RISE = 0.04  # m above the bare ground around it, up to which an obstacle's base is ground.


def remove_ground_outliers(ground: GroundArrays, resolution: float) -> None:
    """Set the height of each cell that fails a test to NaN. Cells from height maps always stay."""
    _remove_protrusions(ground, resolution)
    _remove_unreliable_cells(ground)


@kernel
def _remove_protrusions(ground: GroundArrays, resolution: float) -> None:
    """Remove cells that stand above the ground on two opposite sides, such as car roofs and bushes.

    This is a morphological filter, related to that of Zhang and others (2003), with lines as structuring elements.
    A bank, a kerb or a terrace has ground of its own height on one side, so it stays.
    """
    z = ground.z
    blocks = SIDE // _BLOCK
    threshold = f32(_MIN_PROTRUSION + _BLOCK * resolution / 4)
    low = np.empty((blocks, blocks), np.float32)
    high = np.empty((blocks, blocks), np.float32)
    for y in range(blocks):
        for x in range(blocks):
            least = f32(np.inf)
            most = f32(-np.inf)
            for cell in range(_BLOCK**2):
                height = z[np.uint32(y * _BLOCK + cell // _BLOCK), np.uint32(x * _BLOCK + cell % _BLOCK)]
                least = smaller(height, least)
                most = larger(height, most)
            low[y, x] = least
            high[y, x] = most
    for y in range(_BLOCKS_AROUND, blocks - _BLOCKS_AROUND):
        for x in range(_BLOCKS_AROUND, blocks - _BLOCKS_AROUND):
            surrounding = _surrounding_height(low, high, y, x, threshold, f32(np.inf))
            near_top = high[y, x] - threshold / 2
            if high[y, x] > surrounding + threshold / 2 and _has_high_side(low, y, x, near_top):
                # Along the edge of a terrace every block holds both levels, so those blocks are left out.
                surrounding = _surrounding_height(low, high, y, x, threshold, near_top)
            if not high[y, x] > surrounding + threshold / 2:
                continue
            for row in range(y * _BLOCK, (y + 1) * _BLOCK):
                for column in range(x * _BLOCK, (x + 1) * _BLOCK):
                    is_weak = ground.variance[row, column] > _WEAK_VARIANCE
                    protrudes = z[row, column] > surrounding + (threshold / 2 if is_weak else threshold)
                    z[row, column] = np.nan if protrudes and ground.kind[row, column] != HEIGHT_MAP else z[row, column]


@lean_kernel
def _surrounding_height(low: Grid, high: Grid, y: int, x: int, threshold: Any, below: Any) -> Any:
    """Return the least height that the ground comes down to on two opposite sides of a block.

    `low` and `high` hold the extremes of each block. Only blocks that lie wholly under the height `below` count.
    """
    result = f32(np.inf)
    for dy, dx in AXES:
        ahead = f32(np.inf)
        behind = f32(np.inf)
        for step in range(1, _BLOCKS_AROUND + 1):
            a = np.uint32(y + step * dy), np.uint32(x + step * dx)
            b = np.uint32(y - step * dy), np.uint32(x - step * dx)
            slack = f32(step - 1) * threshold / f32(4)
            ahead = smaller(ahead, low[a] + slack) if high[a] < below else ahead
            behind = smaller(behind, low[b] + slack) if high[b] < below else behind
        result = smaller(result, larger(ahead, behind))
    return result


@lean_kernel
def _has_high_side(low: Grid, y: int, x: int, height: Any) -> bool:
    """Return whether three of the nine blocks here, as many as make one side, lie wholly above a height."""
    count = 0
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            count += height < low[row, column] < np.inf
    return count >= 3


@kernel
def _remove_unreliable_cells(ground: GroundArrays) -> None:
    """Remove far views that lie between near ones, isolated outliers, and the lowest parts of walls.

    The first loop over a row is vectorised and settles most cells. It marks the others for the slower tests.
    """
    result = ground.z.ravel()
    kinds = ground.kind.ravel()
    variances = ground.variance.ravel()
    z = result.copy()
    sigmas = ground.sigma.flatten()
    for at in range(len(z)):
        sigmas[at] = sigmas[at] if z[at] == z[at] else f32(np.inf)
    tests = np.empty(SIDE, np.uint8)  # The bit 1 marks a possible outlier, and the bit 2 an obstacle's base.
    for start in range(_BORDER * SIDE, (SIDE - _BORDER) * SIDE, SIDE):
        for column in range(_BORDER, SIDE - _BORDER):
            at = start + column
            sigma = sigmas[np.uint64(at)]
            height = z[np.uint64(at)]
            kind = kinds[np.uint64(at)]
            best = smaller(
                smaller(_sigma_on_both_sides(sigmas, at, 1), _sigma_on_both_sides(sigmas, at, SIDE)),
                smaller(_sigma_on_both_sides(sigmas, at, SIDE + 1), _sigma_on_both_sides(sigmas, at, SIDE - 1)),
            )
            is_far_view = larger(best, f32(_BEST_SIGMA)) < sigma * f32(_BETTER_SIGMA_SHARE)
            level = _count_level(z, at - SIDE, height) + _count_level(z, at, height)
            level += _count_level(z, at + SIDE, height)
            is_seldom_seen = variances[np.uint64(at)] * f32(_FEW_MEASUREMENTS) >= sigma * sigma
            stays = (height == height) & (kind != HEIGHT_MAP) & ~is_far_view
            result[np.uint64(at)] = height if stays | (kind == HEIGHT_MAP) else f32(np.nan)
            tests[column] = stays * ((is_seldom_seen & (level <= _MAX_OUTLIER_CELLS)) + 2 * (kind == OBSTACLE_BASE))
        for column in range(_BORDER, SIDE - _BORDER):
            at = start + column
            test = tests[column]
            if test and ((test & 1 and _is_outlier(z, at)) or (test & 2 and not _is_base_on_ground(z, kinds, at))):
                result[np.uint64(at)] = np.nan


@inlined
def _sigma_on_both_sides(sigmas: Grid, at: int, step: int) -> Any:
    """Return the least sigma that is reached on both sides of a cell along one line, within two cells."""
    ahead = smaller(sigmas[np.uint64(at + step)], sigmas[np.uint64(at + 2 * step)])
    behind = smaller(sigmas[np.uint64(at - step)], sigmas[np.uint64(at - 2 * step)])
    return larger(ahead, behind)


@inlined
def _count_level(z: Grid, at: int, height: Any) -> Any:
    """Count which of a cell and its western and eastern neighbours lie at about this height."""
    tolerance = f32(_OUTLIER_HEIGHT / 2)
    count = f32(abs(z[np.uint64(at - 1)] - height) < tolerance)
    count += f32(abs(z[np.uint64(at)] - height) < tolerance)
    return count + f32(abs(z[np.uint64(at + 1)] - height) < tolerance)


@lean_kernel
def _is_outlier(z: Grid, at: int) -> bool:
    """Return whether a cell lies alone, well above or below the cells around it."""
    different = 0
    level = 0
    for y in range(-_WINDOW, _WINDOW + 1):
        for x in range(-_WINDOW, _WINDOW + 1):
            apart = abs(z[np.uint64(at + y * SIDE + x)] - z[np.uint64(at)])
            different += apart > f32(_OUTLIER_HEIGHT)
            level += apart < f32(_OUTLIER_HEIGHT / 2)
    return level <= _MAX_OUTLIER_CELLS and different >= level


@lean_kernel
def _is_base_on_ground(z: Grid, kinds: NDArray[np.uint8], at: int) -> bool:
    """Return whether the base of an obstacle is no higher than most of the bare ground around it.

    The lowest return from a wall often lies a little way up it. Where no ground is bare, as in tall grass, a wide
    area of bases is the best ground that there is.
    """
    known = 0
    bare = 0
    as_high = 0
    for y in range(-_WINDOW, _WINDOW + 1):
        for x in range(-_WINDOW, _WINDOW + 1):
            other = np.uint64(at + y * SIDE + x)
            is_known = z[other] == z[other]
            is_bare = kinds[other] == BARE_GROUND
            known += is_known
            bare += is_known & is_bare
            as_high += is_bare & (z[other] > z[np.uint64(at)] - f32(_MAX_BASE_RISE))
    return 2 * as_high >= bare if bare else known > 3 * (2 * _WINDOW + 1)
