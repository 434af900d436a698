"""Adds a scan's returns to the voxels of a patch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.voxel_table import Corner, Table, slot_of
from terrain_recon.intrinsics import larger, smaller
from terrain_recon.jit import inlined, kernel, lean_kernel
from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE
from terrain_recon.map.patch import (
    LEVEL_BITS,
    LEVEL_MASK,
    MOST_EVIDENCE,
    SIGMAS,
    SIGMAS_AN_OCTAVE,
    WEIGHT_UNIT,
    ZERO_LEVEL,
    Records,
)
from terrain_recon.sensors.points.ground import GROUND
from terrain_recon.sensors.points.range_image import Floats

f32 = np.float32
Bytes = NDArray[np.uint8]

_LEAST_SIGMA = 0.01  # m; no cell is flatter than this
_MOST_RETURNS = 3  # of one scan in one voxel that count as separate measurements
_MOST_WEIGHT = 32 * WEIGHT_UNIT  # so that a voxel can still follow slow change
_NEAREST_VIEW = 2.0  # m; a nearer view's colour counts no more than this one's
_VIEW_WEIGHT = 48  # of that view
# The weight of a measurement whose sigma is so many steps over the best one's. It goes by the cube of sigma, not
# its square: far views share their errors.
_WEIGHTS = (2.0 ** (-3 * np.arange(256) / SIGMAS_AN_OCTAVE)).astype(np.float32)

# A scan's sums for one voxel.
_VOXEL, _COUNT, _X, _Y, _Z, _VOTES, _INTENSITY, _COLOR, SUMS = 0, 1, 2, 3, 4, 5, 6, 7, 10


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
def add_color(voxel: Any, red: Any, green: Any, blue: Any, distance: Any) -> None:
    """A mean of the views, in which nearer ones count more."""
    weight = larger(f32(_VIEW_WEIGHT * _NEAREST_VIEW) / larger(distance, f32(_NEAREST_VIEW)), f32(1))
    total = smaller(f32(voxel.color_weight) + weight, f32(255))
    gain = weight / total
    voxel.red, voxel.green = _towards(voxel.red, red, gain), _towards(voxel.green, green, gain)
    voxel.blue, voxel.color_weight = _towards(voxel.blue, blue, gain), np.uint8(total)


@lean_kernel
def gather(
    voxels: Records,
    count: int,
    table: Table,
    corner: Corner,
    order: Table,
    xyz: Floats,
    labels: Bytes,
    doubts: NDArray[np.int8],
    intensity: Floats,
    colors: Bytes,
    places: Table,
    sums: Floats,
) -> tuple[int, int]:
    """Sum the points of `order` by voxel. Returns the new count of voxels, and that of the rows of `sums`.

    A voxel that is made begins with its first point's doubt as evidence. `places` must hold -1 throughout.
    """
    across, up, edge = f32(1) / corner[3], f32(1) / corner[4], f32(TILE_SIZE - 1e-3)
    rows, last_key, row = 0, np.int64(-1), 0
    for signed in order:
        point = np.uint32(signed)
        x = smaller(larger((xyz[0, point] - corner[0]) * across, f32(0)), edge)
        y = smaller(larger((xyz[1, point] - corner[1]) * across, f32(0)), edge)
        z = (xyz[2, point] - corner[2]) * up
        column, line, level = np.int64(x), np.int64(y), np.floor(z)
        key = (((line << TILE_SHIFT) | column) << LEVEL_BITS) | ((np.int64(level) + ZERO_LEVEL) & LEVEL_MASK)
        if key != last_key:
            last_key, slot = key, slot_of(key, voxels, table)
            if table[slot] < 0:
                table[slot], new = count, voxels[count]
                new.key, new.evidence, new.sigma = key, doubts[point], 255
                new.x = new.y = new.z = new.weight = new.vote = new.intensity = 0
                new.red = new.green = new.blue = new.color_weight = 0
                count += 1
            index = np.uint32(table[slot])
            if places[index] < 0:
                places[index], sums[rows, _VOXEL] = rows, index
                for term in range(_COUNT, SUMS):
                    sums[rows, term] = 0
                rows += 1
            row = places[index]
        total = sums[np.uint32(row)]
        total[_COUNT] += f32(1)
        total[_X] += x - f32(column)
        total[_Y] += y - f32(line)
        total[_Z] += z - level
        total[_VOTES] += f32(labels[point] == GROUND)
        if len(intensity):
            total[_INTENSITY] += smaller(larger(intensity[point], f32(0)), f32(1))
        if len(colors):
            for channel in range(3):
                total[_COLOR + channel] += colors[point, channel]
    return count, rows


@lean_kernel
def update(
    voxels: Records, corner: Corner, sums: Floats, noise: Floats, places: Table, has_intensity: bool, has_color: bool
) -> int:
    """Each voxel takes its row of `sums` as one measurement. Returns how many came to show.

    `noise` is the sigma along the beam, its growth with the squared range, and the sigma of the beam's direction.
    """
    appeared = 0
    for total in sums:
        index = np.uint32(total[_VOXEL])
        voxel, share, places[index] = voxels[index], f32(1) / total[_COUNT], -1
        key = np.int64(voxel.key)
        x = corner[0] + f32((key >> LEVEL_BITS) & (TILE_SIZE - 1)) * corner[3]
        y = corner[1] + f32(key >> (LEVEL_BITS + TILE_SHIFT)) * corner[3]
        z = corner[2] + f32((key & LEVEL_MASK) - ZERO_LEVEL) * corner[4]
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
        if has_color:
            add_color(
                voxel, total[_COLOR] * share, total[_COLOR + 1] * share, total[_COLOR + 2] * share, np.sqrt(squared)
            )
    return appeared
