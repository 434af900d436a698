"""Rotation vectors, and small changes of a pose.

A rotation vector points along the axis of a rotation, and its length is the angle in radians. A change of a pose is
six numbers in the world's axes: a translation, and then a rotation vector about the pose's own position.

The estimators convert single rotations hundreds of times a frame. scipy takes twenty times as long for each, so the
two conversions are written out here. Arrays of rotations go through scipy.
"""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

Doubles = NDArray[np.float64]

UP = np.array([0.0, 0.0, 1.0])
_NO_TILT = 1e-4  # rad


def norm(vector: Doubles) -> float:
    """Return the length of a short vector, much faster than numpy does."""
    return math.hypot(*vector.tolist())


def skew(vector: Doubles) -> Doubles:
    """Return the matrix that takes the cross product of this vector with another."""
    x, y, z = vector.tolist()
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def so3_exp(rotation_vector: Doubles) -> Doubles:
    """Return the rotation matrix of a rotation vector, by Rodrigues' formula."""
    x, y, z = rotation_vector.tolist()
    angle = math.hypot(x, y, z) + 1e-30
    c = math.cos(angle)
    s = math.sin(angle) / angle
    k = 2 * (math.sin(angle / 2) / angle) ** 2
    return np.array(
        [
            [c + k * x * x, k * x * y - s * z, k * x * z + s * y],
            [k * x * y + s * z, c + k * y * y, k * y * z - s * x],
            [k * x * z - s * y, k * y * z + s * x, c + k * z * z],
        ]
    )


def so3_log(rotation: Doubles) -> Doubles:
    """Return the rotation vector of a rotation matrix that turns by less than half a turn."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    axis = np.array([zy - yz, xz - zx, yx - xy])
    sine = norm(axis)
    return axis * (math.atan2(sine, xx + yy + zz - 1) / (sine + 1e-30))


def levelling(up: Doubles) -> Doubles:
    """Return the rotation vector of the smallest rotation that makes `up` vertical."""
    x, y, z = up.tolist()
    lean = math.hypot(x, y)
    axis = np.array([y, -x, 0]) / lean if lean > 1e-12 else np.array([1.0, 0, 0])
    return math.atan2(lean, z) * axis


def perturbed(pose: Transform, change: Doubles) -> Transform:
    """Return the pose after a change."""
    return Transform(so3_exp(change[3:]) @ pose.rotation, pose.translation + change[:3])


def pose_difference(start: Transform, end: Transform) -> Doubles:
    """Return the change that takes one pose to another."""
    return np.concatenate([end.translation - start.translation, so3_log(end.rotation @ start.rotation.T)])


def is_tilted(pose: Transform) -> bool:
    """Tell whether a pose has any roll or pitch. Those of planar odometry never do."""
    return norm(pose.rotation[2, :2]) > _NO_TILT


def raised(pose: Transform, height: float) -> Transform:
    """Return the pose moved up by so many metres."""
    return Transform(pose.rotation, pose.translation + height * UP)


def matrix_of(pose: Transform) -> Doubles:
    """Return a pose as the (3, 4) matrix that kernels take."""
    matrix = np.empty((3, 4))
    matrix[:, :3] = pose.rotation
    matrix[:, 3] = pose.translation
    return matrix


def orthonormalized(pose: Transform) -> Transform:
    """Remove the rounding errors that grow in a rotation which is multiplied frame after frame."""
    rotation = pose.rotation
    return Transform(1.5 * rotation - 0.5 * rotation @ rotation.T @ rotation, pose.translation)
