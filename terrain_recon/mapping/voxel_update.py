"""Adds a scan's returns to the voxels of a submap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE
from terrain_recon.map.submap import (
    LEVEL_BITS,
    LEVEL_MASK,
    MOST_EVIDENCE,
    SIGMAS,
    SIGMAS_AN_OCTAVE,
    WEIGHT_UNIT,
    ZERO_LEVEL,
    Records,
)
from terrain_recon.mapping.voxel_table import Floats, Table, home_of, slot_of, table_of
from terrain_recon.runtime.intrinsics import AHEAD, larger, prefetch, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.labels import GROUND

f32 = np.float32
Bytes = NDArray[np.uint8]
Keys = NDArray[np.uint32]

_LEAST_SIGMA = 0.01  # m; no cell is flatter than this
_MOST_RETURNS = 3  # of one scan in one voxel that count as separate measurements
_MOST_WEIGHT = 32 * WEIGHT_UNIT  # so that a voxel can still follow slow change
_NEAR_VIEW, _FAR_VIEW = 4.0, 20.0  # m, between which a nearer view's colour counts more
# The weight of a measurement whose sigma is so many steps over the best one's. It goes by the cube of sigma, not
# its square: far views share their errors.
_WEIGHTS = (2.0 ** (-3 * np.arange(256) / SIGMAS_AN_OCTAVE)).astype(np.float32)

# A scan's sums for one voxel.
_COUNT, _X, _Y, _Z, _VOTES, _INTENSITY, _COLORED, _COLOR, _SUMS = 0, 1, 2, 3, 4, 5, 6, 7, 10


@kernel
def sort_by_tile(xyz: Floats, labels: Bytes, x: float, y: float, side: float, tiles: int) -> tuple[Table, Table]:
    """The mapped points in order of their tiles, and where each tile's begin.

    The viewpoint lies at (x, y) in a square of `tiles` by `tiles`.
    """
    homes, starts = np.empty(len(labels), np.int32), np.zeros(tiles * tiles + 2, np.int32)
    for point in range(len(labels)):
        is_mapped = labels[point] <= GROUND
        column = np.int32((xyz[0, point] + f32(x)) / f32(side) if is_mapped else f32(0))
        row = np.int32((xyz[1, point] + f32(y)) / f32(side) if is_mapped else f32(0))
        homes[point] = row * tiles + column if is_mapped else tiles * tiles
    for home in homes:
        starts[home + 1] += 1
    for tile in range(1, len(starts)):
        starts[tile] += starts[tile - 1]
    order, ends = np.empty(len(labels), np.int32), starts.copy()
    for point in range(len(labels)):
        at = np.uint32(homes[point])
        order[np.uint32(ends[at])] = point
        ends[at] += 1
    return order, starts[:-1]


@inlined
def _towards(old: Any, new: Any, gain: Any) -> Any:
    return np.uint8(f32(old) + gain * (new - f32(old)) + f32(0.5))


@inlined
def view_weight(distance: Any) -> Any:
    """By the pixels that a voxel fills."""
    nearness = f32(_FAR_VIEW) / smaller(larger(distance, f32(_NEAR_VIEW)), f32(_FAR_VIEW))
    return nearness * nearness


@inlined
def add_color(voxel: Any, red: Any, green: Any, blue: Any, weight: Any) -> None:
    """A mean of the views, in which the oldest fade."""
    total = smaller(f32(voxel.color_weight) + weight, f32(255))
    gain = weight / total
    voxel.red, voxel.green = _towards(voxel.red, red, gain), _towards(voxel.green, green, gain)
    voxel.blue, voxel.color_weight = _towards(voxel.blue, blue, gain), np.uint8(total + f32(0.5))


@kernel
def add_returns(
    pool: Records,
    tables: Table,
    extents: Records,
    corners: Floats,
    sizes: Floats,
    hit: NDArray[np.int64],
    spans: Table,
    order: Table,
    xyz: Floats,
    labels: Bytes,
    intensity: Floats,
    colors: Bytes,
    noise: Floats,
) -> None:
    """For each extent that was `hit`, `spans` holds where its points begin and end in `order`.

    `noise` is the sigma along the beam, its growth with the squared range, and the sigma of the beam's direction.
    """
    most = room = 0
    for at in range(len(hit)):
        most, room = max(most, spans[at, 1] - spans[at, 0]), max(room, extents[hit[at]].size)
    keys, parts = np.zeros(most + 2 * AHEAD, np.uint32), np.empty((most, 3), np.float32)
    rows, indices, sums = np.full(room, -1, np.int32), np.empty(most, np.uint32), np.empty((most, _SUMS), np.float32)
    for at in range(len(hit)):
        extent, corner, points = extents[hit[at]], corners[hit[at]], order[spans[at, 0] : spans[at, 1]]
        voxels, table = pool[extent.start : extent.start + extent.size], table_of(tables, extent)
        _find_keys(points, xyz, corner, sizes, keys, parts)
        extent.count = _find_voxels(keys, len(points), voxels, extent.count, table)
        count = _sum_by_voxel(points, keys, parts, labels, intensity, colors, rows, indices, sums)
        appeared = _update(voxels, corner, sizes, indices[:count], sums, noise, len(intensity) > 0)
        extent.changes = max(extent.changes, 0) + appeared


@lean_kernel
def _find_keys(points: Table, xyz: Floats, corner: Floats, sizes: Floats, keys: Keys, parts: Floats) -> None:
    """Each point's voxel, and its place within that."""
    across, up, edge = f32(1) / sizes[0], f32(1) / sizes[1], f32(TILE_SIZE - 1e-3)
    west, south, base = corner[0], corner[1], corner[2]
    for index in range(len(points)):
        point = np.uint32(points[index])
        x = smaller(larger((xyz[0, point] - west) * across, f32(0)), edge)
        y = smaller(larger((xyz[1, point] - south) * across, f32(0)), edge)
        z = (xyz[2, point] - base) * up
        column, row, level = np.floor(x), np.floor(y), np.floor(z)
        cell = np.int32(row) << TILE_SHIFT | np.int32(column)
        keys[index] = cell << LEVEL_BITS | (np.int32(level) + ZERO_LEVEL) & LEVEL_MASK
        parts[index, 0], parts[index, 1], parts[index, 2] = x - column, y - row, z - level


@lean_kernel
def _find_voxels(keys: Keys, points: int, voxels: Records, count: int, table: Table) -> int:
    """Replace each key by its voxel's index, making the voxel if need be. Returns the new count."""
    for index in range(points):
        prefetch(table, home_of(keys[index + 2 * AHEAD], table))
        prefetch(voxels, table[home_of(keys[index + AHEAD], table)])
        slot = slot_of(keys[index], voxels, table)
        if table[slot] < 0:
            table[slot], new = count, voxels[count]
            new.key, new.sigma = keys[index], 255
            new.x = new.y = new.z = new.weight = new.evidence = new.vote = new.intensity = 0
            new.red = new.green = new.blue = new.color_weight = 0
            count += 1
        keys[index] = table[slot]
    return count


@lean_kernel
def _sum_by_voxel(
    points: Table,
    homes: Keys,
    parts: Floats,
    labels: Bytes,
    intensity: Floats,
    colors: Bytes,
    rows: Table,
    indices: Keys,
    sums: Floats,
) -> int:
    """Fill a row of `indices` and `sums` for each voxel, and count them. `rows` holds -1 before and after."""
    count = 0
    for index in range(len(points)):
        point, home = np.uint32(points[index]), homes[index]
        # No branch on whether the voxel has a row, as that cannot be predicted: the next row is kept empty.
        for term in range(_SUMS):
            sums[count, term] = 0
        known = rows[home]
        row = np.uint32(count if known < 0 else known)
        rows[home], indices[row] = row, home
        count += known < 0
        sums[row, _COUNT] += f32(1)
        for axis in range(3):
            sums[row, _X + axis] += parts[index, axis]
        sums[row, _VOTES] += f32(labels[point] == GROUND)
        if len(intensity):
            sums[row, _INTENSITY] += intensity[point]
        if len(colors) and colors[point, 0] | colors[point, 1] | colors[point, 2]:  # black is no colour
            sums[row, _COLORED] += f32(1)
            for channel in range(3):
                sums[row, _COLOR + channel] += colors[point, channel]
    for index in range(count):
        rows[indices[index]] = -1
    return count


@lean_kernel
def _update(
    voxels: Records,
    corner: Floats,
    sizes: Floats,
    indices: Keys,
    sums: Floats,
    noise: Floats,
    has_intensity: bool,
) -> int:
    """Each voxel takes its row of `sums` as one measurement. Returns how many came to show."""
    appeared = 0
    for row in range(len(indices)):
        voxel, total = voxels[indices[row]], sums[row]
        share = f32(1) / total[_COUNT]
        key = np.int64(voxel.key)
        x = corner[0] + f32((key >> LEVEL_BITS) & (TILE_SIZE - 1)) * sizes[0]
        y = corner[1] + f32(key >> (LEVEL_BITS + TILE_SHIFT)) * sizes[0]
        z = corner[2] + f32((key & LEVEL_MASK) - ZERO_LEVEL) * sizes[1]
        run = x * x + y * y
        squared = run + z * z + f32(1e-6)
        along = noise[0] + noise[1] * squared
        variance = along * along * z * z / squared + noise[2] * noise[2] * run + f32(_LEAST_SIGMA**2)
        # A float's bits are near enough to its logarithm.
        octaves = f32(f32(variance * f32(1 / SIGMAS[0] ** 2)).view(np.int32)) * f32(2**-24) - f32(63.5)
        sigma, best = min(int(octaves * f32(SIGMAS_AN_OCTAVE) + f32(0.6)), 254), int(voxel.sigma)
        weight = (
            f32(WEIGHT_UNIT) * smaller(total[_COUNT], f32(_MOST_RETURNS)) * _WEIGHTS[np.uint32(max(sigma - best, 0))]
        )
        both = f32(voxel.weight) * _WEIGHTS[np.uint32(max(best - sigma, 0))] + weight
        gain = weight / both
        voxel.sigma, voxel.weight = min(sigma, best), np.uint8(smaller(both + f32(0.5), f32(_MOST_WEIGHT)))
        voxel.x = _towards(voxel.x, total[_X] * share * f32(255), gain)
        voxel.y = _towards(voxel.y, total[_Y] * share * f32(255), gain)
        voxel.z = _towards(voxel.z, total[_Z] * share * f32(255), gain)
        voxel.vote = _towards(voxel.vote, total[_VOTES] * share * f32(255), gain)
        appeared += voxel.evidence == 0
        voxel.evidence = min(voxel.evidence + 1, MOST_EVIDENCE)
        if has_intensity:
            brightness = f32(1) + total[_INTENSITY] * share * f32(254)
            voxel.intensity = _towards(voxel.intensity, brightness, gain if voxel.intensity else f32(1))
        if total[_COLORED]:
            share = f32(1) / total[_COLORED]
            red, green, blue = total[_COLOR] * share, total[_COLOR + 1] * share, total[_COLOR + 2] * share
            add_color(
                voxel, red, green, blue, view_weight(np.sqrt(squared)) * smaller(total[_COLORED], f32(_MOST_RETURNS))
            )
    return appeared
