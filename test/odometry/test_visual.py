import dataclasses
import functools
from itertools import pairwise

import numpy as np
import pytest
from made_photos import PINHOLE, camera_at, photo
from scipy.spatial.transform import Rotation

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.visual.feature_tracker import FeatureTracker
from terrain_recon.odometry.visual.observations import Features
from terrain_recon.odometry.visual.parameters import VisualParameters
from terrain_recon.odometry.visual.two_view import DepthBias, relative_pose
from terrain_recon.sensors.cameras.feature_image import FeatureImage

NOISE = 0.004  # 1/m


def image_at(camera, seed=0, gain=1.0, bias=0.0):
    random = np.random.default_rng(seed)
    gray, depths = photo(camera, random, gain)
    inverse_depths = 1 / np.maximum(depths, 1e-3) + random.normal(bias, NOISE, depths.shape)
    return FeatureImage(gray, np.where(depths > 0, 1 / inverse_depths, 0).clip(0).astype(np.float32), PINHOLE, NOISE)


def error_of(found, true):
    difference = found.inverse() @ true
    return np.r_[difference.translation, Rotation.from_matrix(difference.rotation).as_rotvec()]


def motions_of(images):
    tracker = FeatureTracker()
    motions = []
    for image in images:
        motions.append(tracker.track(image))
        tracker.commit(motions[-1])
    return motions


def chained(motions):
    return functools.reduce(Transform.__matmul__, (motion.pose for motion in motions[1:]))


def test_a_drive_is_tracked_within_the_stated_covariance_while_the_exposure_changes():
    cameras = [camera_at(0.2 * step, 0.3 * np.sin(step / 4), 0.2 * np.sin(step / 3)) for step in range(16)]
    motions = motions_of(image_at(camera, step, 1 - 0.2 * (step % 2)) for step, camera in enumerate(cameras))
    assert motions[0].pose is None
    steps = [before.inverse() @ after for before, after in pairwise(cameras)]
    errors = np.array([error_of(motion.pose, step) for motion, step in zip(motions[1:], steps, strict=True)])
    sigmas = np.sqrt([np.diag(motion.covariance) for motion in motions[1:]])
    assert np.mean(np.abs(errors) < 3 * sigmas) > 0.95
    assert np.sqrt(np.mean((errors / sigmas) ** 2)) > 1 / 3
    assert np.linalg.norm(error_of(chained(motions), cameras[0].inverse() @ cameras[-1])[:3]) < 0.05


def test_a_creeping_camera_is_compared_with_one_keyframe_and_does_not_drift():
    cameras = [camera_at(0.002 * step) for step in range(20)]
    images = [image_at(camera, step) for step, camera in enumerate(cameras)]
    whole = chained(motions_of(images))
    assert np.abs(error_of(whole, cameras[0].inverse() @ cameras[-1])).max() < 0.002
    assert np.abs(error_of(whole, motions_of([images[0], images[-1]])[1].pose)).max() < 2e-4


@pytest.mark.parametrize("before", [[], [camera_at(0.2, 0.1, 0.4)]], ids=["from rest", "after the opposite turn"])
def test_a_sudden_turn_is_found_with_no_prediction_or_a_wrong_one(before):
    tracker = FeatureTracker()
    for camera in (*before, camera_at()):
        tracker.commit(tracker.track(image_at(camera)))
    turned = camera_at(0.2, 0.1, 0.4)
    motion = tracker.track(image_at(turned, 1))
    assert np.abs(error_of(motion.pose, camera_at().inverse() @ turned)).max() < 0.02


def test_tracking_changes_nothing_until_it_is_committed():
    tracker = FeatureTracker()
    tracker.commit(tracker.track(image_at(camera_at())))
    image = image_at(camera_at(0.3), 1)
    first = tracker.track(image)
    tracker.track(image_at(camera_at(0.6), 2))
    again = tracker.track(image)
    assert np.array_equal(again.pose.translation, first.pose.translation)
    assert np.array_equal(again.covariance, first.covariance)


@pytest.mark.parametrize("kind", ["black", "noise", "smaller"])
def test_an_image_that_shows_nothing_gives_no_motion_and_tracking_then_resumes(kind):
    images = [image_at(camera_at(0.1 * step), step) for step in range(4)]
    gray, depths = images[1].gray, images[1].depths
    spoiled = {
        "black": {"gray": np.zeros_like(gray)},
        "noise": {"gray": np.random.default_rng(0).integers(90, 110, gray.shape, np.uint8)},
        "smaller": {"gray": gray[:8, :8].copy(), "depths": depths[:8, :8].copy()},
    }
    images[1] = dataclasses.replace(images[1], **spoiled[kind])
    motions = motions_of(images)
    assert [motion.pose is None for motion in motions] == [True, True, True, False]
    assert np.linalg.norm(motions[3].pose.translation) == pytest.approx(0.1, abs=0.01)


def test_what_rides_along_in_a_part_of_the_view_is_outvoted():
    before, after = image_at(camera_at()), image_at(camera_at(0.3), 1)
    after.gray[:, :90] = before.gray[:, :90]
    after.depths[:, :90] = before.depths[:, :90]
    found = motions_of([before, after])[1].pose
    assert np.abs(error_of(found, camera_at().inverse() @ camera_at(0.3))).max() < 0.015


def test_motion_and_covariance_are_given_in_the_frame_of_the_cloud():
    mount = Transform.from_euler((0.5, -0.3, 0.2), 0.3, -0.5, 1.0)
    images = [image_at(camera_at()), image_at(camera_at(0.2, yaw=0.05), 1)]
    own = motions_of(images)[1]
    mounted = motions_of([dataclasses.replace(image, mount=mount) for image in images])[1]
    assert np.abs(error_of(mounted.pose, mount @ own.pose @ mount.inverse())).max() < 1e-6
    errors = []
    for draw in np.linalg.cholesky(own.covariance).T:
        perturbed = own.pose @ Transform(Rotation.from_rotvec(draw[3:]).as_matrix(), draw[:3])
        errors.append(error_of(mounted.pose, mount @ perturbed @ mount.inverse()))
    assert np.transpose(errors) @ errors == pytest.approx(mounted.covariance, rel=0.02, abs=1e-8)


def test_a_bias_of_the_depths_is_estimated_and_does_not_scale_the_motion():
    random = np.random.default_rng(0)
    pose, bias = Transform.from_euler((0.1, 0, 1.0), pitch=0.03), -0.006
    first = Features(PINHOLE, random.uniform(0, (320, 200), (200, 2)), random.uniform(0.02, 0.1, 200), np.ones(200))
    depths = pose.inverse().apply(first.rays / first.inverse_depths[:, None])[:, 2]
    second = Features(PINHOLE, first.seen_from(pose, PINHOLE), 1 / depths, np.ones(200))
    views = [
        dataclasses.replace(view.without_bias(-bias), inverse_depth_sigmas=np.full(200, 0.001))
        for view in (first, second)
    ]
    found = relative_pose(*views, DepthBias(0.0, 0.02**2), VisualParameters())
    found = relative_pose(*views, found.bias, VisualParameters())  # as at the next keyframe
    assert found.bias.mean == pytest.approx(bias, rel=0.05)
    assert np.abs(error_of(found.pose, pose)).max() < 0.005
