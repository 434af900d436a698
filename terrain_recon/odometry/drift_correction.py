"""Turns a step of the filter into the frame's final pose, and updates what is learnt of each source.

The filter follows the local map, whose frame drifts. The final pose is in the local frame: it takes each step of the
filter, and is then drawn towards gravity and towards the given poses, as far as those prove to drift less.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import Doubles, is_tilted, norm, orthonormalized, so3_exp, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.calibration import checked_imu, sensor_history
from terrain_recon.odometry.drift import TILT, PoseAgreement, heading_axes, towards_gravity
from terrain_recon.odometry.estimator import FilterStep
from terrain_recon.odometry.kalman import VELOCITY
from terrain_recon.odometry.levelling import contradicts_level, lean_of
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.scan import SampledScan
from terrain_recon.odometry.start import vertical_sigma
from terrain_recon.odometry.track import Track
from terrain_recon.sensors.frames import PosedFrame


class CorrectedStep(NamedTuple):
    track: Track  # at this frame
    covariance: Doubles  # (6, 6) that the step adds for good to the pose's error, in the local frame's axes
    travelled: float  # m


def correct_drift(
    last: Track,
    step: FilterStep,
    frame: PosedFrame,
    middle: StampedPose,
    scan: SampledScan,
    is_locked: NDArray[np.bool_],
) -> CorrectedStep:
    """Return the track at this frame. An axis that `is_locked` keeps to the given poses."""
    state = step.state
    motion = last.state.pose.inverse() @ state.pose
    travelled = norm(motion.translation)
    progress = _progress(motion, (middle.stamp - last.given.stamp) / SECOND)

    # All variances here are along the axes of the heading: ahead, left and up, in m², and about those, in rad².
    axes = heading_axes(state.pose)
    pose_variances = np.abs((axes @ state.pose_covariance @ axes.T).diagonal())
    step_variances = np.abs((axes @ state.step_covariance @ axes.T).diagonal())
    measured = _measured_axes(step, axes)
    # `arm` is the points' typical range in metres. After that much travel, the local map in view is mostly new.
    renewed_share = measured * progress / step.fit.arm
    repeating = axes**2 @ step.fit.systematic_variances if step.scan_sigma < PARAMETERS.uncertain else np.zeros(6)
    drift = last.drift.updated(pose_variances, repeating, renewed_share, progress)
    # An accumulating error stays in all later poses. A transient one is gone again with the next registration.
    unchecked = np.zeros(6)
    if last.has_poses and not step.saw_features:
        unchecked = _unchecked_variances(travelled) * (1 - measured) ** 2
    accumulating_variances = drift.accumulating_variances + unchecked

    speed_variance = state.covariance[VELOCITY, VELOCITY].diagonal().max()
    track = replace(
        last,
        given=middle,
        state=state.with_position_variance_capped(),
        pose=orthonormalized(last.pose @ motion),  # The last pose in the local frame takes the filter's step.
        excursion=last.excursion.updated(state.pose.translation - last.state.pose.translation),
        last_tracked_stamp=last.last_tracked_stamp if step.lost else middle.stamp,
        knows_velocity=last.knows_velocity or bool(speed_variance < PARAMETERS.known_speed**2),
        noise=step.noise,
        drift=drift,
        imu=checked_imu(last, step, frame, middle),
        sensors=last.sensors | {frame.frame.topic: sensor_history(last, step, frame, scan, travelled)},
    )
    # A turn reveals the accelerometers' bias, and so changes the vertical. But a tilt on the way back would set the new
    # ground above or below that of the way out, so it waits until the vehicle heads for new ground.
    if track.excursion.is_on_new_ground:
        levelled = _levelled(track, progress, is_locked)
        # Each step takes out a share of the lean. The rest is a known error of the map, so the verdict must count it.
        taken_out = lean_of(levelled.pose.rotation @ track.pose.rotation[2])
        accumulating_variances[TILT] += taken_out**2 * PARAMETERS.comparison_length / progress
        track = levelled
    if track.has_poses:  # The pose is then drawn towards the given one.
        given = track.levelled_from_given @ middle.pose
        transient_variances = np.minimum(pose_variances, step_variances)
        # What a camera mistakes in one step, such as a turn for a step sideways, it goes on mistaking while the same
        # things are in view. So it needs more evidence to overrule the given poses than independent errors would.
        repeats = PARAMETERS.camera_error_repeats if step.saw_features else 0.0
        possible_variances = drift.accumulating_variances + repeats * step_variances * (1 - measured) ** 2
        if scan.is_lidar and is_tilted(middle.pose):  # Planar poses have no tilt that could be the better one.
            possible_variances[TILT] += _bending_variance(step.fit.arm, progress)
        pose, agreement = last.agreement.correct(
            track.pose, given, possible_variances, transient_variances, progress, is_locked, unchecked
        )
        track = replace(track, pose=pose, agreement=agreement)
        has_measured_course = measured[:2].min() > 0.5
        if has_measured_course:
            track = replace(track, course=last.course.updated(*_steps_from_heading(last, track, frame)))
        # Where the given poses are kept, the error is theirs. It is as small as the scans have proven it to be.
        proven = agreement.proven_variances * 2 * progress / PARAMETERS.comparison_length
        accumulating_variances = np.where(
            agreement.is_kept, np.minimum(accumulating_variances, proven), accumulating_variances
        )
        accumulating_variances = np.where(is_locked, proven, accumulating_variances)
        accumulating_variances += _wrongly_followed(last.agreement, agreement, heading_axes(pose)) * ~is_locked
    axes = heading_axes(track.pose)
    return CorrectedStep(track, axes.T @ np.diag(accumulating_variances) @ axes, travelled)


def _progress(motion: Transform, seconds: float) -> float:
    """Return the metres of travel that a step counts as.

    Turning and waiting also renew the local map, and show whether the given poses creep. A radian counts as a metre.
    """
    waited = PARAMETERS.idle_speed * min(abs(seconds), PARAMETERS.longest_coast)
    return norm(motion.translation) + norm(so3_log(motion.rotation)) + waited + 1e-6


def _measured_axes(step: FilterStep, axes: Doubles) -> Doubles:
    """Return near 1 for each axis that the scan fixed much better than the loose prior of registration, else near 0."""
    if step.scan_measurement is None:
        return np.zeros(6)
    loose = (PARAMETERS.loose_prior / np.repeat([1.0, step.fit.arm], 3)) ** 2
    covariance = np.linalg.inv(axes @ step.scan_measurement.information @ axes.T + np.diag(1 / loose))
    return 1 - covariance.diagonal() / loose


def _unchecked_variances(travelled: float) -> Doubles:
    """Return what given poses may lose on a step that nothing checks. Their errors lean one way for many steps."""
    distance, heading = PARAMETERS.unchecked_drift
    return np.array([distance, 0, 0, 0, 0, heading]) ** 2 * PARAMETERS.comparison_length * travelled


def _bending_variance(arm: float, progress: float) -> float:
    """Return the variance that a step adds to the tilt, if all of a lidar's beams point a little too high or too low.

    Flat ground then looks like a bowl, so the map bends by that angle each time that the vehicle has gone `arm` metres.
    This error is steady, and is counted so that it adds up to its true size over the comparison length.
    """
    sigma = PARAMETERS.largest_elevation / PARAMETERS.gate
    return 2 * (sigma / arm) ** 2 * PARAMETERS.comparison_length * progress


def _wrongly_followed(before: PoseAgreement, after: PoseAgreement, axes: Doubles) -> Doubles:
    """Return the variance of the error that the pose shares with given poses which have just proved to drift.

    The pose has lately gone with them against the scans. And where they carried it unchecked, they were not merely
    unproven but wrong, so that stretch counts once more.
    """
    is_found_out = (before.comparison.unexplained == 0) & (after.comparison.unexplained > 0)
    return ((axes @ before.comparison.divergences[0]) ** 2 + before.comparison.carried_variances) * is_found_out


def _levelled(track: Track, progress: float, is_locked: NDArray[np.bool_]) -> Track:
    """Tilt the pose a little towards the IMU's vertical, unless the given poses have a better one."""
    sigma = vertical_sigma(track)
    if sigma is None or is_locked.any():
        return track
    up = -track.state.gravity @ track.state.pose.rotation / GRAVITY
    given = track.levelled_from_given @ track.given.pose
    lacks_tilt = not is_tilted(track.given.pose) and not track.agreement.is_kept[TILT].any()
    if not (track.is_levelled_by_imu or lacks_tilt or contradicts_level(given, up, sigma)):
        return track
    rotation = so3_exp(towards_gravity(track.pose.rotation @ up, sigma, progress))
    pivot = track.pose.translation
    tilt = Transform(rotation, pivot - rotation @ pivot)
    levelled_from_given = tilt @ track.levelled_from_given
    return replace(track, pose=tilt @ track.pose, levelled_from_given=levelled_from_given, is_levelled_by_imu=True)


def _steps_from_heading(last: Track, now: Track, frame: PosedFrame) -> tuple[complex, complex]:
    """Return the filter's step and the given one as ahead + i·left, each seen from its own heading."""
    sensed_heading = now.given.pose.yaw + frame.aiding.heading_correction
    seen = complex(*(now.state.pose.translation - last.state.pose.translation)[:2])
    given = complex(*(now.given.pose.translation - last.given.pose.translation)[:2])
    return seen * _unit(-now.state.pose.yaw), given * _unit(-sensed_heading)


def _unit(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))
