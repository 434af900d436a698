"""The kernel that matches points to the registration map's planes and poles."""

import math

import numpy as np

from terrain_recon.odometry.voxels import (
    AXES,
    FINEST,
    LEVELS,
    MEAN,
    NORMAL_VARIANCE,
    RANK,
    Doubles,
    Voxels,
    fit_shape,
    locate,
    slot_of,
    turned,
)
from terrain_recon.runtime.jit import inlined, lean_kernel

# Columns of a match, after the six derivatives of its distance by a shift and a turn.
DISTANCE, VARIANCE, POINT_VARIANCE, NORMAL_NOISE, SHARE, BY_ELEVATION, COLUMNS = range(6, 13)
ARM = 10.0  # m; a turn is given as the arc at this radius, which makes it comparable with a shift
ANGLE_SIGMA = 0.001  # rad, of a beam

_LEAST_SIGMA = 0.02  # m; no real surface is flatter, and no map truer
_EDGE_ON = 0.02  # sine; a plane through the sensor is made by the beams, and not by a surface


@inlined
def _shape_at(voxels: Voxels, finest: int, x: float, y: float, z: float) -> tuple[int, float, float, float]:
    """The row of the finest shape around a point, or -1, and the point's offset from its mean."""
    slots, keys, moments, shapes = voxels
    found = (-1, 0.0, 0.0, 0.0)
    for level in range(finest, LEVELS):
        key, u, v, w = locate(level, x, y, z)
        row = int(np.int64(slots[slot_of(slots, keys, key)]))
        if row >= 0 and shapes[row, RANK] < 0:
            fit_shape(moments, shapes, row, FINEST * (1 << level))
        rank = shapes[row, RANK] if row >= 0 else 0
        had_pole = found[0] >= 0  # which may be one column of returns from a wall, as the next level would show
        if rank == 1 or (rank == 2 and not had_pole):
            found = (row, u - shapes[row, MEAN], v - shapes[row, MEAN + 1], w - shapes[row, MEAN + 2])
        if rank == 1 or had_pole:
            break
    return found


@lean_kernel
def match(voxels: Voxels, points: Doubles, pose: Doubles, sensor: Doubles, finest: int, matches: Doubles) -> int:
    """Fill a column of `matches` for each point on a plane, and two for each on a pole. Returns how many.

    `points` are x, y, z and variance in the body's frame. `pose` is the body's and `sensor` its mount, both (3, 4).
    """
    shapes, count = voxels.shapes, 0
    eye_x, eye_y, eye_z = turned(pose, sensor[0, 3], sensor[1, 3], sensor[2, 3])
    up_x, up_y, up_z = turned(pose, sensor[0, 2], sensor[1, 2], sensor[2, 2])
    for index in range(len(points)):
        x, y, z = turned(pose, points[index, 0], points[index, 1], points[index, 2])
        row, u, v, w = _shape_at(voxels, finest, x + pose[0, 3], y + pose[1, 3], z + pose[2, 3])
        rank = int(shapes[row, RANK]) if row >= 0 else 0
        a, b, c = x - eye_x, y - eye_y, z - eye_z
        across = _LEAST_SIGMA**2 + ANGLE_SIGMA**2 * (x * x + y * y + z * z)
        for axis in range(AXES, AXES + 4 * rank, 4):
            nx, ny, nz = shapes[row, axis], shapes[row, axis + 1], shapes[row, axis + 2]
            facing = (nx * a + ny * b + nz * c) ** 2 / (a * a + b * b + c * c)
            if rank == 1 and facing < _EDGE_ON**2:
                continue
            # A camera's error lies along its ray, so it knows the ground far better than a wall.
            variance = min(points[index, 3], facing * points[index, 3] + across)
            matches[0, count], matches[1, count], matches[2, count] = nx, ny, nz
            matches[3, count] = (y * nz - z * ny) / ARM
            matches[4, count] = (z * nx - x * nz) / ARM
            matches[5, count] = (x * ny - y * nx) / ARM
            matches[DISTANCE, count] = nx * u + ny * v + nz * w
            matches[VARIANCE, count] = variance + shapes[row, axis + 3] + _LEAST_SIGMA**2
            matches[POINT_VARIANCE, count], matches[NORMAL_NOISE, count] = variance, shapes[row, NORMAL_VARIANCE]
            matches[SHARE, count] = 1 / rank
            outward = math.sqrt(max(a * a + b * b + c * c - (a * up_x + b * up_y + c * up_z) ** 2, 0.0))
            matches[BY_ELEVATION, count] = outward * (nx * up_x + ny * up_y + nz * up_z)
            count += 1
    return count
