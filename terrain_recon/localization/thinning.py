"""Kernels that pick evenly spread points of a cloud, and undo the motion during its sweep."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel, lean_kernel

Doubles = NDArray[np.float64]

_TABLE_BITS = 17
_LONGEST_SWEEP = 1.0  # s from the stamp; a point's time beyond that is not what it seems


@kernel
def one_in_each_cube(points: NDArray[np.float32], size: float, nearest: float, farthest: float) -> NDArray[np.int64]:
    """The rows of the first point in each cube, within the two ranges. Now and then two cubes count as one."""
    taken, rows, count = np.zeros(1 << _TABLE_BITS, np.bool_), np.empty(len(points), np.int64), 0
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        if nearest * nearest < x * x + y * y + z * z < farthest * farthest:
            key = math.floor(x / size) * 73856093 + math.floor(y / size) * 19349663 + math.floor(z / size) * 83492791
            slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _TABLE_BITS)
            rows[count] = row
            count += not taken[slot]
            taken[slot] = True
    return rows[:count]


@lean_kernel
def place_points(points: NDArray[np.float32], times: NDArray[np.float32], terms: Doubles, placed: Doubles) -> None:
    """At time t the sensor's (3, 4) pose is `terms[0] + t * terms[1] + t * t * terms[2]`."""
    for index in range(len(points)):
        x, y, z, t = points[index, 0], points[index, 1], points[index, 2], float(times[index])
        t = t if abs(t) < _LONGEST_SWEEP else 0.0
        for axis in range(3):
            total = 0.0
            for power in range(2, -1, -1):
                total *= t
                total += terms[power, axis, 0] * x + terms[power, axis, 1] * y + terms[power, axis, 2] * z
                total += terms[power, axis, 3]
            placed[index, axis] = total
