"""Evidence against things: rays that passed through the place where they are, after them or before."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.submap import GROUND_VOTE, Records
from terrain_recon.mapping.voxel_table import BATCH, Floats, Table, place_voxels, slot_of, table_of
from terrain_recon.runtime.intrinsics import larger
from terrain_recon.runtime.jit import kernel, lean_kernel
from terrain_recon.sensors.points.range_image import ranges_towards

f32 = np.float32

SEEN_THROUGH = 2  # the evidence that a voxel loses to a scan which shows it gone
_MARGIN, _MARGIN_SIGMAS = 0.25, 3.0  # m, and sigmas of range, by which a ray must reach past a voxel
_STUMP = 0.35  # m; rays cannot pass under what is left this low, so it goes with what stood on it
_EVERY_SCAN_WITHIN = 14.0  # m; farther submaps take turns, as they hold most of the voxels and matter least


@kernel
def _overshoot(
    xyz: Floats, count: int, shift: Floats, free: Floats, first_row: int, noise: Floats, reach: float, past: Floats
) -> None:
    """By how much the image's rays went past each place, beyond the margin."""
    xs, ys, zs = xyz[0, :count], xyz[1, :count], xyz[2, :count]
    ranges_towards(free, first_row, xs, ys, zs, shift, 0.0, past)
    margin, growth = f32(_MARGIN) + f32(_MARGIN_SIGMAS) * noise[0], f32(_MARGIN_SIGMAS) * noise[1]
    east, north, up, farthest = shift[0], shift[1], shift[2], f32(reach * reach)
    for index in range(count):
        x, y, z = xs[index], ys[index], zs[index]
        squared = (x + east) * (x + east) + (y + north) * (y + north) + (z + up) * (z + up)
        blur = margin + growth * larger(squared, x * x + y * y + z * z)
        past[index] = past[index] - np.sqrt(squared) - blur if squared < farthest else f32(0)


@lean_kernel
def _take_along(voxels: Records, table: Table, key: Any, levels: int) -> None:
    """Take the evidence of what lies just under `key` in its column, down to the ground."""
    for step in range(1, levels + 1):
        index = table[slot_of(key - step, voxels, table)]
        if index >= 0 and voxels[index].vote >= GROUND_VOTE:
            return
        if index >= 0:
            voxels[index].evidence = min(voxels[index].evidence, -1)


@kernel
def clear(
    pool: Records,
    tables: Table,
    extents: Records,
    corners: Floats,
    sizes: Floats,
    free: Floats,
    first_row: int,
    noise: Floats,
    reach: float,
    least: int,
    scan: int,
) -> None:
    """Weaken the voxels that a scan saw through, to no less than `least`.

    With a `scan` number, far submaps take turns.
    """
    xyz, past, no_shift = np.empty((3, BATCH), np.float32), np.empty(BATCH, np.float32), np.zeros(3, np.float32)
    side, stump = TILE_SIZE * sizes[0], int(_STUMP / sizes[1])
    for at in range(len(extents)):
        extent, corner = extents[at], corners[at]
        distance = np.hypot(corner[0] + side / 2, corner[1] + side / 2)
        if distance > reach + side or (scan and (scan + extent.turn) % (1 + int(distance / _EVERY_SCAN_WITHIN))):
            continue
        voxels, table = pool[extent.start : extent.start + extent.count], table_of(tables, extent)
        for first in range(0, len(voxels), BATCH):
            batch = voxels[first : first + BATCH]
            place_voxels(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            _overshoot(xyz, len(batch), no_shift, free, first_row, noise, reach, past)
            for index in range(len(batch)):
                if past[index] > 0 and batch[index].evidence > least:
                    voxel, before = batch[index], batch[index].evidence
                    voxel.evidence = max(before - SEEN_THROUGH, least)
                    extent.changes = max(extent.changes, 0) + (voxel.evidence <= 0 < before)
                    if voxel.evidence <= 0 < before:
                        _take_along(voxels, table, np.int64(voxel.key), stump)


@kernel
def doubt(
    pool: Records,
    extents: Records,
    counts_before: NDArray[np.int64],
    corners: Floats,
    sizes: Floats,
    shift: Floats,
    free: Floats,
    first_row: int,
    noise: Floats,
    least: int,
) -> None:
    """Weaken the voxels that a scan has just made, where an earlier one saw nothing."""
    xyz, past = np.empty((3, BATCH), np.float32), np.empty(BATCH, np.float32)
    for at in range(len(extents)):
        new = pool[extents[at].start + counts_before[at] : extents[at].start + extents[at].count]
        for first in range(0, len(new), BATCH):
            batch = new[first : first + BATCH]
            place_voxels(batch, corners[at], sizes, xyz[0], xyz[1], xyz[2])
            _overshoot(xyz, len(batch), shift, free, first_row, noise, np.inf, past)
            for index in range(len(batch)):
                if past[index] > 0:
                    batch[index].evidence = max(batch[index].evidence - SEEN_THROUGH, least)
