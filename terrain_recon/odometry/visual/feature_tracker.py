"""Measures a camera's motion from frame to frame, by tracking the corners of a keyframe."""

from dataclasses import dataclass

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.visual.observations import Array, Features, observe
from terrain_recon.odometry.visual.parameters import VisualParameters
from terrain_recon.odometry.visual.two_view import DepthBias, RelativePose, relative_pose
from terrain_recon.sensors.cameras.feature_image import FeatureImage
from terrain_recon.sensors.cameras.features import detect_corners, match_descriptors, track_points, with_exposure_of

_PARAMETERS = VisualParameters()


@dataclass(frozen=True)
class VisualMotion:
    """How a camera has moved since the last frame that was committed.

    The poses are those of the frame that the camera's cloud is in, so the image's `mount` is already accounted for.
    The covariance is that of a right-hand perturbation: translation, then rotation, both in the new frame.
    """

    pose: Transform | None  # in the last committed frame; None where the images cannot tell
    covariance: Array  # (6, 6); the diagonal is infinite where there is no pose
    inliers: int
    image: FeatureImage
    from_keyframe: RelativePose | None  # of the image's own optical frame


@dataclass(frozen=True)
class _Keyframe:
    image: FeatureImage
    corners: Features  # all of which have a depth
    bias: DepthBias


@dataclass(frozen=True)
class _LastFrame:
    keyframe: _Keyframe
    from_keyframe: RelativePose
    mount: Transform
    step: Transform  # from the frame before it, which predicts the next step


class FeatureTracker:
    """Visual odometry for one stereo or depth camera.

    Each image is compared with a keyframe, and not with the image before it, so a slow or parked camera does not
    drift. The keyframe's corners are followed by KLT from where the predicted motion puts them. Where that loses them,
    ORB descriptors find the motion afresh.
    """

    def __init__(self) -> None:
        self._last: _LastFrame | None = None

    def track(self, image: FeatureImage) -> VisualMotion:
        """Measure the motion since the last committed frame, and change nothing."""
        last = self._last
        found = None
        if last and last.keyframe.image.gray.shape == image.gray.shape:
            guess = last.from_keyframe.pose @ last.mount.inverse() @ last.step @ image.mount
            found = self._locate(last.keyframe, image, guess)
        if last is None or found is None:
            return VisualMotion(None, np.diag(np.full(6, np.inf)), 0, image, None)

        step = last.from_keyframe.pose.inverse() @ found.pose
        covariance = found.covariance + _carried(last.from_keyframe.covariance, step)
        covariance += self._calibration_error(step, image)
        to_cloud = image.mount.inverse()
        return VisualMotion(last.mount @ step @ to_cloud, _carried(covariance, to_cloud), found.inliers, image, found)

    def commit(self, motion: VisualMotion) -> None:
        """Make the frame of the latest `track` the one from which the next motion is measured."""
        image = motion.image
        step = motion.pose or Transform.identity()
        if self._last and motion.from_keyframe and self._still_serves(self._last.keyframe, motion.from_keyframe):
            self._last = _LastFrame(self._last.keyframe, motion.from_keyframe, image.mount, step)
            return
        corners = observe(image, detect_corners(image.gray, _PARAMETERS.corners, image.depths > 0))
        keyframe = _Keyframe(image, corners[corners.has_depth], self._predicted_bias(motion))
        at_keyframe = RelativePose(Transform.identity(), np.zeros((6, 6)), len(keyframe.corners), keyframe.bias)
        self._last = _LastFrame(keyframe, at_keyframe, image.mount, step)

    def _predicted_bias(self, motion: VisualMotion) -> DepthBias:
        """Return the bias of the depths for a new keyframe. It is taken to follow a slow random walk."""
        noise = motion.image.inverse_depth_sigma
        if self._last is None:
            return DepthBias(0.0, (_PARAMETERS.initial_bias * noise) ** 2)
        bias = (motion.from_keyframe or self._last.from_keyframe).bias
        return DepthBias(bias.mean, bias.variance + (_PARAMETERS.bias_drift * noise) ** 2)

    def _locate(self, keyframe: _Keyframe, image: FeatureImage, guess: Transform) -> RelativePose | None:
        """Return the image's pose relative to the keyframe."""
        found = self._follow_corners(keyframe, image, guess)
        if found and found.inliers >= _PARAMETERS.wide_search_share * len(keyframe.corners):
            return found
        rough = self._match_descriptors(keyframe, image)
        refined = self._follow_corners(keyframe, image, rough.pose) if rough else None
        candidates = [each for each in (found, refined) if each]
        return max(candidates, key=lambda each: each.inliers) if candidates else rough

    def _follow_corners(self, keyframe: _Keyframe, image: FeatureImage, guess: Transform) -> RelativePose | None:
        expected = keyframe.corners.without_bias(keyframe.bias.mean).seen_from(guess, image.pinhole)
        in_view = np.all((expected >= 0) & (expected < image.gray.shape[::-1]), axis=1)
        corners = keyframe.corners[in_view]
        tracks = track_points(
            keyframe.image.gray,
            with_exposure_of(image.gray, keyframe.image.gray),
            corners.pixels.astype(np.float32),
            expected[in_view].astype(np.float32),
            _PARAMETERS.pyramid_levels,
        )
        tracked = observe(image, tracks.pixels[tracks.found])
        return relative_pose(corners[tracks.found], tracked, keyframe.bias, _PARAMETERS)

    def _match_descriptors(self, keyframe: _Keyframe, image: FeatureImage) -> RelativePose | None:
        in_keyframe, in_image = match_descriptors(keyframe.image.gray, image.gray)
        features = observe(keyframe.image, in_keyframe)
        usable = features.has_depth
        return relative_pose(features[usable], observe(image, in_image[usable]), keyframe.bias, _PARAMETERS)

    def _still_serves(self, keyframe: _Keyframe, found: RelativePose) -> bool:
        """Return whether the view is still so like the keyframe's that the next image can be compared with that."""
        corners = keyframe.corners
        if found.inliers < _PARAMETERS.keyframe_share * len(corners):
            return False
        flow = np.linalg.norm(corners.seen_from(found.pose, corners.pinhole) - corners.pixels, axis=1)
        return bool(np.median(flow) < _PARAMETERS.keyframe_flow * corners.pinhole[0])

    def _calibration_error(self, step: Transform, image: FeatureImage) -> Array:
        """Return the covariance that errors of the camera's calibration add to a step."""
        share = _PARAMETERS.registration_error if image.from_other_camera else _PARAMETERS.calibration_error
        length = np.linalg.norm(step.translation)
        angle = np.arccos(np.clip((np.trace(step.rotation) - 1) / 2, -1, 1))
        translation_sigma = share * length
        rotation_sigma = np.hypot(share * angle, _PARAMETERS.rotation_drift * length)
        return np.diag(np.repeat([translation_sigma, rotation_sigma], 3) ** 2)


def _carried(covariance: Array, offset: Transform) -> Array:
    """Turn the covariance of a pose into that of `pose @ offset`, by the adjoint of the offset's inverse."""
    adjoint = np.zeros((6, 6))
    adjoint[:3, :3] = offset.rotation.T
    adjoint[3:, 3:] = offset.rotation.T
    adjoint[:3, 3:] = offset.rotation.T @ np.cross(offset.translation, np.eye(3))
    return adjoint @ covariance @ adjoint.T
