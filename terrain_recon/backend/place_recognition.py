"""Place recognition: finds the older keyframe cloud that shows the same place as a new one.

Candidates are retrieved by distance and by descriptor, aligned from above, and verified by ICP. Nothing here changes
the pose graph; `loop_closing.py` decides what becomes of a match.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from terrain_recon.backend.arrays import Doubles, Mask
from terrain_recon.backend.birds_eye import SECTORS, YAW_STEP_RAD, Image, compare_descriptors, two_best_alignments
from terrain_recon.backend.clouds import FEWEST_POINTS
from terrain_recon.backend.icp import CloudFit
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.matcher import SAME_POSE_M, MatchableCloud, fit_clouds, fixes_all_axes
from terrain_recon.backend.odometry_noise import DriftBound
from terrain_recon.backend.pose_check import Evidence, check_pose
from terrain_recon.backend.pose_graph import LEVER_ARM_M
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph

MATCHING_RANGE_M = 20.0  # Clouds whose centres lie farther apart share too little to be matched.

_DESCRIPTOR_CANDIDATES = 2
_DESCRIPTOR_CANDIDATES_WHEN_LOST = 5
_CANDIDATE_SPACING_M = 15.0
_LEAST_DRIFT_FOR_DESCRIPTORS_M = 5.0  # With less drift, the nearest cloud is the only candidate.
_YAW_STEPS_TRIED = np.arange(-2, 3)  # around each likely yaw
_PEAK_ERROR_M = 1.0
_SAME_PEAK_M = 3.0
_MOST_AMBIGUITY = 0.8
_CERTAIN_AMBIGUITY = 0.55  # A lost vehicle accepts a single match that is less ambiguous than this, and scores...
_CERTAIN_SCORE = 0.75  # ...more than this, because one that stands still has no second place to show.


class Query(NamedTuple):
    """A cloud that is sought among the older ones."""

    points: Doubles
    descriptor: Image
    pose: Transform  # map_from_cloud, as far as it is known
    session: int = -1  # Its own clouds, if they are among the older ones, bound its altitude.

    @staticmethod
    def of(clouds: KeyframeClouds, cloud: int) -> "Query":
        descriptor = clouds["descriptor"][cloud].astype(np.float32)
        return Query(clouds.points(cloud), descriptor, clouds.pose(cloud), clouds.sessions()[cloud])


class CloudMatch(NamedTuple):
    older: int  # the keyframe cloud
    fit: CloudFit  # Its pose is older_from_query.
    ambiguity: float = 0.0  # The second highest correlation peak over the highest, as in Lowe's ratio test.

    @property
    def is_certain(self) -> bool:
        """Whether it needs no second match to confirm it."""
        return self.ambiguity < _CERTAIN_AMBIGUITY and self.fit.score > _CERTAIN_SCORE


class PlaceRecognition:
    def __init__(self, clouds: KeyframeClouds) -> None:
        self._clouds = clouds

    def find(
        self, query: Query, among: Mask, drift: DriftBound, hint: Transform, rival_score: float
    ) -> CloudMatch | None:
        """Return the one place where this cloud fits, or None if there is none or more than one.

        `drift` bounds how far each older cloud may lie from where the pose graph has it. `hint` is the motion that
        earlier matches suggest. A match that contradicts the present poses must clearly beat their `rival_score`.
        """
        clouds = self._clouds
        sessions = clouds.sessions()
        source = None
        found = None
        for older, yaws in self._candidates(query, among, drift, hint):
            source = source or MatchableCloud(query.points)
            if (target := self._target(older, source)) is None:
                continue
            expected = self.expected_pose(older, query)

            best, second = two_best_alignments(source.from_above, target.from_above, yaws)
            if math.dist(best.translation, expected.translation[:2]) >= drift.horizontal[older] + _PEAK_ERROR_M:
                continue
            if second.correlation >= _MOST_AMBIGUITY * best.correlation:
                continue
            if found and self._is_same_place(found, clouds.pose(older).apply([*best.translation, 0.0])):
                continue

            fit = fit_clouds(source, target, best.yaw, best.translation)
            climb = abs(fit.pose.translation[2] - expected.translation[2])
            is_another_floor = climb > drift.vertical[older] and sessions[older] == query.session
            if is_another_floor or not fixes_all_axes(fit):
                continue
            if math.dist(fit.pose.translation[:2], expected.translation[:2]) > SAME_POSE_M:
                other = fit_clouds(source, target, second.yaw, second.translation)
                is_rival = fixes_all_axes(other) and pose_distance(other.pose, fit.pose, np.zeros(3)) > SAME_POSE_M
                if not _clearly_beats(fit.score, max(rival_score, other.score if is_rival else 0.0)):
                    continue

            if found:
                return None
            found = CloudMatch(older, fit, second.correlation / best.correlation)
        return found

    def check(self, query: Query, among: Mask, tiles: TileGraph) -> tuple[Evidence, CloudMatch] | None:
        """Test the query's pose against the nearest older cloud and the tiles. Return None off the map."""
        older = self.nearest(query.pose.translation, among)
        source = MatchableCloud(query.points)
        if older is None or (target := self._target(older, source)) is None:
            return None
        checked = check_pose(source, target, self.expected_pose(older, query), self._clouds.pose(older), tiles)
        return (checked.evidence, CloudMatch(older, checked.fit)) if checked else None

    def nearest(self, position: Doubles, among: Mask) -> int | None:
        """Return the cloud that lies nearest to a point of the map, if any is near enough to be matched."""
        distances = np.where(among, self.distances_from(position), np.inf)
        return int(distances.argmin()) if distances.min(initial=np.inf) <= MATCHING_RANGE_M else None

    def expected_pose(self, older: int, query: Query) -> Transform:
        """Return older_from_query, as the pose graph and the query's pose have it."""
        return self._clouds.pose(older).inverse() @ query.pose

    def distances_from(self, position: Doubles) -> Doubles:
        """Return the horizontal distance of each cloud from a point of the map."""
        return np.linalg.norm((self._clouds.positions() - position)[:, :2], axis=1)

    def _candidates(
        self, query: Query, among: Mask, drift: DriftBound, hint: Transform
    ) -> Iterator[tuple[int, Doubles]]:
        """Yield the nearest cloud and, where the drift may be large, the most similar ones, with the yaws to try."""
        clouds = self._clouds
        position = query.pose.translation
        reachable = np.flatnonzero(among & (self.distances_from(position) < MATCHING_RANGE_M + drift.horizontal))
        if not len(reachable):
            return
        distances = self.distances_from(hint.apply(position))[reachable]
        chosen = [int(distances.argmin())] if distances.min() < MATCHING_RANGE_M else []

        similarities, descriptor_yaws = compare_descriptors(query.descriptor, clouds["descriptor"][reachable])
        similarities[drift.horizontal[reachable] < _LEAST_DRIFT_FOR_DESCRIPTORS_M] = -np.inf
        positions = clouds.positions()[reachable]
        is_lost = not np.isfinite(drift.horizontal[reachable]).all()
        for _ in range(_DESCRIPTOR_CANDIDATES_WHEN_LOST if is_lost else _DESCRIPTOR_CANDIDATES):
            for taken in chosen:
                similarities[np.linalg.norm(positions - positions[taken], axis=1) < _CANDIDATE_SPACING_M] = -np.inf
            if np.isfinite(similarities.max()):
                chosen.append(int(similarities.argmax()))

        for index in chosen:
            older = int(reachable[index])
            expected = self.expected_pose(older, query).yaw
            likely = [expected, expected + hint.yaw, descriptor_yaws[index], descriptor_yaws[index] + math.pi]
            yield older, _yaws_to_try(np.array(likely), expected, drift.yaw[older])

    def _target(self, older: int, source: MatchableCloud) -> MatchableCloud | None:
        points = self._clouds.points_with_neighbours(older)
        return MatchableCloud(points, source.from_above.pixel_size) if len(points) >= FEWEST_POINTS else None

    def _is_same_place(self, match: CloudMatch, position: Doubles) -> bool:
        """Tell whether a match puts its query at this point of the map."""
        matched = self._clouds.pose(match.older).apply(match.fit.pose.translation)
        return math.dist(matched[:2], position[:2]) < _SAME_PEAK_M


def pose_distance(a: Transform, b: Transform, position: Doubles) -> float:
    """Return by how many metres two transforms differ in the surroundings of a point."""
    angle = Rotation.from_matrix(a.rotation @ b.rotation.T).magnitude()
    return math.dist(a.apply(position), b.apply(position)) + LEVER_ARM_M * float(angle)


def _yaws_to_try(likely: Doubles, expected: float, most_drift: float) -> Doubles:
    """Return the yaws around the likely ones that drift allows, in whole steps from the expected one."""
    steps = np.rint((likely - expected) / YAW_STEP_RAD)[:, None] + _YAW_STEPS_TRIED
    wrapped_steps = np.unique((steps + SECTORS) % (2 * SECTORS) - SECTORS)
    offsets = YAW_STEP_RAD * wrapped_steps
    return expected + offsets[np.abs(offsets) < most_drift + YAW_STEP_RAD]


def _clearly_beats(score: float, rival_score: float) -> bool:
    """Tell whether a fit leaves clearly fewer outliers than its rival: a tenth fewer, and 2% of the points besides."""
    return 1.1 * (1 - score) + 0.02 < 1 - rival_score
