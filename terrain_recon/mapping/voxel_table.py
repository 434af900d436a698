"""Finds an active submap's voxels by key, and where they lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.submap import LEVEL_BITS, LEVEL_MASK, ZERO_LEVEL, Records
from terrain_recon.runtime.jit import inlined, lean_kernel

f32 = np.float32
Table = NDArray[np.int32]
Floats = NDArray[np.float32]

# A submap's part of the pool.
EXTENT = np.dtype(
    [
        ("corner", "f8", 3),
        ("start", "i8"),
        ("size", "i8"),
        ("count", "i8"),
        ("changes", "i8"),  # that would show; -1 while it is untouched
        ("turn", "i8"),  # spreads the work that is not done at every scan
    ]
)
BATCH = 512  # voxels that are placed together, in a loop that can be vectorised


@inlined
def home_of(key: Any, table: Table) -> Any:
    return (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & np.uint64(len(table) - 1)


@inlined
def slot_of(key: Any, voxels: Records, table: Table) -> Any:
    """Where in `table` the key is, or the empty place where it belongs."""
    slot = home_of(key, table)
    while table[slot] >= 0 and voxels[np.uint32(table[slot])].key != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@inlined
def table_of(tables: Table, extent: Any) -> Table:
    return tables[2 * extent.start : 2 * (extent.start + extent.size)]


@lean_kernel
def fill_table(voxels: Records, table: Table) -> None:
    for slot in range(len(table)):
        table[slot] = -1
    for index in range(len(voxels)):
        table[slot_of(voxels[index].key, voxels, table)] = index


@lean_kernel
def place_voxels(voxels: Records, corner: Floats, sizes: Floats, xs: Floats, ys: Floats, zs: Floats) -> None:
    """Their centroids, from the place that `corner` is measured from."""
    west, south, base, width, height = corner[0], corner[1], corner[2], sizes[0] * f32(1 / 256), sizes[1] * f32(1 / 256)
    for index in range(len(voxels)):
        voxel = voxels[index]
        column, row = (voxel.key >> LEVEL_BITS) & TILE_MASK, voxel.key >> (LEVEL_BITS + TILE_SHIFT)
        xs[index] = west + f32(np.int32(column << 8 | voxel.x)) * width
        ys[index] = south + f32(np.int32(row << 8 | voxel.y)) * width
        zs[index] = base + f32(np.int32(((voxel.key & LEVEL_MASK) - ZERO_LEVEL) << 8 | voxel.z)) * height
