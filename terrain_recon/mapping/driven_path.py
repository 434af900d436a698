"""Gives a miss to the voxels that the vehicle has just driven through, since nothing can have stood there.

Sparse scans often cannot clear the returns of a passer-by in any other way. Driving through counts as only one miss,
so a voxel that was seen well outlasts a footprint that is set too large.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.submap import MIN_GROUND_SHARE, MISS_LOG_ODDS
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import BATCH, Floats, voxel_centroids
from terrain_recon.runtime.jit import inlined, kernel

Path = list[list[float]]  # Recent positions of the vehicle on the ground, in the local frame, oldest first.

_SPACING = 0.5  # m between the positions that are kept.
_JUMP = 5.0  # m. The way between two positions that are farther apart is not known.
_MAX_POSITIONS = 40
_GROUND_ERROR = 0.3  # m. A sparse scan knows the altitude of the ground beneath the vehicle no better than this.


def extend_path(path: Path, position: list[float]) -> bool:
    """Add a position to the path if the vehicle has moved far enough, and return whether it has."""
    moved = math.dist(position[:2], path[-1][:2]) if path else math.inf
    if moved > _JUMP:
        path.clear()
    if moved > _SPACING:
        path.append(position)
        del path[:-_MAX_POSITIONS]
    return moved > _SPACING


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
    swept = np.array((min(-right, left) + 1.5 * pool.resolution, _GROUND_ERROR, vehicle.height), np.float32)
    positions = (np.array(path) - origin).astype(np.float32)
    _add_misses(pool.voxels, pool.extents, firsts, corners, pool.sizes, positions, swept)


@inlined
def _is_swept(x: float, y: float, z: float, path: Floats, leg: int, swept: Floats, lowest: float) -> bool:
    """Return whether a position lies in the volume that the vehicle swept on one leg of the path."""
    east = path[leg + 1, 0] - path[leg, 0]
    north = path[leg + 1, 1] - path[leg, 1]
    dx = x - path[leg, 0]
    dy = y - path[leg, 1]
    along = min(max((dx * east + dy * north) / (east * east + north * north), 0.0), 1.0)
    rise = z - path[leg, 2] - along * (path[leg + 1, 2] - path[leg, 2])
    return bool((dx - along * east) ** 2 + (dy - along * north) ** 2 < swept[0] ** 2 and lowest < rise < swept[2])


@kernel
def _add_misses(
    pool: Records,
    extents: Records,
    firsts: NDArray[np.int64],
    corners: Floats,
    sizes: Floats,
    path: Floats,
    swept: Floats,
) -> None:
    """Test each extent's voxels from `firsts` on. `swept` is a half width, the ground's error, and a height."""
    xyz = np.empty((3, BATCH), np.float32)
    near_legs = np.empty(len(path), np.int64)
    half = TILE_SIZE * sizes[0] / 2
    for at in range(len(extents)):
        extent = extents[at]
        corner = corners[at]
        count = 0
        for leg in range(len(path) - 1):
            reach = half + swept[0] + abs(path[leg + 1, 0] - path[leg, 0]) + abs(path[leg + 1, 1] - path[leg, 1])
            near_legs[count] = leg
            count += max(abs(corner[0] + half - path[leg, 0]), abs(corner[1] + half - path[leg, 1])) < reach
        if not count:
            continue
        for first in range(firsts[at], extent.count, BATCH):
            batch = pool[extent.start + first : extent.start + min(first + BATCH, extent.count)]
            voxel_centroids(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            for index in range(len(batch)):
                voxel = batch[index]
                if voxel.log_odds <= 0:
                    continue
                lowest = swept[1] if voxel.ground_share >= MIN_GROUND_SHARE else -swept[1]
                for near in range(count):
                    if _is_swept(xyz[0, index], xyz[1, index], xyz[2, index], path, near_legs[near], swept, lowest):
                        voxel.log_odds -= MISS_LOG_ODDS
                        extent.changes = max(extent.changes, 0) + (voxel.log_odds <= 0)
                        break
