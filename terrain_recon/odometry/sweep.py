"""The body's motion around the middle of a sweep, which deskews a scan and places a camera."""

from dataclasses import dataclass, replace

import numpy as np

from terrain_recon.geometry.rotations import Doubles, so3_exp, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.kalman import FilterState
from terrain_recon.odometry.prediction import ImuReadings, pose_at
from terrain_recon.sensors.frames import PosedFrame

_INSTANT_SWEEP = (-0.05, 0.05)  # s; the motion around a frame that has no sweep is taken from these times


@dataclass(frozen=True)
class SweepMotion:
    """The given poses' motion during a sweep, and a parabola in time for what they miss of it."""

    given: StampedPose  # the body in the middle of the sweep; with no poses, it stays at the origin
    pose: Transform  # where the body really was then
    deskewing: (
        Doubles  # (2, 6): the coefficients of t and t² of a translation and a rotation vector, in the body's axes
    )

    def place(self, given: Transform, stamp: int) -> Transform:
        """Return the true pose of something that the given poses put at `given` at a stamp near the sweep."""
        seconds = (stamp - self.given.stamp) / SECOND
        deskewing = seconds * (self.deskewing[0] + seconds * self.deskewing[1])
        return self.pose @ Transform(so3_exp(deskewing[3:]), deskewing[:3]) @ self.given.pose.inverse() @ given

    def place_frame(self, frame: PosedFrame) -> PosedFrame:
        stamp = frame.frame.stamp
        sweep = frame.sweep and {
            time: self.place(pose, stamp + round(time * SECOND)) for time, pose in frame.sweep.items()
        }
        return replace(frame, sensor=self.place(frame.sensor, stamp), body=self.place(frame.body, stamp), sweep=sweep)


def middle_of_sweep(frame: PosedFrame) -> StampedPose:
    """Return the given pose in the middle of the sweep. An error in the velocity biases the pose least there."""
    if not frame.sweep:
        return StampedPose(frame.frame.stamp, frame.body)
    middle = sorted(frame.sweep)[len(frame.sweep) // 2]
    return StampedPose(frame.frame.stamp + round(middle * SECOND), _given_body(frame, middle))


def deskew_coefficients(frame: PosedFrame, middle: StampedPose, state: FilterState, imu: ImuReadings | None) -> Doubles:
    """Return how the filter's motion during the sweep differs from that of the given poses, for `SweepMotion`."""
    offset = (frame.frame.stamp - middle.stamp) / SECOND
    if frame.sweep and len(frame.sweep) > 2:
        to_middle = middle.pose.inverse()
        ends = {time + offset: to_middle @ _given_body(frame, time) for time in (min(frame.sweep), max(frame.sweep))}
    elif frame.aiding.has_poses:
        return np.zeros((2, 6))
    else:
        ends = dict.fromkeys(_INSTANT_SWEEP, Transform.identity())
    to_body = state.pose.inverse()
    deskewing = [to_body @ pose_at(state, seconds, imu) @ given.inverse() for seconds, given in ends.items()]
    values = [np.concatenate([each.translation, so3_log(each.rotation)]) for each in deskewing]
    return np.linalg.solve([[seconds, seconds**2] for seconds in ends], values)


def _given_body(frame: PosedFrame, time: float) -> Transform:
    assert frame.sweep
    return frame.sweep[time] @ frame.sensor.inverse() @ frame.body
