"""When the given poses are kept, when they draw the pose, and when they are let go."""

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.drift import PoseAgreement

STEP = 0.4  # m
SIGMAS = np.repeat([0.002, 0.0001], 3)  # of each of the filter's steps


def errors(given_error, steps=1500):
    """The corrected pose's distance from a straight drive at each step. `given_error` gives a sideways error."""
    random = np.random.default_rng(0)
    pose, agreement, found = Transform.identity(), PoseAgreement(), []
    for index in range(1, steps):
        noise = random.normal(0, SIGMAS)
        pose = pose @ Transform.from_euler(noise[:3] + np.array([STEP, 0, 0]), *noise[3:])
        given = Transform.from_euler((index * STEP, given_error(index * STEP, random), 0))
        pose, agreement = agreement.correct(pose, given, SIGMAS**2, SIGMAS**2, STEP, np.zeros(6, bool))
        found.append(abs(pose.translation[1]))
    return np.array(found)


def test_exact_poses_are_kept():
    assert errors(lambda distance, random: 0.0).max() < 0.01


def test_poses_that_jitter_but_do_not_drift_are_smoothed_and_bound_the_drift():
    assert np.sqrt((errors(lambda distance, random: random.normal(0, 0.1))[50:] ** 2).mean()) < 0.05


def test_poses_that_drift_are_let_go():
    assert errors(lambda distance, random: 0.03 * distance).max() < 0.3, "they end 18 m off"


def test_a_steady_drift_is_not_taken_for_jitter_in_the_first_metres():
    pose, agreement = Transform.identity(), PoseAgreement()
    for index in range(1, 11):
        given = Transform.from_euler((index * STEP, 0.03 * index * STEP, 0))
        pose = pose @ Transform.from_euler((STEP, 0, 0))
        pose, agreement = agreement.correct(pose, given, SIGMAS**2, SIGMAS**2, STEP, np.zeros(6, bool))
        assert agreement.comparison.unsteadiness[1] < 0.1
