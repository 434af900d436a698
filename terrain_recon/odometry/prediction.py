"""The filter's motion models: strapdown integration of an IMU, or else constant velocity."""

import math
from dataclasses import dataclass, replace

import numpy as np

from terrain_recon.geometry.rotations import Doubles, orthonormalized, skew, so3_exp, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY
from terrain_recon.odometry.kalman import (
    ANGULAR_VELOCITY,
    BIASES,
    GRAVITY_VECTOR,
    POSITION,
    ROTATION,
    SIZE,
    VELOCITY,
    FilterState,
)
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.preintegration import Preintegrated, preintegrate

_EYE = np.eye(3)
_AXES = np.arange(3)


@dataclass(frozen=True)
class ImuReadings:
    """Readings that have been checked and repaired, in SI units and the body's axes."""

    times: Doubles  # s after the middle of the present frame's sweep
    rates: Doubles
    forces: Doubles | None  # None if only the gyro is used
    position: Doubles  # of the IMU on the body

    def integrate(self, biases: Doubles, start: float, end: float) -> Preintegrated:
        forces = np.zeros_like(self.rates) if self.forces is None else self.forces - biases[3:]
        return preintegrate(self.times, self.rates - biases[:3], forces, start, end)

    def noise_densities(self, start: float) -> tuple[float, float]:
        """Return the variances that a second adds to the angle and to the velocity, from `start` until now.

        What happens between two readings is unknown by about their difference. That makes a vibrating or a slow IMU
        count for less.
        """
        first, last = np.searchsorted(self.times, (start, 0.0))
        rows = slice(max(first - 1, 0), last + 1)
        count = len(self.times[rows]) - 1
        share = float(np.ptp(self.times[rows])) / (6 * count**2) if count > 0 else 0.0
        gyro = PARAMETERS.gyro_noise**2 + share * float((np.diff(self.rates[rows], axis=0) ** 2).sum())
        if self.forces is None:
            return gyro, 0.0
        force = PARAMETERS.accelerometer_noise**2 + share * float((np.diff(self.forces[rows], axis=0) ** 2).sum())
        return gyro, force


def predict(
    state: FilterState, seconds: float, imu: ImuReadings | None, accelerations: Doubles, map_tilt: float = 0.0
) -> FilterState:
    """Advance the state to the present frame, which comes so many seconds after the last.

    `accelerations` are the variances that a second adds to each axis of the twist, where no IMU measures it.
    `map_tilt` is the random walk of the local map's tilt, in radians for each √m.
    """
    state = state.cloned()
    transition = np.eye(SIZE)
    noise = np.zeros((SIZE, SIZE))
    motion = imu.integrate(state.biases, -seconds, 0.0) if imu else None
    pose, twist = _advanced(state, seconds, imu, motion)
    rotation = state.pose.rotation
    if imu and motion:
        gyro_density, force_density = imu.noise_densities(-seconds)
        turned = so3_log(motion.rotation)
        transition[ROTATION, BIASES] = rotation @ motion.by_biases[3:6]
        transition[ANGULAR_VELOCITY, ANGULAR_VELOCITY] = 0.0
        noise[ROTATION, ROTATION] = _EYE * (gyro_density * seconds + PARAMETERS.gyro_scale_error**2 * (turned @ turned))
        noise[ANGULAR_VELOCITY, ANGULAR_VELOCITY] = _EYE * PARAMETERS.gyro_bias**2
        walks = np.repeat([PARAMETERS.gyro_bias_walk, PARAMETERS.accelerometer_bias_walk], 3)
        noise[BIASES, BIASES] = np.diag(walks**2 * seconds)
    else:
        spans = np.minimum(seconds, (PARAMETERS.rocking_time, PARAMETERS.rocking_time, math.inf))
        _add_white_acceleration(transition, noise, ROTATION, ANGULAR_VELOCITY, accelerations[3:], spans)
    if imu and motion and imu.forces is not None:
        _add_white_acceleration(transition, noise, POSITION, VELOCITY, np.full(3, force_density), seconds)
        lever = skew(pose.rotation @ imu.position)
        transition[POSITION, ROTATION] = lever - skew(rotation @ (motion.position + imu.position))
        transition[POSITION, BIASES] = rotation @ motion.by_biases[:3] + lever @ transition[ROTATION, BIASES]
        transition[VELOCITY, ROTATION] = -skew(rotation @ motion.velocity)
        transition[VELOCITY, BIASES] = rotation @ motion.by_biases[6:]
        # Gravity has a known size, so its error lies across it.
        across = _EYE - np.outer(state.gravity, state.gravity) / GRAVITY**2
        transition[POSITION, GRAVITY_VECTOR] = across * seconds**2 / 2
        transition[VELOCITY, GRAVITY_VECTOR] = across * seconds
    else:
        _add_white_acceleration(transition, noise, POSITION, VELOCITY, accelerations[:3], seconds)
    # The local map tilts as it is renewed. No IMU senses that, and the pose and gravity turn together in the map.
    by_tilt = np.zeros((SIZE, 2))
    by_tilt[ROTATION] = _EYE[:, :2]
    by_tilt[GRAVITY_VECTOR] = -skew(state.gravity)[:, :2]
    noise += by_tilt @ by_tilt.T * (map_tilt**2 * math.dist(pose.translation, state.pose.translation))
    covariance = transition @ state.covariance @ transition.T + noise
    return replace(state, pose=orthonormalized(pose), twist=twist, covariance=covariance)


def pose_at(state: FilterState, seconds: float, imu: ImuReadings | None) -> Transform:
    """Return the pose so many seconds after the state's own, or before it, such as at the ends of a sweep."""
    motion = imu.integrate(state.biases, 0.0, seconds) if imu else None
    return _advanced(state, seconds, imu, motion)[0]


def _advanced(
    state: FilterState, seconds: float, imu: ImuReadings | None, motion: Preintegrated | None
) -> tuple[Transform, Doubles]:
    """Return the pose and the twist after so many seconds."""
    start = state.pose
    velocity = state.twist[:3]
    coasted = min(seconds, PARAMETERS.longest_coast)
    if motion:
        rotation = start.rotation @ motion.rotation
        angular_velocity = rotation @ motion.last_rate
    else:
        angular_velocity = state.twist[3:]
        rocked = min(seconds, PARAMETERS.rocking_time)
        rotation = so3_exp(angular_velocity * (rocked, rocked, coasted)) @ start.rotation
    if imu and motion and imu.forces is not None:
        travel = (velocity + state.gravity * seconds / 2) * seconds + start.rotation @ motion.position
        travel += (start.rotation - rotation) @ imu.position
        velocity = velocity + state.gravity * seconds + start.rotation @ motion.velocity
    else:
        # The velocity follows the heading, as a vehicle's does. It does not follow the body's rocking.
        half_turn = so3_exp(so3_log(rotation @ start.rotation.T) * (0.0, 0.0, 0.5))
        travel = half_turn @ velocity * coasted
        velocity = half_turn @ half_turn @ velocity
    return Transform(rotation, start.translation + travel), np.concatenate([velocity, angular_velocity])


def _add_white_acceleration(
    transition: Doubles, noise: Doubles, value: slice, rate: slice, density: Doubles, seconds: Doubles | float
) -> None:
    """Enter three values that change at their rates, which wander by white noise."""
    values = value.start + _AXES
    rates = rate.start + _AXES
    transition[values, rates] = np.minimum(seconds, PARAMETERS.longest_coast)
    noise[values, values] = density * seconds**3 / 3
    noise[values, rates] = density * seconds**2 / 2
    noise[rates, values] = density * seconds**2 / 2
    noise[rates, rates] = density * seconds
