"""Works on quaternions (x, y, z, w) as plain tuples, since for one pose arrays cost ten times the arithmetic."""

import math
from collections.abc import Iterable

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

ZERO: Vector = (0.0, 0.0, 0.0)
FORWARD: Vector = (1.0, 0.0, 0.0)
NO_ROTATION: Quaternion = (0.0, 0.0, 0.0, 1.0)


def unit(values: Iterable[float]) -> Quaternion | None:
    """Return the normalised quaternion, or None if the values are no rotation."""
    x, y, z, w = map(float, values)
    norm = math.hypot(x, y, z, w)
    return (x / norm, y / norm, z / norm, w / norm) if 0.1 < norm < 10 else None


def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    """Return the Hamilton product, which rotates by `b` and then by `a`."""
    ax, ay, az, aw = a
    bx, by, bz, bw = b
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def inverse(q: Quaternion) -> Quaternion:
    return (-q[0], -q[1], -q[2], q[3])


def rotate(q: Quaternion, v: Vector) -> Vector:
    return multiply(multiply(q, (*v, 0.0)), inverse(q))[:3]


def turned(q: Quaternion, yaw: float) -> Quaternion:
    """Return `q` rotated by `yaw` radians about the world's vertical."""
    return multiply((0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)), q) if yaw else q


def facing(yaw: float, climb: float) -> Quaternion:
    """Return the attitude with this heading and no roll, whose nose points up by `climb` radians."""
    return turned((0.0, math.sin(-climb / 2), 0.0, math.cos(climb / 2)), yaw)


def slerp(a: Quaternion, b: Quaternion, fraction: float) -> Quaternion:
    """Interpolate spherically along the shorter way from `a` to `b`. A fraction outside 0..1 extrapolates."""
    x, y, z, w = multiply(inverse(a), b)
    sine = math.hypot(x, y, z)
    if sine < 1e-12:
        return a
    half = math.atan2(sine, abs(w)) * fraction
    scale = math.sin(half) / math.copysign(sine, w)
    return multiply(a, (x * scale, y * scale, z * scale, math.cos(half)))


def angle_between(a: Quaternion, b: Quaternion) -> float:
    """Return the angle of the rotation from `a` to `b`, in radians."""
    return 2 * math.acos(min(1.0, abs(multiply(inverse(a), b)[3])))


def lerp(a: Vector, b: Vector, fraction: float) -> Vector:
    """Interpolate linearly from `a` to `b`."""
    return (a[0] + (b[0] - a[0]) * fraction, a[1] + (b[1] - a[1]) * fraction, a[2] + (b[2] - a[2]) * fraction)


def minus(a: Vector, b: Vector) -> Vector:
    return (a[0] - b[0], a[1] - b[1], a[2] - b[2])


def finite(values: Iterable[float] | None, limit: float = 1e9) -> Vector | None:
    """Return three plain floats, or None if one is missing, NaN or absurd."""
    if values is None:
        return None
    x, y, z = map(float, values)
    return (x, y, z) if abs(x) < limit and abs(y) < limit and abs(z) < limit else None
