"""Kernels of the local map: points in a spatial hash, at several densities.

Each level is a grid of cubic cells for one search radius. A cell is twice as wide as that radius, so all neighbours
of a place lie in the eight cells around it. The points of a level keep a least distance from each other (Poisson disk
sampling), so a neighbourhood holds about a dozen of them on any level. The first point to arrive at a place stays.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import Doubles
from terrain_recon.runtime.intrinsics import prefetch
from terrain_recon.runtime.jit import inlined, lean_kernel

LEVELS = 6
FINEST_RADIUS = 0.1  # m; it doubles from each level to the next
CELL_POINTS = 24
_FINEST_STEP = 2.0**-13  # m, of the coordinates on the finest level
_SPACING = 0.42  # radii between the points of a level
_RANGE_IN_RADII = 45.0  # farther from the sensor, returns are too sparse to fill a level
_RADIUS_IN_SIGMAS = 6.0  # a smaller neighbourhood would show noise and not a surface


class PointGrid(NamedTuple):
    """An open-addressing hash table of cells. The arrays after `slots` have a row for each cell."""

    slots: NDArray[np.int32]  # a row, or -1; a power of two long, and at most half full
    keys: NDArray[np.int64]
    counts: NDArray[np.int32]
    points: NDArray[np.float32]  # (cells, CELL_POINTS, 3), in metres from the cell's lowest corner
    last_seen: NDArray[np.float32]  # the odometer's reading, in metres


@inlined
def rotated(pose: Doubles, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Apply the rotation of a (3, 4) pose to a vector."""
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@inlined
def radius_of(level: int) -> float:
    return FINEST_RADIUS * (1 << level)


@inlined
def level_for(radius: float) -> int:
    """Return the finest level that searches at least this far, or else the coarsest."""
    level = 0
    while level < LEVELS - 1 and radius_of(level) < radius:
        level += 1
    return level


@inlined
def finest_level(squared_range: float, variance: float) -> int:
    """Return the finest level that suits a point of this range and noise."""
    return level_for(max(math.sqrt(squared_range) / _RANGE_IN_RADII, _RADIUS_IN_SIGMAS * math.sqrt(variance)))


@inlined
def _rounded(offset: float, level: int) -> float:
    """Round an offset within a cell to 11 bits, so that the map file can hold it exactly as a half float."""
    step = _FINEST_STEP * (1 << level)
    return round(offset / step) * step


@inlined
def _key_of(level: int, i: int, j: int, k: int) -> int:
    """Pack a cell's indices. They wrap round, but far beyond the local map's reach."""
    return level << 60 | (i & 0xFFFFF) << 40 | (j & 0xFFFFF) << 20 | k & 0xFFFFF


@inlined
def _first_slot(slots: NDArray[np.int32], key: int) -> np.uint64:
    """Return where the search for a key begins, by Fibonacci hashing."""
    return ((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) & np.uint64(len(slots) - 1)


@inlined
def _slot_of(slots: NDArray[np.int32], keys: NDArray[np.int64], key: int) -> np.uint64:
    """Return where the key is, or where it would be put."""
    slot = _first_slot(slots, key)
    while slots[slot] >= 0 and keys[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@inlined
def prefetch_near(grid: PointGrid, level: int, x: float, y: float, z: float) -> None:
    """Have the processor begin to load the eight cells around a place."""
    per_metre = 0.5 / radius_of(level)
    i = math.floor(x * per_metre - 0.5)
    j = math.floor(y * per_metre - 0.5)
    k = math.floor(z * per_metre - 0.5)
    for corner in range(8):
        key = _key_of(level, i + (corner & 1), j + (corner >> 1 & 1), k + (corner >> 2))
        row = grid.slots[_first_slot(grid.slots, key)]
        prefetch(grid.keys, row)
        prefetch(grid.counts, row)
        prefetch(grid.points, row * CELL_POINTS * 3)
        prefetch(grid.points, row * CELL_POINTS * 3 + 16)


@inlined
def gather(grid: PointGrid, level: int, x: float, y: float, z: float, radius: float, found: NDArray[np.float32]) -> int:
    """Write the offsets of a level's points within `radius` of a place into `found`, and return how many there are.

    The radius is at most the level's own, and `found` has room for the points of eight cells and one more.
    """
    slots, keys, counts, points, _ = grid
    side = 2 * radius_of(level)
    per_metre = 1 / side
    reach = 0.999 * radius
    limit = np.float32(radius * radius)
    total = 0
    for i in range(math.floor((x - reach) * per_metre), math.floor((x + reach) * per_metre) + 1):
        for j in range(math.floor((y - reach) * per_metre), math.floor((y + reach) * per_metre) + 1):
            for k in range(math.floor((z - reach) * per_metre), math.floor((z + reach) * per_metre) + 1):
                row = slots[_slot_of(slots, keys, _key_of(level, i, j, k))]
                if row < 0:
                    continue
                cell = np.uint32(row)
                corner_x = np.float32(i * side - x)
                corner_y = np.float32(j * side - y)
                corner_z = np.float32(k * side - z)
                for index in range(np.uint32(counts[cell])):
                    dx = corner_x + points[cell, index, 0]
                    dy = corner_y + points[cell, index, 1]
                    dz = corner_z + points[cell, index, 2]
                    found[np.uint32(total), 0] = dx
                    found[np.uint32(total), 1] = dy
                    found[np.uint32(total), 2] = dz
                    total += dx * dx + dy * dy + dz * dz < limit
    return total


@lean_kernel
def index_cells(grid: PointGrid, cells: int) -> None:
    """Rebuild the hash table for the first so many rows."""
    for slot in range(len(grid.slots)):
        grid.slots[slot] = -1
    for row in range(cells):
        grid.slots[_slot_of(grid.slots, grid.keys, grid.keys[row])] = row


@lean_kernel
def insert_points(
    grid: PointGrid, cells: int, points: Doubles, pose: Doubles, odometer: float, scratch: NDArray[np.float32]
) -> int:
    """Add rows of x, y, z and variance that were seen from a (3, 4) pose. Return the number of cells in use."""
    slots, keys, counts, stored, last_seen = grid
    for index in range(len(points)):
        x, y, z = rotated(pose, points[index, 0], points[index, 1], points[index, 2])
        finest = finest_level(x * x + y * y + z * z, points[index, 3])
        x += pose[0, 3]
        y += pose[1, 3]
        z += pose[2, 3]
        for level in range(finest, LEVELS):
            side = 2 * radius_of(level)
            spacing = _SPACING * radius_of(level)
            i = math.floor(x / side)
            j = math.floor(y / side)
            k = math.floor(z / side)
            key = _key_of(level, i, j, k)
            slot = _slot_of(slots, keys, key)
            if slots[slot] < 0:
                if cells == len(keys):
                    break
                slots[slot] = cells
                keys[cells] = key
                counts[cells] = 0
                cells += 1
            row = np.uint32(slots[slot])
            last_seen[row] = odometer
            # Most points have a neighbour in their own cell, and are spared the search of the others.
            is_covered = counts[row] == CELL_POINTS
            for other in range(np.uint32(counts[row])):
                dx = stored[row, other, 0] - np.float32(x - i * side)
                dy = stored[row, other, 1] - np.float32(y - j * side)
                dz = stored[row, other, 2] - np.float32(z - k * side)
                is_covered |= dx * dx + dy * dy + dz * dz < np.float32(spacing * spacing)
            if not is_covered and gather(grid, level, x, y, z, spacing, scratch) == 0:
                stored[row, counts[row], 0] = _rounded(x - i * side, level)
                stored[row, counts[row], 1] = _rounded(y - j * side, level)
                stored[row, counts[row], 2] = _rounded(z - k * side, level)
                counts[row] += 1
            elif index % 16:
                # The coarser levels have had a point from here. A few points go on, to keep their cells in use.
                break
    return cells
