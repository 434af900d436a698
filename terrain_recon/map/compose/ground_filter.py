"""Decides which cells are ground. This is the one place that does: all before it only proposes candidates.

Ground segmentation sees one scan at a time, and takes some car roofs, bushes and false returns for ground. Here each
cell's candidate is compared with those around it. A removed point is not lost: `layers` adds it to the structure if it
stands above the ground. Indices are cast to unsigned types, which spares numba's check for negative ones.
"""

from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.compose.elevation import AMID_OBSTACLES, HEIGHT_MAP, Grid
from terrain_recon.map.compose.neighbourhood import SIDE, GroundArrays
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32

_BORDER = 12  # Cells at the edge of the arrays, which are not tested. No window has a larger radius.
_RADII = (0.3, 0.6, 1.2)  # m, of the windows in which protrusions are sought.
# A cell may protrude by so many metres, and by so many more for each metre of the window's radius.
_PROTRUSION_IN_THE_OPEN = (0.1, 0.35)
_PROTRUSION_AMID_OBSTACLES = (0.02, 0.03)
_FAR = f32(1e9)  # m. As a height, it takes the place of NaN in minima and maxima.

_WINDOW = 3  # Cells each way, with which a possible outlier is compared.
_BETTER_SIGMA_SHARE = 0.7  # Neighbours whose sigma is under this share of a cell's were seen from much nearer.
_BEST_SIGMA = 0.015  # m. A smaller sigma counts as no better than this.
_OUTLIER_HEIGHT = 0.14  # m above or below the cells around it.
_MAX_OUTLIER_CELLS = 2  # At an outlier's height, itself included.


def remove_ground_outliers(ground: GroundArrays, resolution: float) -> None:
    """Set the height of each cell that is not ground to NaN. Cells from height maps always stay."""
    _remove_far_views(ground)
    _remove_lone_cells(ground)  # This comes before the protrusions, because a false pit makes those around it protrude.
    ground.z[_find_protrusions(ground, resolution) & (ground.kind != HEIGHT_MAP)] = np.nan


def _find_protrusions(ground: GroundArrays, resolution: float) -> NDArray[np.bool_]:
    """Return the cells that stand above the ground around them, such as car roofs, rocks and bushes.

    This is the progressive morphological filter of Zhang and others (2003). An opening shaves off all that is narrower
    than its window, and leaves slopes, kerbs and terraces as they are. In the open, what was not seen may be as high as
    a cell, and so bears it out. Amid obstacles it does not, so the foot of a wall is removed too.
    """
    is_amid = ground.kind == AMID_OBSTACLES
    any_cell = np.ones(ground.z.shape, np.bool_)
    # The minimum with this keeps a known cell as it is, and sinks an unknown one, which then bears nothing out.
    ceiling = np.where(np.isnan(ground.z), -_FAR, _FAR) if is_amid.any() else None
    eroded = np.fmin(ground.z, _FAR)
    protrudes = np.zeros(eroded.shape, np.bool_)
    radii = sorted({min(max(round(radius / resolution), 1), _BORDER) for radius in _RADII})
    for smaller_cells, cells in pairwise([0, *radii]):
        eroded = cv2.erode(eroded, _square(cells - smaller_cells))  # Two erosions make one of their summed radii.
        window = _square(cells)
        height, slope = _PROTRUSION_IN_THE_OPEN
        _mark_higher(ground.z, cv2.dilate(eroded, window), height + slope * cells * resolution, any_cell, protrudes)
        if ceiling is not None:
            height, slope = _PROTRUSION_AMID_OBSTACLES
            opened = cv2.dilate(np.minimum(eroded, ceiling), window)
            _mark_higher(ground.z, opened, height + slope * cells * resolution, is_amid, protrudes)
    return protrudes


@lean_kernel
def _mark_higher(z: Grid, opened: Any, margin: float, is_tested: NDArray[np.bool_], marks: NDArray[np.bool_]) -> None:
    """Mark the tested cells that lie more than `margin` above the opened ground."""
    for row in range(SIDE):
        for column in range(SIDE):
            marks[row, column] |= is_tested[row, column] & (z[row, column] - opened[row, column] > f32(margin))


def _square(radius: int) -> NDArray[np.uint8]:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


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
