"""Where the vehicle has just driven, nothing stood. Sparse scans often cannot prove that of a passer-by's returns."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.submap import GROUND_VOTE, Records
from terrain_recon.mapping.clearing import SEEN_THROUGH
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import BATCH, Floats, place_voxels
from terrain_recon.runtime.jit import inlined, kernel

_STEP, _LEAP = 0.5, 5.0  # m between the places that are kept; after a leap the way between is not known
_PLACES = 40
_OVER_THE_GROUND = 0.15  # m; what passed for ground and is lower is spared
_GROUND_ERROR = 0.3  # m; a sparse scan knows the ground beneath the vehicle no better


class Track:
    """It counts as one scan that saw through, so what was seen well outlasts a footprint that is set too large."""

    def __init__(self, vehicle: VehicleSettings, resolution: float) -> None:
        self.places: deque[list[float]] = deque(maxlen=_PLACES)  # on the ground, in the local frame
        _, _, right, left = vehicle.footprint
        self._shape = np.array((min(-right, left) + 1.5 * resolution, _OVER_THE_GROUND, vehicle.height), np.float32)

    def advance(self, place: list[float], pool: VoxelPool) -> None:
        """Weaken what the vehicle has driven through since the last place."""
        moved = math.dist(place[:2], self.places[-1][:2]) if self.places else math.inf
        if moved > _LEAP:
            self.places.clear()
        if moved > _STEP:
            self.places.append(place)
            self._weaken(list(self.places)[-2:], pool, None)

    def doubt(self, pool: VoxelPool, counts_before: NDArray[np.int64]) -> None:
        """Weaken the voxels that a scan has just made on the track, as a follower's are."""
        self._weaken(list(self.places), pool, counts_before)

    def _weaken(self, places: list[list[float]], pool: VoxelPool, counts: NDArray[np.int64] | None) -> None:
        if len(places) > 1:
            origin = np.array(places[-1])
            corners, way = pool.corners_from(origin), (places - origin).astype(np.float32)
            firsts = np.zeros(len(corners), np.int64) if counts is None else counts
            _weaken_along(pool.voxels, pool.extents, firsts, corners, pool.sizes, way, self._shape)


@inlined
def _is_swept(x: float, y: float, z: float, way: Floats, leg: int, shape: Floats, lowest: float) -> bool:
    east, north = way[leg + 1, 0] - way[leg, 0], way[leg + 1, 1] - way[leg, 1]
    x, y = x - way[leg, 0], y - way[leg, 1]
    along = min(max((x * east + y * north) / (east * east + north * north), 0.0), 1.0)
    rise = z - way[leg, 2] - along * (way[leg + 1, 2] - way[leg, 2])
    return bool((x - along * east) ** 2 + (y - along * north) ** 2 < shape[0] ** 2 and lowest < rise < shape[2])


@kernel
def _weaken_along(
    pool: Records,
    extents: Records,
    firsts: NDArray[np.int64],
    corners: Floats,
    sizes: Floats,
    way: Floats,
    shape: Floats,
) -> None:
    """`shape` is the half width of what was swept, and its lower and upper edge over the ground."""
    xyz, legs, half = np.empty((3, BATCH), np.float32), np.empty(len(way), np.int64), TILE_SIZE * sizes[0] / 2
    for at in range(len(extents)):
        extent, corner, count = extents[at], corners[at], 0
        for leg in range(len(way) - 1):
            reach = half + shape[0] + abs(way[leg + 1, 0] - way[leg, 0]) + abs(way[leg + 1, 1] - way[leg, 1])
            legs[count] = leg
            count += max(abs(corner[0] + half - way[leg, 0]), abs(corner[1] + half - way[leg, 1])) < reach
        for first in range(firsts[at], extent.count if count else 0, BATCH):
            batch = pool[extent.start + first : extent.start + min(first + BATCH, extent.count)]
            place_voxels(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            for index in range(len(batch)):
                lowest = shape[1] if batch[index].vote >= GROUND_VOTE else -_GROUND_ERROR
                for near in range(count if batch[index].evidence > 0 else 0):
                    if _is_swept(xyz[0, index], xyz[1, index], xyz[2, index], way, legs[near], shape, lowest):
                        batch[index].evidence -= SEEN_THROUGH
                        extent.changes = max(extent.changes, 0) + (batch[index].evidence <= 0)
                        break
