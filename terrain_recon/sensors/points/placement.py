"""Deskews a cloud, thins it, and transforms it to the axes of the local frame, with its viewpoint as the origin."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import matrix_of
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Cloud
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.frames import Sweep

f32 = np.float32
Floats = NDArray[np.float32]

LONGEST_SWEEP = 1.0  # s from the stamp. A point's time beyond that must be wrong, and is ignored.
_SAME_DIRECTION = 0.0044  # rad. It is half the finest pixel of a range image, so that thinning empties none.
_BATCH = 1024  # Points.
_MISSED_BEND = 0.5  # A jolt may bend the motion by this share more than three poses show.
_FARTHEST_RETURN = 2000.0  # m. No sensor sees farther, so such a point does not even count as a ray.


class Strided(NamedTuple):
    """A flat array in which every `stride`-th word begins a point's values, so one kernel serves every layout."""

    words: Floats
    stride: int


def strided(values: Floats) -> Strided:
    """Return an (n, k) array as `Strided`. It is copied only if its rows are not whole, adjacent words."""
    rows, width = values.shape
    if (width > 1 and values.strides[1] != 4) or values.strides[0] < 0 or not values.flags.aligned:
        values = np.array(values, order="C")
    stride = values.strides[0] // 4
    length = (rows - 1) * stride + width if rows else 0
    return Strided(np.lib.stride_tricks.as_strided(values, (length,), (4,), writeable=False), stride)


_NO_TIMES = strided(np.zeros((1, 1), np.float32))._replace(stride=0)


def place_cloud(
    cloud: Cloud, sweep: Sweep, viewpoint: NDArray[np.float64], min_range: float, spacing: float, elevation: float = 0.0
) -> tuple[Floats, NDArray[np.uint32]]:
    """Return the deskewed points as a (3, n) array, and which rows of the cloud they are. NaN means no return.

    The sensor is taken to move along the polynomial in time through the one, two or three poses of `sweep`.
    A return within `spacing` of the one before it, and in the same direction, tells nothing new and is left out.
    Each beam is first raised by the small angle `elevation`.
    """
    terms = sweep_polynomial(sweep, Transform(np.eye(3), -viewpoint)).reshape(3, 12).astype(np.float32)
    times = strided(cloud.times[:, None]) if len(sweep) > 1 and cloud.times is not None else _NO_TIMES
    points = strided(cloud.points)
    rows = _distinct_rows(points, len(cloud.points), spacing)
    xyzt = _split_axes(points, times, rows)
    _deskew(xyzt[0], xyzt[1], xyzt[2], xyzt[3], terms, min_range, elevation)
    return xyzt[:3], rows


def sweep_polynomial(sweep: Sweep, frame_from_world: Transform) -> NDArray[np.float64]:
    """Return the sensor's (3, 4) pose in a frame as a polynomial in time: its constant, linear and quadratic terms."""
    poses = [matrix_of(frame_from_world @ pose).ravel() for pose in sweep.values()]
    terms = np.zeros((3, 12))
    terms[: len(sweep)] = np.linalg.solve(np.vander(list(sweep), increasing=True), poses)
    return terms.reshape(3, 3, 4)


def tilt_sigma(sweep: Sweep) -> float:
    """Return by how many radians a jolt may have tilted the sensor off that polynomial, judged by how it bends."""
    if len(sweep) < 3:
        return 0.0
    first, middle, last = (pose.rotation[2] for pose in sweep.values())
    return _MISSED_BEND * math.dist((first + last) / 2, middle)


@kernel
def _distinct_rows(points: Strided, count: int, spacing: float) -> NDArray[np.uint32]:
    """Return the rows to keep. A point is kept when the steps since the last kept one add up to the spacing."""
    rows = np.empty(count, np.uint32)
    kept = 0
    gathered = f32(0)
    batch = np.full((4, _BATCH + 1), np.nan, np.float32)
    xs = batch[0]
    ys = batch[1]
    zs = batch[2]
    shares = batch[3]
    for first in range(0, count, _BATCH):
        size = min(_BATCH, count - first)
        xs[0] = xs[_BATCH]
        ys[0] = ys[_BATCH]
        zs[0] = zs[_BATCH]
        for index in range(size):
            at = np.uint64((first + index) * points.stride)
            xs[index + 1] = points.words[at]
            ys[index + 1] = points.words[at + np.uint64(1)]
            zs[index + 1] = points.words[at + np.uint64(2)]
        for index in range(size):  # This loop is kept apart so that the compiler can vectorise it.
            x = xs[index + 1]
            y = ys[index + 1]
            z = zs[index + 1]
            dx = x - xs[index]
            dy = y - ys[index]
            dz = z - zs[index]
            squared = x * x + y * y + z * z
            step = dx * dx + dy * dy + dz * dz
            along = dx * x + dy * y + dz * z
            across = abs(step - along * along / squared)  # A step along the beam is mostly noise.
            share = np.sqrt(across / smaller(f32(_SAME_DIRECTION**2) * squared, f32(spacing**2)))
            share = share if step < f32(spacing**2) else f32(1)  # It is also 1 after a NaN.
            shares[index] = share if squared > 0 else f32(np.inf)  # Infinity marks no return.
        for index in range(size):
            gathered += shares[index]
            rows[np.uint64(kept)] = first + index
            kept += (gathered >= 1) & (gathered < np.inf)
            gathered = gathered if gathered < 1 else f32(0)
    return rows[:kept]


@kernel
def _split_axes(points: Strided, times: Strided, rows: NDArray[np.uint32]) -> Floats:
    """Return the x, y, z and time of these rows as a (4, n) array."""
    axes = np.empty((4, len(rows)), np.float32)
    for index, row in enumerate(rows):
        at = np.uint64(row * points.stride)
        axes[0, index] = points.words[at]
        axes[1, index] = points.words[at + np.uint64(1)]
        axes[2, index] = points.words[at + np.uint64(2)]
        axes[3, index] = times.words[np.uint64(row * times.stride)]
    return axes


@inlined
def _row(terms: Floats, at: int) -> Any:
    """Return one row of each of the three matrices as plain numbers, which the compiler can keep out of the loop."""
    return (
        (terms[0, at], terms[0, at + 1], terms[0, at + 2], terms[0, at + 3]),
        (terms[1, at], terms[1, at + 1], terms[1, at + 2], terms[1, at + 3]),
        (terms[2, at], terms[2, at + 1], terms[2, at + 2], terms[2, at + 3]),
    )


@inlined
def _coordinate(row: Any, a: Any, b: Any, c: Any, t: Any) -> Any:
    """Return one coordinate of the point (a, b, c), transformed by the sensor's pose at the time t."""
    p, m, q = row  # The constant, linear and quadratic terms in time.
    moving = m[0] * a + m[1] * b + m[2] * c + m[3] + t * (q[0] * a + q[1] * b + q[2] * c + q[3])
    return p[0] * a + p[1] * b + p[2] * c + p[3] + t * moving


@lean_kernel
def _deskew(
    xs: Floats, ys: Floats, zs: Floats, times: Floats, terms: Floats, min_range: float, elevation: float
) -> None:
    """Transform each point in place by the pose at its time. `terms` are the polynomial's three (3, 4) matrices."""
    to_x = _row(terms, 0)
    to_y = _row(terms, 4)
    to_z = _row(terms, 8)
    nearest = f32(max(min_range, 1e-3) ** 2)
    farthest = f32(_FARTHEST_RETURN**2)
    for index in range(len(xs)):
        a = xs[index]
        b = ys[index]
        c = zs[index] + f32(elevation) * np.sqrt(a * a + b * b)
        t = times[index]
        t = t if abs(t) < f32(LONGEST_SWEEP) else f32(0)
        x = _coordinate(to_x, a, b, c, t)
        y = _coordinate(to_y, a, b, c, t)
        z = _coordinate(to_z, a, b, c, t)
        returned = (a * a + b * b + c * c > nearest) & (x * x + y * y + z * z < farthest)  # NaN is no return.
        nan_if_missing = f32(0) if returned else f32(np.nan)
        xs[index] = x + nan_if_missing
        ys[index] = y + nan_if_missing
        zs[index] = z + nan_if_missing
