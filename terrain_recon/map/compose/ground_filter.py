"""Decides which cells are ground. This is the one place that does: all before it only proposes candidates.

Ground segmentation sees one scan at a time, and takes some car roofs, bushes and false returns for ground. Here each
cell's candidate is compared with those around it. A removed point is not lost: `layers` adds it to the structure if it
stands above the ground. Indices are cast to unsigned types, which spares numba's check for negative ones.
"""

from typing import Any

import numpy as np

from terrain_recon.map.compose.elevation import AMID_OBSTACLES, HEIGHT_MAP, Grid
from terrain_recon.map.compose.neighbourhood import SIDE, GroundArrays
from terrain_recon.runtime.intrinsics import larger, smaller, unmasked
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32

_BORDER = 12  # Cells at the edge of the arrays, which are not tested. No window has a larger radius.
_RADII = (0.3, 0.6, 1.2)  # m, of the windows in which protrusions are sought.
# A cell may protrude by so many metres, and by so many more for each metre of the window's radius.
_PROTRUSION_IN_THE_OPEN = (0.1, 0.35)
_PROTRUSION_AMID_OBSTACLES = (0.02, 0.03)
_FAR = f32(1e9)  # m. As a height, it takes the place of NaN in minima and maxima.
# Protrusions are sought in a flat copy of the heights, with _BORDER unknown cells around each row and column.
_STRIDE = SIDE + _BORDER
_FIRST = _BORDER * _STRIDE + _BORDER

_WINDOW = 3  # Cells each way, with which a possible outlier is compared.
_BETTER_SIGMA_SHARE = 0.7  # Neighbours whose sigma is under this share of a cell's were seen from much nearer.
_BEST_SIGMA = 0.015  # m. A smaller sigma counts as no better than this.
_OUTLIER_HEIGHT = 0.14  # m above or below the cells around it.
_MAX_OUTLIER_CELLS = 2  # At an outlier's height, itself included.


def remove_ground_outliers(ground: GroundArrays, resolution: float) -> None:
    """Set the height of each cell that is not ground to NaN. Cells from height maps always stay."""
    _remove_far_views(ground)
    _remove_lone_cells(ground)  # This comes before the protrusions, because a false pit makes those around it protrude.
    _remove_protrusions(ground, resolution)


@kernel
def _remove_protrusions(ground: GroundArrays, resolution: float) -> None:
    """Remove the cells that stand above the ground around them, such as car roofs, rocks and bushes.

    This is the progressive morphological filter of Zhang and others (2003). An opening shaves off all that is narrower
    than its window, and leaves slopes, kerbs and terraces as they are. In the open, what was not seen may be as high as
    a cell, and so bears it out. Amid obstacles it does not, so the foot of a wall is removed too.
    """
    # Dilating the negated heights erodes them.
    depths = np.full(SIDE * _STRIDE + 2 * _FIRST, -_FAR, f32)
    amid_cells = 0
    for row in range(SIDE):
        for column in range(SIDE):
            depths[np.uint64(_FIRST + row * _STRIDE + column)] = larger(-ground.z[row, column], -_FAR)
            amid_cells += ground.kind[row, column] == AMID_OBSTACLES
    given = depths.copy()
    opened = depths.copy()
    scratch = depths.copy()
    eroded_by = 0
    for radius in _RADII:
        cells = min(max(round(radius / resolution), 1), _BORDER)
        if cells == eroded_by:
            continue
        _dilate(depths, eroded_by, cells, scratch)
        eroded_by = cells
        for is_amid in range(2 if amid_cells else 1):
            for at in range(len(opened)):
                opened[at] = -_FAR if is_amid & (given[at] == -_FAR) else -depths[at]
            _dilate(opened, 0, cells, scratch)
            height, slope = _PROTRUSION_AMID_OBSTACLES if is_amid else _PROTRUSION_IN_THE_OPEN
            _remove_higher(ground, opened, f32(height + slope * cells * resolution), is_amid)


@lean_kernel
def _dilate(values: Grid, done: int, radius: int, scratch: Grid) -> None:
    """Go on with a dilation of the flat heights, from a square of the radius `done` to one of `radius`.

    Three windows that touch each other make one that is up to three times as wide, so a few passes are enough.
    """
    while done < radius:
        step = min(2 * done + 1, radius - done)
        _greatest_of_three(values, step, scratch)
        _greatest_of_three(scratch, step * _STRIDE, values)
        done += step


@inlined
def _greatest_of_three(values: Grid, step: int, result: Grid) -> None:
    middle = values[step:]
    last = values[2 * step :]
    into = result[step:]
    for at in range(len(last)):
        into[at] = larger(larger(values[at], middle[at]), last[at])


@lean_kernel
def _remove_higher(ground: GroundArrays, opened: Grid, margin: Any, only_amid: int) -> None:
    """Remove the cells that lie more than `margin` above the opened ground, or only those amid obstacles."""
    for row in range(_BORDER, SIDE - _BORDER):
        z = ground.z[row, _BORDER:-_BORDER]
        kinds = ground.kind[row, _BORDER:-_BORDER]
        level = opened[_FIRST + row * _STRIDE + _BORDER :]
        for at in range(len(z)):
            is_tested = (kinds[at] == AMID_OBSTACLES) if only_amid else (kinds[at] != HEIGHT_MAP)
            z[at] = unmasked(f32(np.nan) if is_tested & (z[at] - level[at] > margin) else z[at])


@kernel
def _remove_far_views(ground: GroundArrays) -> None:
    """Remove the cells that were seen only from afar, where those on both sides were seen from much nearer."""
    z = ground.z.ravel()
    kinds = ground.kind.ravel()
    sigmas = ground.sigma.flatten()
    for at in range(len(z)):
        sigmas[at] = sigmas[at] if z[at] == z[at] else f32(np.inf)
    for at in range(_BORDER * SIDE, (SIDE - _BORDER) * SIDE):
        best = smaller(
            smaller(_sigma_on_both_sides(sigmas, at, 1), _sigma_on_both_sides(sigmas, at, SIDE)),
            smaller(_sigma_on_both_sides(sigmas, at, SIDE + 1), _sigma_on_both_sides(sigmas, at, SIDE - 1)),
        )
        is_far_view = larger(best, f32(_BEST_SIGMA)) < sigmas[np.uint64(at)] * f32(_BETTER_SIGMA_SHARE)
        z[np.uint64(at)] = f32(np.nan) if is_far_view & (kinds[np.uint64(at)] != HEIGHT_MAP) else z[np.uint64(at)]


@kernel
def _remove_lone_cells(ground: GroundArrays) -> None:
    """Remove the cells that lie alone, well above or below those around them.

    The first loop over a row is vectorised and settles most cells. It marks the others for the slower test.
    """
    result = ground.z.ravel()
    kinds = ground.kind.ravel()
    z = result.copy()
    is_suspect = np.empty(SIDE, np.bool_)
    for start in range(_BORDER * SIDE, (SIDE - _BORDER) * SIDE, SIDE):
        for column in range(_BORDER, SIDE - _BORDER):
            at = start + column
            height = z[np.uint64(at)]
            level = _count_level(z, at - SIDE, height) + _count_level(z, at, height)
            level += _count_level(z, at + SIDE, height)
            is_tested = (height == height) & (kinds[np.uint64(at)] != HEIGHT_MAP)
            is_suspect[column] = is_tested & (level <= _MAX_OUTLIER_CELLS)
        for column in range(_BORDER, SIDE - _BORDER):
            if is_suspect[column] and _is_outlier(z, start + column):
                result[np.uint64(start + column)] = np.nan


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
