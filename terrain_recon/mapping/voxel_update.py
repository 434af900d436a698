"""The hit half of the occupancy update: adds a scan's returns to the voxels that they fall in.

All the returns of one scan in one voxel make one measurement. It raises the voxel's log-odds by one hit, and is
averaged into its centroid, its share of ground returns and its channels. Returns that were labelled as reflections
lower the log-odds instead, so that they outvote the few that passed for ground. `clearing` has the misses.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE
from terrain_recon.map.channel_kernels import fuse_channels, gather_channels, move_towards
from terrain_recon.map.channels import MAX_RETURNS_COUNTED, ExtraChannel, Records, all_channels
from terrain_recon.map.submap import (
    HIT_LOG_ODDS,
    LEVEL_BITS,
    LEVEL_MASK,
    MAX_LOG_ODDS,
    SIGMAS,
    SIGMAS_AN_OCTAVE,
    WEIGHT_UNIT,
    ZERO_LEVEL,
)
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import Floats, Table, first_slot, mark_changed, slot_of, table_of
from terrain_recon.runtime.intrinsics import AHEAD, larger, prefetch, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.labels import NON_GROUND, REFLECTION, UNUSED
from terrain_recon.sensors.points.scan import Scan, ScanNoise

f32 = np.float32
Bytes = NDArray[np.uint8]
Keys = NDArray[np.uint32]

_MIN_SIGMA = 0.01  # m. No surface is flatter than this within a cell.
_MAX_WEIGHT = 32 * WEIGHT_UNIT  # With this cap, a voxel can still follow slow change.
# The weight of a measurement whose sigma is so many steps above the best one's. It goes by the cube of sigma, not by
# its square, because far views share their errors.
_WEIGHTS = (2.0 ** (-3 * np.arange(256) / SIGMAS_AN_OCTAVE)).astype(np.float32)


def add_hits(pool: VoxelPool, scan: Scan) -> NDArray[np.int64]:
    """Add the scan's returns to the active submaps, which are made if need be.

    Returns how many voxels each slab of the pool had before. The new ones follow those.
    """
    side = TILE_SIZE * pool.resolution
    x, y, _ = scan.viewpoint.tolist()
    radius = math.ceil(scan.frame.model.max_range / side) + 1
    west = math.floor(x / side) - radius
    south = math.floor(y / side) - radius
    tiles = 2 * radius + 1
    order, starts = _sort_by_tile(scan.xyz, scan.labels, x - west * side, y - south * side, side, tiles)
    used = np.flatnonzero(starts[1:] > starts[:-1])
    spans = np.column_stack([starts[used], starts[used + 1]])
    keys = [(west + tile % tiles, south + tile // tiles) for tile in used.tolist()]

    pool.add_channels(channel for channel in scan.channels if isinstance(channel, ExtraChannel))
    hit = pool.make_room(keys, spans[:, 1] - spans[:, 0], scan.ground_altitude)
    corners = pool.corners_from(scan.viewpoint)
    counts_before = pool.slabs["count"].copy()
    channels = all_channels(pool.voxels.dtype)
    measurements = tuple(scan.channels.get(channel, channel.no_measurements) for channel in channels)
    _add_returns(
        pool.voxels, pool.tables, pool.slabs, corners, pool.sizes, hit, spans, order,
        scan.xyz, scan.labels, scan.extents, measurements, scan.noise, _no_sums(pool.voxels.dtype),
    )  # fmt: skip
    return counts_before


@functools.cache
def _no_sums(voxel_type: np.dtype[Any]) -> Records:
    """Return one empty record of the type in which a scan's returns in one voxel are summed."""
    geometry = [(name, "f4") for name in ("count", "x", "y", "z", "ground_count", "reflections", "width", "tallness")]
    channels = [field for channel in all_channels(voxel_type) for field in channel.sum_fields]
    return np.zeros(1, np.dtype(geometry + channels, align=True))


@kernel
def _sort_by_tile(xyz: Floats, labels: Bytes, x: float, y: float, side: float, tiles: int) -> tuple[Table, Table]:
    """Return the indices of the points to be mapped in order of their tiles, and where each tile's points begin.

    This is a counting sort. The viewpoint lies at (x, y) in a square of `tiles` by `tiles`.
    """
    tile_of = np.empty(len(labels), np.int32)
    starts = np.zeros(tiles * tiles + 2, np.int32)
    for point in range(len(labels)):
        is_mapped = labels[point] != UNUSED
        column = np.int32((xyz[0, point] + f32(x)) / f32(side) if is_mapped else f32(0))
        row = np.int32((xyz[1, point] + f32(y)) / f32(side) if is_mapped else f32(0))
        tile_of[point] = row * tiles + column if is_mapped else tiles * tiles
    for tile in tile_of:
        starts[tile + 1] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    order = np.empty(len(labels), np.int32)
    ends = starts.copy()
    for point in range(len(labels)):
        at = np.uint32(tile_of[point])
        order[np.uint32(ends[at])] = point
        ends[at] += 1
    return order, starts[:-1]


@kernel
def _add_returns(
    pool: Records,
    tables: Table,
    slabs: Records,
    corners: Floats,
    sizes: Floats,
    hit: NDArray[np.int64],
    spans: Table,
    order: Table,
    xyz: Floats,
    labels: Bytes,
    thing_extents: Bytes,
    measurements: tuple[Any, ...],
    noise: ScanNoise,
    no_sums: Records,
) -> None:
    """Update each slab that was `hit`. Its row of `spans` says where its points begin and end in `order`."""
    most_points = 0
    most_voxels = 0
    for at in range(len(hit)):
        most_points = max(most_points, spans[at, 1] - spans[at, 0])
        most_voxels = max(most_voxels, slabs[hit[at]].size)
    keys = np.zeros(most_points + 2 * AHEAD, np.uint32)
    offsets = np.empty((most_points, 3), np.float32)
    rows = np.full(most_voxels, -1, np.int32)
    indices = np.empty(most_points, np.uint32)
    sums = np.empty(most_points, no_sums.dtype)
    no_voxel = np.zeros(1, pool.dtype)
    for at in range(len(hit)):
        slab = slabs[hit[at]]
        corner = corners[hit[at]]
        points = order[spans[at, 0] : spans[at, 1]]
        voxels = pool[slab.start : slab.start + slab.size]
        _find_keys(points, xyz, corner, sizes, keys, offsets)
        slab.count = _find_voxels(keys, len(points), voxels, slab.count, table_of(tables, slab), no_voxel)
        count = _sum_by_voxel(points, keys, offsets, labels, thing_extents, measurements, rows, indices, sums, no_sums)
        flipped = _update_voxels(voxels, corner, sizes, indices[:count], sums, noise)
        mark_changed(slab, flipped)


@lean_kernel
def _find_keys(points: Table, xyz: Floats, corner: Floats, sizes: Floats, keys: Keys, offsets: Floats) -> None:
    """Fill in the key of each point's voxel, and the point's position within that voxel, from 0 to 1."""
    per_width = f32(1) / sizes[0]
    per_height = f32(1) / sizes[1]
    edge = f32(TILE_SIZE - 1e-3)
    west = corner[0]
    south = corner[1]
    base = corner[2]
    for index in range(len(points)):
        point = np.uint32(points[index])
        x = smaller(larger((xyz[0, point] - west) * per_width, f32(0)), edge)
        y = smaller(larger((xyz[1, point] - south) * per_width, f32(0)), edge)
        z = (xyz[2, point] - base) * per_height
        column = np.floor(x)
        row = np.floor(y)
        level = np.floor(z)
        cell = np.int32(row) << TILE_SHIFT | np.int32(column)
        keys[index] = cell << LEVEL_BITS | (np.int32(level) + ZERO_LEVEL) & LEVEL_MASK
        offsets[index, 0] = x - column
        offsets[index, 1] = y - row
        offsets[index, 2] = z - level


@lean_kernel
def _find_voxels(keys: Keys, points: int, voxels: Records, count: int, table: Table, no_voxel: Records) -> int:
    """Replace each key by the index of its voxel, which is made if need be. Returns the new count of voxels."""
    for index in range(points):
        prefetch(table, first_slot(keys[index + 2 * AHEAD], table))
        prefetch(voxels, table[first_slot(keys[index + AHEAD], table)])
        slot = slot_of(keys[index], voxels, table)
        if table[slot] < 0:
            table[slot] = count
            voxels[count] = no_voxel[0]
            voxels[count].key = keys[index]
            voxels[count].sigma = 255
            count += 1
        keys[index] = table[slot]
    return count


@lean_kernel
def _sum_by_voxel(
    points: Table,
    voxel_of: Keys,
    offsets: Floats,
    labels: Bytes,
    thing_extents: Bytes,
    measurements: tuple[Any, ...],
    rows: Table,
    indices: Keys,
    sums: Records,
    no_sums: Records,
) -> int:
    """Fill a row of `indices` and of `sums` for each voxel that was hit, and return the number of rows.

    `rows` is scratch space that gives each voxel's row. It holds -1 before and after.
    """
    count = 0
    for index in range(len(points)):
        point = np.uint32(points[index])
        voxel = voxel_of[index]
        # The next row is always emptied. That spares an unpredictable branch on whether the voxel has a row yet.
        sums[np.uint32(count)] = no_sums[0]
        known = rows[voxel]
        row = np.uint32(count if known < 0 else known)
        rows[voxel] = row
        indices[row] = voxel
        count += known < 0
        total = sums[row]
        total.count += f32(1)
        total.x += offsets[index, 0]
        total.y += offsets[index, 1]
        total.z += offsets[index, 2]
        total.ground_count += f32(labels[point] != NON_GROUND)
        total.reflections += f32(labels[point] == REFLECTION)
        total.width += f32(thing_extents[point, 0])
        total.tallness += f32(thing_extents[point, 1])
        gather_channels(total, measurements, point)
    for index in range(count):
        rows[indices[index]] = -1
    return count


@inlined
def _sigma_index(variance: Any) -> int:
    """Return the index into SIGMAS of a variance's square root. A float's bits are near enough to its logarithm."""
    octaves = f32(f32(variance * f32(1 / SIGMAS[0] ** 2)).view(np.int32)) * f32(2**-24) - f32(63.5)
    return min(int(octaves * f32(SIGMAS_AN_OCTAVE) + f32(0.6)), 254)


@lean_kernel
def _update_voxels(
    voxels: Records, corner: Floats, sizes: Floats, indices: Keys, sums: Records, noise: ScanNoise
) -> int:
    """Add each row of `sums` to its voxel as one hit. Returns how many log-odds changed their sign."""
    flipped = 0
    for row in range(len(indices)):
        voxel = voxels[indices[row]]
        total = sums[row]

        # The variance of the measured height follows from the noise along the beam and in its direction.
        key = np.int64(voxel.key)
        x = corner[0] + f32((key >> LEVEL_BITS) & (TILE_SIZE - 1)) * sizes[0]
        y = corner[1] + f32(key >> (LEVEL_BITS + TILE_SHIFT)) * sizes[0]
        z = corner[2] + f32((key & LEVEL_MASK) - ZERO_LEVEL) * sizes[1]
        squared_run = x * x + y * y
        squared_range = squared_run + z * z + f32(1e-6)
        along = noise.range_sigma + noise.range_sigma_growth * squared_range
        variance = (
            along * along * z * z / squared_range
            + noise.angle_sigma * noise.angle_sigma * squared_run
            + f32(_MIN_SIGMA**2)
        )

        # Both weights are taken relative to the better of the two sigmas.
        sigma = _sigma_index(variance)
        best = int(voxel.sigma)
        returns = smaller(total.count, f32(MAX_RETURNS_COUNTED))
        weight = f32(WEIGHT_UNIT) * returns * _WEIGHTS[np.uint32(max(sigma - best, 0))]
        both = f32(voxel.weight) * _WEIGHTS[np.uint32(max(best - sigma, 0))] + weight
        gain = weight / both
        voxel.sigma = min(sigma, best)
        voxel.weight = np.uint8(smaller(both + f32(0.5), f32(_MAX_WEIGHT)))

        share = f32(1) / total.count
        voxel.x = move_towards(voxel.x, total.x * share * f32(255), gain)
        voxel.y = move_towards(voxel.y, total.y * share * f32(255), gain)
        voxel.z = move_towards(voxel.z, total.z * share * f32(255), gain)
        voxel.ground_share = move_towards(voxel.ground_share, total.ground_count * share * f32(255), gain)
        voxel.width = move_towards(voxel.width, total.width * share, gain)
        voxel.tallness = move_towards(voxel.tallness, total.tallness * share, gain)
        before = voxel.log_odds
        hit = -HIT_LOG_ODDS if 2 * total.reflections > total.count else HIT_LOG_ODDS
        voxel.log_odds = min(max(before + hit, -MAX_LOG_ODDS), MAX_LOG_ODDS)
        flipped += (before > 0) != (voxel.log_odds > 0)
        fuse_channels(voxel, total, gain, squared_range)
    return flipped
