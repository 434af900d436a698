"""The filter's motion models and updates, with their derivatives checked numerically."""

from dataclasses import replace

import numpy as np
import pytest

from terrain_recon.geometry.rotations import perturbed, pose_difference, so3_exp, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry import kalman
from terrain_recon.odometry.drift import DriftModel
from terrain_recon.odometry.kalman import SIZE, FilterState, StepMeasurement
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.prediction import ImuReadings, pose_at, predict
from terrain_recon.odometry.preintegration import preintegrate
from terrain_recon.odometry.registration import PoseMeasurement

POSE = Transform.from_euler((3, -2, 1), 0.2, -0.1, 0.7)
STATE = FilterState(
    pose=POSE,
    twist=np.array([2.0, 1.0, 0.1, 0.1, -0.2, 0.3]),
    biases=np.array([0.01, -0.02, 0.005, 0.1, -0.05, 0.08]),
    gravity=np.array([0, 0, -9.81]),
    previous_pose=Transform.from_euler((2.6, -2.2, 1), 0.18, -0.1, 0.66),
    first_twist=np.zeros(6),
    covariance=np.eye(SIZE) * 1e-4,
)
TIMES = np.linspace(-0.5, 0.1, 121)
IMU = ImuReadings(
    TIMES,
    np.column_stack([0.5 * np.sin(3 * TIMES), 0.3 + 0 * TIMES, np.cos(2 * TIMES)]),
    np.column_stack([1 + np.sin(5 * TIMES), -2 * np.cos(TIMES), 9.5 + 0 * TIMES]),
    np.array([0.4, -0.2, 0.3]),
)


def changed(state, error):
    return replace(
        state,
        pose=perturbed(state.pose, error[kalman.POSE]),
        twist=state.twist + error[kalman.TWIST],
        biases=state.biases + error[kalman.BIASES],
        gravity=state.gravity + error[kalman.GRAVITY_VECTOR],
        previous_pose=perturbed(state.previous_pose, error[kalman.PREVIOUS_POSE]),
        first_twist=state.first_twist + error[kalman.FIRST_TWIST],
    )


def derivatives(function, size=SIZE):
    return np.column_stack([(function(step) - function(-step)) / 2e-6 for step in 1e-6 * np.eye(size)])


def test_a_steady_turn_is_integrated_to_a_circle():
    times = np.linspace(0, 2, 201)
    motion = preintegrate(times, np.tile([0, 0, 0.5], (201, 1)), np.tile([0, 1.0, 0], (201, 1)), 0, 2)
    assert so3_log(motion.rotation) == pytest.approx([0, 0, 1])
    # At 2 m/s that is a circle of 4 m, and the initial velocity alone would give 4 m ahead.
    assert motion.position == pytest.approx([4 * np.sin(1) - 4, 4 * (1 - np.cos(1)), 0], abs=1e-4)


def test_the_derivatives_by_the_biases_are_right():
    base = IMU.integrate(STATE.biases, -0.4, 0)

    def motion(change):
        found = IMU.integrate(STATE.biases + change, -0.4, 0)
        return np.concatenate([found.position, so3_log(found.rotation @ base.rotation.T), found.velocity])

    assert base.by_biases == pytest.approx(derivatives(motion, 6), abs=1e-4)


def test_the_covariance_follows_the_derivatives_of_the_imu_s_motion():
    quiet = np.zeros(6)
    base = predict(STATE, 0.4, IMU, quiet)

    def outcome(error):
        found = predict(changed(STATE, error), 0.4, IMU, quiet)
        return np.concatenate([pose_difference(base.pose, found.pose), found.twist[:3]])

    transition = derivatives(outcome)
    spread = np.random.default_rng(0).normal(size=(SIZE, SIZE))
    spread[kalman.GRAVITY_VECTOR.stop - 1] = 0  # The size of gravity is known.
    covariance = spread @ spread.T
    added = predict(replace(STATE, covariance=0 * covariance), 0.4, IMU, quiet).covariance
    carried = predict(replace(STATE, covariance=covariance), 0.4, IMU, quiet).covariance - added
    assert carried[:9, :9] == pytest.approx(transition @ covariance @ transition.T, abs=0.05)


def test_integrating_backwards_returns_to_the_start():
    later = predict(STATE, 0.3, IMU, np.zeros(6))
    assert pose_difference(POSE, pose_at(later, -0.3, IMU)) == pytest.approx(np.zeros(6), abs=1e-4)


def test_the_jacobian_of_a_step_is_right():
    step = StepMeasurement(STATE.previous_pose.inverse() @ POSE, np.eye(6))
    numerical = derivatives(lambda error: -step.innovation(changed(STATE, error)))
    assert step.jacobian(STATE) == pytest.approx(numerical, abs=1e-6)


def test_a_scan_moves_the_pose_only_along_the_directions_that_it_measures():
    information = np.diag([1e4, 0, 3e4, 0, 0, 0])
    seen = PoseMeasurement(perturbed(POSE, np.array([0.02, 0.02, 0.02, 0, 0, 0])), information, np.zeros(6))
    state = kalman.update_with_pose(STATE, seen)
    assert pose_difference(POSE, state.pose) == pytest.approx([0.01, 0, 0.015, 0, 0, 0], abs=1e-9)
    assert state.pose_covariance.diagonal()[:3] == pytest.approx([0.5e-4, 1e-4, 0.25e-4])


def test_a_step_that_is_an_outlier_on_one_axis_still_counts_on_the_others():
    covariance = np.diag(np.r_[np.full(6, 1e-6), np.zeros(SIZE - 6)])
    state = replace(STATE, pose=Transform.identity(), previous_pose=Transform.identity(), covariance=covariance)
    slipped = StepMeasurement(Transform.from_euler((1.0, 0, 0.002)), np.eye(6) * 1e-6)
    x, _, z = kalman.update_with_step(state, slipped).pose.translation
    assert x < 0.001
    assert z == pytest.approx(0.001)


def test_an_attitude_turns_gravity_towards_it():
    covariance = np.zeros((SIZE, SIZE))
    covariance[kalman.GRAVITY_VECTOR, kalman.GRAVITY_VECTOR] = np.diag([1.0, 1, 0])
    up = so3_exp(np.array([0.02, 0, 0])) @ [0, 0, 1]
    state = kalman.update_with_vertical(replace(STATE, covariance=covariance), up @ POSE.rotation, 0.001)
    assert -state.gravity / 9.81 == pytest.approx(up, abs=1e-4)


def test_a_local_map_that_bends_does_not_turn_gravity_into_acceleration():
    level = ImuReadings(TIMES, np.zeros((len(TIMES), 3)), np.tile([0, 0, 9.81], (len(TIMES), 1)), np.zeros(3))
    pose = Transform.identity()
    twist = np.array([1.25, 0, 0, 0, 0, 0])
    state = FilterState(pose, twist, np.zeros(6), STATE.gravity, pose, twist, np.eye(SIZE) * 1e-8)
    information = np.diag(np.repeat([0.03, 0.002], 3) ** -2.0)
    for _ in range(80):  # In 40 m of level ground, the scans pitch the map by 2.3°.
        pose = pose @ Transform.from_euler((0.5, 0, 0), pitch=0.0005)
        predicted = predict(state, 0.4, level, np.zeros(6), PARAMETERS.lidar_map_tilt)
        state = kalman.update_with_pose(predicted, PoseMeasurement(pose, information, np.zeros(6)))
    assert state.pose.translation == pytest.approx(pose.translation, abs=0.03)
    assert state.gravity @ pose.rotation == pytest.approx([0, 0, -9.81], abs=0.05)


def test_gravity_may_turn_with_a_surprising_tilt():
    certain = replace(STATE, covariance=np.eye(SIZE) * 1e-10)
    surprise = np.array([0, 0, 0, 0, 0.02, 0])
    widened = certain.inflated_for(surprise, np.full(6, 1e-8), 0.1)
    state = kalman.update_with_pose(widened, PoseMeasurement(perturbed(POSE, surprise), np.eye(6) * 1e8, np.zeros(6)))
    assert state.gravity[0] == pytest.approx(-9.81 * 0.02 / 2, rel=0.05)


def test_an_error_that_every_scan_repeats_is_counted_as_drift_only_once():
    variances = np.repeat([0.08**2, 0.0], 3)
    first = DriftModel().updated(variances, variances, np.zeros(6), 0.0)
    assert first.accumulating_variances == pytest.approx(variances)
    assert not first.updated(variances, variances, np.zeros(6), 0.0).accumulating_variances.any()
