"""Begins a track, and revises that beginning with hindsight.

At the first frame the velocity, the vertical and the quality of each source are unknown. The first seconds are
therefore tracked again from the first frame, once those values have been found. That is repeated until they hold,
since the vertical is found well only with a repaired IMU, and from scans that were deskewed with the right velocity.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from terrain_recon.geometry.rotations import UP, Doubles, is_tilted, norm
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.drift import TILT, DriftModel
from terrain_recon.odometry.imu_check import UPSIDE_DOWN, WRONG_AXES, ImuCheck
from terrain_recon.odometry.kalman import BIASES, FIRST_TWIST, GRAVITY_VECTOR, SIZE, TWIST, FilterState
from terrain_recon.odometry.levelling import contradicts_level, ground_normal, is_mounted_wrongly, lean_of, level_world
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.scan import SampledScan
from terrain_recon.odometry.sweep import SweepMotion, deskew_coefficients
from terrain_recon.odometry.track import SensorHistory, Track
from terrain_recon.sensors.frames import PosedFrame

# These factors turn a change of the pose into the metres that the scene moves.
_ARCS = np.repeat([1.0, PARAMETERS.comparison_length], 3)
_MOST_PASSES = 6
_ROUGH_SIGMA = PARAMETERS.initial_acceleration / GRAVITY  # rad, of a vertical that may hold an acceleration


class Vertical(NamedTuple):
    """The direction against gravity, according to the IMU."""

    up: Doubles  # in the body's axes
    sigma: float  # rad


@dataclass(frozen=True)
class FirstFrame:
    """What the first frame of a drive tells by itself."""

    given: StampedPose
    has_poses: bool
    local_from_given: Transform  # before any levelling
    may_level: bool
    vertical: Vertical | None  # by the first readings, which also hold the vehicle's acceleration
    ground: Doubles | None  # the ground's normal in the body's axes
    sweep: float  # s

    def track(self, twist: Doubles | None, vertical: Vertical | None, lacks_level: bool) -> Track:
        """Begin a track. The IMU or else the ground levels it if its poses lack a level, or the IMU contradicts it."""
        given = self.local_from_given @ self.given.pose
        by_imu = self.may_level and vertical is not None and (lacks_level or contradicts_level(given, *vertical))
        levelled_from_given = self.local_from_given
        if vertical and by_imu:
            levelled_from_given = level_world(given, vertical.up) @ self.local_from_given
        elif self.may_level and lacks_level and self.ground is not None:
            levelled_from_given = level_world(given, self.ground) @ self.local_from_given
        pose = levelled_from_given @ self.given.pose
        state = _initial_state(pose, twist, vertical)
        return Track(
            self.given, self.has_poses, state, pose, levelled_from_given, self.given.stamp, by_imu, twist is not None
        )


@dataclass(frozen=True)
class Hindsight:
    """What one pass over the first frames has shown."""

    frame: FirstFrame
    first: Track
    latest: Track
    twist: Doubles | None = None  # at the first frame, in the body's axes
    coasted: float = 0.0  # s in which no scan measured the position, so that the poses rest on the twist
    is_broken: bool = False  # The filter was restarted, and knows no more of the first frame.
    frames: int = 1
    passes: int = 1  # including this one

    @property
    def is_complete(self) -> bool:
        """Whether it is time for another pass. A first one that has plainly begun badly is cut short."""
        imu = self.latest.imu
        is_imu_judged = imu.is_verified or not imu.is_usable or not (imu.steps or imu.waiting)
        # Planar poses miss much of the motion, and it takes the whole time to learn how much.
        is_planar = self.frame.has_poses and not is_tilted(self.latest.given.pose)
        may_end_early = self.passes == 1 and is_imu_judged and not is_planar
        return self._has_seen_enough or (may_end_early and self._began_badly)

    @property
    def is_final(self) -> bool:
        """Whether the pass that begins with this needs no other after it."""
        has_judged_poses = self.frame.has_poses and self._has_seen_enough
        is_unreliable = self._was_imu_wrong or (self._began_badly and not has_judged_poses)
        return not is_unreliable or self.passes >= _MOST_PASSES - 1

    @property
    def matters(self) -> bool:
        """Whether another pass would put the first frames noticeably elsewhere."""
        tilt = lean_of(self.revised(self.frame).pose.rotation @ self.first.pose.rotation[2])
        return self._began_badly or self._was_imu_wrong or 2 * tilt * _ARCS[3] > PARAMETERS.converged

    def after(self, track: Track, scan_sigma: float, is_restarted: bool) -> "Hindsight":
        """Take in another frame, whose scan alone gave its horizontal position to within `scan_sigma` metres."""
        is_broken = self.is_broken or is_restarted
        twist = self.twist
        if track.knows_velocity and not is_broken:
            twist = self._in_first_body(track.state.first_twist)
        seconds = abs(track.given.stamp - self.latest.given.stamp) / SECOND
        coasted = self.coasted + (seconds if scan_sigma > PARAMETERS.uncertain else 0.0)
        return replace(self, latest=track, twist=twist, coasted=coasted, is_broken=is_broken, frames=self.frames + 1)

    def revised(self, frame: FirstFrame) -> Track:
        """Return the first track of the next pass."""
        latest = self.latest
        vertical = None if latest.imu.fault else frame.vertical
        if self.is_final and (sigma := vertical_sigma(latest)) is not None:
            vertical = Vertical(-latest.state.gravity @ self.first.state.pose.rotation / GRAVITY, sigma)
        # Planar poses miss the rocking of the body, so its first attitude is as unknown as with no poses.
        is_planar = not is_tilted(frame.given.pose) and not is_tilted(latest.given.pose)
        rocks = norm(latest.noise.steps[TILT]) > PARAMETERS.step_rotation[1] ** 2
        twist = self.twist
        imu = replace(latest.imu, waiting=())
        if self.passes == 1 and imu.fault == WRONG_AXES and not frame.has_poses:
            # The gyro misled this pass, so its velocity and its turns prove nothing. The next pass does without the
            # gyro, and judges it anew.
            twist = None
            imu = ImuCheck(fault=WRONG_AXES)
        track = frame.track(twist, vertical, lacks_level=not frame.has_poses or (is_planar and rocks))
        return replace(track, noise=latest.noise, course=latest.course, agreement=latest.agreement.restarted(), imu=imu)

    def _in_first_body(self, twist: Doubles) -> Doubles:
        """Turn a twist from the filter's axes into those of the body at the first frame."""
        return (twist.reshape(2, 3) @ self.first.state.pose.rotation).ravel()

    @property
    def _has_seen_enough(self) -> bool:
        seconds = abs(self.latest.given.stamp - self.first.given.stamp) / SECOND
        return seconds >= PARAMETERS.initialization_time and self.frames >= PARAMETERS.initialization_frames

    @property
    def _was_imu_wrong(self) -> bool:
        before = self.first.imu
        now = self.latest.imu
        # Beside given poses, which carry the motion, a late IMU does little harm.
        was_late = now.repairs.keys() != before.repairs.keys() and not self.frame.has_poses
        return was_late or now.unit != before.unit or now.fault != before.fault

    @property
    def _began_badly(self) -> bool:
        """Whether this pass has followed poses that proved poor, or began with a velocity that proved wrong.

        That velocity has deskewed the first scan, and has carried the pose for as long as no scan could.
        """
        if self.twist is None:
            return False
        if self.frame.has_poses:
            agreement = self.latest.agreement
            return self.passes == 1 and norm(agreement.followed * _ARCS * ~agreement.is_kept) > PARAMETERS.converged
        error = self.twist - self._in_first_body(self.first.state.twist)
        return norm(error * _ARCS) * (self.frame.sweep / 2 + self.coasted) > PARAMETERS.converged


class Beginning(NamedTuple):
    track: Track
    sweep: SweepMotion
    points: Doubles  # the scan's, deskewed, in the body's frame
    hindsight: Hindsight | None  # None in the last pass


def begin_track(
    frame: PosedFrame,
    middle: StampedPose,
    scan: SampledScan,
    local_from_given: Transform,
    may_level: bool,
    learnt: Hindsight | None,
) -> Beginning:
    """Begin at the given pose, moved to the local frame, with what an earlier pass over these frames has `learnt`."""
    has_poses = frame.aiding.has_poses
    points = scan.in_body(frame, middle.pose)
    around = _around_sensor(scan, points)
    imu = ImuCheck()
    vertical = None
    if frame.aiding.imu and (up := frame.aiding.imu.rough_up) is not None:
        if not is_mounted_wrongly(middle.pose, up, around):
            vertical = Vertical(up, _ROUGH_SIGMA)
        # A fall or a jolt, as when a simulator drops its robot, says nothing of how the IMU is mounted.
        elif not frame.aiding.imu.is_jolted(PARAMETERS.initial_acceleration):
            imu = ImuCheck(fault=UPSIDE_DOWN)
    ground = ground_normal(around) if may_level and not is_tilted(middle.pose) else None
    duration = float(np.ptp(list(frame.sweep or [0.0])))
    first = FirstFrame(middle, has_poses, local_from_given, may_level, vertical, ground, duration)

    deskewing = np.zeros((2, 6))
    if learnt is None:
        track = replace(first.track(None, vertical, lacks_level=not has_poses), imu=imu)
    else:
        track = learnt.revised(first)
        deskewing = deskew_coefficients(
            frame, middle, track.state, track.imu.readings(frame.aiding.imu, middle.stamp, 0.0)
        )
        if has_poses:
            deskewing *= track.agreement.comparison.unexplained > 0
        points = scan.in_body(SweepMotion(middle, track.pose, deskewing).place_frame(frame), track.pose)
        if ground is not None:  # The deskewed scan shows it more truly.
            first = replace(first, ground=ground_normal(_around_sensor(scan, points)))
            track = learnt.revised(first)
    track = replace(track, sensors={frame.frame.topic: SensorHistory(track.state.pose)})
    passes = learnt.passes + 1 if learnt else 1
    hindsight = None if learnt and learnt.is_final else Hindsight(first, track, track, passes=passes)
    return Beginning(track, SweepMotion(middle, track.pose, deskewing), points, hindsight)


def restarted(track: Track, stamp: int) -> Track:
    """Return a track that goes on from a guess, with a new local map. Its velocity is no longer to be trusted."""
    up = -track.state.gravity @ track.state.pose.rotation
    state = _initial_state(track.state.pose, None, Vertical(up, _ROUGH_SIGMA))
    return replace(track, state=state, last_tracked_stamp=stamp, sensors={}, knows_velocity=False, drift=DriftModel())


def vertical_sigma(track: Track) -> float | None:
    """Return the standard deviation of the filter's vertical in radians, or None if no IMU has measured it."""
    variance = float(np.trace(track.state.covariance[GRAVITY_VECTOR, GRAVITY_VECTOR])) / 2
    sigma = math.sqrt(max(variance, 0.0)) / GRAVITY
    return sigma if sigma < PARAMETERS.mount_error and not track.imu.fault else None


def _around_sensor(scan: SampledScan, points: Doubles) -> Doubles:
    """Return the points that may show the ground, as seen from the sensor but in the body's axes."""
    rows = scan.fine[:0] if scan.is_2d else scan.fine
    return points[rows, :3] - scan.mount[:, 3] if scan.has_rays else points[rows, :3]


def _initial_state(pose: Transform, twist: Doubles | None, vertical: Vertical | None) -> FilterState:
    """Return the state at a first pose. That defines the local map's frame, so it has no uncertainty."""
    sigmas = np.zeros(SIZE)
    sigmas[TWIST] = np.repeat(PARAMETERS.initial_velocity, 3) / (1 if twist is None else 10)
    sigmas[BIASES] = np.repeat([PARAMETERS.gyro_bias, PARAMETERS.accelerometer_bias], 3)
    covariance = np.diag(sigmas**2)
    covariance[FIRST_TWIST] = covariance[TWIST]
    covariance[:, FIRST_TWIST] = covariance[:, TWIST]
    up = pose.rotation @ vertical.up / norm(vertical.up) if vertical else UP
    across = np.eye(3) - np.outer(up, up)
    covariance[GRAVITY_VECTOR, GRAVITY_VECTOR] = (
        across * (GRAVITY * (vertical.sigma if vertical else _ROUGH_SIGMA)) ** 2
    )
    in_map = np.zeros(6) if twist is None else (twist.reshape(2, 3) @ pose.rotation.T).ravel()
    return FilterState(pose, in_map, np.zeros(6), -GRAVITY * up, pose, in_map, covariance)
