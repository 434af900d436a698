"""Gives the vehicle's pose and twist for each odometry or IMU message, without waiting for the next scan.

The last snapshot says where the vehicle was. The robot's own poses say how it has moved since, or else the filter's
velocity and the gyro do.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from terrain_recon.geometry.rotations import Doubles, so3_exp, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.snapshot import MapSnapshot
from terrain_recon.messages.types import SECOND, FrameLinks, ImuReading, Message, PoseReading, StampedPose

_READINGS_KEPT = 1000
_TWIST_SPAN = SECOND // 25  # The twist is the mean over at least this time, as one step of an encoder is coarse.
_LONGEST_PREDICTION = SECOND // 2  # by the IMU; beyond it, no pose is better than a coasting one
_TOP_SPEED_M_S = 40.0
_JUMP_M = 1.0


class PredictedPose(NamedTuple):
    stamp: int
    motion: Transform  # The body at this stamp, as seen from the body at the snapshot's `vehicle`.
    twist: Doubles  # The linear and angular velocity, in the body's axes.


class PosePredictor:
    """Give it each message as that arrives, from one thread at a time."""

    def __init__(self) -> None:
        self._poses: deque[StampedPose] = deque(maxlen=_READINGS_KEPT)  # as the robot gave them
        self._rates: deque[tuple[int, Doubles]] = deque(maxlen=_READINGS_KEPT)  # in the IMU's axes

    def add(self, message: Message, snapshot: MapSnapshot) -> PredictedPose | None:
        """Take in a message of the poses' topic, of TF or of the IMU. Return the pose at its stamp, if it gives one."""
        frames = snapshot.frames
        if isinstance(message, FrameLinks):
            moving = (link for link in message.links if (link.frame, link.child_frame) == (frames.poses, frames.body))
            link = next(moving, None)
            return self._by_pose(link, snapshot) if link and frames.has_poses else None
        if isinstance(message, PoseReading):
            return self._by_pose(message, snapshot)
        return self._by_gyro(message, snapshot) if isinstance(message, ImuReading) else None

    def at_snapshot(self, snapshot: MapSnapshot) -> PredictedPose | None:
        """Return the snapshot's own pose, with the filter's twist at its last frame."""
        if snapshot.vehicle is None or snapshot.last_frame is None:
            return None
        return PredictedPose(snapshot.vehicle.stamp, Transform.identity(), snapshot.last_frame.twist)

    def _by_pose(self, reading: PoseReading, snapshot: MapSnapshot) -> PredictedPose | None:
        if not (np.isfinite(reading.position).all() and 0.5 < np.linalg.norm(reading.quaternion) < 2):
            return None
        if self._poses and reading.stamp <= self._poses[-1].stamp:
            self._poses.clear()
        now = StampedPose(reading.stamp, Transform.from_quaternion(reading.position, reading.quaternion))
        self._poses.append(now)
        if snapshot.vehicle is None or snapshot.last_frame is None:
            return None
        start = self._pose_before(snapshot.vehicle.stamp)
        if start is None or start.stamp != snapshot.vehicle.stamp or _is_jump(start, now):
            return None
        twist = snapshot.last_frame.twist
        if (earlier := self._pose_before(now.stamp - _TWIST_SPAN)) and not _is_jump(earlier, now):
            step = earlier.pose.inverse() @ now.pose
            turn = so3_log(step.rotation)
            # On an arc, the chord points where the body did halfway.
            twist = np.concatenate([so3_exp(-turn / 2) @ step.translation, turn]) * SECOND / (now.stamp - earlier.stamp)
        return PredictedPose(now.stamp, start.pose.inverse() @ now.pose, twist)

    def _pose_before(self, stamp: int) -> StampedPose | None:
        """Return the last of the robot's poses that is not later than this stamp."""
        return next((pose for pose in reversed(self._poses) if pose.stamp <= stamp), None)

    def _by_gyro(self, reading: ImuReading, snapshot: MapSnapshot) -> PredictedPose | None:
        """Predict with a constant velocity in the body's axes, as a vehicle on wheels has it."""
        if reading.angular_velocity is not None and np.isfinite(reading.angular_velocity).all():
            self._rates.append((reading.stamp, reading.angular_velocity))
        start = self.at_snapshot(snapshot)
        if start is None or not 0 < reading.stamp - start.stamp < _LONGEST_PREDICTION:
            return None
        velocity = start.twist[:3]
        rate = start.twist[3:]
        mean_rate = rate
        rates = self._rates_since(start.stamp)
        if rates and (mount := snapshot.frames.body_from_gyro) is not None:
            rate = mount @ rates[0]
            mean_rate = mount @ np.mean(rates, axis=0)
        seconds = (reading.stamp - start.stamp) / SECOND
        motion = Transform(so3_exp(mean_rate * seconds), so3_exp(mean_rate * seconds / 2) @ velocity * seconds)
        return PredictedPose(reading.stamp, motion, np.concatenate([velocity, rate]))

    def _rates_since(self, stamp: int) -> list[Doubles]:
        """Return the gyro's readings after a stamp, the newest first."""
        rates = []
        for when, rate in reversed(self._rates):
            if when <= stamp:
                break
            rates.append(rate)
        return rates


def _is_jump(before: StampedPose, after: StampedPose) -> bool:
    """Tell whether no vehicle could have moved so. The pipeline then decides whether the later pose is an outlier."""
    seconds = (after.stamp - before.stamp) / SECOND
    return math.dist(before.pose.translation, after.pose.translation) > _JUMP_M + _TOP_SPEED_M_S * seconds
