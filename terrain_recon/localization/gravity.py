"""Which way is up: by navigation if it has tilt and the IMU does not contradict it, else by the IMU."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.localization.turns import UP, Doubles, levelling, norm, rotation_of
from terrain_recon.sensors.frames import Guidance

_G = 9.81  # m/s²
_NO_TILT = 1e-4  # rad; planar odometry leans less
# How far an IMU may differ from poses that are level, with tilt of their own and without.
_MOUNT_ERROR, _PLANAR_ERROR = math.radians(2.0), math.radians(0.5)
_ATTITUDE_TIME, _FORCE_TIME = 2.0, 20.0  # s over which each is averaged
_NEAR_ORIGIN = 10.0  # m

_GROUND_SLOPE = math.cos(math.radians(50))
_GROUND_BAND, _GROUND_TRIALS = 0.08, 400  # m, and planes tried
_GROUND_SHARE, _GROUND_REACH = 0.05, 25.0  # of the points within that many metres


@dataclass(frozen=True)
class Gravity:
    has_tilt: bool = False  # navigation has shown some
    in_local: tuple[float, ...] = (0.0, 0.0, 0.0)  # the IMU's up, averaged in the local frame
    in_navigation: tuple[float, ...] = (0.0, 0.0, 0.0)  # and in navigation's
    seconds: float = 0.0  # that the averages cover
    is_known: bool = False  # they cover enough

    def updated(self, guidance: Guidance, sensed: Transform, pose: Transform, gained: Doubles, dt: float) -> "Gravity":
        """`gained` is the change of velocity over the last `dt` seconds, in the body's frame."""
        has_tilt = self.has_tilt or (guidance.has_position and _leans(sensed))
        if guidance.up is None or not 0 < dt < _ATTITUDE_TIME:
            return Gravity(has_tilt, self.in_local, self.in_navigation, self.seconds, self.is_known)
        span = _FORCE_TIME if guidance.up_is_force else _ATTITUDE_TIME
        up = np.array(guidance.up) - (gained / dt / _G if guidance.up_is_force and self.seconds else 0.0)
        seconds = min(self.seconds + dt, span)
        in_local, in_navigation = (
            tuple((mean + (body.rotation @ up - mean) * (dt / seconds)).tolist())
            for mean, body in ((np.array(self.in_local), pose), (np.array(self.in_navigation), sensed))
        )
        return Gravity(has_tilt, in_local, in_navigation, seconds, seconds >= span / 2)

    def error(self, sensed: Transform, pose: Transform, levelled: bool) -> Doubles | None:
        """The turn that would make `pose` true to gravity, if that is known."""
        contradicted = _lean_of(np.array(self.in_navigation)) > _MOUNT_ERROR if self.is_known else levelled
        if self.has_tilt and not contradicted:
            return levelling(pose.rotation @ sensed.rotation[2])
        return levelling(np.array(self.in_local)) if self.is_known else None

    def state(self) -> dict[str, Any]:
        means = {"in_local": self.in_local, "in_navigation": self.in_navigation}
        return means | {"has_tilt": self.has_tilt, "seconds": self.seconds, "is_known": self.is_known}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Gravity":
        means = tuple(state["in_local"]), tuple(state["in_navigation"])
        return Gravity(state["has_tilt"], *means, state["seconds"], state["is_known"])


def first_levelling(guidance: Guidance, sensed: Transform, points: Doubles | None) -> Transform | None:
    """local_from_navigation at the first frame, unless navigation is level. `points` are in the body's frame."""
    if guidance.up is not None:
        up = sensed.rotation @ (np.array(guidance.up) - guidance.acceleration)
        tolerance = _MOUNT_ERROR if _leans(sensed) or guidance.up_is_force else _PLANAR_ERROR
        if guidance.has_position and _lean_of(up) < tolerance:
            return None
    elif guidance.has_position or points is None or (normal := ground_normal(points)) is None:
        return None
    else:
        up = sensed.rotation @ normal
    rotation = rotation_of(levelling(up))
    pivot = sensed.translation * (norm(sensed.translation) > _NEAR_ORIGIN)
    return Transform(rotation, pivot - rotation @ pivot)


def ground_normal(points: Doubles) -> Doubles | None:
    """Of the largest plane that lies below the sensor, with next to nothing beneath it."""
    points = points[np.linalg.norm(points[:, :3], axis=1) < _GROUND_REACH, :3][:2000]
    if len(points) < 50:
        return None
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, 10 * _GROUND_TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= np.copysign(np.linalg.norm(normals, axis=1) + 1e-12, normals[:, 2])[:, None]
    offsets = np.einsum("ij,ij->i", normals, a)
    tried = np.flatnonzero((normals[:, 2] > _GROUND_SLOPE) & (offsets < 2 * _GROUND_BAND))[:_GROUND_TRIALS]
    heights = normals[tried] @ points.T - offsets[tried, None]
    on_plane = np.abs(heights) < _GROUND_BAND
    votes = on_plane.sum(axis=1) - (heights < -4 * _GROUND_BAND).sum(axis=1)
    if not len(votes) or votes.max() < _GROUND_SHARE * len(points):
        return None
    normal = np.linalg.eigh(np.cov(points[on_plane[votes.argmax()]].T))[1][:, 0]
    return normal * np.sign(normal @ UP)


def _leans(pose: Transform) -> bool:
    return norm(pose.rotation[2, :2]) > _NO_TILT


def _lean_of(up: Doubles) -> float:
    return norm(levelling(up))
