"""Kernels that find an active submap's voxels by key, in a hash table with linear probing, and give their positions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.channels import Records
from terrain_recon.map.submap import LEVEL_BITS, LEVEL_MASK, ZERO_LEVEL
from terrain_recon.runtime.jit import inlined, lean_kernel

f32 = np.float32
Table = NDArray[np.int32]  # Each slot holds the index of a voxel, or -1.
Floats = NDArray[np.float32]

# A slab is the part of a `VoxelPool` that one submap has.
SLAB = np.dtype(
    [
        ("corner", "f8", 3),  # The submap's south-western corner and its base altitude, in the local frame.
        ("start", "i8"),
        ("size", "i8"),  # The voxels that it has room for.
        ("count", "i8"),  # The voxels that it holds.
        ("changes", "i8"),  # The changes that a viewer would see, or -1 while it is untouched.
        ("phase", "i8"),  # It spreads out the work that is not done at every scan.
    ]
)
BATCH = 512  # Kernels handle this many voxels at a time, in loops that the compiler can vectorise.


@inlined
def first_slot(key: Any, table: Table) -> Any:
    """Return the slot at which the search for a key begins, by Fibonacci hashing."""
    return (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & np.uint64(len(table) - 1)


@inlined
def slot_of(key: Any, voxels: Records, table: Table) -> Any:
    """Return the slot that holds a key, or else the empty slot where it belongs."""
    slot = first_slot(key, table)
    while table[slot] >= 0 and voxels[np.uint32(table[slot])].key != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@inlined
def table_of(tables: Table, slab: Any) -> Table:
    """Return one submap's hash table."""
    return tables[2 * slab.start : 2 * (slab.start + slab.size)]


@inlined
def mark_changed(slab: Any, changes: int) -> None:
    """Mark a slab's submap for saving and for the next snapshot, and count so many changes that a viewer would see."""
    slab.changes = max(slab.changes, 0) + changes  # It is -1 while the slab is untouched.


@lean_kernel
def fill_table(voxels: Records, table: Table) -> None:
    """Empty a hash table, and enter all the voxels in it."""
    for slot in range(len(table)):
        table[slot] = -1
    for index in range(len(voxels)):
        table[slot_of(voxels[index].key, voxels, table)] = index


@lean_kernel
def voxel_centroids(voxels: Records, corner: Floats, sizes: Floats, xs: Floats, ys: Floats, zs: Floats) -> None:
    """Fill `xs`, `ys` and `zs`, given where the submap's `corner` is. `sizes` are a voxel's width and height."""
    west = corner[0]
    south = corner[1]
    base = corner[2]
    width = sizes[0] * f32(1 / 256)
    height = sizes[1] * f32(1 / 256)
    for index in range(len(voxels)):
        voxel = voxels[index]
        column = (voxel.key >> LEVEL_BITS) & TILE_MASK
        row = voxel.key >> (LEVEL_BITS + TILE_SHIFT)
        xs[index] = west + f32(np.int32(column << 8 | voxel.x)) * width
        ys[index] = south + f32(np.int32(row << 8 | voxel.y)) * width
        zs[index] = base + f32(np.int32(((voxel.key & LEVEL_MASK) - ZERO_LEVEL) << 8 | voxel.z)) * height
