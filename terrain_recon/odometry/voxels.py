"""Kernels of the registration map: a hash table of voxels, each with the moments of its points and their shape."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, lean_kernel

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

FINEST, LEVELS = 0.5, 4  # m; each level's voxels are twice as large as the last one's
# Columns of `moments`: the count, sums and sums of products about the voxel's centre, and the odometer at its last hit.
COUNT, SUMS, PRODUCTS, LAST_HIT, MOMENTS = 0, 1, 4, 10, 11
# Columns of `shapes`: how many directions the shape fixes (a plane one, a pole two), then each with its variance.
RANK, MEAN, NORMAL_VARIANCE, AXES, SHAPE = 0, 1, 4, 5, 13
_STALE = -1.0  # a rank that is yet to be worked out

_STAGGER = 0.37  # voxels; keeps the faces of each level off those of the others, and off round coordinates
_REACH = 60.0  # voxels from the sensor; farther out, returns are too sparse to fill them
_FULL = 400.0  # points; more add nothing, and would let a standing vehicle wear the map away
_LEAST_POINTS = 6.0
_FLAT = 0.1  # variance across a shape over variance along it
_LEAST_WIDTH = 0.1  # voxels, as a standard deviation; one lidar ring is narrower, and is no plane
_THINNEST_POLE = 0.005  # m, as a standard deviation; one column of returns from a wall has no width at all
_UPRIGHT = 0.9  # cosine


class Voxels(NamedTuple):
    slots: NDArray[np.int32]  # a row, or -1; a power of two long, and at most half full
    keys: NDArray[np.int64]
    moments: Floats
    shapes: Floats


@inlined
def turned(pose: Doubles, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@inlined
def locate(level: int, x: float, y: float, z: float) -> tuple[int, float, float, float]:
    """A point's key, and its offset from that voxel's centre. Keys wrap round, far beyond the map's reach."""
    size, shift = FINEST * (1 << level), _STAGGER * (level + 1)
    per_metre = 1 / size
    u, v, w = x * per_metre + shift, y * per_metre + shift, z * per_metre + shift
    i, j, k = math.floor(u), math.floor(v), math.floor(w)
    key = level << 60 | (i & 0xFFFFF) << 40 | (j & 0xFFFFF) << 20 | k & 0xFFFFF
    return key, (u - i - 0.5) * size, (v - j - 0.5) * size, (w - k - 0.5) * size


@inlined
def slot_of(slots: NDArray[np.int32], keys: NDArray[np.int64], key: int) -> int:
    """Where the key is, or would be put."""
    mask = len(slots) - 1
    slot = int(np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40))) & mask
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@lean_kernel
def index_rows(voxels: Voxels, count: int) -> None:
    for slot in range(len(voxels.slots)):
        voxels.slots[slot] = -1
    for row in range(count):
        voxels.slots[slot_of(voxels.slots, voxels.keys, voxels.keys[row])] = row
        voxels.shapes[row, RANK] = _STALE


@lean_kernel
def add_points(
    voxels: Voxels, count: int, level: int, points: Doubles, pose: Doubles, odometer: float, upright: bool
) -> int:
    """`points` are in the frame of `pose`, (3, 4). With `upright`, each is a piece of wall. Returns the rows in use."""
    slots, keys, moments, shapes = voxels
    size = FINEST * (1 << level)
    height = size * size / 12 if upright else 0.0
    for index in range(len(points)):
        x, y, z = turned(pose, points[index, 0], points[index, 1], points[index, 2])
        if x * x + y * y + z * z > (_REACH * size) ** 2:
            continue
        key, x, y, z = locate(level, x + pose[0, 3], y + pose[1, 3], z + pose[2, 3])
        slot = slot_of(slots, keys, key)
        if slots[slot] < 0:
            slots[slot], keys[count] = count, key
            for column in range(MOMENTS):
                moments[count, column] = 0
            count += 1
        row = np.uint32(slots[slot])
        moments[row, LAST_HIT] = odometer
        if moments[row, COUNT] < _FULL:
            terms = (1.0, x, y, z, x * x, y * y, z * z + height, x * y, x * z, y * z)
            for column in range(len(terms)):
                moments[row, column] += np.float32(terms[column])
            shapes[row, RANK] = _STALE
    return count


@inlined
def _eigenvalues(c: Any) -> tuple[float, float, float]:
    """Of the symmetric matrix xx, yy, zz, xy, xz, yz, in rising order."""
    mean = (c[0] + c[1] + c[2]) / 3
    a, b, d = c[0] - mean, c[1] - mean, c[2] - mean
    spread = math.sqrt((a * a + b * b + d * d + 2 * (c[3] ** 2 + c[4] ** 2 + c[5] ** 2)) / 6) + 1e-12
    determinant = a * (b * d - c[5] ** 2) - c[3] * (c[3] * d - c[5] * c[4]) + c[4] * (c[3] * c[5] - b * c[4])
    cosine = math.cos(math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3)
    sine = math.sqrt(3 * (1 - cosine * cosine))
    return mean - spread * (cosine + sine), mean - spread * (cosine - sine), mean + 2 * spread * cosine


@inlined
def _eigenvector(c: Any, value: float) -> tuple[float, float, float]:
    """The longest column of the adjugate of the matrix less `value`."""
    a, b, d = c[0] - value, c[1] - value, c[2] - value
    xx, yy, zz = b * d - c[5] ** 2, a * d - c[4] ** 2, a * b - c[3] ** 2
    xy, xz, yz = c[4] * c[5] - c[3] * d, c[3] * c[5] - c[4] * b, c[3] * c[4] - a * c[5]
    x, y, z = (xx, xy, xz) if xx >= max(yy, zz) else (xy, yy, yz) if yy >= zz else (xz, yz, zz)
    length = math.sqrt(x * x + y * y + z * z) + 1e-30
    return x / length, y / length, z / length


@inlined
def _set_axis(shapes: Floats, row: int, axis: int, direction: Any, variance: float) -> None:
    for column in range(3):
        shapes[row, AXES + 4 * axis + column] = direction[column]
    shapes[row, AXES + 4 * axis + 3] = max(variance, 0.0)
    shapes[row, RANK] = axis + 1


@lean_kernel
def fit_shape(moments: Floats, shapes: Floats, row: int, size: float) -> None:
    shapes[row, RANK] = 0
    count = np.float64(moments[row, COUNT])
    if count < _LEAST_POINTS:
        return
    x, y, z = moments[row, SUMS] / count, moments[row, SUMS + 1] / count, moments[row, SUMS + 2] / count
    shapes[row, MEAN], shapes[row, MEAN + 1], shapes[row, MEAN + 2] = x, y, z
    covariance = (
        moments[row, PRODUCTS] / count - x * x,
        moments[row, PRODUCTS + 1] / count - y * y,
        moments[row, PRODUCTS + 2] / count - z * z,
        moments[row, PRODUCTS + 3] / count - x * y,
        moments[row, PRODUCTS + 4] / count - x * z,
        moments[row, PRODUCTS + 5] / count - y * z,
    )
    least, middle, most = _eigenvalues(covariance)
    least *= count / (count - 3)  # a fit through few points looks thinner than the surface is
    if least < _FLAT * middle and middle > (_LEAST_WIDTH * size) ** 2:
        _set_axis(shapes, row, 0, _eigenvector(covariance, least * (count - 3) / count), least)
        shapes[row, NORMAL_VARIANCE] = max(least, 0.0) / (count * middle)
    elif least > _THINNEST_POLE**2 and middle < 2 * _FLAT * most and most > (2 * _LEAST_WIDTH * size) ** 2:
        x, y, z = _eigenvector(covariance, most)
        if abs(z) > _UPRIGHT:
            level = math.sqrt(y * y + z * z)
            _set_axis(shapes, row, 0, (0.0, z / level, -y / level), middle)
            _set_axis(shapes, row, 1, (level, -x * y / level, -x * z / level), middle)
            shapes[row, NORMAL_VARIANCE] = max(middle, 0.0) / (count * most)
