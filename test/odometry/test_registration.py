"""Point-to-plane registration against the local map, on surfaces that are sampled directly."""

import numpy as np
import pytest

from terrain_recon.geometry.rotations import perturbed, pose_difference
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.local_map import LocalMap
from terrain_recon.odometry.matching import OFFSET, RESIDUAL
from terrain_recon.odometry.registration import Registration
from terrain_recon.odometry.scan import SampledScan

HERE = Transform.identity()
FLOOR, AHEAD, LEFT, RIGHT = (2, -1.5), (0, 9.0), (1, 4.0), (1, -4.0)


def surfaces(planes, seed, noise=0.005):
    """Points on planes of one constant coordinate, which keep clear of each other."""
    random = np.random.default_rng(seed)
    parts = [random.uniform((-7, -2, 0.5), (7, 2, 3), (3000, 3)) for _ in planes]
    for part, (axis, value) in zip(parts, planes, strict=True):
        part[:, axis] = value + random.normal(0, noise, len(part))
    return np.concatenate(parts)


def registration(planes, seen_from=HERE, noise=0.005):
    def rows(points):
        return np.column_stack([points, np.full(len(points), 0.02**2)])

    local_map = LocalMap()
    local_map.insert(rows(surfaces(planes, 0, noise)), HERE, 0.0)
    points = rows(seen_from.inverse().apply(surfaces(planes, 1, noise)[::6]))
    every = np.arange(len(points))
    scan = SampledScan(points[:, :3], np.zeros(len(points)), points[:, 3], np.eye(3, 4), fine=every, coarse=every[::3])
    return Registration(local_map, scan, points)


def test_a_pose_is_found_from_half_a_metre_and_five_degrees_off():
    true = Transform.from_euler((0.4, -0.3, 0.1), 0.02, -0.03, 0.09)
    fit = registration([FLOOR, AHEAD, LEFT], true).solve(HERE, (0.6, 0.1))
    assert pose_difference(true, fit.pose) == pytest.approx(np.zeros(6), abs=0.003)
    assert fit.inlier_shares[0] > 0.9
    assert np.sqrt(fit.covariance.diagonal()).max() < 0.01


def test_the_derivatives_of_the_residuals_are_right():
    problem = registration([FLOOR, AHEAD, LEFT])
    at = problem.measure(HERE)
    for axis, change in enumerate(1e-6 * np.eye(6)):
        moved = problem.measure(perturbed(HERE, change))
        assert moved.matches[OFFSET:] == pytest.approx(at.matches[OFFSET:], abs=1e-4), "the same points are matched"
        numerical = (moved.matches[RESIDUAL] - at.matches[RESIDUAL]) / 1e-6
        assert np.median(np.abs(numerical - at.matches[axis])) < 0.05


@pytest.mark.parametrize("planes, open_axes", [([FLOOR], [0, 1, 5]), ([FLOOR, LEFT, RIGHT], [0])])
def test_noisy_normals_do_not_seem_to_fix_a_direction_that_is_open(planes, open_axes):
    fit = registration(planes, noise=0.02).solve(HERE, (0.1, 0.01))
    assert np.flatnonzero(np.sqrt(fit.covariance.diagonal()) > 0.1).tolist() == open_axes


def test_one_small_wall_may_ride_along_but_two_long_ones_may_not():
    fit = registration([FLOOR, AHEAD, LEFT, RIGHT]).measure(HERE)
    assert fit.rests_on_one_object(np.eye(6)[0])
    assert not fit.rests_on_one_object(np.eye(6)[1])


def test_the_local_map_is_stored_exactly_and_forgets_what_lies_far_behind():
    local_map = LocalMap()
    points = np.column_stack([surfaces([FLOOR], 0), np.full(3000, 4e-4)])
    local_map.insert(points, HERE, 0.0)
    first = len(local_map.stored().points)
    assert np.array_equal(LocalMap(local_map.stored()).stored().points, local_map.stored().points)
    local_map.insert(points, Transform.from_euler((64, 0, 0)), 64.0)
    assert len(local_map.stored().points) == pytest.approx(first, rel=0.02)
