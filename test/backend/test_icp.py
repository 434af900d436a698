"""The ICP that verifies loop closures, on its own, with clouds whose true pose is known."""

import numpy as np
import pytest

from terrain_recon.backend import icp
from terrain_recon.geometry.transform import Transform

TRUE_POSE = Transform.from_euler((0.5, -0.4, 0.2), 0.01, -0.02, 0.04)
FLOOR, NORTH_WALL, SOUTH_WALL = ((-9, -5, 0), (9, 5, 0)), ((-9, 5, 0), (9, 5, 4)), ((-9, -5, 0), (9, -5, 4))
CORRIDOR = (FLOOR, NORTH_WALL, SOUTH_WALL)
YARD = (*CORRIDOR, ((9, -5, 0), (9, 5, 4)))


def points_on(faces, seed):
    random = np.random.default_rng(seed)
    points = np.concatenate([random.uniform(low, high, (2000, 3)) for low, high in faces])
    return points + random.normal(0, 0.01, points.shape)


def fitted(source_faces, target_faces):
    source = icp.IndexedCloud(TRUE_POSE.inverse().apply(points_on(source_faces, 1)))
    target = icp.IndexedCloud(points_on(target_faces, 2))
    pose = icp.register(source, target, Transform.identity())
    return icp.evaluate(source, target, pose, np.ones(len(source.sampled_rows), bool))


def test_the_jacobian_matches_central_differences():
    random = np.random.default_rng(0)
    points, plane_points, normals = random.normal(0, 10, (3, 20, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    pose = Transform.from_euler((30, -8, 2), 0.3, -0.5, 2.0)

    def residuals_after(step):
        return icp.point_to_plane_residuals(icp.take_step(pose, step).apply(points), plane_points, normals)

    numerical = np.column_stack([(residuals_after(step) - residuals_after(-step)) / 2e-6 for step in 1e-6 * np.eye(6)])
    analytic = icp.point_to_plane_jacobian(pose.apply(points) - pose.translation, normals)
    assert analytic == pytest.approx(numerical, abs=1e-6)


def test_a_step_between_two_poses_leads_from_one_to_the_other():
    step = np.array([1.0, -2, 3, 4, -5, 6])
    assert icp.step_between(TRUE_POSE, icp.take_step(TRUE_POSE, step)) == pytest.approx(step)


def test_a_yard_is_registered_to_a_centimetre():
    fit = fitted(YARD, YARD)
    assert np.abs(icp.step_between(TRUE_POSE, fit.pose)).max() < 0.01
    assert fit.score > 0.95
    assert fit.constraint > 0.01
    assert fit.inlier_rms == pytest.approx(0.015, abs=0.005)


def test_a_lorry_that_only_one_cloud_holds_lowers_the_score_but_does_not_move_the_pose():
    fit = fitted((*YARD, ((-5, 4.5, 0.5), (5, 4.5, 3))), YARD)
    assert np.abs(icp.step_between(TRUE_POSE, fit.pose)).max() < 0.01
    assert fit.inlier_ratio == pytest.approx(0.8, abs=0.05)


def test_a_corridor_fits_well_but_is_known_to_leave_its_length_unconstrained():
    fit = fitted(CORRIDOR, CORRIDOR)
    assert np.abs(icp.step_between(TRUE_POSE, fit.pose)[1:]).max() < 0.02
    assert fit.score > 0.9
    assert fit.constraint < fitted(YARD, YARD).constraint / 50


def test_clouds_that_lie_apart_keep_the_guess_and_score_nothing():
    fit = fitted([((-9, -5, 30), (9, 5, 30))], YARD)
    assert not fit.pose.translation.any()
    assert fit.score == 0
