"""Kernels that pick evenly spread points of a cloud (voxel-grid downsampling), and deskew them."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import Doubles
from terrain_recon.runtime.intrinsics import AHEAD, prefetch
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.placement import LONGEST_SWEEP, Strided

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

_TABLE_BITS = 17


@inlined
def _voxel_slot(x: float, y: float, z: float, size: float) -> np.uint64:
    """Hash the voxel of a point into a table. Now and then two voxels share a slot, which loses one point."""
    scale = 1 / size
    key = math.floor(x * scale) * 73856093 + math.floor(y * scale) * 19349663 + math.floor(z * scale) * 83492791
    return (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _TABLE_BITS)


@kernel
def sample_cloud(
    cloud: Strided, rows: Indices, eye: Doubles, size: float, nearest: float, farthest: float
) -> tuple[Indices, Floats, Doubles]:
    """Keep one of these rows in each voxel, between two ranges from `eye`. Return rows, points and squared ranges."""
    is_taken = np.zeros(1 << _TABLE_BITS, np.bool_)
    kept = np.empty_like(rows)
    points = np.empty((len(rows), 3), np.float32)
    squares = np.empty(len(rows))
    count = 0
    for index, row in enumerate(rows):
        prefetch(cloud.words, rows[min(index + AHEAD, len(rows) - 1)] * cloud.stride)
        for axis in range(3):
            points[count, axis] = cloud.words[np.uint64(row * cloud.stride + axis)]
        x = points[count, 0] - eye[0]
        y = points[count, 1] - eye[1]
        z = points[count, 2] - eye[2]
        kept[count] = row
        squares[count] = x * x + y * y + z * z
        if nearest * nearest < squares[count] < farthest * farthest:
            slot = _voxel_slot(x, y, z, size)
            count += not is_taken[slot]
            is_taken[slot] = True
    return kept[:count], points[:count], squares[:count]


@kernel
def heights_in_columns(points: Floats, size: float) -> Floats:
    """Return how far each point lies over the lowest one in its upright column of this width."""
    lowest = np.empty(1 << _TABLE_BITS, np.float32)
    columns = np.empty(len(points), np.uint64)
    heights = np.empty(len(points), np.float32)
    for row in range(len(points)):
        columns[row] = _voxel_slot(points[row, 0], points[row, 1], 0.0, size)
        lowest[columns[row]] = np.inf
    for row in range(len(points)):
        lowest[columns[row]] = min(lowest[columns[row]], np.float32(points[row, 2]))
    for row in range(len(points)):
        heights[row] = points[row, 2] - lowest[columns[row]]
    return heights


@kernel
def one_in_each_voxel(points: Floats, rows: Indices, size: float) -> Indices:
    """Return the first of these rows in each voxel."""
    is_taken = np.zeros(1 << _TABLE_BITS, np.bool_)
    kept = np.empty_like(rows)
    count = 0
    for row in rows:
        slot = _voxel_slot(points[row, 0], points[row, 1], points[row, 2], size)
        kept[count] = row
        count += not is_taken[slot]
        is_taken[slot] = True
    return kept[:count]


@kernel
def shares_of_voxels(points: Doubles, size: float) -> Doubles:
    """Return, for each point, one over the number of points in its voxel."""
    counts = np.zeros(1 << _TABLE_BITS, np.uint16)
    shares = np.empty(len(points))
    for row in range(len(points)):
        counts[_voxel_slot(points[row, 0], points[row, 1], points[row, 2], size)] += 1
    for row in range(len(points)):
        shares[row] = 1 / counts[_voxel_slot(points[row, 0], points[row, 1], points[row, 2], size)]
    return shares


@lean_kernel
def deskew_points(points: Floats, times: Floats, terms: Doubles, elevation: float, result: Doubles) -> None:
    """Move each point by the sensor's (3, 4) pose at its time t, which is `terms[0] + t * terms[1] + t² * terms[2]`.

    Each beam is first raised by the small angle `elevation`.
    """
    for index in range(len(points)):
        x = points[index, 0]
        y = points[index, 1]
        z = points[index, 2] + elevation * math.sqrt(x * x + y * y)
        t = float(times[index]) if abs(times[index]) < LONGEST_SWEEP else 0.0
        for axis in range(3):
            total = 0.0
            for power in (2, 1, 0):
                total *= t
                total += terms[power, axis, 0] * x + terms[power, axis, 1] * y + terms[power, axis, 2] * z
                total += terms[power, axis, 3]
            result[index, axis] = total
