"""Kernels that pick evenly spread points of a cloud, and undo the motion during its sweep."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.intrinsics import AHEAD, prefetch
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.placement import LONGEST_SWEEP, Floats, Strided

Doubles = NDArray[np.float64]
Rows = NDArray[np.int64]

_TABLE_BITS = 17


@inlined
def _claim_cube(taken: NDArray[np.bool_], x: float, y: float, z: float, size: float) -> bool:
    """Whether this is the first point in its cube. Now and then two cubes count as one."""
    key = math.floor(x / size) * 73856093 + math.floor(y / size) * 19349663 + math.floor(z / size) * 83492791
    slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _TABLE_BITS)
    is_first, taken[slot] = not taken[slot], True
    return is_first


@kernel
def sample_cloud(
    cloud: Strided, rows: Rows, eye: Doubles, size: float, nearest: float, farthest: float
) -> tuple[Rows, Floats, Doubles]:
    """Of these rows, one in each cube between two ranges from `eye`: its row, its place and its squared range."""
    taken, count = np.zeros(1 << _TABLE_BITS, np.bool_), 0
    kept, points, squares = np.empty_like(rows), np.empty((len(rows), 3), np.float32), np.empty(len(rows))
    for index, row in enumerate(rows):
        prefetch(cloud.words, rows[min(index + AHEAD, len(rows) - 1)] * cloud.stride)
        for axis in range(3):
            points[count, axis] = cloud.words[np.uint64(row * cloud.stride + axis)]
        x, y, z = points[count, 0] - eye[0], points[count, 1] - eye[1], points[count, 2] - eye[2]
        kept[count], squares[count] = row, x * x + y * y + z * z
        if nearest * nearest < squares[count] < farthest * farthest:
            count += _claim_cube(taken, x, y, z, size)
    return kept[:count], points[:count], squares[:count]


@kernel
def one_in_each_cube(points: Floats, size: float) -> Rows:
    taken, rows, count = np.zeros(1 << _TABLE_BITS, np.bool_), np.empty(len(points), np.int64), 0
    for row in range(len(points)):
        rows[count] = row
        count += _claim_cube(taken, points[row, 0], points[row, 1], points[row, 2], size)
    return rows[:count]


@lean_kernel
def raise_beams(points: Floats, angle: float) -> None:
    for row in range(len(points)):
        points[row, 2] += angle * math.sqrt(points[row, 0] ** 2 + points[row, 1] ** 2)


@lean_kernel
def place_points(points: Floats, times: Floats, terms: Doubles, placed: Doubles) -> None:
    """At time t the sensor's (3, 4) pose is `terms[0] + t * terms[1] + t * t * terms[2]`."""
    for index in range(len(points)):
        x, y, z, t = points[index, 0], points[index, 1], points[index, 2], float(times[index])
        t = t if abs(t) < LONGEST_SWEEP else 0.0
        for axis in range(3):
            total = 0.0
            for power in (2, 1, 0):
                total *= t
                total += terms[power, axis, 0] * x + terms[power, axis, 1] * y + terms[power, axis, 2] * z
                total += terms[power, axis, 3]
            placed[index, axis] = total
