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
from terrain_recon.backend.birds_eye import SECTORS, YAW_STEP_RAD, compare_descriptors, two_best_alignments
from terrain_recon.backend.clouds import FEWEST_POINTS
from terrain_recon.backend.icp import CloudFit
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.matcher import MatchableCloud, fit_clouds
from terrain_recon.backend.odometry_noise import DriftBound
from terrain_recon.backend.pose_graph import LEVER_ARM_M
from terrain_recon.geometry.transform import Transform

MATCHING_RANGE_M = 20.0  # Clouds whose centres lie farther apart share too little to be matched.
SAME_POSE_M = 0.6  # Two poses agree if `pose_distance` is less than this.

_DESCRIPTOR_CANDIDATES = 2
_DESCRIPTOR_CANDIDATES_WHEN_LOST = 5
_CANDIDATE_SPACING_M = 15.0
_LEAST_DRIFT_FOR_DESCRIPTORS_M = 5.0  # With less drift, the nearest cloud is the only candidate.
_YAW_STEPS_TRIED = np.arange(-2, 3)  # around each likely yaw
_PEAK_ERROR_M = 1.0
_SAME_PEAK_M = 3.0
_MOST_AMBIGUITY = 0.8
_LEAST_OVERLAP = 0.35
_LEAST_SCORE = 0.45
_LEAST_CONSTRAINT = 7e-4


class CloudMatch(NamedTuple):
    older: int  # the two keyframe clouds
    newer: int
    fit: CloudFit  # Its pose is older_from_newer.
    ambiguity: float = 0.0  # The second highest correlation peak over the highest, as in Lowe's ratio test.


class PlaceRecognition:
    def __init__(self, clouds: KeyframeClouds) -> None:
        self._clouds = clouds

    def find(
        self, cloud: int, among: Mask, drift: DriftBound, hint: Transform, rival_score: float
    ) -> CloudMatch | None:
        """Return the one place where this cloud fits, or None if there is none or more than one.

        `drift` bounds how far each older cloud may lie from where the graph has it. `hint` is the motion that earlier
        matches suggest. A match that contradicts the present poses must clearly beat their `rival_score`.
        """
        clouds = self._clouds
        sessions = clouds.sessions()
        source = None
        found = None
        for older, yaws in self._candidates(cloud, among, drift, hint):
            source = source or MatchableCloud(clouds.points(cloud))
            if (target := self._target(older, source)) is None:
                continue
            expected = self.expected_pose(older, cloud)

            best, second = two_best_alignments(source.from_above, target.from_above, yaws)
            if math.dist(best.translation, expected.translation[:2]) >= drift.horizontal[older] + _PEAK_ERROR_M:
                continue
            if second.correlation >= _MOST_AMBIGUITY * best.correlation:
                continue
            if found and self._is_same_place(found, clouds.pose(older).apply([*best.translation, 0.0])):
                continue

            fit = fit_clouds(source, target, best.yaw, best.translation)
            climb = abs(fit.pose.translation[2] - expected.translation[2])
            is_another_floor = climb > drift.vertical[older] and sessions[older] == sessions[cloud]
            if is_another_floor or not _is_good(fit):
                continue
            if math.dist(fit.pose.translation[:2], expected.translation[:2]) > SAME_POSE_M:
                other = fit_clouds(source, target, second.yaw, second.translation)
                is_rival = _is_good(other) and pose_distance(other.pose, fit.pose, np.zeros(3)) > SAME_POSE_M
                if not _clearly_beats(fit.score, max(rival_score, other.score if is_rival else 0.0)):
                    continue

            if found:
                return None
            found = CloudMatch(older, cloud, fit, second.correlation / best.correlation)
        return found

    def fit_in_place(self, cloud: int, among: Mask) -> CloudMatch | None:
        """Fit a cloud to the nearest older one, from where the graph has it. Return None if they hardly overlap."""
        distances = np.where(among, self.distances_from(self._clouds.pose(cloud).translation), np.inf)
        if distances.min(initial=np.inf) > MATCHING_RANGE_M:
            return None
        older = int(distances.argmin())
        source = MatchableCloud(self._clouds.points(cloud))
        if (target := self._target(older, source)) is None:
            return None
        expected = self.expected_pose(older, cloud)
        fit = fit_clouds(source, target, expected.yaw, expected.translation[:2])
        return CloudMatch(older, cloud, fit) if fit.overlap >= _LEAST_OVERLAP / 2 else None

    def expected_pose(self, older: int, newer: int) -> Transform:
        """Return older_from_newer for two clouds, as the pose graph has it now."""
        return self._clouds.pose(older).inverse() @ self._clouds.pose(newer)

    def distances_from(self, position: Doubles) -> Doubles:
        """Return the horizontal distance of each cloud from a point of the map."""
        return np.linalg.norm((self._clouds.positions() - position)[:, :2], axis=1)

    def _candidates(self, cloud: int, among: Mask, drift: DriftBound, hint: Transform) -> Iterator[tuple[int, Doubles]]:
        """Yield the nearest cloud and, where the drift may be large, the most similar ones, with the yaws to try."""
        clouds = self._clouds
        position = clouds.pose(cloud).translation
        reachable = np.flatnonzero(among & (self.distances_from(position) < MATCHING_RANGE_M + drift.horizontal))
        if not len(reachable):
            return
        distances = self.distances_from(hint.apply(position))[reachable]
        chosen = [int(distances.argmin())] if distances.min() < MATCHING_RANGE_M else []

        descriptor = clouds["descriptor"][cloud].astype(np.float32)
        similarities, descriptor_yaws = compare_descriptors(descriptor, clouds["descriptor"][reachable])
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
            expected = self.expected_pose(older, cloud).yaw
            likely = [expected, expected + hint.yaw, descriptor_yaws[index], descriptor_yaws[index] + math.pi]
            yield older, _yaws_to_try(np.array(likely), expected, drift.yaw[older])

    def _target(self, older: int, source: MatchableCloud) -> MatchableCloud | None:
        points = self._clouds.points_with_neighbours(older)
        return MatchableCloud(points, source.from_above.pixel_size) if len(points) >= FEWEST_POINTS else None

    def _is_same_place(self, match: CloudMatch, position: Doubles) -> bool:
        """Tell whether a match puts its newer cloud at this point of the map."""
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


def _is_good(fit: CloudFit) -> bool:
    return fit.score >= _LEAST_SCORE and fit.overlap >= _LEAST_OVERLAP and fit.constraint >= _LEAST_CONSTRAINT


def _clearly_beats(score: float, rival_score: float) -> bool:
    """Tell whether a fit leaves clearly fewer outliers than its rival: a tenth fewer, and 2% of the points besides."""
    return 1.1 * (1 - score) + 0.02 < 1 - rival_score
