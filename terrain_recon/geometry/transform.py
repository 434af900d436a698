"""Defines rigid transforms. `a_from_b @ b_from_c` is `a_from_c`, and quaternions are x, y, z, w, as in ROS."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from transforms3d import euler, quaternions


@dataclass(frozen=True, eq=False)
class Transform:
    """Rotates a point, and then translates it."""

    rotation: NDArray[np.float64]  # (3, 3)
    translation: NDArray[np.float64]  # (3,)

    @staticmethod
    def identity() -> "Transform":
        return Transform(np.eye(3), np.zeros(3))

    @staticmethod
    def from_quaternion(translation: ArrayLike, quaternion: ArrayLike) -> "Transform":
        x, y, z, w = np.asarray(quaternion, float).tolist()
        return Transform(quaternions.quat2mat((w, x, y, z)), np.array(translation, float))

    @staticmethod
    def from_euler(translation: ArrayLike, roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0) -> "Transform":
        """Rotate by roll, pitch and then yaw, in radians about the fixed x, y and z axes, as ROS does."""
        return Transform(euler.euler2mat(roll, pitch, yaw), np.array(translation, float))

    @property
    def quaternion(self) -> NDArray[np.float64]:
        """The rotation as x, y, z and w, with w positive, by Shepperd's method.

        Each row below is the quaternion times four times one of its terms, and the longest row is the most exact.
        """
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self.rotation.tolist()
        rows = (
            (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
            (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
            (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
            (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
        )
        length, row = max((math.hypot(*row), row) for row in rows)
        return np.array(row) / math.copysign(length, row[3])

    @property
    def euler(self) -> tuple[float, float, float]:
        """The rotation as roll, pitch and yaw, in radians."""
        roll, pitch, yaw = euler.mat2euler(self.rotation)
        return roll, pitch, yaw

    @property
    def yaw(self) -> float:
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def __matmul__(self, other: "Transform") -> "Transform":
        # For arrays this small, `dot` takes half the time of the operator.
        return Transform(self.rotation.dot(other.rotation), self.rotation.dot(other.translation) + self.translation)

    def inverse(self) -> "Transform":
        return Transform(self.rotation.T.copy(), -self.translation.dot(self.rotation))

    def apply(self, points: ArrayLike) -> NDArray[np.float64]:
        """Transform one point or an (n, 3) array."""
        return np.asarray(points, float) @ self.rotation.T + self.translation


def is_rotation(matrix: NDArray[np.float64], tolerance: float = 0.01) -> bool:
    """Tell whether a matrix is a rotation. The tolerance allows for one that was printed with few digits."""
    return bool(np.allclose(matrix @ matrix.T, np.eye(3), atol=tolerance) and np.linalg.det(matrix) > 0)


def wrap_angle(angle: float) -> float:
    """Return the same angle within [-pi, pi)."""
    return (angle + math.pi) % math.tau - math.pi
