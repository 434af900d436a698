"""The miss half of the occupancy update: lowers the log-odds of voxels that a scan's rays passed through.

No ray is traced. Each voxel's centroid is projected into the scan's range image, which says how far that direction
is known to be free. This is the visibility test of Pomerleau and others (2014) and of Removert (Kim and Kim, 2020).
But a boom or a wire fits between two beams. So, as in NDT occupancy maps (Saarinen and others, 2013), it is a miss only
if a ray also passed through the very space that the thing takes up. A voxel whose log-odds are no longer positive
stays in its submap but is left out of the tiles, and is deleted when the submap retires.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.submap import EXTENT_STEP, MAX_LOG_ODDS, MIN_GROUND_SHARE, MISS_LOG_ODDS
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import BATCH, Floats, Table, mark_changed, slot_of, table_of, voxel_centroids
from terrain_recon.runtime.intrinsics import larger
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.range_image import FreeSpace, has_ray_near, ranges_towards
from terrain_recon.sensors.points.scan import Scan, ScanNoise

f32 = np.float32

_RAY_RADIUS = 0.005  # m. A ray that comes this near to a centroid would have hit even a wire.
_OFF_CENTRE = 0.05  # m by which a voxel's centroid may lie off the middle of a thin thing.
_MARGIN = 0.25  # m by which a ray must reach past a voxel,
_MARGIN_SIGMAS = 3.0  # and this many standard deviations of its range more.
_UNCLEARABLE_BASE = 0.35  # m. No ray passes under a thing's base, so this much beneath a freed voxel is freed too.
_WIDEST_GAP = 0.6  # m between two voxels of one thing, one above the other.
_THINNEST_BODY = 0.3  # m. A thing that is less tall, such as a boom, may hang on its own between two beams.
_EVERY_SCAN_WITHIN = 14.0  # m. Farther submaps hold most of the voxels and matter least, so they may skip scans.


def add_misses(pool: VoxelPool, scan: Scan, min_log_odds: int, scan_number: int = 0) -> None:
    """Give a miss to each voxel that the scan's rays passed through, down to `min_log_odds`.

    With a `scan_number`, a far submap is tested against only every n-th scan, where n grows with its distance.
    """
    if scan.free_space is not None:
        corners = pool.corners_from(scan.viewpoint)
        _add_misses(
            pool.voxels, pool.tables, pool.slabs, corners, pool.sizes, scan.free_space, scan.noise,
            scan.frame.model.max_range, min_log_odds, scan_number,
        )  # fmt: skip


def add_earlier_misses(
    pool: VoxelPool,
    scan: Scan,
    counts_before: NDArray[np.int64],
    earlier_viewpoint: NDArray[np.float64],
    earlier_free_space: FreeSpace,
    min_log_odds: int,
) -> None:
    """Give a miss to each voxel that `scan` has just made in space that an earlier scan saw to be free.

    Free space has no voxels to hold negative log-odds, so this is how a new voxel gets the misses of the past.
    `counts_before` is the result of `add_hits`.
    """
    corners = pool.corners_from(scan.viewpoint)
    offset = (scan.viewpoint - earlier_viewpoint).astype(np.float32)
    _add_misses_to_new(
        pool.voxels, pool.slabs, counts_before, corners, pool.sizes, offset, earlier_free_space, scan.noise,
        min_log_odds,
    )  # fmt: skip


@kernel
def _overshoot(
    xyz: Floats, count: int, offset: Floats, free: FreeSpace, noise: ScanNoise, reach: float, result: Floats
) -> None:
    """Fill `result` with how far the image's rays went past each position, beyond the margin. Positive is a miss.

    Adding `offset` to a position makes it relative to the image's viewpoint.
    """
    xs = xyz[0, :count]
    ys = xyz[1, :count]
    zs = xyz[2, :count]
    ranges_towards(free.ranges, free.first_row, xs, ys, zs, offset, 0.0, result)
    least_margin = f32(_MARGIN) + f32(_MARGIN_SIGMAS) * noise.range_sigma
    growth = f32(_MARGIN_SIGMAS) * noise.range_sigma_growth
    east = offset[0]
    north = offset[1]
    up = offset[2]
    squared_reach = f32(reach * reach)
    for index in range(count):
        x = xs[index]
        y = ys[index]
        z = zs[index]
        squared = (x + east) * (x + east) + (y + north) * (y + north) + (z + up) * (z + up)
        margin = least_margin + growth * larger(squared, x * x + y * y + z * z)
        result[index] = result[index] - np.sqrt(squared) - margin if squared < squared_reach else f32(0)


@inlined
def _only_grazes(xyz: Floats, index: int, overshoot: float, angle_sigma: np.float32) -> bool:
    """Return whether a ray ended so little beneath the ground at a position that an error of attitude explains it.

    A ray meets far ground at a shallow angle, so a few centimetres of height let it run on for metres.
    """
    squared_range = xyz[0, index] ** 2 + xyz[1, index] ** 2 + xyz[2, index] ** 2
    return bool(overshoot * abs(xyz[2, index]) < _MARGIN_SIGMAS * angle_sigma * squared_range)


@inlined
def _would_have_hit(voxel: Any, xyz: Floats, index: int, offset: Floats, free: FreeSpace) -> bool:
    """Return whether a ray went through the very space that the voxel's thing takes up, and not just close by.

    A boom is wide only when it is seen from the front, so a thing counts as little wider than it is tall. The ground is
    wide, so any ray counts for it.
    """
    up = max(f32(EXTENT_STEP / 2) * voxel.tallness - f32(_OFF_CENTRE), f32(_RAY_RADIUS))
    across = min(
        max(f32(EXTENT_STEP / 2) * voxel.width - f32(_OFF_CENTRE), f32(_RAY_RADIUS)), max(up, f32(_OFF_CENTRE))
    )
    x = xyz[0, index] + offset[0]
    y = xyz[1, index] + offset[1]
    z = xyz[2, index] + offset[2]
    return voxel.ground_share >= MIN_GROUND_SHARE or has_ray_near(free, x, y, z, across, up)


@lean_kernel
def _clear_beneath(voxels: Records, table: Table, key: Any, levels: int) -> None:
    """Make the voxels within so many levels beneath `key` free, stopping at the ground."""
    for step in range(1, levels + 1):
        index = table[slot_of(key - step, voxels, table)]
        if index >= 0 and voxels[index].ground_share >= MIN_GROUND_SHARE:
            return
        if index >= 0:
            voxels[index].log_odds = min(voxels[index].log_odds, -1)


@lean_kernel
def _doubt_above(voxels: Records, table: Table, key: Any, widest_gap: int) -> None:
    """Take the voxels that stand on a freed one just off the upper clamp of their log-odds.

    No ray returns from the sky, so none clears the head of a person who stood in an open field and left. Below the
    clamp, `map/compose/trails.py` drops it along with the legs. A thing that is still there is hit again.
    """
    empty_levels = 0
    while empty_levels <= widest_gap:
        key += 1
        index = table[slot_of(key, voxels, table)]
        if index < 0 or voxels[index].log_odds <= 0:
            empty_levels += 1
        elif EXTENT_STEP * voxels[index].tallness < _THINNEST_BODY:
            return
        else:
            empty_levels = 0
            voxels[index].log_odds = min(voxels[index].log_odds, MAX_LOG_ODDS - 1)


@kernel
def _add_misses(
    pool: Records,
    tables: Table,
    slabs: Records,
    corners: Floats,
    sizes: Floats,
    free: FreeSpace,
    noise: ScanNoise,
    reach: float,
    min_log_odds: int,
    scan_number: int,
) -> None:
    xyz = np.empty((3, BATCH), np.float32)
    overshoot = np.empty(BATCH, np.float32)
    no_offset = np.zeros(3, np.float32)
    side = TILE_SIZE * sizes[0]
    unclearable_levels = int(_UNCLEARABLE_BASE / sizes[1])
    widest_gap = int(_WIDEST_GAP / sizes[1])
    for at in range(len(slabs)):
        slab = slabs[at]
        corner = corners[at]
        distance = np.hypot(corner[0] + side / 2, corner[1] + side / 2)
        period = 1 + int(distance / _EVERY_SCAN_WITHIN)
        if distance > reach + side or (scan_number and (scan_number + slab.phase) % period):
            continue
        voxels = pool[slab.start : slab.start + slab.count]
        for first in range(0, len(voxels), BATCH):
            batch = voxels[first : first + BATCH]
            voxel_centroids(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            _overshoot(xyz, len(batch), no_offset, free, noise, reach, overshoot)
            for index in range(len(batch)):
                if overshoot[index] > 0 and batch[index].log_odds > min_log_odds:
                    voxel = batch[index]
                    is_ground = voxel.ground_share >= MIN_GROUND_SHARE
                    if is_ground and _only_grazes(xyz, index, overshoot[index], noise.angle_sigma):
                        continue
                    if not _would_have_hit(voxel, xyz, index, no_offset, free):
                        continue
                    before = voxel.log_odds
                    voxel.log_odds = max(before - MISS_LOG_ODDS, min_log_odds)
                    became_free = voxel.log_odds <= 0 < before
                    mark_changed(slab, became_free)
                    if became_free:
                        table = table_of(tables, slab)
                        _clear_beneath(voxels, table, np.int64(voxel.key), unclearable_levels)
                        if not is_ground:
                            _doubt_above(voxels, table, np.int64(voxel.key), widest_gap)


@kernel
def _add_misses_to_new(
    pool: Records,
    slabs: Records,
    counts_before: NDArray[np.int64],
    corners: Floats,
    sizes: Floats,
    offset: Floats,
    free: FreeSpace,
    noise: ScanNoise,
    min_log_odds: int,
) -> None:
    xyz = np.empty((3, BATCH), np.float32)
    overshoot = np.empty(BATCH, np.float32)
    for at in range(len(slabs)):
        new = pool[slabs[at].start + counts_before[at] : slabs[at].start + slabs[at].count]
        for first in range(0, len(new), BATCH):
            batch = new[first : first + BATCH]
            voxel_centroids(batch, corners[at], sizes, xyz[0], xyz[1], xyz[2])
            _overshoot(xyz, len(batch), offset, free, noise, np.inf, overshoot)
            for index in range(len(batch)):
                if overshoot[index] > 0 and _would_have_hit(batch[index], xyz, index, offset, free):
                    batch[index].log_odds = max(batch[index].log_odds - MISS_LOG_ODDS, min_log_odds)
