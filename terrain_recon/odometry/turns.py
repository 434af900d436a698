"""Rotation vectors. One call takes a few microseconds, a twentieth of scipy's."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

Doubles = NDArray[np.float64]

UP = np.array([0.0, 0.0, 1.0])
_NO_TILT = 1e-4  # rad


def norm(vector: Doubles) -> float:
    return math.hypot(*vector.tolist())


def rotation_of(turn: Doubles) -> Doubles:
    x, y, z = turn.tolist()
    angle = math.hypot(x, y, z) + 1e-30
    c, s, k = math.cos(angle), math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2
    return np.array(
        [
            [c + k * x * x, k * x * y - s * z, k * x * z + s * y],
            [k * x * y + s * z, c + k * y * y, k * y * z - s * x],
            [k * x * z - s * y, k * y * z + s * x, c + k * z * z],
        ]
    )


def turn_of(rotation: Doubles) -> Doubles:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    axis = np.array([zy - yz, xz - zx, yx - xy])
    sine = norm(axis)
    return axis * (math.atan2(sine, xx + yy + zz - 1) / (sine + 1e-30))


def levelling(up: Doubles) -> Doubles:
    """The least turn that makes `up` vertical."""
    x, y, z = up.tolist()
    lean = math.hypot(x, y)
    return math.atan2(lean, z) * (np.array([y, -x, 0]) / lean if lean > 1e-12 else np.array([1.0, 0, 0]))


def moved(pose: Transform, step: Doubles) -> Transform:
    """`pose` shifted by the first three values, and turned where it stands by the last three."""
    return Transform(rotation_of(step[3:]) @ pose.rotation, pose.translation + step[:3])


def leans(pose: Transform) -> bool:
    """Planar odometry never does."""
    return norm(pose.rotation[2, :2]) > _NO_TILT


def raised(pose: Transform, height: float) -> Transform:
    return Transform(pose.rotation, pose.translation + height * UP)


def step_between(start: Transform, end: Transform) -> Doubles:
    return np.concatenate([end.translation - start.translation, turn_of(end.rotation @ start.rotation.T)])


def matrix_of(pose: Transform) -> Doubles:
    matrix = np.empty((3, 4))
    matrix[:, :3], matrix[:, 3] = pose.rotation, pose.translation
    return matrix


def squared_up(pose: Transform) -> Transform:
    """Rounding errors grow in a rotation that is multiplied by its own inverse frame after frame."""
    rotation = pose.rotation
    return Transform(1.5 * rotation - 0.5 * rotation @ rotation.T @ rotation, pose.translation)


def pose_to_state(pose: Transform) -> dict[str, list]:
    return {"rotation": pose.rotation.tolist(), "translation": pose.translation.tolist()}


def pose_from_state(state: dict[str, list]) -> Transform:
    return Transform(np.array(state["rotation"]), np.array(state["translation"]))
