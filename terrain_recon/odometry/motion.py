"""Where the vehicle was at the last frame and how it moved, and from that where the next frame is expected."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.turns import (
    Doubles,
    leans,
    norm,
    pose_from_state,
    pose_to_state,
    rotation_of,
    squared_up,
    turn_of,
)
from terrain_recon.sensors.frames import Guidance, PosedFrame

_NO_AXES, _SHIFTS, _TILTS = np.zeros(6), np.array([1.0, 1, 1, 0, 0, 0]), np.array([0.0, 0, 0, 1, 1, 0])
_LONGEST_COAST = 1.0  # s for which a velocity is kept up
_VELOCITY_TIME = 0.12  # s over which it is averaged
# Standard deviations of a step by navigation: at least, and for each metre and radian of it.
_NAVIGATION_SHIFT, _NAVIGATION_TURN = (0.01, 0.05, 0.1), (0.002, 0.005, 0.03)
_UNSENSED_TILT = 0.03  # rad a metre, under planar odometry
_ACCELERATION, _TURN_ACCELERATION, _GYRO_DRIFT = 3.0, 1.0, 0.02  # m/s², rad/s², rad/s


@dataclass(frozen=True)
class Moment:
    """The middle of a frame's sweep, where an error in the velocity skews the pose least."""

    stamp: int
    sensed: Transform  # the body by navigation

    @staticmethod
    def of(placed: PosedFrame) -> "Moment":
        if not placed.sweep:
            return Moment(placed.frame.stamp, placed.body)
        middle = sorted(placed.sweep)[len(placed.sweep) // 2]
        body = placed.sweep[middle] @ placed.sensor.inverse() @ placed.body
        return Moment(placed.frame.stamp + round(middle * SECOND), body)


@dataclass(frozen=True)
class Motion:
    moment: Moment
    pose: Transform  # the body in the local frame
    velocity: Doubles  # linear and angular, in the body's frame

    @cached_property
    def correction(self) -> Transform:
        return self.pose @ self.moment.sensed.inverse()

    def seconds_to(self, moment: Moment) -> float:
        return (moment.stamp - self.moment.stamp) / SECOND

    def by_navigation(self, moment: Moment) -> tuple[Transform, Doubles]:
        """The expected pose, and its standard deviations."""
        step = self.moment.sensed.inverse() @ moment.sensed
        sizes = np.array([1.0, norm(step.translation), norm(turn_of(step.rotation))])
        sigmas = np.repeat([sizes @ _NAVIGATION_SHIFT, sizes @ _NAVIGATION_TURN], 3)
        sigmas[3:5] += 0.0 if leans(moment.sensed) else _UNSENSED_TILT * sizes[1]
        return squared_up(self.pose @ step), sigmas

    def by_velocity(self, moment: Moment, has_gyro: bool) -> tuple[Transform, Doubles]:
        seconds = abs(self.seconds_to(moment))
        turn = self.velocity[3:] * min(seconds, _LONGEST_COAST)
        if has_gyro:
            turn = turn_of(self.moment.sensed.rotation.T @ moment.sensed.rotation)
        shift = rotation_of(turn / 2) @ self.velocity[:3] * min(seconds, _LONGEST_COAST)
        turn_sigma = _GYRO_DRIFT * seconds if has_gyro else _TURN_ACCELERATION * seconds**2
        sigmas = np.repeat([0.02 + _ACCELERATION * seconds**2, 0.005 + turn_sigma], 3)
        return squared_up(self.pose @ Transform(rotation_of(turn), shift)), sigmas

    def advanced(self, moment: Moment, pose: Transform) -> "Motion":
        seconds = self.seconds_to(moment)
        if seconds <= 0:
            return Motion(moment, pose, self.velocity)
        step = self.pose.inverse() @ pose
        turn = turn_of(step.rotation)
        surprise = np.concatenate([step.translation @ rotation_of(turn / 2), turn]) - self.velocity * seconds
        return Motion(moment, pose, self.velocity + surprise / max(_VELOCITY_TIME, seconds))

    def place(self, sensed: Transform, stamp: int, guidance: Guidance) -> Transform:
        """A pose that navigation gave for a stamp near this one, in the local frame."""
        if not (unsensed := self.unsensed_axes(guidance)).any():
            return self.correction @ sensed
        step = self.velocity * unsensed * ((stamp - self.moment.stamp) / SECOND)
        return self.pose @ Transform(rotation_of(step[3:]), step[:3]) @ self.moment.sensed.inverse() @ sensed

    def unsensed_axes(self, guidance: Guidance) -> Doubles:
        """Those along which only the velocity tells how the vehicle moves during a sweep."""
        if guidance.has_position:
            return _NO_AXES if leans(self.moment.sensed) else _TILTS
        return _SHIFTS if guidance.gyro_since is not None else np.ones(6)

    def place_frame(self, placed: PosedFrame) -> PosedFrame:
        stamp, guidance = placed.frame.stamp, placed.guidance
        sweep = placed.sweep and {
            time: self.place(pose, stamp + round(time * SECOND), guidance) for time, pose in placed.sweep.items()
        }
        sensor, body = (self.place(pose, stamp, guidance) for pose in (placed.sensor, placed.body))
        return dataclasses.replace(placed, sensor=sensor, body=body, sweep=sweep)

    def state(self) -> dict[str, Any]:
        poses = {"sensed": pose_to_state(self.moment.sensed), "pose": pose_to_state(self.pose)}
        return poses | {"stamp": self.moment.stamp, "velocity": self.velocity.tolist()}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Motion":
        moment = Moment(state["stamp"], pose_from_state(state["sensed"]))
        return Motion(moment, pose_from_state(state["pose"]), np.array(state["velocity"]))
