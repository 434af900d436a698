"""Optimises the pose graph by Gauss-Newton on sparse normal equations.

See Grisetti, Kümmerle, Stachniss and Burgard, "A Tutorial on Graph-Based SLAM", 2010. A keyframe's step has six
values: a translation and a rotation vector, both in the map's axes. The rotation is about the keyframe's origin and
not the map's, which keeps the equations well conditioned in UTM coordinates.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from terrain_recon.backend.arrays import Doubles, Indices, Rows

_GRAVITY_SIGMA_RAD = math.radians(1.0)
_CAUCHY_SCALE_SIGMAS = 1.5  # The residual at which a GNSS factor has half its weight.
_GNSS_INFORMATION_SHARE = 0.3  # A receiver's error lasts over many fixes, so each counts less than an independent one.
_GAUGE_WEIGHTS = np.array([1e5, 1e5, 1e5, 0, 0, 1e6])  # They hold position and yaw; gravity gives roll and pitch.
_DAMPING = 1e-6
_MOST_ITERATIONS = 25
_CONVERGED_STEP_M = 0.02  # The error that is left after so small a step is far smaller.


@dataclass
class Corrections:
    """The map_from_local of every keyframe, which are the unknowns."""

    rotations: Doubles  # (n, 3, 3)
    translations: Doubles  # (n, 3)

    def copy(self) -> "Corrections":
        return Corrections(self.rotations.copy(), self.translations.copy())

    def rotate(self, keyframes: Indices, vectors: Doubles) -> Doubles:
        """Return each vector of its keyframe's local frame in the map's axes."""
        return np.einsum("nij,nj->ni", self.rotations[keyframes], vectors)

    def to_map(self, keyframes: Indices, points: Doubles) -> Doubles:
        """Return each point of its keyframe's local frame in the map."""
        return self.rotate(keyframes, points) + self.translations[keyframes]

    def take_steps(self, keyframes: Indices, origins: Doubles, steps: Doubles) -> None:
        """Translate each keyframe by the first half of its step, and rotate it about its origin by the second."""
        origins_in_map = self.to_map(keyframes, origins)
        self.rotations[keyframes] = Rotation.from_rotvec(steps[:, 3:]).as_matrix() @ self.rotations[keyframes]
        self.translations[keyframes] += origins_in_map + steps[:, :3] - self.to_map(keyframes, origins)


class Linearised(NamedTuple):
    """A batch of n factors with m residuals each, linearised at the present corrections."""

    residuals: Doubles  # (n, m)
    weights: Doubles  # (n, m), the inverse standard deviations
    jacobians: list[tuple[Indices, Doubles]]  # For each end of the factors: its keyframes, and (n, m, 6) derivatives.


def optimise(start: Corrections, nodes: Rows, between: Rows, gnss: Rows, free: Indices) -> Corrections:
    """Return the corrections that best fit the factors, when only the `free` keyframes may move.

    Along any axis that no fixed keyframe and no GNSS factor determines, the first free keyframe stays where it is.
    """
    is_free = np.isin(np.arange(len(nodes)), free)
    between = between[is_free[between["older"]] | is_free[between["newer"]]]
    gnss = gnss[is_free[gnss["keyframe"]]]
    to_fixed_keyframes = between[~(is_free[between["older"]] & is_free[between["newer"]])]
    is_determined = np.isfinite(to_fixed_keyframes["sigmas"]).any(axis=0) | (len(gnss) > 0)
    gauge_weights = np.where(is_determined, 0.0, _GAUGE_WEIGHTS)
    gauge = Linearised(np.zeros((1, 6)), gauge_weights[None], [(free[:1], np.eye(6)[None])])

    corrections = start.copy()
    for _ in range(_MOST_ITERATIONS):
        factors = [
            linearise_between(corrections, nodes, between),
            linearise_gnss(corrections, nodes, gnss),
            linearise_gravity(corrections, nodes, free),
            gauge,
        ]
        steps = _gauss_newton_steps(factors, free, len(nodes))
        corrections.take_steps(free, nodes["origin"][free], steps)
        if np.abs(steps[:, :3]).max() < _CONVERGED_STEP_M:
            break
    return corrections


def linearise_between(corrections: Corrections, nodes: Rows, factors: Rows) -> Linearised:
    """The residuals are the translation and the rotation vector by which a factor's two ends differ in the map.

    The rotation's Jacobian is that at a zero residual, which is the usual small-angle approximation.
    """
    older = factors["older"]
    newer = factors["newer"]
    translations = corrections.to_map(newer, factors["in_newer"]) - corrections.to_map(older, factors["in_older"])
    expected_rotations = corrections.rotations[older] @ factors["rotation"]
    rotations = corrections.rotations[newer] @ expected_rotations.transpose(0, 2, 1)
    rotation_vectors = Rotation.from_matrix(rotations).as_rotvec() if len(factors) else np.zeros((0, 3))
    jacobians = [
        (newer, _pose_jacobians(corrections, nodes, newer, factors["in_newer"])),
        (older, -_pose_jacobians(corrections, nodes, older, factors["in_older"])),
    ]
    return Linearised(np.hstack([translations, rotation_vectors]), 1 / factors["sigmas"], jacobians)


def gnss_residuals(corrections: Corrections, factors: Rows) -> Doubles:
    """Return how far the antenna lies from each fix, in metres along the map's axes."""
    return corrections.to_map(factors["keyframe"], factors["local"]) - factors["world"]


def linearise_gnss(corrections: Corrections, nodes: Rows, factors: Rows) -> Linearised:
    """The weights follow a Cauchy loss, by iteratively reweighted least squares.

    Good fixes thus still pull after a long outage, while a run of bad ones is outvoted.
    """
    residuals = gnss_residuals(corrections, factors)
    squared_sigmas_off = ((residuals / factors["sigmas"]) ** 2).sum(axis=1)
    information = _GNSS_INFORMATION_SHARE / (1 + squared_sigmas_off / _CAUCHY_SCALE_SIGMAS**2)
    jacobians = _pose_jacobians(corrections, nodes, factors["keyframe"], factors["local"])[:, :3]
    return Linearised(residuals, np.sqrt(information)[:, None] / factors["sigmas"], [(factors["keyframe"], jacobians)])


def linearise_gravity(corrections: Corrections, nodes: Rows, keyframes: Indices) -> Linearised:
    """The residuals are the horizontal parts of each keyframe's up direction in the map."""
    up = corrections.rotate(keyframes, nodes["up"][keyframes])
    jacobians = np.zeros((len(up), 2, 6))
    jacobians[:, :, 3:] = _rotation_jacobians(up)[:, :2]
    return Linearised(up[:, :2], np.full((len(up), 2), 1 / _GRAVITY_SIGMA_RAD), [(keyframes, jacobians)])


def _pose_jacobians(corrections: Corrections, nodes: Rows, keyframes: Indices, points: Doubles) -> Doubles:
    """Return how a step of each keyframe translates and rotates a frame at its point, as (n, 6, 6)."""
    lever_arms = corrections.rotate(keyframes, points - nodes["origin"][keyframes])
    jacobians = np.tile(np.eye(6), (len(points), 1, 1))
    jacobians[:, :3, 3:] = _rotation_jacobians(lever_arms)
    return jacobians


def _rotation_jacobians(vectors: Doubles) -> Doubles:
    """Return how a small rotation moves the tip of each vector, which is minus its skew-symmetric matrix."""
    return np.cross(vectors[:, None], np.eye(3))


def _gauss_newton_steps(batches: list[Linearised], free: Indices, keyframe_count: int) -> Doubles:
    """Solve the normal equations, and return a step for each free keyframe."""
    block_of = np.full(keyframe_count, -1)
    block_of[free] = np.arange(len(free))
    entries = []
    first_row = 0
    for batch in batches:
        for keyframes, jacobians in batch.jacobians:
            blocks = block_of[keyframes]
            values = jacobians * batch.weights[..., None]
            values[blocks < 0] = 0.0
            factor, residual, axis = np.nonzero(values)
            rows = first_row + factor * batch.residuals.shape[1] + residual
            entries.append((values[factor, residual, axis], rows, 6 * blocks[factor] + axis))
        first_row += batch.residuals.size
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    residuals = np.concatenate([(batch.residuals * batch.weights).ravel() for batch in batches])
    jacobian = sparse.csr_matrix((values, (rows, columns)), (len(residuals), 6 * len(free)))
    hessian = (jacobian.T @ jacobian + _DAMPING * sparse.identity(6 * len(free))).tocsc()
    # The matrix is symmetric and positive definite, so it needs a fill-reducing order and no pivoting.
    factorised = splu(hessian, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    return -factorised.solve(jacobian.T @ residuals).reshape(-1, 6)
