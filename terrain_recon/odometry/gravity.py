"""Which way is up: by navigation if it has tilt and the IMU does not contradict it, else by the IMU."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.navigation.inertia import GRAVITY
from terrain_recon.odometry.motion import Motion
from terrain_recon.odometry.turns import UP, Doubles, leans, levelling, norm, rotation_of
from terrain_recon.sensors.frames import Guidance

# How far an IMU may differ from poses that are level, with tilt of their own and without.
_MOUNT_ERROR, _PLANAR_ERROR = math.radians(2.0), math.radians(0.5)
_WILD = math.radians(30)  # an IMU this far from the map's vertical is not mounted as TF says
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

    def updated(self, guidance: Guidance, before: Motion, now: Motion) -> "Gravity":
        sensed, pose, dt = now.moment.sensed, now.pose, before.seconds_to(now.moment)
        has_tilt = self.has_tilt or (guidance.has_position and leans(sensed))
        if guidance.up is None or not 0 < dt < _ATTITUDE_TIME:
            return replace(self, has_tilt=has_tilt)
        up, span = np.array(guidance.up), _FORCE_TIME if guidance.up_is_force else _ATTITUDE_TIME
        if guidance.up_is_force and self.seconds:
            gained = now.velocity[:3] - before.pose.rotation @ before.velocity[:3] @ pose.rotation
            up -= gained / (dt * GRAVITY)
        seconds = min(self.seconds + dt, span)
        in_local, in_navigation = (
            tuple((mean + (body.rotation @ up - mean) * (dt / seconds)).tolist())
            for mean, body in ((np.array(self.in_local), pose), (np.array(self.in_navigation), sensed))
        )
        return Gravity(has_tilt, in_local, in_navigation, seconds, seconds >= span / 2)

    def error(self, motion: Motion, levelled: bool) -> Doubles | None:
        """The turn that would make the pose true to gravity, if that is known."""
        by_imu = levelling(np.array(self.in_local))
        is_known = self.is_known and norm(by_imu) < _WILD
        contradicted = _lean_of(np.array(self.in_navigation)) > _MOUNT_ERROR if is_known else levelled
        if self.has_tilt and not contradicted:
            return levelling(motion.pose.rotation @ motion.moment.sensed.rotation[2])
        return by_imu if is_known else None

    def state(self) -> dict[str, Any]:
        means = {"in_local": self.in_local, "in_navigation": self.in_navigation}
        return means | {"has_tilt": self.has_tilt, "seconds": self.seconds, "is_known": self.is_known}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Gravity":
        means = tuple(state["in_local"]), tuple(state["in_navigation"])
        return Gravity(state["has_tilt"], *means, state["seconds"], state["is_known"])


def first_levelling(guidance: Guidance, sensed: Transform, points: Doubles) -> Transform | None:
    """local_from_navigation at the first frame, unless navigation is level. `points` are about the sensor."""
    if guidance.up is not None:
        up = sensed.rotation @ (np.array(guidance.up) - guidance.acceleration)
        tolerance = _MOUNT_ERROR if leans(sensed) or guidance.up_is_force else _PLANAR_ERROR
        if guidance.has_position and _lean_of(up) < tolerance:
            return None
        if _lean_of(up) > 2 * _WILD and _has_ground(points, sensed.rotation[2]) > _has_ground(
            points, up @ sensed.rotation
        ):
            return None  # the IMU's mount is wrong, and not the poses
    elif guidance.has_position or (normal := ground_normal(points)) is None:
        return None
    else:
        up = sensed.rotation @ normal
    rotation = rotation_of(levelling(up))
    pivot = sensed.translation * (norm(sensed.translation) > _NEAR_ORIGIN)
    return Transform(rotation, pivot - rotation @ pivot)


def ground_normal(points: Doubles) -> Doubles | None:
    """Of the largest plane that lies below the sensor, with next to nothing beneath it."""
    points = points[np.linalg.norm(points, axis=1) < _GROUND_REACH][:2000]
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


def _has_ground(points: Doubles, up: Doubles) -> bool:
    normal = ground_normal(points @ rotation_of(levelling(up)).T)
    return normal is not None and _lean_of(normal) < _WILD


def _lean_of(up: Doubles) -> float:
    return norm(levelling(up))
