"""Trajectories as stacks of 4x4 matrices, and the standard measures of their error."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from terrain_recon import open_map

Array = NDArray[np.float64]


def pose_matrices(rotations: Rotation, positions: ArrayLike) -> Array:
    """Join n rotations and n positions into an array of the shape (n, 4, 4)."""
    poses = np.zeros((len(rotations), 4, 4))
    poses[:, :3, :3] = rotations.as_matrix()
    poses[:, :3, 3] = positions
    poses[:, 3, 3] = 1
    return poses


def transform_points(pose: NDArray[np.floating], points: ArrayLike) -> Array:
    """Apply one 4x4 or 3x4 matrix to an (n, 3) array."""
    return np.asarray(points, float) @ pose[:3, :3].T + pose[:3, 3]


def stored_trajectory(path: Path) -> tuple[Array, Array]:
    """Return the stamps, in seconds, and the poses of a map's fused frames, in order of time."""
    with open_map(path) as terrain:
        rows = terrain.trajectory()
    stamps, first = np.unique(rows[:, 0], return_index=True)
    return stamps, pose_matrices(Rotation.from_quat(rows[first, 4:]), rows[first, 1:4])


def distance_driven(positions: Array) -> Array:
    """Return the horizontal length of the path up to each position."""
    steps = np.linalg.norm(np.diff(positions[:, :2], axis=0), axis=1)
    return np.concatenate([[0.0], np.cumsum(steps)])


def absolute_trajectory_error(positions: Array, reference: Array) -> float:
    """Return the RMS distance between two paths after the best rigid fit, by the Kabsch algorithm.

    This is the ATE of Sturm and others, "A benchmark for the evaluation of RGB-D SLAM systems", 2012.
    """
    ours = positions - positions.mean(axis=0)
    theirs = reference - reference.mean(axis=0)
    left, _, right = np.linalg.svd(ours.T @ theirs)
    # scipy's `align_vectors` is not used, as it warns of a straight path, whose roll does not matter here.
    keep_handedness = np.diag([1, 1, np.linalg.det(left @ right)])
    residuals = ours @ left @ keep_handedness @ right - theirs
    return float(np.sqrt(np.mean(np.sum(residuals**2, axis=1))))


def relative_position(poses: Array, first: int, second: int) -> Array:
    """Return the position of the second pose as seen from the first."""
    return np.linalg.solve(poses[first], poses[second])[:3, 3]
