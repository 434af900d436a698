"""Point-to-plane ICP between two keyframe clouds, and the measures by which its result is judged.

The method is that of Chen and Medioni, "Object modelling by registration of multiple range images", 1992. It runs from
coarse to fine, with Geman-McClure weights.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from terrain_recon.backend.arrays import Doubles, Indices, Mask
from terrain_recon.geometry.rotations import skew
from terrain_recon.geometry.transform import Transform

# A step has six values in metres: a translation, and a rotation vector times this lever arm.
STEP_LEVER_ARM_M = 10.0
HORIZONTAL_AXES = [0, 1, 5]  # x, y and yaw
VERTICAL_AXES = [2, 3, 4]  # z, roll and pitch
ALL_AXES = [0, 1, 2, 3, 4, 5]


class _Level(NamedTuple):
    correspondence_distance_m: float
    loss_scale_m: float
    points: int


_SAMPLED_POINTS = 1000
_LEVELS = (_Level(1.5, 0.4, 300), _Level(0.8, 0.15, 500), _Level(0.5, 0.05, _SAMPLED_POINTS))
_ITERATIONS_A_LEVEL = 4
_CONVERGED_SHARE = 0.1  # of the loss's scale
_DAMPING = 3e-4  # This share of the points' weight holds the directions that the scene leaves unconstrained.
_NORMAL_NEIGHBOURS = 10
_SEARCH_SLACK = 0.3  # The neighbour that is found may be this share farther away than the nearest.
_FEWEST_CORRESPONDENCES = 30
_INLIER_RESIDUAL_M = 0.1
_INLIER_DISTANCE_M = 0.6
_SLIDE_PER_M = 0.5  # The most that matches of true poses showed, on hills and in streets.


class IndexedCloud:
    """A cloud with a k-d tree, and with normals that are estimated as they are needed."""

    def __init__(self, points: Doubles) -> None:
        self.points = points
        self._normals = np.full(points.shape, np.nan)

    @functools.cached_property
    def tree(self) -> cKDTree:
        return cKDTree(self.points, balanced_tree=False, compact_nodes=False)

    @functools.cached_property
    def sampled_rows(self) -> Indices:
        """A random choice of its points, which is the same on every run."""
        return np.random.default_rng(0).permutation(len(self.points))[:_SAMPLED_POINTS]

    def normals(self, rows: Indices) -> Doubles:
        """Return these points' normals, which are the directions in which their neighbours spread least."""
        unknown = np.unique(rows[np.isnan(self._normals[rows, 0])])
        if len(unknown):
            _, neighbours = self.tree.query(self.points[unknown], _NORMAL_NEIGHBOURS, eps=_SEARCH_SLACK)
            offsets = self.points[neighbours]
            offsets -= offsets.mean(axis=1, keepdims=True)
            _, eigenvectors = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
            self._normals[unknown] = eigenvectors[..., 0]
        return self._normals[rows]


@dataclass(frozen=True)
class CloudFit:
    """A pose of one cloud in another, and how well they fit there."""

    pose: Transform  # target_from_source
    overlap: float = 0.0  # The share of the source that lies over ground which the target saw.
    inlier_ratio: float = 0.0  # The share of that which lies on the target's surfaces.
    upright_inlier_ratio: float = 0.0  # The same, with each point weighted by how much it says about x and y.
    constraint: float = 0.0  # The information for each point along the weakest direction of x, y and yaw.
    inlier_rms: float = 0.0  # m
    # For each point, of a step as `take_step` takes it. It is zero along what the scene leaves free.
    information: Doubles = field(default_factory=lambda: np.zeros((6, 6)))

    @property
    def score(self) -> float:
        return min(self.inlier_ratio, self.upright_inlier_ratio)

    @property
    def horizontal_noise(self) -> float:
        """The metres by which noise may slide the pose. It enters twice, through the points and their normals."""
        return _SLIDE_PER_M * self.inlier_rms**2 / max(self.constraint, 1e-9)


def register(source: IndexedCloud, target: IndexedCloud, pose: Transform, axes: list[int] = ALL_AXES) -> Transform:
    """Refine a guess of target_from_source along these axes. It must be right to about a metre."""
    for level in _LEVELS:
        points = source.points[source.sampled_rows[: level.points]]
        for _ in range(_ITERATIONS_A_LEVEL):
            moved = pose.apply(points)
            distances, nearest = target.tree.query(
                moved, eps=_SEARCH_SLACK, distance_upper_bound=level.correspondence_distance_m
            )
            is_paired = np.isfinite(distances)
            if np.count_nonzero(is_paired) < _FEWEST_CORRESPONDENCES:
                return pose
            moved = moved[is_paired]
            nearest = nearest[is_paired]
            normals = target.normals(nearest)
            residuals = point_to_plane_residuals(moved, target.points[nearest], normals)
            jacobian = point_to_plane_jacobian(moved - pose.translation, normals)[:, axes]
            weights = geman_mcclure_weights(residuals, level.loss_scale_m)
            hessian = jacobian.T * weights @ jacobian + _DAMPING * weights.sum() * np.eye(len(axes))
            step = np.zeros(6)
            step[axes] = -np.linalg.solve(hessian, jacobian.T @ (weights * residuals))
            pose = take_step(pose, step)
            if np.linalg.norm(step) < _CONVERGED_SHARE * level.loss_scale_m:
                break
    return pose


def evaluate(source: IndexedCloud, target: IndexedCloud, pose: Transform, overlaps: Mask) -> CloudFit:
    """Judge a pose by those of the source's sampled points that `overlaps` selects."""
    rows = source.sampled_rows[overlaps]
    if len(rows) < _FEWEST_CORRESPONDENCES:
        return CloudFit(pose)
    moved = pose.apply(source.points[rows])
    source_normals = source.normals(rows) @ pose.rotation.T
    distances, nearest = target.tree.query(moved, eps=_SEARCH_SLACK)
    target_normals = target.normals(nearest)
    residuals = point_to_plane_residuals(moved, target.points[nearest], target_normals)
    inliers = (distances < _INLIER_DISTANCE_M) & (np.abs(residuals) < _INLIER_RESIDUAL_M)
    uprightness = 1 - source_normals[:, 2] ** 2 + 1e-6  # On bare level ground, all points thus count alike.

    # The information matrix takes one normal from each cloud. Their noise is independent, so it cancels and does not
    # pass for a constraint.
    source_normals *= np.sign(np.einsum("ij,ij->i", source_normals, target_normals))[:, None]
    lever_arms = moved[inliers] - moved.mean(axis=0)
    by_source = point_to_plane_jacobian(lever_arms, source_normals[inliers])
    by_target = point_to_plane_jacobian(lever_arms, target_normals[inliers])
    information = by_source.T @ by_target / len(rows)
    information = (information + information.T) / 2
    # That is for a rotation about the points' centre, and a step rotates about the source's origin.
    recentre = np.eye(6)
    recentre[:3, 3:] = -skew(moved.mean(axis=0) - pose.translation) / STEP_LEVER_ARM_M
    return CloudFit(
        pose,
        overlap=float(overlaps.mean()),
        inlier_ratio=float(inliers.mean()),
        upright_inlier_ratio=uprightness[inliers].sum() / (uprightness.sum() + 1e-9),
        constraint=_weakest_horizontal_information(information),
        inlier_rms=math.sqrt(np.mean(residuals[inliers] ** 2)) if inliers.any() else 0.0,
        information=recentre.T @ information @ recentre,
    )


def point_to_plane_residuals(points: Doubles, plane_points: Doubles, normals: Doubles) -> Doubles:
    return np.einsum("ij,ij->i", points - plane_points, normals)


def point_to_plane_jacobian(lever_arms: Doubles, normals: Doubles) -> Doubles:
    """Return the residuals' derivatives by a step, for points at these offsets from the centre of rotation."""
    return np.hstack([normals, np.cross(lever_arms, normals) / STEP_LEVER_ARM_M])


def take_step(pose: Transform, step: Doubles) -> Transform:
    """Translate the pose by the step's first half, and rotate it where it stands by the second."""
    rotation = Rotation.from_rotvec(step[3:] / STEP_LEVER_ARM_M).as_matrix()
    return Transform(rotation @ pose.rotation, pose.translation + step[:3])


def step_between(start: Transform, end: Transform) -> Doubles:
    """Return the step that `take_step` would need from one pose to the other."""
    rotation_vector = Rotation.from_matrix(end.rotation @ start.rotation.T).as_rotvec()
    return np.concatenate([end.translation - start.translation, rotation_vector * STEP_LEVER_ARM_M])


def geman_mcclure_weights(residuals: Doubles, scale: float) -> Doubles:
    return 1 / (1 + (residuals / scale) ** 2) ** 2


def _weakest_horizontal_information(information: Doubles) -> float:
    """Marginalise z, roll and pitch by the Schur complement, and return the least eigenvalue that is left."""
    horizontal = information[np.ix_(HORIZONTAL_AXES, HORIZONTAL_AXES)]
    mixed = information[np.ix_(HORIZONTAL_AXES, VERTICAL_AXES)]
    vertical = information[np.ix_(VERTICAL_AXES, VERTICAL_AXES)]
    return float(np.linalg.eigvalsh(horizontal - mixed @ np.linalg.pinv(vertical) @ mixed.T)[0])
