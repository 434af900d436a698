"""Keeps a vehicle placed in a stored map, by matching what it has just seen to the map's keyframe clouds.

While the vehicle is *found*, each match updates a Kalman filter of map_from_local, whose prediction is odometry. So the
pose does not drift in the map, and it coasts with a growing covariance off the map or along a plain wall. While the
vehicle is *lost*, it is sought by the place recognition that closes loops.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from terrain_recon.backend import icp
from terrain_recon.backend.arrays import Doubles
from terrain_recon.backend.birds_eye import describe
from terrain_recon.backend.clouds import FEWEST_POINTS, downsampled
from terrain_recon.backend.clouds_from_tiles import add_clouds_from_tiles
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.matcher import LEAST_OVERLAP, LEAST_SCORE, SAME_POSE_M, MatchableCloud, judge_pose
from terrain_recon.backend.odometry_noise import DriftBound
from terrain_recon.backend.place_recognition import CloudMatch, PlaceRecognition, Query, pose_distance
from terrain_recon.backend.pose_check import LEAST_INLIER_RATIO, Evidence
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.geometry.rotations import orthonormalized, perturbed, pose_difference, skew
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas

# Covariances are of a translation in metres and a rotation about the vehicle in radians, along the map's axes.
_MAP_BEND = np.diag(np.repeat([0.02, math.radians(0.1)], 3) ** 2)  # The map's own error, from one match to the next.
_HINT_COVARIANCE = np.diag(np.repeat([0.5, math.radians(5)], 3) ** 2)
_MATCH_WEIGHT = 100 / 0.05**2  # A match counts as 100 independent points, each right to 5 cm.
_INFORMATION_NOISE = 3e-4  # So much information for each point comes from noisy normals alone.
_GATE = 30.0  # on the squared Mahalanobis distance of a match from the prediction
_LARGEST_SIGMA_M = 1.0  # A vehicle whose position is less certain than this is lost.
_CLEAR_OVERLAP = 0.6  # With less, a poor fit may only mean that the vehicle sees things from their unmapped side.
_DOUBTS_TO_BE_LOST = 3  # successive matches that contradict the map
_CONFIRMING_DISTANCE_M = 2.0  # A match confirms an earlier one only from this far away.
_HINT_REACH_M = 3.0
_HINT_REACH_RAD = math.radians(45)


class Hint(NamedTuple):
    """Where a user or GNSS says that the vehicle is."""

    map_from_local: Transform
    reach: float = _HINT_REACH_M  # m by which the position may be wrong
    has_heading: bool = True


class Observation(NamedTuple):
    """What the vehicle has seen since the last one. All is in the local frame."""

    position: Doubles  # of the vehicle
    points: Doubles  # relative to that position
    drift: Doubles  # The covariance that odometry has gathered since the last observation.
    is_broken: bool = False  # Odometry lost its track meanwhile, as when the vehicle is carried.
    hint: Hint | None = None


@dataclass(frozen=True)
class MapPlacement:
    """Where the local frame lies in the map. While the vehicle is lost, that is only the last guess."""

    is_found: bool = False
    map_from_local: Transform = field(default_factory=Transform.identity)
    covariance: Doubles = field(default_factory=_HINT_COVARIANCE.copy)
    doubts: int = 0  # The matches that have contradicted it since the last good one.


class _Candidate(NamedTuple):
    """A match that waits for another to confirm it."""

    map_from_local: Transform
    position: Doubles  # of the vehicle then, in the local frame


class MapTracker:
    """It reads the stored atlas and never changes it. Only one thread at a time may call `update`."""

    def __init__(self, stored: Atlas) -> None:
        pose_graph = PoseGraph(stored)
        pose_graph.add_missing_nodes(stored, len(stored.keyframes))
        self._clouds = KeyframeClouds(pose_graph)
        add_clouds_from_tiles(stored, pose_graph, self._clouds)
        self._shown = self._clouds.shown()
        self._recognition = PlaceRecognition(self._clouds)
        self._tiles = stored.graph.snapshot()
        self._target: tuple[int, MatchableCloud] | None = None  # The cloud that is tracked against, and its number.
        self._candidate: _Candidate | None = None
        self._position = np.zeros(3)  # at the last observation

    @property
    def has_places(self) -> bool:
        """Whether the map holds anything that could be recognised."""
        return bool(self._shown.any())

    def update(self, placement: MapPlacement, observation: Observation) -> MapPlacement:
        """Return the placement after this observation."""
        placement = self._predicted(placement, observation)
        self._position = observation.position
        if observation.is_broken:
            self._candidate = None
            placement = replace(placement, doubts=_DOUBTS_TO_BE_LOST - 1)
        points = downsampled(observation.points)
        if len(points) < FEWEST_POINTS:
            return _lost_if_uncertain(placement)
        if placement.is_found:
            return _lost_if_uncertain(self._track(placement, points))
        return self._search(placement, points, observation.hint)

    def _predicted(self, placement: MapPlacement, observation: Observation) -> MapPlacement:
        """Carry the covariance along the way that odometry measured."""
        rotation = placement.map_from_local.rotation
        transition = np.eye(6)
        transition[:3, 3:] = -skew(rotation @ (observation.position - self._position))
        to_map = np.kron(np.eye(2), rotation)
        covariance = transition @ placement.covariance @ transition.T + to_map @ observation.drift @ to_map.T
        return replace(placement, covariance=covariance)

    # While found

    def _track(self, placement: MapPlacement, points: Doubles) -> MapPlacement:
        predicted = self._pose_of_observation(placement.map_from_local)
        older = self._recognition.nearest(predicted.translation, self._shown)
        if older is None or (target := self._target_of(older)) is None:
            return placement
        source = icp.IndexedCloud(points)
        guess = self._clouds.pose(older).inverse() @ predicted
        fit = judge_pose(source, target, icp.register(source, target.indexed, guess))
        if fit.overlap >= LEAST_OVERLAP and fit.score >= LEAST_SCORE:
            placement = replace(placement, covariance=placement.covariance + _MAP_BEND)
            if updated := self._corrected(placement, CloudMatch(older, fit)):
                return updated
            fit = judge_pose(source, target, guess)  # Something that has moved, such as a parked car, drew ICP away.
        if fit.overlap < _CLEAR_OVERLAP or fit.score >= LEAST_INLIER_RATIO:
            return placement
        doubts = placement.doubts + 1
        return replace(placement, is_found=doubts < _DOUBTS_TO_BE_LOST, doubts=doubts)

    def _corrected(self, placement: MapPlacement, match: CloudMatch) -> MapPlacement | None:
        """Apply the Kalman update for a match, in information form. Return None if the match is an outlier."""
        map_from_older = self._clouds.pose(match.older)
        predicted = self._pose_of_observation(placement.map_from_local)
        innovation = pose_difference(predicted, map_from_older @ match.fit.pose)
        strengths, directions = np.linalg.eigh(match.fit.information)
        to_map = np.kron(np.diag([1, icp.STEP_LEVER_ARM_M]), map_from_older.rotation) @ directions
        information = _MATCH_WEIGHT * to_map * np.maximum(strengths - _INFORMATION_NOISE, 0) @ to_map.T
        covariance = np.linalg.inv(np.linalg.inv(placement.covariance) + information)
        change = covariance @ information @ innovation
        if innovation @ information @ (innovation - change) > _GATE:
            return None
        return MapPlacement(True, self._map_from_local_for(orthonormalized(perturbed(predicted, change))), covariance)

    def _target_of(self, older: int) -> MatchableCloud | None:
        if self._target is None or self._target[0] != older:
            points = self._clouds.points_with_neighbours(older)
            self._target = (older, MatchableCloud(points)) if len(points) >= FEWEST_POINTS else None
        return self._target[1] if self._target else None

    # While lost

    def _search(self, placement: MapPlacement, points: Doubles, hint: Hint | None) -> MapPlacement:
        """Seek the vehicle near the hint, and then anywhere."""
        query = Query(points, describe(points), self._pose_of_observation(placement.map_from_local))
        if hint and (
            found := self._near_hint(query._replace(pose=self._pose_of_observation(hint.map_from_local)), hint)
        ):
            return found
        if (match := self._find(query, math.inf, math.inf)) is None:
            return placement
        found = self._placed_by(match)
        earlier = self._candidate
        if earlier and pose_distance(earlier.map_from_local, found.map_from_local, self._position) < SAME_POSE_M:
            is_confirmed = math.dist(earlier.position, self._position) >= _CONFIRMING_DISTANCE_M
        else:
            is_confirmed = False
            self._candidate = _Candidate(found.map_from_local, self._position)
        # A hint that led nowhere speaks against a match elsewhere, so that match must be confirmed.
        if is_confirmed or (match.is_certain and hint is None):
            return found
        return replace(found, is_found=False)

    def _near_hint(self, query: Query, hint: Hint) -> MapPlacement | None:
        """Return the one place near a hint that fits. Failing that, a whole pose holds unless it is contradicted."""
        if match := self._find(query, hint.reach, _HINT_REACH_RAD if hint.has_heading else math.inf):
            return self._placed_by(match)
        if not hint.has_heading:
            return None
        checked = self._recognition.check(query, self._shown, self._tiles)
        if checked is None:
            return MapPlacement(True, hint.map_from_local)
        evidence, match = checked
        is_contradicted = evidence is Evidence.CONTRADICTS or match.fit.score < LEAST_INLIER_RATIO
        return None if is_contradicted else self._placed_by(match)

    def _find(self, query: Query, metres: float, radians: float) -> CloudMatch | None:
        """Return the one place that fits within this distance and this turn of the query's pose."""
        bound = DriftBound(*(np.full(len(self._clouds), limit) for limit in (metres, math.inf, radians)))
        return self._recognition.find(query, self._shown, bound, Transform.identity(), rival_score=0.0)

    def _placed_by(self, match: CloudMatch) -> MapPlacement:
        """Start the filter at a match. Along what that leaves free, it is as uncertain as a hint."""
        start = MapPlacement(True, self._map_from_local_for(self._clouds.pose(match.older) @ match.fit.pose))
        return self._corrected(start, match) or start

    def _pose_of_observation(self, map_from_local: Transform) -> Transform:
        """Return the pose of the observed cloud, which lies at the vehicle and has the local frame's axes."""
        return map_from_local @ Transform(np.eye(3), self._position)

    def _map_from_local_for(self, map_from_observation: Transform) -> Transform:
        """Return the map_from_local that gives the present observation's cloud this pose."""
        return map_from_observation @ Transform(np.eye(3), -self._position)


def _lost_if_uncertain(placement: MapPlacement) -> MapPlacement:
    is_uncertain = np.linalg.eigvalsh(placement.covariance[:2, :2])[-1] > _LARGEST_SIGMA_M**2
    return replace(placement, is_found=False) if is_uncertain else placement
