"""The state of the odometry's error-state Kalman filter, and its measurement updates.

The state is that of FAST-LIO2 (Xu et al., 2022): pose, velocity, the IMU's biases and gravity. Three things are
added. The angular velocity is for running without an IMU. A copy of the previous pose lets a relative motion be a
measurement (stochastic cloning; Roumeliotis and Burdick, 2002). A copy of the first frame's twist gathers all that
later frames show of how the drive began (fixed-point smoothing; Meditch, 1967).

All is in the filter's frame, that of the local map. Errors of a pose are changes as `geometry.rotations` defines them.
"""

from dataclasses import dataclass, replace

import numpy as np

from terrain_recon.geometry.rotations import Doubles, norm, orthonormalized, perturbed, pose_difference, skew
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.registration import PoseMeasurement

# The parts of the error state.
POSE = slice(0, 6)
POSITION = slice(0, 3)
ROTATION = slice(3, 6)
TWIST = slice(6, 12)
VELOCITY = slice(6, 9)
ANGULAR_VELOCITY = slice(9, 12)
BIASES = slice(12, 18)
GRAVITY_VECTOR = slice(18, 21)
PREVIOUS_POSE = slice(21, 27)
FIRST_TWIST = slice(27, 33)
SIZE = 33

_POSE_ROWS = np.eye(6, SIZE)


@dataclass(frozen=True)
class FilterState:
    pose: Transform  # of the body
    twist: Doubles  # linear and angular velocity; while accelerometers are used, the linear one is the IMU's own
    biases: Doubles  # of the gyro and the accelerometer, in the body's axes
    gravity: Doubles
    previous_pose: Transform
    first_twist: Doubles
    covariance: Doubles  # (SIZE, SIZE)

    @property
    def pose_covariance(self) -> Doubles:
        return self.covariance[POSE, POSE]

    @property
    def step_covariance(self) -> Doubles:
        """The covariance of the pose relative to the previous one."""
        rows = _step_jacobian(self.pose.translation - self.previous_pose.translation)
        return rows @ self.covariance @ rows.T

    def cloned(self) -> "FilterState":
        """Return the state with its present pose also taken as the previous one."""
        covariance = self.covariance.copy()
        covariance[PREVIOUS_POSE] = covariance[POSE]
        covariance[:, PREVIOUS_POSE] = covariance[:, POSE]
        return replace(self, previous_pose=self.pose, covariance=covariance)

    def with_position_variance_capped(self) -> "FilterState":
        """Return the state with its position no less certain than the local map now makes it.

        Along a direction that no scan has measured for a while, the position's variance has grown. But the last scan
        is in the map with that same error, so against the map the position is known well. The rest is drift.
        """
        variances, directions = np.linalg.eigh(self.covariance[POSITION, POSITION])
        if variances[-1] <= PARAMETERS.loose_prior**2:
            return self
        shrink = directions * (PARAMETERS.loose_prior / np.sqrt(np.maximum(variances, PARAMETERS.loose_prior**2)))
        transition = np.eye(SIZE)
        transition[POSITION, POSITION] = shrink @ directions.T
        return replace(self, covariance=transition @ self.covariance @ transition.T)

    def inflated_for(self, surprise: Doubles, variances: Doubles, seconds: float) -> "FilterState":
        """Widen a prediction that a measurement contradicts, as if the velocity had changed abruptly.

        `surprise` is the measured pose less the predicted one, and `variances` are what both together expect of it.
        """
        extra = unexplained(surprise, variances)
        if not extra.any():
            return self
        kick = np.zeros((SIZE, 6))
        kick[POSE] = np.eye(6)
        kick[TWIST] = np.eye(6) / max(seconds, 0.05)
        # A surprising tilt may be the local map's and not the body's, and gravity then turns with it.
        kick[GRAVITY_VECTOR, ROTATION] = -skew(self.gravity)
        spread = (kick * extra) @ kick.T
        # The pose may also have slipped without a lasting change of the velocity.
        return replace(self, covariance=self.covariance + (spread + np.diag(spread.diagonal())) / 2)


@dataclass(frozen=True)
class StepMeasurement:
    """The body's motion since the previous frame, as given poses or a camera measured it."""

    step: Transform  # the pose now, seen from the previous one
    covariance: Doubles  # (6, 6), of the pose now

    def innovation(self, state: FilterState) -> Doubles:
        return pose_difference(state.pose, state.previous_pose @ self.step)

    def jacobian(self, state: FilterState) -> Doubles:
        return _step_jacobian(state.previous_pose.rotation @ self.step.translation)

    def expected_variances(self, state: FilterState) -> Doubles:
        """Return the variances that the innovation should have."""
        rows = self.jacobian(state)
        return np.einsum("ij,ij->i", rows @ state.covariance, rows) + self.covariance.diagonal()


def unexplained(innovation: Doubles, variances: Doubles) -> Doubles:
    """Return, for each axis, the variance that an innovation has beyond the gate of its expected one."""
    return np.maximum(innovation**2 - PARAMETERS.gate**2 * variances, 0.0)


def update_with_step(state: FilterState, measured: StepMeasurement) -> FilterState:
    """Apply a relative motion. Along an axis on which it is an outlier, it counts for as little as explains that."""
    innovation = measured.innovation(state)
    outlying = unexplained(innovation, measured.expected_variances(state))
    return _update(state, measured.jacobian(state), innovation, measured.covariance + np.diag(outlying))


def update_with_pose(state: FilterState, measured: PoseMeasurement) -> FilterState:
    """Apply a scan's measurement. This form of the update needs no inverse of its information matrix."""
    cross = state.covariance[:, POSE]
    gain = cross @ np.linalg.inv(np.eye(6) + measured.information @ state.pose_covariance)
    gradient = measured.gradient + measured.information @ pose_difference(measured.pose, state.pose)
    return _corrected(state, -gain @ gradient, state.covariance - gain @ measured.information @ cross.T)


def update_with_vertical(state: FilterState, up: Doubles, sigma: float) -> FilterState:
    """Apply a measurement of the direction against gravity in the body's frame, such as an IMU's own attitude."""
    measured = state.pose.rotation @ up
    innovation = measured + state.gravity / GRAVITY
    rows = np.zeros((3, SIZE))
    rows[:, ROTATION] = skew(measured)
    rows[:, GRAVITY_VECTOR] = -np.eye(3) / GRAVITY
    expected = np.einsum("ij,ij->i", rows @ state.covariance, rows) + sigma**2
    return _update(state, rows, innovation, np.diag(sigma**2 + unexplained(innovation, expected)))


def _step_jacobian(travel: Doubles) -> Doubles:
    rows = _POSE_ROWS.copy()
    rows[:, PREVIOUS_POSE] = -_POSE_ROWS[:, POSE]
    rows[POSITION, PREVIOUS_POSE.start + 3 : PREVIOUS_POSE.stop] = skew(travel)
    return rows


def _update(state: FilterState, rows: Doubles, innovation: Doubles, noise: Doubles) -> FilterState:
    cross = state.covariance @ rows.T
    gain = cross @ np.linalg.inv(rows @ cross + noise)
    return _corrected(state, gain @ innovation, state.covariance - gain @ cross.T)


def _corrected(state: FilterState, error: Doubles, covariance: Doubles) -> FilterState:
    gravity = state.gravity + error[GRAVITY_VECTOR]
    return FilterState(
        pose=orthonormalized(perturbed(state.pose, error[POSE])),
        twist=state.twist + error[TWIST],
        biases=state.biases + error[BIASES],
        gravity=gravity * (GRAVITY / norm(gravity)),
        previous_pose=perturbed(state.previous_pose, error[PREVIOUS_POSE]),
        first_twist=state.first_twist + error[FIRST_TWIST],
        covariance=(covariance + covariance.T) / 2,
    )
