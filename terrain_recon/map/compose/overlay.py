"""Moves the elevation grids of several submaps onto one tile, and combines them.

Where two passes agree on the ground, they are averaged. Where they disagree, the later one wins if it came close
enough: an older obstacle goes where it saw bare ground, and older ground goes where its rays found none. If the stamps
cannot tell which pass is the later, all obstacles and holes of both stay.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SIZE
from terrain_recon.map.channels import Records, extra_channels
from terrain_recon.map.compose.elevation import (
    HEIGHT_MAP,
    LEVEL_SEPARATION,
    ElevationGrid,
    Grid,
    cell_of,
    merge_points,
    minmod,
    no_ground,
    surface_tolerance,
)
from terrain_recon.map.compose.overhangs import obstacle_tops
from terrain_recon.map.sighting import Sighting
from terrain_recon.map.submap import copy_records, voxel_height
from terrain_recon.runtime.jit import inlined, kernel

Matrix = NDArray[np.float64]  # A (3, 4) rigid transform from a grid's corner to a tile's. Its z is an altitude.

LOWEST_OBSTACLE = 0.15  # m above the ground.
_CLOSE_VIEW_SIGMA = 0.025  # m. A pass with a larger sigma came no nearer than 10 m, and may have missed a thin thing.
_OBSTACLE_MARGIN = 0.3  # m. An older obstacle stays if the later pass saw one this near to it.
_BOUND_ERROR = 0.05  # m by which ground may lie above an upper bound, for errors of the two poses.
_IDENTITY = np.eye(3, 4).tolist()


def overlay(grids: Iterable[tuple[ElevationGrid, Matrix]], resolution: float) -> ElevationGrid | None:
    """Combine grids, each with its transform onto the tile, in order of their stamps. With none, return None."""
    result = None
    earlier: list[Sighting] = []
    for grid, matrix in sorted(grids, key=lambda pair: pair[0].seen.stamp if pair[0].seen else 0):
        if matrix.tolist() != _IDENTITY:
            grid = _transformed(grid, matrix, resolution)
        is_later = grid.seen is None or all(grid.seen.follows(each) for each in earlier)
        result = grid if result is None else _combined(result, grid, is_later, resolution)
        earlier += [grid.seen] if grid.seen else []
    if result and earlier:
        # The result stands for all that time, so no pass within it can overrule it, or be overruled by it.
        result = result._replace(seen=earlier[-1]._replace(drive_start=min(each.drive_start for each in earlier)))
    return result


def _transformed(grid: ElevationGrid, matrix: Matrix, resolution: float) -> ElevationGrid:
    """Return the part of a grid that the transform puts on the tile."""
    side = TILE_SIZE * resolution
    inverse = np.linalg.inv(matrix[:2, :2])

    def resampled(ground: Records) -> Records:
        result = copy_records(no_ground(ground.dtype))
        _resample(ground, matrix, inverse, grid.ground_altitude, resolution, result)
        return result

    upper_bounds = None
    if grid.upper_bounds is not None:
        as_ground = copy_records(no_ground(grid.ground.dtype))
        as_ground["z"] = grid.upper_bounds
        upper_bounds = resampled(as_ground)["z"].copy()
    altitude = float(matrix[2] @ (side / 2, side / 2, grid.ground_altitude, 1))
    points = _transform_points(grid.points, matrix, side)
    return ElevationGrid(resampled(grid.ground), points, altitude, grid.seen, upper_bounds)


def _combined(earlier: ElevationGrid, later: ElevationGrid, is_later: bool, resolution: float) -> ElevationGrid:
    """Return one grid from two that lie on the same tile. Unless the second surely `is_later`, it erases nothing."""
    extras = extra_channels(earlier.ground.dtype, later.ground.dtype)
    earlier = earlier.with_channels(extras)
    later = later.with_channels(extras)
    ground = _without_disproved(earlier.ground, later.upper_bounds)
    later_ground = later.ground if is_later else _without_disproved(later.ground, earlier.upper_bounds)
    step = voxel_height(resolution)
    points = _add_later(ground, earlier.points, later_ground, later.points, is_later, resolution, step)
    bounds = [grid.upper_bounds for grid in (earlier, later) if grid.upper_bounds is not None]
    altitude = min(earlier.ground_altitude, later.ground_altitude)
    return ElevationGrid(ground, points, altitude, later.seen, np.fmin.reduce(bounds) if bounds else None)


def _without_disproved(ground: Records, upper_bounds: Grid | None) -> Records:
    """Return a copy of the ground without the cells that lie above another pass's bounds, on the same level."""
    ground = copy_records(ground)
    if upper_bounds is not None:
        excess = ground["z"] - upper_bounds
        ground["z"][(excess > _BOUND_ERROR) & (excess < LEVEL_SEPARATION)] = np.nan
    return ground


@kernel
def _resample(
    ground: Records, matrix: Matrix, inverse: NDArray[Any], altitude: float, resolution: float, result: Records
) -> None:
    """Fill `result` by inverse warping: each of its cells looks up its place in `ground`, which leaves no holes."""
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            east = (column + 0.5) * resolution - matrix[0, 3] - matrix[0, 2] * altitude
            north = (row + 0.5) * resolution - matrix[1, 3] - matrix[1, 2] * altitude
            x = inverse[0, 0] * east + inverse[0, 1] * north
            y = inverse[1, 0] * east + inverse[1, 1] * north
            u = x / resolution
            v = y / resolution
            # Reading a little past the edge closes the seam between two submaps that moved apart.
            if not (-0.25 < u < TILE_SIZE + 0.25 and -0.25 < v < TILE_SIZE + 0.25):
                continue
            r = min(int(v), TILE_MASK)
            c = min(int(u), TILE_MASK)
            z = ground[r, c].z
            if np.isnan(z):
                continue
            for dr, dc, offset in ((0, 1, u - c - 0.5), (1, 0, v - r - 0.5)):
                ahead = ground[min(r + dr, TILE_MASK), min(c + dc, TILE_MASK)].z - ground[r, c].z
                behind = ground[r, c].z - ground[max(r - dr, 0), max(c - dc, 0)].z
                z += offset * minmod(ahead, behind)
            result[row, column] = ground[r, c]
            cell = result[row, column]
            cell.x = (column + 0.5) * resolution
            cell.y = (row + 0.5) * resolution
            cell.z = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]


@kernel
def _transform_points(points: Records, matrix: Matrix, side: float) -> Records:
    """Return the transformed points that land on a tile whose sides are this long."""
    result = np.empty(len(points), points.dtype)
    count = 0
    for point in points:
        x = matrix[0, 0] * point.x + matrix[0, 1] * point.y + matrix[0, 2] * point.z + matrix[0, 3]
        y = matrix[1, 0] * point.x + matrix[1, 1] * point.y + matrix[1, 2] * point.z + matrix[1, 3]
        if 0 <= x < side and 0 <= y < side:
            result[count] = point
            result[count].x = x
            result[count].y = y
            result[count].z = matrix[2, 0] * point.x + matrix[2, 1] * point.y + matrix[2, 2] * point.z + matrix[2, 3]
            count += 1
    return result[:count].copy()


@inlined
def _voxel_id(point: Any, row: int, column: int, step: float) -> Any:
    return (np.int64(np.floor(point.z / step)) * TILE_SIZE + row) * TILE_SIZE + column


@kernel
def _add_later(
    ground: Records,
    points: Records,
    later_ground: Records,
    later_points: Records,
    is_later: bool,
    resolution: float,
    step: float,
) -> Records:
    """Update `ground` with a later pass, and return the other points of both passes."""
    result = np.empty(len(points) + len(later_points) + TILE_SIZE**2, points.dtype)
    count = 0

    # First the ground. `bare` gets the later pass's ground wherever that pass saw it well.
    bare = np.full((TILE_SIZE, TILE_SIZE), np.nan, np.float32)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            old = ground[row, column]
            new = later_ground[row, column]
            if np.isnan(new.z):
                continue
            overrules = new.sigma <= max(_CLOSE_VIEW_SIGMA, old.sigma)
            are_levels = abs(new.z - old.z) > LEVEL_SEPARATION and new.kind != HEIGHT_MAP
            if are_levels or (not is_later and abs(new.z - old.z) > LOWEST_OBSTACLE + surface_tolerance(old, new)):
                # Both stay. The lower one is the ground, and the upper one is kept as a point.
                result[count] = new if new.z > old.z else old
                count += 1
                overrules = new.z < old.z
            elif abs(new.z - old.z) < surface_tolerance(old, new):
                merge_points(old, new)
            if not abs(new.z - old.z) < surface_tolerance(old, new) and (overrules or np.isnan(old.z)):
                ground[row, column] = new
            if overrules and is_later:
                bare[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = new.z

    # All the later points are kept. Around those that are obstacles, the ground is not bare.
    later_heights = bare.copy()
    reach = max(round(_OBSTACLE_MARGIN / resolution), 1)
    later_voxels = {np.int64(-1)}  # The dummy entry tells numba the set's type.
    for point in later_points:
        row, column = cell_of(point, resolution)
        rise = point.z - later_heights[row, column]
        if not (rise < LOWEST_OBSTACLE or rise > LEVEL_SEPARATION):
            bare[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = np.nan
        later_voxels.add(_voxel_id(point, row, column, step))
        result[count] = point
        count += 1

    # An earlier point is kept unless it stood on ground that is now bare, or a later point replaces it.
    gone_up_to = obstacle_tops(points, bare, resolution, LEVEL_SEPARATION)
    for point in points:
        row, column = cell_of(point, resolution)
        is_gone = bare[row, column] - LOWEST_OBSTACLE < point.z <= gone_up_to[row, column]
        if not is_gone and _voxel_id(point, row, column, step) not in later_voxels:
            result[count] = point
            count += 1
    return result[:count].copy()
