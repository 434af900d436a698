"""Tests a guess of where a cloud lies in a stored map, such as the poses of a new session or a user's hint.

A share of matching points cannot do that, because level ground and long walls match wherever they slide. So the test
has two parts. The guess is *confirmed* if the surfaces that match fix all six axes. Failing that, it is *contradicted*
if the cloud shows bare ground where the map holds something, since fusing it there would erase that thing.
"""

import enum
import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from terrain_recon.backend.arrays import Doubles, Mask
from terrain_recon.backend.icp import HORIZONTAL_AXES, VERTICAL_AXES, CloudFit, step_between
from terrain_recon.backend.matcher import LEAST_OVERLAP, SAME_POSE_M, MatchableCloud, fit_clouds, fixes_all_axes
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import heights_at

LEAST_INLIER_RATIO = 0.33  # A fit with fewer inliers shows another place.
UNVERIFIED_PLACEMENT = (
    "is placed by its poses alone, because the ground that it shares with the map has too few features to confirm "
    "them. If its odometry was restarted elsewhere, the map is wrong"
)

_RELIEF_M = (0.2, 2.0)  # A thing stands this far over the ground, or lies this far under it.
_PATCH_POINTS = 12
_PATCH_RADIUS_M = 0.9
_BARE_ROUGHNESS_M = 0.08  # No point of bare ground lies farther than this from its patch's plane.
_PATCH_LEVERAGE = 0.3  # The plane is known at a place if it is as certain there as a mean of three or four points.
_FEWEST_ERASED_POINTS = 3
_CELLS_AROUND = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])


class Evidence(enum.IntEnum):
    """What a cloud says of a guess. The value is its vote."""

    CONTRADICTS = -1
    UNDECIDED = 0
    CONFIRMS = 1


class PoseCheck(NamedTuple):
    evidence: Evidence
    fit: CloudFit  # Its pose is the guess with its altitude and tilt refined, and the rest too if that moved little.


def check_pose(
    source: MatchableCloud, target: MatchableCloud, guess: Transform, map_from_target: Transform, tiles: TileGraph
) -> PoseCheck | None:
    """Test a guess of target_from_source, where `target` is a cloud of the map whose `tiles` these are.

    Return None if the two clouds hardly overlap there.
    """
    fit = fit_clouds(source, target, guess.yaw, guess.translation[:2])
    has_slid = math.hypot(*step_between(guess, fit.pose)[HORIZONTAL_AXES]) > SAME_POSE_M
    if has_slid:  # Whether it found a better place or slid along a wall, that is no longer the guess.
        fit = fit_clouds(source, target, guess.yaw, guess.translation[:2], VERTICAL_AXES)
    if fit.overlap < LEAST_OVERLAP / 2:
        return None
    if fixes_all_axes(fit) and not has_slid:
        return PoseCheck(Evidence.CONFIRMS, fit)
    if fit.inlier_ratio < LEAST_INLIER_RATIO or _would_erase(source, target, fit.pose, map_from_target, tiles):
        return PoseCheck(Evidence.CONTRADICTS, fit)
    return PoseCheck(Evidence.UNDECIDED, fit)


def _would_erase(
    source: MatchableCloud, target: MatchableCloud, pose: Transform, map_from_target: Transform, tiles: TileGraph
) -> bool:
    """Tell whether the source, at this target_from_source, shows bare ground where the map holds a thing or a hole."""
    lowest, highest = _RELIEF_M
    seen = source.indexed.points
    seen = seen[seen[:, 2] < source.from_above.ground_under(seen) + highest]
    stored = pose.inverse().apply(target.indexed.points)
    relief = np.abs(stored[:, 2] - source.from_above.ground_under(stored))
    suspects = stored[(relief > lowest) & (relief < highest)]
    now = _fit_patches(suspects[:, :2], seen)
    is_bare = now.is_well_seen & (now.roughness < _BARE_ROUGHNESS_M)
    # Stored ground under the flat top of a new thing is hidden by it, and no thing that has gone.
    was_a_thing = _fit_patches(suspects[:, :2], stored).roughness > 2 * _BARE_ROUGHNESS_M
    is_gone = is_bare & was_a_thing & (np.abs(suspects[:, 2] - now.height) > lowest)

    # A keyframe cloud also holds the traffic that passed. The tiles do not, so they have the last word.
    places = (map_from_target @ pose).apply(np.column_stack([suspects[:, :2], now.height])[is_gone])
    mapped = heights_at(tiles, places[:, None, :2] + tiles.resolution * _CELLS_AROUND)
    is_in_map = (np.abs(mapped - places[:, 2:]) > lowest).any(axis=1)
    return bool(np.count_nonzero(is_in_map) >= _FEWEST_ERASED_POINTS)


class _Patches(NamedTuple):
    height: Doubles  # of each plane at its place
    roughness: Doubles  # How far the farthest point lies from it.
    is_well_seen: Mask


def _fit_patches(places: Doubles, points: Doubles) -> _Patches:
    """Fit a plane to the points around each (x, y), by least squares."""
    distances, rows = cKDTree(points[:, :2]).query(places, _PATCH_POINTS, distance_upper_bound=_PATCH_RADIUS_M)
    is_near = np.isfinite(distances)
    patches = points[np.where(is_near, rows, 0)]
    design = np.dstack([np.ones(is_near.shape), patches[..., :2] - places[:, None]]) * is_near[..., None]
    heights = patches[..., 2] * is_near
    covariances = np.linalg.inv(design.transpose(0, 2, 1) @ design + 1e-6 * np.eye(3))
    planes = covariances @ design.transpose(0, 2, 1) @ heights[..., None]
    roughness = np.abs((design @ planes)[..., 0] - heights).max(axis=1)
    return _Patches(planes[:, 0, 0], roughness, covariances[:, 0, 0] < _PATCH_LEVERAGE)
