"""Deskews a cloud, and turns it to level axes about the place that it was seen from."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages.types import Cloud
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.frames import Sweep

f32 = np.float32
Floats = NDArray[np.float32]

LONGEST_SWEEP = 1.0  # s from the stamp; a point's time beyond that is not what it seems
_SAME_DIRECTION = 0.0044  # rad; half the finest pixel of a range image, so that none is left empty
_BATCH = 1024  # points
_MISSED_BEND = 0.5  # of the bend that three poses show
_FARTHEST_RETURN = 2000.0  # m; no sensor sees farther, so such a point is not even a ray


class Strided(NamedTuple):
    """Every `stride`-th word begins a point's values. One compiled kernel then serves every layout."""

    words: Floats
    stride: int


def strided(values: Floats) -> Strided:
    """From an (n, k) array, copied only if its rows are not whole, adjacent words."""
    rows, width = values.shape
    if (width > 1 and values.strides[1] != 4) or values.strides[0] < 0 or not values.flags.aligned:
        values = np.array(values, order="C")
    stride = values.strides[0] // 4
    length = (rows - 1) * stride + width if rows else 0
    return Strided(np.lib.stride_tricks.as_strided(values, (length,), (4,), writeable=False), stride)


_NO_TIMES = strided(np.zeros((1, 1), np.float32))._replace(stride=0)


def place_cloud(
    cloud: Cloud, sweep: Sweep, viewpoint: NDArray[np.float64], min_range: float, spacing: float
) -> tuple[Floats, NDArray[np.uint32]]:
    """The rows x, y and z, which are NaN where there is no return; and which of the cloud's points they are.

    The sensor moves along the parabola in time through the one, two or three poses of `sweep`.
    A return within `spacing` of the one before it, and in the same direction, tells nothing new and is left out.
    """
    poses = [np.column_stack([pose.rotation, pose.translation - viewpoint]).ravel() for pose in sweep.values()]
    terms = np.zeros((3, 12), np.float32)
    terms[: len(sweep)] = np.linalg.solve(np.vander(list(sweep), increasing=True), poses)
    times = strided(cloud.times[:, None]) if len(sweep) > 1 and cloud.times is not None else _NO_TIMES
    rows = _distinct_rows(points := strided(cloud.points), len(cloud.points), spacing)
    xyzt = _split_axes(points, times, rows)
    _move(xyzt[0], xyzt[1], xyzt[2], xyzt[3], terms, min_range)
    return xyzt[:3], rows


def tilt_sigma(sweep: Sweep) -> float:
    """How far off the parabola a jolt may have tilted the sensor, in radians, judged by how much that bends."""
    if len(sweep) < 3:
        return 0.0
    first, middle, last = (pose.rotation[2] for pose in sweep.values())
    return _MISSED_BEND * math.dist((first + last) / 2, middle)


@kernel
def _distinct_rows(points: Strided, count: int, spacing: float) -> NDArray[np.uint32]:
    rows, kept, gathered = np.empty(count, np.uint32), 0, f32(0)
    batch = np.full((4, _BATCH + 1), np.nan, np.float32)
    xs, ys, zs, shares = batch[0], batch[1], batch[2], batch[3]
    for first in range(0, count, _BATCH):
        size = min(_BATCH, count - first)
        xs[0], ys[0], zs[0] = xs[_BATCH], ys[_BATCH], zs[_BATCH]
        for index in range(size):
            at = np.uint64((first + index) * points.stride)
            xs[index + 1], ys[index + 1] = points.words[at], points.words[at + np.uint64(1)]
            zs[index + 1] = points.words[at + np.uint64(2)]
        for index in range(size):  # on its own, this loop vectorises
            x, y, z = xs[index + 1], ys[index + 1], zs[index + 1]
            dx, dy, dz, squared = x - xs[index], y - ys[index], z - zs[index], x * x + y * y + z * z
            step, along = dx * dx + dy * dy + dz * dz, dx * x + dy * y + dz * z
            across = abs(step - along * along / squared)  # a step along the beam is mostly noise
            share = np.sqrt(across / smaller(f32(_SAME_DIRECTION**2) * squared, f32(spacing**2)))
            share = share if step < f32(spacing**2) else f32(1)  # also after a NaN
            shares[index] = share if squared > 0 else f32(np.inf)  # no return
        for index in range(size):
            gathered += shares[index]
            rows[np.uint64(kept)] = first + index
            kept += (gathered >= 1) & (gathered < np.inf)
            gathered = gathered if gathered < 1 else f32(0)
    return rows[:kept]


@kernel
def _split_axes(points: Strided, times: Strided, rows: NDArray[np.uint32]) -> Floats:
    axes = np.empty((4, len(rows)), np.float32)
    for index, row in enumerate(rows):
        at = np.uint64(row * points.stride)
        axes[0, index], axes[1, index] = points.words[at], points.words[at + np.uint64(1)]
        axes[2, index], axes[3, index] = points.words[at + np.uint64(2)], times.words[np.uint64(row * times.stride)]
    return axes


@inlined
def _row(terms: Floats, at: int) -> Any:
    """One row of each matrix as plain numbers, which the compiler can keep out of the loop."""
    return (
        (terms[0, at], terms[0, at + 1], terms[0, at + 2], terms[0, at + 3]),
        (terms[1, at], terms[1, at + 1], terms[1, at + 2], terms[1, at + 3]),
        (terms[2, at], terms[2, at + 1], terms[2, at + 2], terms[2, at + 3]),
    )


@inlined
def _coordinate(row: Any, a: Any, b: Any, c: Any, t: Any) -> Any:
    p, m, q = row
    moving = m[0] * a + m[1] * b + m[2] * c + m[3] + t * (q[0] * a + q[1] * b + q[2] * c + q[3])
    return p[0] * a + p[1] * b + p[2] * c + p[3] + t * moving


@lean_kernel
def _move(xs: Floats, ys: Floats, zs: Floats, times: Floats, terms: Floats, min_range: float) -> None:
    to_x, to_y, to_z = _row(terms, 0), _row(terms, 4), _row(terms, 8)
    nearest, farthest = f32(max(min_range, 1e-3) ** 2), f32(_FARTHEST_RETURN**2)
    for index in range(len(xs)):
        a, b, c, t = xs[index], ys[index], zs[index], times[index]
        t = t if abs(t) < f32(LONGEST_SWEEP) else f32(0)
        x, y, z = _coordinate(to_x, a, b, c, t), _coordinate(to_y, a, b, c, t), _coordinate(to_z, a, b, c, t)
        returned = (a * a + b * b + c * c > nearest) & (x * x + y * y + z * z < farthest)  # false for NaN
        spoiler = f32(0) if returned else f32(np.nan)
        xs[index], ys[index], zs[index] = x + spoiler, y + spoiler, z + spoiler
