"""An elevation grid holds one point of ground for each cell of a square, and a list of all its other points.

This module makes one from a submap's occupied voxels. Each scan has already labelled its returns as ground or not
(see `sensors.points.ground_segmentation`), and a voxel may be ground if most of its returns were. A cell's candidate is
the lowest such voxel in its column that was measured well enough. `ground_filter` decides which candidates are ground.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.channel_kernels import copy_channels, merge_channels
from terrain_recon.map.channels import (
    BUILT_IN,
    ExtraChannel,
    Records,
    extra_channels,
    fields_of,
    type_with_channels,
    with_channels,
)
from terrain_recon.map.sighting import Sighting
from terrain_recon.map.submap import (
    LEVEL_BITS,
    LEVEL_MASK,
    MAX_EXTENT,
    MAX_LOG_ODDS,
    MIN_GROUND_SHARE,
    SIGMAS,
    SIGMAS_AN_OCTAVE,
    SIGNIFICANT_BITS,
    VOXEL,
    WEIGHT_UNIT,
    ZERO_LEVEL,
    copy_records,
)
from terrain_recon.runtime.intrinsics import larger, smaller, unmasked
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32
Grid = NDArray[np.float32]

POINT = np.dtype(
    [
        ("x", "f4"),  # In metres from the grid's south-western corner.
        ("y", "f4"),
        ("z", "f4"),  # The altitude. It is NaN in a cell that has no ground.
        ("variance", "f4"),  # Of z.
        ("sigma", "f4"),  # The standard deviation of the best single measurement of z.
        ("kind", "u1"),
        *fields_of(BUILT_IN),
    ],
    align=True,
)
# The kinds of point.
OBSTACLE = 0  # Its returns were not labelled as ground.
BARE_GROUND = 1  # Its returns were labelled as ground.
AMID_OBSTACLES = 2  # The same, but something stands close by, so it may really be part of a wall, a rock or a bush.
HEIGHT_MAP = 3  # A height map gave it, and does not say whether it is ground.

LEVEL_SEPARATION = 2.5  # m. Surfaces this far apart are two levels, such as a bridge and the road beneath it.
_MAX_WEIGHT_RATIO = 2  # A ground voxel is passed over if another in its column has this many times its weight.
_SAME_SURFACE = 0.06  # m. Two measurements of one surface may differ by this much more than their noise.
_AMID_HEIGHT = 0.4  # m. Ground is amid obstacles if one lies less than this above it,
_AMID_CELLS = 3  # within this many cells.
_MIN_SLOPE_BASELINE = 2  # Cells over which a slope is measured.
_MAX_SLOPE_BASELINE = 6


class ElevationGrid(NamedTuple):
    """What one submap, or several that were combined, holds over one square."""

    ground: Records  # POINT records, indexed [row, column].
    points: Records  # POINT records of everything else: obstacles, overhangs and upper levels.
    ground_altitude: float  # The altitude of the ground beneath the vehicle, for cells with no ground near them.
    seen: Sighting | None = None
    upper_bounds: Grid | None = None  # As in a submap, for the cells that are possible drops.

    def all_points(self) -> Records:
        """Return the points of the ground, followed by the others."""
        ground = self.ground.ravel()
        parts = ground.compress(np.isfinite(ground["z"])), self.points
        return np.concatenate([part.view(np.uint32) for part in parts]).view(ground.dtype)

    def with_channels(self, extras: tuple[ExtraChannel, ...]) -> "ElevationGrid":
        """Return the grid with exactly these extra channels."""
        if extra_channels(self.ground.dtype) == extras:
            return self
        return self._replace(ground=with_channels(self.ground, extras), points=with_channels(self.points, extras))


@functools.cache
def no_ground(point_type: np.dtype[Any]) -> Records:
    """Return cells that have no ground. The array is shared, so copy it before changing it."""
    ground = np.zeros((TILE_SIZE, TILE_SIZE), point_type)
    ground["z"] = np.nan
    return ground


def extract_ground(points: Records, resolution: float, ground_altitude: float) -> ElevationGrid:
    """Split points into the ground of each cell and the rest."""
    ground = copy_records(no_ground(points.dtype))
    if len(points):
        points = _choose_ground(points, ground, resolution)
        _move_to_cell_centres(ground, resolution)
        _mark_amid_obstacles(points, ground, resolution)
    return ElevationGrid(ground, points, ground_altitude)


def voxels_to_points(voxels: Records, resolution: float, step: float, base: float) -> Records:
    """Return the centroids of a submap's voxels, which are `step` high and count from the altitude `base`."""
    points = np.zeros(len(voxels), type_with_channels(POINT, extra_channels(voxels.dtype)))
    _decode(voxels, resolution, step, base, points)
    return points


def points_to_voxels(points: Records, resolution: float, step: float, base: float) -> Records:
    """Return a voxel with the highest log-odds for each point. Two of them may have the same key."""
    voxels = np.zeros(len(points), type_with_channels(VOXEL, extra_channels(points.dtype)))
    _encode(points, resolution, step, base, voxels)
    return voxels


def xyz_of(points: Records) -> NDArray[np.float64]:
    """Return the positions of points as an (n, 3) array."""
    return np.column_stack([points[axis] for axis in "xyz"]).astype(float)


@inlined
def cell_of(point: Any, resolution: float) -> tuple[int, int]:
    """Return the row and the column of the cell that holds a point."""
    return min(max(int(point.y / resolution), 0), TILE_MASK), min(max(int(point.x / resolution), 0), TILE_MASK)


@inlined
def surface_tolerance(a: Any, b: Any) -> Any:
    """Return how far apart in height two points may lie if they measure one surface."""
    return f32(_SAME_SURFACE) + f32(2) * max(a.sigma, b.sigma)


@inlined
def merge_points(into: Any, other: Any) -> None:
    """Add another estimate of the same surface to a point, as a weighted mean."""
    gain = _uncertainty(into) / (_uncertainty(into) + _uncertainty(other))
    into.x += gain * (other.x - into.x)
    into.y += gain * (other.y - into.y)
    into.z += gain * (other.z - into.z)
    into.variance = max(gain * other.variance, (f32(1) - gain) * into.variance)
    into.sigma = min(into.sigma, other.sigma)
    merge_channels(into, other, gain)


@inlined
def minmod(ahead: Any, behind: Any) -> Any:
    """Return the gentler of the slopes on a cell's two sides, or zero if their signs differ or one is NaN.

    This is the minmod slope limiter (Roe, 1986), which keeps an edge sharp.
    """
    median = larger(smaller(ahead, behind), smaller(larger(ahead, behind), f32(0)))  # Of the two slopes and zero.
    return f32(0) if np.isnan(ahead + behind) else median


@lean_kernel
def _decode(voxels: Records, resolution: float, step: float, base: float, points: Records) -> None:
    for index in range(len(voxels)):
        voxel = voxels[index]
        point = points[index]
        column = (voxel.key >> LEVEL_BITS) & TILE_MASK
        row = voxel.key >> (LEVEL_BITS + TILE_SHIFT)
        point.x = (column + ((voxel.x & SIGNIFICANT_BITS) + 8) / 256) * resolution
        point.y = (row + ((voxel.y & SIGNIFICANT_BITS) + 8) / 256) * resolution
        point.z = base + ((voxel.key & LEVEL_MASK) - ZERO_LEVEL + voxel.z / 255) * step
        point.sigma = SIGMAS[voxel.sigma]
        point.variance = point.sigma**2 * WEIGHT_UNIT / max(voxel.weight, 1)
        point.kind = BARE_GROUND if voxel.ground_share >= MIN_GROUND_SHARE else OBSTACLE
        copy_channels(point, voxel)


@lean_kernel
def _encode(points: Records, resolution: float, step: float, base: float, voxels: Records) -> None:
    for index in range(len(points)):
        point = points[index]
        voxel = voxels[index]
        row, column = cell_of(point, resolution)
        level = (point.z - base) / step + ZERO_LEVEL
        voxel.key = (((row << TILE_SHIFT) | column) << LEVEL_BITS) | (int(level) & LEVEL_MASK)
        voxel.x = min(max((point.x / resolution - column) * 256, 0), 255)
        voxel.y = min(max((point.y / resolution - row) * 256, 0), 255)
        voxel.z = (level - int(level)) * 255 + 0.5
        voxel.sigma = max(np.log2(point.sigma / SIGMAS[0]) * SIGMAS_AN_OCTAVE + 0.5, 0)
        voxel.weight = min(max(point.sigma**2 * WEIGHT_UNIT / point.variance + 0.5, 1), 255)
        voxel.log_odds = MAX_LOG_ODDS
        voxel.width = MAX_EXTENT
        voxel.tallness = MAX_EXTENT
        voxel.ground_share = 0 if point.kind == OBSTACLE else 255
        copy_channels(voxel, point)


@inlined
def _uncertainty(point: Any) -> Any:
    """Return the inverse of a point's weight. It is not the plain variance, because far views share their errors."""
    return point.variance * point.sigma


@inlined
def _is_well_measured(point: Any, best: Any) -> bool:
    """Return whether a point may be a cell's ground, given the best measured one in that cell.

    Of two measurements of one surface, the much worse one is passed over. But a point that lies far deeper than noise
    explains is another surface, such as the wall of a hole, which few rays reach. Two good returns suffice for that.
    """
    if best.z - point.z > 2 * surface_tolerance(point, best):
        return bool(_uncertainty(point) <= max(_MAX_WEIGHT_RATIO * _uncertainty(best), best.sigma**3 / 2))
    return bool(_uncertainty(point) <= _MAX_WEIGHT_RATIO * _uncertainty(best))


@kernel
def _choose_ground(points: Records, ground: Records, resolution: float) -> Records:
    """Fill `ground` with the lowest well-measured ground point of each cell, and return the points that are left.

    Other ground points at the same height are merged into it.
    """
    best = np.full((TILE_SIZE, TILE_SIZE), -1, np.int32)
    for index in range(len(points)):
        point = points[index]
        if point.kind == BARE_GROUND:
            cell = cell_of(point, resolution)
            if best[cell] < 0 or _uncertainty(point) < _uncertainty(points[best[cell]]):
                best[cell] = index

    chosen = np.full((TILE_SIZE, TILE_SIZE), -1, np.int32)
    for index in range(len(points)):
        point = points[index]
        cell = cell_of(point, resolution)
        is_candidate = point.kind == BARE_GROUND and _is_well_measured(point, points[best[cell]])
        if is_candidate and (chosen[cell] < 0 or point.z < ground[cell].z):
            ground[cell] = point
            chosen[cell] = index

    others = np.empty(len(points), points.dtype)
    count = 0
    for index in range(len(points)):
        point = points[index]
        cell = cell_of(point, resolution)
        if index == chosen[cell]:
            continue
        lowest = points[max(chosen[cell], 0)]
        if point.kind == BARE_GROUND and abs(point.z - lowest.z) < surface_tolerance(point, lowest):
            merge_points(ground[cell], point)
        else:
            others[count] = point
            count += 1
    return others[:count].copy()


@kernel
def _mark_amid_obstacles(points: Records, ground: Records, resolution: float) -> None:
    """Give the kind AMID_OBSTACLES to the ground that any obstacle among the `points` lies close to."""
    side = TILE_SIZE + 2 * _AMID_CELLS
    lowest = np.full(side * side, np.inf, np.float32)  # It is flat, and has a border around the tile.
    for point in points:
        if point.kind == OBSTACLE:
            row, column = cell_of(point, resolution)
            at = np.uint32((row + _AMID_CELLS) * side + column + _AMID_CELLS)
            lowest[at] = smaller(lowest[at], point.z)
    for spacing in (1, side):  # The minimum over a square is taken along the rows, and then along the columns.
        given = lowest.copy()
        for step in range(1, 2 * _AMID_CELLS + 1):
            shifted = given[step * spacing :]
            for index in range(len(shifted)):
                lowest[index] = unmasked(smaller(lowest[index], shifted[index]))
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if lowest[np.uint32(row * side + column)] < ground[row, column].z + _AMID_HEIGHT:
                ground[row, column].kind = AMID_OBSTACLES


@inlined
def _slope_towards(ground: Records, row: int, column: int, dy: int, dx: int) -> Any:
    """Return the slope to the first ground in one direction that is far enough for noise not to matter, or NaN."""
    point = ground[row, column]
    for step in range(_MIN_SLOPE_BASELINE, _MAX_SLOPE_BASELINE + 1):
        y = row + step * dy
        x = column + step * dx
        if 0 <= y < TILE_SIZE and 0 <= x < TILE_SIZE and not np.isnan(ground[y, x].z):
            other = ground[y, x]
            return (other.z - point.z) / (other.x - point.x if dx else other.y - point.y)
    return f32(np.nan)


@kernel
def _move_to_cell_centres(ground: Records, resolution: float) -> None:
    """Slide each ground point along the slope, from where its returns fell to the centre of its cell."""
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            point = ground[row, column]
            if point.kind != BARE_GROUND:
                continue
            x = (column + 0.5) * resolution
            y = (row + 0.5) * resolution
            slope_x = minmod(_slope_towards(ground, row, column, 0, 1), _slope_towards(ground, row, column, 0, -1))
            slope_y = minmod(_slope_towards(ground, row, column, 1, 0), _slope_towards(ground, row, column, -1, 0))
            point.z += slope_x * (x - point.x) + slope_y * (y - point.y)
            point.x = x if slope_x else point.x
            point.y = y if slope_y else point.y
