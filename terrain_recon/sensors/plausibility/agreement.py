"""Measures whether two frames, placed by their poses, show the same scene."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.sensors.plausibility.sample import FrameSample, Points

_CELL = 0.25  # m
_SIDE = 160  # cells of the grid around the first frame
_OBSTACLE_HEIGHTS = (0.25, 2.0)  # m over the ground
_LEAST_CELLS = 25
_MISFIT = 0.65  # of the best shift's overlap; with less, the poses' own is wrong
_GOOD_FIT = 0.4  # of the cells with obstacles, which the best shift must overlap
_VEHICLE_RADIUS = 3.0  # m
_LANE_HALF_WIDTH = 1.5  # m
_LEAST_RISE = 0.15  # m within a cell
_NEARLY_ALL = 0.75  # A few cells fit any shift by chance.


def ground_gap(a: FrameSample, b: FrameSample) -> float | None:
    """Return how many metres apart two samples put the ground, if both saw enough of the same ground."""
    if a.ground is None or b.ground is None:
        return None
    heights = [_ground_heights(sample, a.position) for sample in (a, b)]
    gaps = np.abs(heights[0] - heights[1])
    return float(np.median(gaps[np.isfinite(gaps)])) if np.isfinite(gaps).sum() >= _LEAST_CELLS else None


class Misfit(NamedTuple):
    """How the obstacles of one sample fail to lie on those of another."""

    shift: Points  # In x and y, which would put them there.
    may_be_traffic: bool  # Whether nearly all that asks for it lies in the vehicle's own lane, or on one other thing.


def misfit(a: FrameSample, b: FrameSample) -> Misfit | None:
    """Return what would put the obstacles of `b` on those of `a`, if they plainly do not fit.

    The shift is the peak of the cross-correlation of two occupancy grids, which is computed by FFT.
    """
    first, second = (_obstacle_grid(sample, a.position) & _upright_grid(sample, a.position) for sample in (a, b))
    least = min(first.sum(), second.sum())
    if least < _LEAST_CELLS:
        return None
    overlaps = np.fft.irfft2(np.fft.rfft2(_dilated(first)) * np.fft.rfft2(second).conj())
    in_place = np.roll(overlaps, (1, 1), (0, 1))[:3, :3].max()
    if overlaps.max() < _GOOD_FIT * least or in_place > _MISFIT * overlaps.max():
        return None
    best = np.argwhere(overlaps > overlaps.max() - 0.5)
    shifts = (best + _SIDE // 2) % _SIDE - _SIDE // 2
    shift = shifts[np.linalg.norm(shifts, axis=1).argmin()]
    near_first = _dilated(first)
    evidence = _CELL * (np.argwhere(second & np.roll(near_first, -shift, (0, 1)) & ~near_first) - _SIDE // 2)
    on_one_thing = np.linalg.norm(evidence - np.median(evidence, axis=0), axis=1) < _VEHICLE_RADIUS
    in_own_lane = np.abs(evidence @ b.body.rotation[:2, 1]) < _LANE_HALF_WIDTH
    return Misfit(_CELL * shift.astype(float), bool(np.mean(on_one_thing | in_own_lane) > _NEARLY_ALL))


def contradiction(a: FrameSample, b: FrameSample) -> float:
    """Return the share of the obstacles of `a` where `b` saw bare ground, among those that `b` saw either way."""
    if b.ground is None:
        return 0.0
    obstacles = _obstacle_grid(a, a.position, 1.0)
    confirmed = _dilated(_dilated(_obstacle_grid(b, a.position)))
    bare = _dilated(np.isfinite(_ground_heights(b, a.position))) & ~confirmed
    against = (obstacles & bare).sum()
    along = (obstacles & confirmed).sum()
    return float(against / (against + along)) if against >= _LEAST_CELLS / 2 else 0.0


def _cells(points: Points) -> tuple[tuple[NDArray[np.int64], ...], NDArray[np.bool_]]:
    """Return the grid indices of the points that lie within the grid, and a mask of those points."""
    cells = np.floor(points[:, :2] / _CELL).astype(np.int64) + _SIDE // 2
    inside = (cells.min(axis=1) >= 0) & (cells.max(axis=1) < _SIDE)
    return tuple(cells[inside].T), inside


def _obstacle_grid(sample: FrameSample, origin: Points, tallest: float = _OBSTACLE_HEIGHTS[1]) -> NDArray[np.bool_]:
    """Return an occupancy grid, centred on `origin`, of what stands on the sample's ground."""
    points = sample.points
    if sample.ground:
        heights = sample.ground.heights(points)
        points = points[(heights > _OBSTACLE_HEIGHTS[0]) & (heights < tallest)]
    else:  # With no ground, a slice is taken as a level laser sees it.
        points = points[np.abs(points[:, 2]) < _OBSTACLE_HEIGHTS[0]]
    grid = np.zeros((_SIDE, _SIDE), bool)
    grid[_cells(points + (sample.position - origin))[0]] = True
    return grid


def _upright_grid(sample: FrameSample, origin: Points) -> NDArray[np.bool_]:
    """Return a grid, centred on `origin`, of the cells whose points lie above one another.

    A lidar's rings on a hillside are above the ground's plane too, but they travel with the vehicle. A sample with no
    ground may be a level laser's, so all its cells count.
    """
    if sample.ground is None:
        return np.ones((_SIDE, _SIDE), bool)
    cells, inside = _cells(sample.points + (sample.position - origin))
    lowest = np.full((_SIDE, _SIDE), np.inf)
    highest = np.full((_SIDE, _SIDE), -np.inf)
    np.minimum.at(lowest, cells, sample.points[inside, 2])
    np.maximum.at(highest, cells, sample.points[inside, 2])
    return highest - lowest > _LEAST_RISE


def _ground_heights(sample: FrameSample, origin: Points) -> Points:
    """Return a grid, centred on `origin`, of the height of the sample's ground. It is NaN where none was seen."""
    assert sample.ground is not None
    is_ground = np.abs(sample.ground.heights(sample.points)) < _OBSTACLE_HEIGHTS[0] / 2
    points = sample.points[is_ground] + (sample.position - origin)
    cells, inside = _cells(points)
    grid = np.full((_SIDE, _SIDE), np.nan)
    grid[cells] = points[inside, 2]
    return grid


def _dilated(grid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    for axis in (0, 1):
        grid = grid | np.roll(grid, 1, axis) | np.roll(grid, -1, axis)
    return grid
