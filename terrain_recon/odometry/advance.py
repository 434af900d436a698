"""Moves the track on by a step of the filter: takes out the drift, and updates what is learnt of each source."""

import math
from dataclasses import dataclass, replace

import numpy as np

from terrain_recon.geometry.rotations import Doubles, is_tilted, norm, orthonormalized, so3_exp, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.drift import TILT, heading_axes, towards_gravity
from terrain_recon.odometry.estimator import FilterStep
from terrain_recon.odometry.imu_check import WRONG_FORCES, ImuCheck, MeasuredTurn
from terrain_recon.odometry.kalman import VELOCITY
from terrain_recon.odometry.levelling import contradicts_level
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.scan import SampledScan
from terrain_recon.odometry.start import vertical_sigma
from terrain_recon.odometry.track import SensorHistory, Track
from terrain_recon.sensors.frames import PosedFrame

_KNOWN_SPEED = 1.0  # m/s, as a standard deviation
_USUAL_FADING = 0.2  # of the inlier shares, each frame
_MOST_ELEVATION = math.radians(0.4)


@dataclass(frozen=True)
class Advance:
    track: Track
    variances: Doubles  # that the step adds to the pose's error for good, in the axes of its heading
    travelled: float  # m


def advance(
    track: Track, step: FilterStep, frame: PosedFrame, middle: StampedPose, scan: SampledScan, is_locked: Doubles
) -> Advance:
    """Return the track at this frame. An axis that `is_locked` keeps to the given poses."""
    state = step.state
    motion = track.state.pose.inverse() @ state.pose
    travelled = norm(motion.translation)
    seconds = min(abs(middle.stamp - track.given.stamp) / SECOND, PARAMETERS.longest_coast)
    # Turning and waiting renew the local map too, and show whether the given poses creep.
    progress = travelled + norm(so3_log(motion.rotation)) + PARAMETERS.idle_speed * seconds + 1e-6

    axes = heading_axes(state.pose)
    variances = np.abs((axes @ state.pose_covariance @ axes.T).diagonal())
    noise = np.minimum(variances, np.abs((axes @ state.step_covariance @ axes.T).diagonal()))
    measured = _measured_axes(step, axes)
    drift = track.drift.updated(variances, measured * progress / step.fit.arm, progress)

    pose = orthonormalized(track.pose @ motion)
    following = replace(track, given=middle, state=state.regauged(), pose=pose, noise=step.noise, drift=drift)
    following = _levelled(replace(following, imu=_checked_imu(track, step, frame, middle)), progress, is_locked)
    added = drift.added
    if track.has_poses:
        given = following.world @ middle.pose
        pose, agreement = track.agreement.correct(following.pose, given, added, noise, progress, is_locked)
        following = replace(following, pose=pose, agreement=agreement)
        following = replace(following, course=_course(track, following, frame, measured))
        proven = agreement.proven_variance * 2 * progress / PARAMETERS.comparison_length
        added = np.where(is_locked, proven, np.where(agreement.gains > 0.5, np.minimum(added, proven), added))

    speed_variance = state.covariance[VELOCITY, VELOCITY].diagonal().max()
    following = replace(
        following,
        found=track.found if step.lost else middle.stamp,
        knows_velocity=track.knows_velocity or bool(speed_variance < _KNOWN_SPEED**2),
        sensors=track.sensors | {frame.frame.topic: _sensor_history(track, step, frame, scan, travelled)},
    )
    return Advance(following, added, travelled)


def _measured_axes(step: FilterStep, axes: Doubles) -> Doubles:
    """Return near 1 for each axis that the scan fixed much better than the loose prior of registration, else near 0."""
    if step.used is None:
        return np.zeros(6)
    loose = (PARAMETERS.loose_prior / np.repeat([1.0, step.fit.arm], 3)) ** 2
    covariance = np.linalg.inv(axes @ step.used.information @ axes.T + np.diag(1 / loose))
    return 1 - covariance.diagonal() / loose


def _checked_imu(track: Track, step: FilterStep, frame: PosedFrame, middle: StampedPose) -> ImuCheck:
    """Compare the gyro with the rotation that the scan measured, or else the given poses."""
    if frame.aiding.imu is None:
        return track.imu
    turn = None
    variance = float(np.trace(step.fit.covariance[3:, 3:]))
    if not step.lost and variance < PARAMETERS.mount_error**2:
        rotation = so3_log(track.state.pose.rotation.T @ step.fit.pose.rotation)
        turn = MeasuredTurn(track.given.stamp, middle.stamp, rotation, 2 * variance)
    elif track.has_poses:
        rotation = so3_log(track.given.pose.rotation.T @ middle.pose.rotation)
        variance = PARAMETERS.step_rotation[1] ** 2 if is_tilted(middle.pose) else PARAMETERS.unsensed_tilt**2
        turn = MeasuredTurn(track.given.stamp, middle.stamp, rotation, variance)
    check = track.imu.updated(frame.aiding.imu, turn)
    is_far_off = norm(step.state.biases[3:]) > 15 * PARAMETERS.accelerometer_bias
    return replace(check, fault=WRONG_FORCES) if is_far_off and not check.fault else check


def _levelled(track: Track, progress: float, is_locked: Doubles) -> Track:
    """Tilt the pose a little towards the IMU's vertical, unless the given poses have a better one."""
    sigma = vertical_sigma(track)
    if sigma is None or is_locked.any():
        return track
    up = -track.state.gravity @ track.state.pose.rotation / GRAVITY
    lacks_tilt = not is_tilted(track.given.pose) and track.agreement.gains[TILT].max() < 0.5
    if not (track.is_levelled_by_imu or lacks_tilt or contradicts_level(track.world @ track.given.pose, up, sigma)):
        return track
    rotation = so3_exp(towards_gravity(track.pose.rotation @ up, sigma, progress))
    pivot = track.pose.translation
    tilt = Transform(rotation, pivot - rotation @ pivot)
    return replace(track, pose=tilt @ track.pose, world=tilt @ track.world, is_levelled_by_imu=True)


def _course(before: Track, now: Track, frame: PosedFrame, measured: Doubles) -> Doubles:
    """Add a step to the comparison of the directions of travel, as seen from the body's heading."""
    if measured[:2].min() < 0.5:
        return before.course
    sensed_heading = now.given.pose.yaw + frame.aiding.heading_correction
    given = complex(*(now.given.pose.translation - before.given.pose.translation)[:2]) * np.exp(-1j * sensed_heading)
    seen = complex(*(now.state.pose.translation - before.state.pose.translation)[:2]) * np.exp(-1j * now.state.pose.yaw)
    product = seen * given.conjugate() / max(abs(seen), abs(given), 1e-9)
    return before.course * math.exp(-abs(seen) / PARAMETERS.trust_memory) + (product.real, product.imag)


def _sensor_history(
    track: Track, step: FilterStep, frame: PosedFrame, scan: SampledScan, travelled: float
) -> SensorHistory:
    history = replace(track.sensors.get(frame.frame.topic) or SensorHistory(step.state.pose), pose=step.state.pose)
    if step.lost or not step.fit.has_overlap:
        return history
    shares = step.fit.inlier_shares
    if history.inlier_shares is not None:
        shares = history.inlier_shares + _USUAL_FADING * (shares - history.inlier_shares)
    elevation = history.elevation
    if scan.is_lidar:
        elevation += step.fit.elevation_error * min(travelled, 1.0) * PARAMETERS.elevation_gain
    return replace(history, inlier_shares=shares, elevation=min(max(elevation, -_MOST_ELEVATION), _MOST_ELEVATION))
