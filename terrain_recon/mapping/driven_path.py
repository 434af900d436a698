"""Gives a miss to the voxels that the vehicle has just driven through, since nothing can have stood there.

Sparse scans often cannot clear the returns of a passer-by in any other way. Driving through counts as only one miss,
so a voxel that was seen well outlasts a footprint that is set too large.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.submap import MIN_GROUND_SHARE, MISS_LOG_ODDS
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import BATCH, Floats, mark_changed, voxel_centroids
from terrain_recon.runtime.jit import inlined, kernel

Path = list[list[float]]  # Recent positions of the vehicle on the ground, in the local frame, oldest first.

_SPACING = 0.5  # m between the positions that are kept.
_JUMP = 5.0  # m. The way between two positions that are farther apart is not known.
_MAX_POSITIONS = 40
_GROUND_REACH = 0.6  # m. The ground beneath the vehicle is sought this far from where it is expected.
_GROUND_ERROR = 0.3  # m. An obstacle's returns may lie this far beneath the path, as on a slope.


class _Vehicle(NamedTuple):
    half_width: float  # m
    height: float  # m
    max_step: float  # m
    max_gradient: float


def has_moved_on(path: Path, x: float, y: float) -> bool:
    """Return whether a place is far enough from the end of the path to be added to it."""
    return not path or math.dist((x, y), path[-1][:2]) > _SPACING


def extend_path(path: Path, position: list[float]) -> None:
    """Add a position to the path, which begins anew after a jump."""
    if path and math.dist(position[:2], path[-1][:2]) > _JUMP:
        path.clear()
    path.append(position)
    del path[:-_MAX_POSITIONS]


def mapped_ground_near(pool: VoxelPool, position: list[float]) -> float | None:
    """Return the median altitude of the ground's voxels around a position, or None if there are none."""
    corners = pool.corners_from(np.array(position))
    heights = _ground_near_origin(pool.voxels, pool.slabs, corners, pool.sizes)
    return position[2] + statistics.median(heights) if heights else None


def add_misses_along(
    pool: VoxelPool,
    path: Sequence[list[float]],
    vehicle: VehicleSettings,
    counts_before: NDArray[np.int64] | None = None,
) -> None:
    """Give a miss to the occupied voxels that the vehicle swept on this path.

    With the `counts_before` that `add_hits` returned, only the voxels that it made are tested.
    """
    if len(path) < 2:
        return
    origin = np.array(path[-1])
    corners = pool.corners_from(origin)
    firsts = np.zeros(len(corners), np.int64) if counts_before is None else counts_before
    _, _, right, left = vehicle.footprint
    half_width = min(-right, left) + 1.5 * pool.resolution
    gradient = math.tan(math.radians(vehicle.max_slope))
    swept = _Vehicle(half_width, float(vehicle.height), float(vehicle.max_step), gradient)
    positions = (np.array(path) - origin).astype(np.float32)
    _add_misses(pool.voxels, pool.slabs, firsts, corners, pool.sizes, positions, swept)


@kernel
def _ground_near_origin(pool: Records, slabs: Records, corners: Floats, sizes: Floats) -> list[float]:
    """Return the heights of the occupied ground voxels within _GROUND_REACH of the place that `corners` count from."""
    heights = []
    xyz = np.empty((3, BATCH), np.float32)
    half = TILE_SIZE * sizes[0] / 2
    for at in range(len(slabs)):
        if max(abs(corners[at, 0] + half), abs(corners[at, 1] + half)) > half + _GROUND_REACH:
            continue
        voxels = pool[slabs[at].start : slabs[at].start + slabs[at].count]
        for first in range(0, len(voxels), BATCH):
            batch = voxels[first : first + BATCH]
            voxel_centroids(batch, corners[at], sizes, xyz[0], xyz[1], xyz[2])
            for index in range(len(batch)):
                is_near = max(abs(xyz[0, index]), abs(xyz[1, index]), abs(xyz[2, index])) < _GROUND_REACH
                if is_near and batch[index].log_odds > 0 and batch[index].ground_share >= MIN_GROUND_SHARE:
                    heights.append(float(np.float64(xyz[2, index])))
    return heights


@inlined
def _is_swept(voxel: Any, x: float, y: float, z: float, path: Floats, leg: int, vehicle: _Vehicle) -> bool:
    """Return whether a voxel at this position lies in the volume that the vehicle swept on one leg of the path.

    What was labelled as ground is spared as far up as the vehicle could have driven over it, as a step or a slope.
    """
    east = path[leg + 1, 0] - path[leg, 0]
    north = path[leg + 1, 1] - path[leg, 1]
    dx = x - path[leg, 0]
    dy = y - path[leg, 1]
    along = min(max((dx * east + dy * north) / (east * east + north * north), 0.0), 1.0)
    rise = z - path[leg, 2] - along * (path[leg + 1, 2] - path[leg, 2])
    aside = math.sqrt((dx - along * east) ** 2 + (dy - along * north) ** 2)
    is_ground = voxel.ground_share >= MIN_GROUND_SHARE
    lowest = max(vehicle.max_step, vehicle.max_gradient * aside) if is_ground else -_GROUND_ERROR
    return bool(aside < vehicle.half_width and lowest < rise < vehicle.height)


@kernel
def _add_misses(
    pool: Records,
    slabs: Records,
    firsts: NDArray[np.int64],
    corners: Floats,
    sizes: Floats,
    path: Floats,
    vehicle: _Vehicle,
) -> None:
    """Test each slab's voxels from `firsts` on."""
    xyz = np.empty((3, BATCH), np.float32)
    near_legs = np.empty(len(path), np.int64)
    half = TILE_SIZE * sizes[0] / 2
    for at in range(len(slabs)):
        slab = slabs[at]
        corner = corners[at]
        count = 0
        for leg in range(len(path) - 1):
            length = abs(path[leg + 1, 0] - path[leg, 0]) + abs(path[leg + 1, 1] - path[leg, 1])
            reach = half + vehicle.half_width + length
            near_legs[count] = leg
            count += max(abs(corner[0] + half - path[leg, 0]), abs(corner[1] + half - path[leg, 1])) < reach
        if not count:
            continue
        for first in range(firsts[at], slab.count, BATCH):
            batch = pool[slab.start + first : slab.start + min(first + BATCH, slab.count)]
            voxel_centroids(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            for index in range(len(batch)):
                voxel = batch[index]
                if voxel.log_odds <= 0:
                    continue
                for near in range(count):
                    if _is_swept(voxel, xyz[0, index], xyz[1, index], xyz[2, index], path, near_legs[near], vehicle):
                        voxel.log_odds -= MISS_LOG_ODDS
                        mark_changed(slab, voxel.log_odds <= 0)
                        break
