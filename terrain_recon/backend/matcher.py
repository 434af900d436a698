"""Fits one keyframe cloud to another in six axes, from a first alignment in the plane."""

import numpy as np
from scipy.spatial.transform import Rotation

from terrain_recon.backend import icp
from terrain_recon.backend.arrays import Doubles
from terrain_recon.backend.birds_eye import BirdsEyeView, pixel_size_for
from terrain_recon.geometry.transform import Transform

SAME_POSE_M = 0.6  # Two poses agree if they put the surroundings less than this far apart.
LEAST_OVERLAP = 0.35
LEAST_SCORE = 0.45

_LEAST_CONSTRAINT = 7e-4
_FEWEST_SHARED_POINTS = 30
_PLANE_LOSS_SCALES_M = (1.0, 0.5, 0.2)
_LEVEL_PRIOR = np.diag([1e-9, 10.0, 10.0])  # It keeps a plane through few points from tilting.


class MatchableCloud:
    """A roughly level cloud around its own origin, prepared both for correlation from above and for ICP."""

    def __init__(self, points: Doubles, pixel_size: float | None = None) -> None:
        self.indexed = icp.IndexedCloud(points)
        self.from_above = BirdsEyeView.of(points, pixel_size or pixel_size_for(points))


def fit_clouds(
    source: MatchableCloud, target: MatchableCloud, yaw: float, translation: Doubles, axes: list[int] = icp.ALL_AXES
) -> icp.CloudFit:
    """Start from this yaw and horizontal translation, lay the two grounds onto each other, and refine `axes` by ICP."""
    pose = Transform.from_euler((*translation, 0.0), yaw=yaw)
    points = source.indexed.points[source.indexed.sampled_rows]
    moved = pose.apply(points)
    source_ground = source.from_above.ground_under(points)
    target_ground = target.from_above.ground_under(moved)
    shared = np.isfinite(source_ground) & np.isfinite(target_ground)
    if np.count_nonzero(shared) >= _FEWEST_SHARED_POINTS:
        gaps = (target_ground[shared] - source_ground[shared]).astype(float)
        height, slope_x, slope_y = _fit_plane(moved[shared, :2] - translation, gaps)
        tilt = Rotation.from_rotvec([slope_y, -slope_x, 0]).as_matrix()
        guess = Transform(tilt @ pose.rotation, np.array([*translation, height]))
        pose = icp.register(source.indexed, target.indexed, guess, axes)
    return judge_pose(source.indexed, target, pose)


def judge_pose(source: icp.IndexedCloud, target: MatchableCloud, pose: Transform) -> icp.CloudFit:
    """Measure how well the source fits at this target_from_source, where it lies over ground that the target saw."""
    points = source.points[source.sampled_rows]
    overlaps = np.isfinite(target.from_above.ground_under(pose.apply(points)))
    return icp.evaluate(source, target.indexed, pose, overlaps)


def fixes_all_axes(fit: icp.CloudFit) -> bool:
    """Tell whether enough of two clouds matches, on surfaces that leave no direction in which they could slide."""
    return fit.score >= LEAST_SCORE and fit.overlap >= LEAST_OVERLAP and fit.constraint >= _LEAST_CONSTRAINT


def _fit_plane(xy: Doubles, heights: Doubles) -> Doubles:
    """Return a plane's height at the origin and its slopes in x and y, by iteratively reweighted least squares."""
    design = np.column_stack([np.ones(len(xy)), xy])
    plane = np.array([np.median(heights), 0, 0])
    for scale in _PLANE_LOSS_SCALES_M:
        weights = icp.geman_mcclure_weights(heights - design @ plane, scale) + 1e-9
        plane = np.linalg.solve(design.T * weights @ design + _LEVEL_PRIOR, design.T @ (weights * heights))
    return plane
