"""Decides which way is up at the first frame: by the given poses, by the IMU, or by the ground."""

import math

import numpy as np

from terrain_recon.geometry.rotations import UP, Doubles, is_tilted, levelling, norm, so3_exp
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.downsampling import shares_of_voxels
from terrain_recon.odometry.parameters import PARAMETERS

_NEAR_ORIGIN = 10.0  # m; a drive that begins this near to its frame's origin is levelled about that origin
_STEEPEST_GROUND = math.radians(50)
_LEVEL_GROUND = math.radians(30)
_INLIER_DISTANCE = 0.08  # m from the ground plane
_TRIALS = 400  # planes
_GROUND_REACH = 25.0  # m
_LEAST_GROUND_SHARE = 0.05  # of the area within that reach


def level_world(given: Transform, up: Doubles) -> Transform:
    """Return the transform of the given poses' world that makes `up`, a direction in the body's frame, vertical."""
    rotation = so3_exp(levelling(given.rotation @ up))
    pivot = given.translation if norm(given.translation) > _NEAR_ORIGIN else np.zeros(3)
    return Transform(rotation, pivot - rotation @ pivot)


def contradicts_level(given: Transform, up: Doubles, sigma: float) -> bool:
    """Tell whether the IMU's vertical differs from that of the given pose by more than its mount and noise explain."""
    mount_error = PARAMETERS.mount_error if is_tilted(given) else PARAMETERS.planar_mount_error
    return lean_of(given.rotation @ up) > mount_error + 2 * sigma


def is_mounted_wrongly(given: Transform, up: Doubles, points: Doubles) -> bool:
    """Tell whether the IMU would turn the scene over, although level ground lies below the sensor as it is."""
    if lean_of(given.rotation @ up) < 2 * _LEVEL_GROUND:
        return False
    return _has_level_ground(points, given.rotation[2]) and not _has_level_ground(points, up)


def ground_normal(points: Doubles) -> Doubles | None:
    """Find the largest plane below the origin that has next to nothing beneath it, by RANSAC, and return its normal."""
    points = points[np.linalg.norm(points, axis=1) < _GROUND_REACH][:2000]
    if len(points) < 50:
        return None
    # A point votes by the area that it stands for. Otherwise a slanted cut through a few near walls could win.
    areas = shares_of_voxels(points, PARAMETERS.correlation_angle * np.linalg.norm(points, axis=1).mean())
    areas /= areas.sum()
    a, b, c = points[np.random.default_rng(0).choice(len(points), (3, 10 * _TRIALS), p=areas)]
    normals = np.cross(b - a, c - a)
    normals /= np.copysign(np.linalg.norm(normals, axis=1) + 1e-12, normals[:, 2])[:, None]
    offsets = np.einsum("ij,ij->i", normals, a)
    is_possible = (normals[:, 2] > math.cos(_STEEPEST_GROUND)) & (offsets < 2 * _INLIER_DISTANCE)
    tried = np.flatnonzero(is_possible)[:_TRIALS]
    heights = normals[tried] @ points.T - offsets[tried, None]
    is_inlier = np.abs(heights) < _INLIER_DISTANCE
    votes = is_inlier @ areas - (heights < -4 * _INLIER_DISTANCE) @ areas
    if not len(votes) or votes.max() < _LEAST_GROUND_SHARE:
        return None
    normal = np.linalg.eigh(np.cov(points.T, aweights=areas * is_inlier[votes.argmax()]))[1][:, 0]
    return normal * np.sign(normal @ UP)


def lean_of(up: Doubles) -> float:
    """Return the angle between a direction and the vertical."""
    return norm(levelling(up))


def _has_level_ground(points: Doubles, up: Doubles) -> bool:
    normal = ground_normal(points @ so3_exp(levelling(up)).T)
    return normal is not None and lean_of(normal) < _LEVEL_GROUND
