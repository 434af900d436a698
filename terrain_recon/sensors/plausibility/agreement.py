"""Whether two frames, placed by their poses, show the same scene."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.sensors.plausibility.sample import Points, Sample

_CELL, _SIDE = 0.25, 160  # m, and cells of the grid around the first frame
_STANDING = (0.25, 2.0)  # m over the ground
_LEAST_CELLS = 25
_MISFIT = 0.65  # of the best shift's overlap; with less, the poses' own is wrong
_GOOD_FIT = 0.4  # of the standing cells


def ground_gap(a: Sample, b: Sample) -> float | None:
    """How far apart the two put the ground, in metres, where both saw it."""
    if a.ground is None or b.ground is None:
        return None
    heights = [_ground_heights(sample, a.position) for sample in (a, b)]
    gaps = np.abs(heights[0] - heights[1])
    return float(np.median(gaps[np.isfinite(gaps)])) if np.isfinite(gaps).sum() >= _LEAST_CELLS else None


def misfit(a: Sample, b: Sample) -> Points | None:
    """The shift in x and y that would put what stands in `b` on `a`, if it plainly does not fit as it is."""
    first, second = (_standing(sample, a.position) for sample in (a, b))
    least = min(first.sum(), second.sum())
    if least < _LEAST_CELLS:
        return None
    overlaps = np.fft.irfft2(np.fft.rfft2(_grown(first)) * np.fft.rfft2(second).conj())
    in_place = np.roll(overlaps, (1, 1), (0, 1))[:3, :3].max()
    if overlaps.max() < _GOOD_FIT * least or in_place > _MISFIT * overlaps.max():
        return None
    best = np.argwhere(overlaps > overlaps.max() - 0.5)
    shifts = (best + _SIDE // 2) % _SIDE - _SIDE // 2
    return _CELL * shifts[np.linalg.norm(shifts, axis=1).argmin()].astype(float)


def contradiction(a: Sample, b: Sample) -> float:
    """The share of what stands in `a` where `b` saw bare ground, of all that `b` saw either way."""
    if b.ground is None:
        return 0.0
    standing = _standing(a, a.position, 1.0)
    confirmed = _grown(_grown(_standing(b, a.position)))
    bare = _grown(np.isfinite(_ground_heights(b, a.position))) & ~confirmed
    against = (standing & bare).sum()
    along = (standing & confirmed).sum()
    return float(against / (against + along)) if against >= _LEAST_CELLS / 2 else 0.0


def _cells(points: Points) -> tuple[tuple[NDArray[np.int64], ...], NDArray[np.bool_]]:
    cells = np.floor(points[:, :2] / _CELL).astype(np.int64) + _SIDE // 2
    inside = (cells.min(axis=1) >= 0) & (cells.max(axis=1) < _SIDE)
    return tuple(cells[inside].T), inside


def _standing(sample: Sample, origin: Points, tallest: float = _STANDING[1]) -> NDArray[np.bool_]:
    points = sample.points
    if sample.ground:
        heights = sample.ground.heights(points)
        points = points[(heights > _STANDING[0]) & (heights < tallest)]
    else:
        points = points[np.abs(points[:, 2]) < _STANDING[0]]  # as a level laser sees it
    grid = np.zeros((_SIDE, _SIDE), bool)
    grid[_cells(points + (sample.position - origin))[0]] = True
    return grid


def _ground_heights(sample: Sample, origin: Points) -> Points:
    assert sample.ground is not None
    points = sample.points[np.abs(sample.ground.heights(sample.points)) < _STANDING[0] / 2] + (sample.position - origin)
    cells, inside = _cells(points)
    grid = np.full((_SIDE, _SIDE), np.nan)
    grid[cells] = points[inside, 2]
    return grid


def _grown(grid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    for axis in (0, 1):
        grid = grid | np.roll(grid, 1, axis) | np.roll(grid, -1, axis)
    return grid
