"""Finds an active patch's voxels by key, and where they lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, lean_kernel
from terrain_recon.map.atlas import Active
from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.patch import LEVEL_BITS, LEVEL_MASK, VOXEL, ZERO_LEVEL, Patch, Records, voxel_height

f32 = np.float32
Table = NDArray[np.int32]
Corner = NDArray[np.float32]  # x, y and z of a patch's corner and base from a viewpoint; a voxel's width and height

_FEWEST = 1024  # voxels that there is room for


def corner_from(viewpoint: NDArray[np.float64], patch: Patch, resolution: float) -> Corner:
    (x, y, z), side = viewpoint.tolist(), TILE_SIZE * resolution
    place = patch.key[0] * side - x, patch.key[1] * side - y, patch.base - z
    return np.array((*place, resolution, voxel_height(resolution)), np.float32)


def make_room(active: Active, more: int) -> tuple[Records, Table]:
    """The patch's buffer and table, with room for `more` voxels."""
    voxels = active.patch.voxels
    if active.buffer is None or active.table is None or len(voxels) + more > len(active.buffer):
        size = 1 << (max(len(voxels) + more, _FEWEST) - 1).bit_length()
        active.buffer, active.table = np.empty(size, VOXEL), np.full(2 * size, -1, np.int32)
        active.buffer[: len(voxels)].view(np.uint32)[:] = voxels.view(np.uint32)
        active.patch.voxels = active.buffer[: len(voxels)]
        _index(active.patch.voxels, active.table)
    return active.buffer, active.table


@inlined
def slot_of(key: Any, voxels: Records, table: Table) -> Any:
    """Where in `table` the key is, or the empty place where it belongs."""
    mask = np.uint64(len(table) - 1)
    slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & mask
    while table[slot] >= 0 and voxels[np.uint32(table[slot])].key != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@inlined
def centroid(voxel: Any, corner: Corner) -> tuple[Any, Any, Any]:
    """From the viewpoint."""
    key, part = np.int64(voxel.key), f32(1 / 256)
    column, row, level = (key >> LEVEL_BITS) & TILE_MASK, key >> (LEVEL_BITS + TILE_SHIFT), key & LEVEL_MASK
    return (
        corner[0] + (f32(column) + f32(voxel.x) * part) * corner[3],
        corner[1] + (f32(row) + f32(voxel.y) * part) * corner[3],
        corner[2] + (f32(level - ZERO_LEVEL) + f32(voxel.z) * part) * corner[4],
    )


@lean_kernel
def _index(voxels: Records, table: Table) -> None:
    for index in range(len(voxels)):
        table[slot_of(voxels[index].key, voxels, table)] = index
