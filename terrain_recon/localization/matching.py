"""The kernel that matches points to the registration map's planes and poles."""

import numpy as np

from terrain_recon.jit import inlined, lean_kernel
from terrain_recon.localization.voxels import (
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
)

# What `match` adds up beside the normal equations.
WEIGHT, NORMAL_NOISE, MATCHED, AGREEING, MATCHED_UPRIGHT, AGREEING_UPRIGHT, TOTALS = range(7)

_LEAST_SIGMA = 0.02  # m; no real surface is flatter, and no map truer
_OUTLIER = 2.0  # sigmas, at which a point's weight has fallen to a quarter
_AGREEMENT = 0.1  # m beyond the point's own noise
_EDGE_ON = 0.02  # sine; a plane through the sensor is made by the beams, and not by a surface


@inlined
def _shape_at(voxels: Voxels, finest: int, x: float, y: float, z: float) -> tuple[int, float, float, float]:
    """The row of the finest shape around a point, or -1, and the point's offset from its mean."""
    slots, keys, moments, shapes = voxels
    found = (-1, 0.0, 0.0, 0.0)
    for level in range(finest, LEVELS):
        key, u, v, w = locate(level, x, y, z)
        row = np.int64(slots[slot_of(slots, keys, key)])
        if row >= 0 and shapes[row, RANK] < 0:
            fit_shape(moments, shapes, row, FINEST * (1 << level))
        rank = shapes[row, RANK] if row >= 0 else 0
        had_pole = found[0] >= 0  # which may be one column of returns from a wall, as the next level would show
        if rank == 1 or (rank == 2 and not had_pole):
            found = (int(row), u - shapes[row, MEAN], v - shapes[row, MEAN + 1], w - shapes[row, MEAN + 2])
        if rank == 1 or had_pole:
            break
    return found


@lean_kernel
def match(
    voxels: Voxels,
    points: Doubles,
    rotation: Doubles,
    origin: Doubles,
    viewpoint: Doubles,
    finest: int,
    slack: float,
    equations: Doubles,
    totals: Doubles,
    distances: Doubles,
) -> None:
    """Add up the normal equations, (6, 7), for a shift and a turn about `origin`.

    `points` are x, y, z and variance, and lie at `rotation @ point + origin`. `slack` is how far off they may all be.
    """
    shapes = voxels.shapes
    for index in range(len(points)):
        a, b, c = points[index, 0], points[index, 1], points[index, 2]
        x = rotation[0, 0] * a + rotation[0, 1] * b + rotation[0, 2] * c
        y = rotation[1, 0] * a + rotation[1, 1] * b + rotation[1, 2] * c
        z = rotation[2, 0] * a + rotation[2, 1] * b + rotation[2, 2] * c
        row, u, v, w = _shape_at(voxels, finest, x + origin[0], y + origin[1], z + origin[2])
        distances[index] = np.nan
        if row < 0:
            continue
        a, b, c = x - viewpoint[0], y - viewpoint[1], z - viewpoint[2]
        rank = int(shapes[row, RANK])
        for axis in range(AXES, AXES + 4 * rank, 4):
            nx, ny, nz = (
                np.float64(shapes[row, axis]),
                np.float64(shapes[row, axis + 1]),
                np.float64(shapes[row, axis + 2]),
            )
            if rank == 1 and (nx * a + ny * b + nz * c) ** 2 < _EDGE_ON**2 * (a * a + b * b + c * c):
                continue
            distance = nx * u + ny * v + nz * w
            distances[index] = abs(distance)
            variance = points[index, 3] + shapes[row, axis + 3] + _LEAST_SIGMA**2 + slack * slack
            weight = 1 / (variance * (1 + distance * distance / (_OUTLIER**2 * variance)) ** 2)
            terms = (nx, ny, nz, y * nz - z * ny, z * nx - x * nz, x * ny - y * nx, distance)
            for i in range(6):
                for j in range(7):
                    equations[i, j] += weight * terms[i] * terms[j]
            agreeing = 1 / (1 + (distance * distance / (_AGREEMENT**2 + 4 * points[index, 3])) ** 2) / rank
            totals[WEIGHT] += weight
            totals[NORMAL_NOISE] += weight * shapes[row, NORMAL_VARIANCE]
            totals[MATCHED] += 1 / rank
            totals[AGREEING] += agreeing
            totals[MATCHED_UPRIGHT] += (1 - nz * nz) / rank
            totals[AGREEING_UPRIGHT] += (1 - nz * nz) * agreeing
