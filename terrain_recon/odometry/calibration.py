"""Updates what the odometry has learnt of the IMU and of each range sensor, after a step of the filter."""

from dataclasses import replace

import numpy as np

from terrain_recon.geometry.rotations import is_tilted, norm, so3_log
from terrain_recon.messages.types import StampedPose
from terrain_recon.odometry.estimator import FilterStep
from terrain_recon.odometry.imu_check import WRONG_FORCES, ImuCheck, MeasuredTurn
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.scan import SampledScan
from terrain_recon.odometry.track import SensorHistory, Track
from terrain_recon.sensors.frames import PosedFrame


def checked_imu(track: Track, step: FilterStep, frame: PosedFrame, middle: StampedPose) -> ImuCheck:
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
    is_far_off = norm(step.state.biases[3:]) > PARAMETERS.largest_accelerometer_bias
    return replace(check, fault=WRONG_FORCES) if is_far_off and not check.fault else check


def sensor_history(
    track: Track, step: FilterStep, frame: PosedFrame, scan: SampledScan, travelled: float
) -> SensorHistory:
    """Return the history of this frame's sensor with the frame taken in."""
    history = replace(track.sensors.get(frame.frame.topic) or SensorHistory(step.state.pose), pose=step.state.pose)
    if step.lost or not step.fit.has_overlap:
        return history
    shares = step.fit.inlier_shares
    if history.inlier_shares is not None:
        shares = history.inlier_shares + PARAMETERS.usual_fading * (shares - history.inlier_shares)
    elevation = history.elevation
    if scan.is_lidar:
        elevation += step.fit.elevation_error * min(travelled, 1.0) * PARAMETERS.elevation_gain
    return replace(
        history,
        inlier_shares=shares,
        elevation=min(max(elevation, -PARAMETERS.largest_elevation), PARAMETERS.largest_elevation),
    )
