"""Point-to-plane ICP between two thinned clouds, and how far its result can be believed."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.turns import Doubles, moved, norm

_NEIGHBOURS = 10
_ROUGHLY = 0.3  # a neighbour may be this share farther than the nearest
_SAMPLES = 1000
_ARM = 10.0  # m; makes turns comparable with shifts
# How far a partner may be (m), the scale of the robust loss (m), the samples used, and the most iterations.
_STAGES = ((1.5, 0.4, 300, 4), (0.8, 0.15, 500, 4), (0.5, 0.05, _SAMPLES, 4))
_SETTLED = 0.1  # of the loss's scale
_DAMPING = 3e-4  # of the points' weight; holds the directions that the scene leaves free
_ON_SURFACE, _NEAR = 0.1, 0.6  # m along the normal, and to the nearest point
_FEWEST = 30
_SLIDE = 0.5  # a metre; the most that matches of true poses showed, on hills and in streets
_LEVEL_AXES, _OTHER_AXES = [0, 1, 5], [2, 3, 4]


class Surface:
    """A cloud whose normals are worked out as they are needed."""

    def __init__(self, points: Doubles) -> None:
        self.points = points
        self._normals = np.full(points.shape, np.nan)

    @functools.cached_property
    def tree(self) -> cKDTree:
        return cKDTree(self.points, balanced_tree=False, compact_nodes=False)

    @functools.cached_property
    def samples(self) -> NDArray[np.int64]:
        return np.random.default_rng(0).permutation(len(self.points))[:_SAMPLES]

    def normals(self, rows: NDArray[np.int64]) -> Doubles:
        new = np.unique(rows[np.isnan(self._normals[rows, 0])])
        if len(new):
            around = self.points[self.tree.query(self.points[new], _NEIGHBOURS, eps=_ROUGHLY)[1]]
            around -= around.mean(axis=1, keepdims=True)
            self._normals[new] = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][..., 0]
        return self._normals[rows]


@dataclass(frozen=True)
class Fit:
    pose: Transform  # fixed_from_moving
    overlap: float  # the share of the moving cloud that lies over the fixed one
    agreement: float  # the share of that which lies on it
    upright_agreement: float  # the same, with each point weighted by how much it says about x and y
    constraint: float  # the least share of the points that resists a shift or a turn in the plane
    scatter: float = 0.0  # m, RMS, of the points that agree

    @property
    def looseness(self) -> float:
        """How far, in m, noise may slide it along the ground. Noise enters twice: in the points and the normals."""
        return _SLIDE * self.scatter**2 / max(self.constraint, 1e-9)

    @property
    def score(self) -> float:
        return min(self.agreement, self.upright_agreement)


def refine(moving: Surface, fixed: Surface, pose: Transform) -> Transform:
    for reach, scale, count, iterations in _STAGES:
        points = moving.points[moving.samples[:count]]
        for _ in range(iterations):
            placed = pose.apply(points)
            distances, partners = fixed.tree.query(placed, eps=_ROUGHLY, distance_upper_bound=reach)
            paired = np.isfinite(distances)
            if paired.sum() < _FEWEST:
                return pose
            placed, partners = placed[paired], partners[paired]
            normals = fixed.normals(partners)
            errors = np.einsum("ij,ij->i", placed - fixed.points[partners], normals)
            rows, weights = _jacobian(placed - pose.translation, normals), 1 / (1 + (errors / scale) ** 2) ** 2
            hessian = rows.T * weights @ rows + _DAMPING * weights.sum() * np.eye(6)
            step = -np.linalg.solve(hessian, rows.T @ (weights * errors))
            pose = moved(pose, step / np.repeat([1, _ARM], 3))
            if norm(step) < _SETTLED * scale:
                break
    return pose


def judge(moving: Surface, fixed: Surface, pose: Transform, over: NDArray[np.bool_]) -> Fit:
    """`over` says which of the samples lie where the fixed cloud saw anything."""
    if over.sum() < _FEWEST:
        return Fit(pose, 0.0, 0.0, 0.0, 0.0)
    placed, own = (
        pose.apply(moving.points[moving.samples[over]]),
        moving.normals(moving.samples[over]) @ pose.rotation.T,
    )
    distances, partners = fixed.tree.query(placed, eps=_ROUGHLY)
    normals = fixed.normals(partners)
    errors = np.einsum("ij,ij->i", placed - fixed.points[partners], normals)
    agrees = (distances < _NEAR) & (np.abs(errors) < _ON_SURFACE)
    upright = 1 - own[:, 2] ** 2 + 1e-6  # on level ground with nothing on it, all points count alike
    # One normal from each cloud: their noise is independent, so it does not pass for a constraint.
    own *= np.sign(np.einsum("ij,ij->i", own, normals))[:, None]
    arms = placed[agrees] - placed.mean(axis=0)
    information = _jacobian(arms, own[agrees]).T @ _jacobian(arms, normals[agrees]) / len(placed)
    information = (information + information.T) / 2
    level, mixed = information[np.ix_(_LEVEL_AXES, _LEVEL_AXES)], information[np.ix_(_LEVEL_AXES, _OTHER_AXES)]
    level -= mixed @ np.linalg.pinv(information[np.ix_(_OTHER_AXES, _OTHER_AXES)]) @ mixed.T
    upright_agreement = upright[agrees].sum() / (upright.sum() + 1e-9)
    constraint, scatter = float(np.linalg.eigvalsh(level)[0]), math.sqrt(errors**2 @ agrees / max(agrees.sum(), 1))
    return Fit(pose, float(over.mean()), float(agrees.mean()), upright_agreement, constraint, scatter)


def _jacobian(arms: Doubles, normals: Doubles) -> Doubles:
    return np.hstack([normals, np.cross(arms, normals) / _ARM])
