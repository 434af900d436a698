"""Estimates the pose of one camera relative to another from the features that both observe."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.visual.observations import Array, Features
from terrain_recon.odometry.visual.parameters import VisualParameters

_RANSAC_ITERATIONS = 200
_RANSAC_CONFIDENCE = 0.999
_GAUSS_NEWTON_ITERATIONS = 8
_CONVERGED = 1e-5  # m or rad of a step
_CAUCHY_SCALE = 2.0  # times the inliers' median residual; a feature with such a residual has half the weight
_LEAST_CHI_SQUARED = 0.01  # keeps that scale from vanishing where the images are identical
_INLIER_CHI_SQUARED = 16.3  # leaves out 0.1% of sound features, which have three degrees of freedom
_FARTHEST = 1000.0  # m at which RANSAC puts the features that seem to lie beyond infinity
_BLOCK_GRID = 3  # groups of features along each side of the image


class DepthBias(NamedTuple):
    """An error that all of a camera's inverse depths share.

    The two cameras of a pair are never quite as parallel as their calibration says, which adds to every disparity. One
    pixel of that makes far things, and with them the camera's motion, seem a tenth too large or too small. It can be
    estimated as the camera moves, because it changes how fast far things seem to pass, compared with near ones.
    """

    mean: float  # 1/m
    variance: float


@dataclass(frozen=True)
class RelativePose:
    """The pose of a second camera in the optical frame of a first.

    The covariance is that of a right-hand perturbation: translation, then rotation, in the second camera's frame.
    """

    pose: Transform
    covariance: Array  # (6, 6)
    inliers: int
    bias: DepthBias  # as it is known after these observations


def relative_pose(
    first: Features, second: Features, bias: DepthBias, parameters: VisualParameters
) -> RelativePose | None:
    """Find the pose by RANSAC, and refine it by bundle adjustment. Return None if too few features agree.

    Each feature must have a depth in the first image. `bias` is what was known of the depths' bias before.
    """
    if len(first) < parameters.least_inliers:
        return None
    first = first.without_bias(bias.mean)
    second = second.without_bias(bias.mean)
    pose = _ransac_pnp(first, second, parameters.ransac_tolerance)
    if pose is None:
        return None
    inverse_depths = first.inverse_depths
    try:
        for _ in range(_GAUSS_NEWTON_ITERATIONS):
            system = _linearize(first, second, pose, inverse_depths, parameters.pixel_sigma)
            if system.inliers.sum() < parameters.least_inliers:
                return None
            step = -np.linalg.solve(system.hessians.sum(axis=0)[:6, :6], system.gradients.sum(axis=0)[:6])
            pose = _perturbed(pose, step)
            inverse_depths = inverse_depths + system.depth_steps + system.depth_couplings[:, :6] @ step
            if np.abs(step).max() < _CONVERGED:
                break
        blocks = _blocks(second.pixels)
        covariance = _pose_covariance(system, blocks)
        updated, sensitivity = _updated_bias(system, blocks, bias)
    except np.linalg.LinAlgError:  # The features lie so that they leave a direction of the pose open.
        return None
    pose = _perturbed(pose, sensitivity * (updated.mean - bias.mean))
    covariance += updated.variance * np.outer(sensitivity, sensitivity)
    return RelativePose(pose, covariance, int(system.inliers.sum()), updated)


def _perturbed(pose: Transform, step: Array) -> Transform:
    return pose @ Transform(Rotation.from_rotvec(step[3:]).as_matrix(), step[:3])


def _ransac_pnp(first: Features, second: Features, tolerance: float) -> Transform | None:
    """Solve the perspective-n-point problem by RANSAC (Fischler and Bolles, 1981) over samples of three points."""
    import cv2  # It is slow to import, and most robots have no use for it.

    fx, fy, cx, cy = second.pinhole
    found, rotation, translation, _ = cv2.solvePnPRansac(
        first.rays / np.maximum(first.inverse_depths, 1 / _FARTHEST)[:, None],
        second.pixels,
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        np.zeros(4),
        iterationsCount=_RANSAC_ITERATIONS,
        reprojectionError=tolerance,
        confidence=_RANSAC_CONFIDENCE,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not (found and np.isfinite(rotation).all() and np.isfinite(translation).all()):
        return None
    return Transform(Rotation.from_rotvec(rotation.ravel()).as_matrix(), translation.ravel().astype(float)).inverse()


@dataclass(frozen=True)
class _NormalEquations:
    """Each feature's term of the normal equations, with its inverse depth eliminated.

    The seven unknowns are the pose's translation and rotation, and the bias of the depths.
    """

    hessians: Array  # (n, 7, 7)
    gradients: Array  # (n, 7)
    depth_steps: Array  # (n,); the step of each inverse depth, if the unknowns stay
    depth_couplings: Array  # (n, 7); what a step of the unknowns adds to that
    inliers: NDArray[np.bool_]


def _linearize(
    first: Features, second: Features, pose: Transform, inverse_depths: Array, pixel_sigma: float
) -> _NormalEquations:
    """Linearise the two-view bundle adjustment about a pose and an inverse depth for each feature.

    A feature lies on its ray in the first image. It has four residuals: its column, row and inverse depth in the second
    image, and its inverse depth in the first. The Schur complement eliminates its depth, and a Cauchy loss weighs it.
    """
    count = len(first)
    focal = np.array(second.pinhole[:2])
    translation = pose.translation @ pose.rotation
    # This is the feature's place in the second camera's frame, times its inverse depth in the first.
    scaled = first.rays @ pose.rotation - inverse_depths[:, None] * translation
    in_front = scaled[:, 2] > 1e-3
    z = np.where(in_front, scaled[:, 2], 1.0)

    residuals = np.empty((count, 4))
    residuals[:, :2] = scaled[:, :2] / z[:, None] * focal + second.pinhole[2:] - second.pixels
    residuals[:, 2] = inverse_depths / z - second.inverse_depths
    residuals[:, 3] = inverse_depths - first.inverse_depths

    by_scaled = np.zeros((count, 4, 3))
    by_scaled[:, 0, 0] = focal[0] / z
    by_scaled[:, 1, 1] = focal[1] / z
    by_scaled[:, :2, 2] = -scaled[:, :2] * focal / z[:, None] ** 2
    by_scaled[:, 2, 2] = -inverse_depths / z**2
    by_translation = -inverse_depths[:, None, None] * by_scaled
    by_rotation = np.cross(by_scaled, scaled[:, None, :])
    by_bias = np.column_stack([np.zeros((count, 2)), second.bias_gains, first.bias_gains])
    jacobians = np.concatenate([by_translation, by_rotation, by_bias[:, :, None]], axis=2)
    by_depth = -by_scaled @ translation
    by_depth[:, 2] += 1 / z
    by_depth[:, 3] = 1

    sigmas = np.column_stack(
        [np.full((count, 2), pixel_sigma), second.inverse_depth_sigmas, first.inverse_depth_sigmas]
    )
    residuals /= sigmas
    by_depth /= sigmas
    jacobians /= sigmas[:, :, None]

    depth_information = np.sum(by_depth**2, axis=1)
    depth_steps = -np.sum(by_depth * residuals, axis=1) / depth_information
    depth_couplings = -np.einsum("nr,nrp->np", by_depth, jacobians) / depth_information[:, None]
    residuals += by_depth * depth_steps[:, None]
    jacobians += by_depth[:, :, None] * depth_couplings[:, None, :]

    chi_squared = np.sum(residuals**2, axis=1)
    inliers = in_front & (chi_squared < _INLIER_CHI_SQUARED)
    typical = max(np.median(chi_squared[inliers]), _LEAST_CHI_SQUARED) if inliers.any() else 1.0
    weights = np.where(in_front, 1 / (1 + chi_squared / (_CAUCHY_SCALE**2 * typical)), 0.0)
    weighted = jacobians.transpose(0, 2, 1) * weights[:, None, None]
    gradients = np.einsum("npr,nr->np", weighted, residuals)
    return _NormalEquations(weighted @ jacobians, gradients, depth_steps, depth_couplings, inliers)


def _blocks(pixels: Array) -> list[NDArray[np.intp]]:
    """Divide the features into equal groups of neighbours."""
    bands = np.array_split(np.argsort(pixels[:, 0]), _BLOCK_GRID)
    return [block for band in bands for block in np.array_split(band[np.argsort(pixels[band, 1])], _BLOCK_GRID)]


def _pose_covariance(system: _NormalEquations, blocks: list[NDArray[np.intp]]) -> Array:
    """Return the covariance of the pose for a known bias, as the sum of what independent and shared errors cause.

    The inverse of the Hessian holds only if the features err independently, but neighbours share the errors of the
    lens, of the depths and of things that move. A block jackknife measures those: it leaves out each part of the image
    in turn, and takes the scatter of the poses that result.
    """
    hessians = system.hessians[:, :6, :6]
    gradients = system.gradients[:, :6]
    hessian = hessians.sum(axis=0)
    root = np.linalg.inv(np.linalg.cholesky(hessian))
    shifts = np.array(
        [np.linalg.solve(hessian - hessians[block].sum(axis=0), gradients[block].sum(axis=0)) for block in blocks]
    )
    return root.T @ root + shifts.T @ shifts * (len(blocks) - 1) / len(blocks)


def _updated_bias(system: _NormalEquations, blocks: list[NDArray[np.intp]], bias: DepthBias) -> tuple[DepthBias, Array]:
    """Return the bias after a Kalman update, and how the best pose changes with the bias.

    The evidence counts for less the more the parts of the image disagree on it, as in a cluster-robust sandwich
    estimator. Otherwise a vehicle that drives ahead, and so seems to be infinitely far, would be put down to a bias.
    """
    hessian = system.hessians.sum(axis=0)
    sensitivity = -np.linalg.solve(hessian[:6, :6], hessian[:6, 6])
    direction = np.append(sensitivity, 1.0)
    information = float(direction @ hessian @ direction)
    if not information > 0:  # A camera that stands still tells nothing.
        return bias, sensitivity
    scores = np.array([system.gradients[block].sum(axis=0) @ direction for block in blocks])
    shares = np.array([direction @ system.hessians[block].sum(axis=0) @ direction for block in blocks]) / information
    trust = information / (information + np.sum((scores - shares * scores.sum()) ** 2))
    variance = 1 / (1 / bias.variance + trust * information)
    return DepthBias(bias.mean - variance * trust * scores.sum(), variance), sensitivity
