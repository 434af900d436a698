"""Loop closure: turns a recognised place into a between factor.

A closure is never undone, so the farther a match would move the map, the more keyframes must agree with it first.
One that hardly moves it needs none.
"""

import bisect
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from terrain_recon.backend.arrays import Doubles, Indices, Mask
from terrain_recon.backend.factors import DISCARDED, LOOP_CANDIDATE, LOOP_CLOSURE, SAME_ALTITUDE
from terrain_recon.backend.icp import HORIZONTAL_AXES, VERTICAL_AXES, step_between
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.matcher import SAME_POSE_M
from terrain_recon.backend.odometry_noise import DriftBound
from terrain_recon.backend.place_recognition import (
    MATCHING_RANGE_M,
    CloudMatch,
    PlaceRecognition,
    Query,
    pose_distance,
)
from terrain_recon.backend.pose_check import Evidence
from terrain_recon.backend.pose_graph import RECENT_KEYFRAMES, PoseGraph
from terrain_recon.geometry.rotations import UP
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph

_CLOSURE_SIGMAS = np.array([0.03, 0.03, 0.02, *np.radians([0.1, 0.1, 0.1])])  # m and rad
_SAME_ALTITUDE_SIGMAS = np.array([np.inf, np.inf, 0.02, np.inf, np.inf, np.inf])
_CLOSURE_DRIFT_LENGTH_M = 1.0
_CONFIRMING_WINDOW_CLOUDS = 5
_CORRECTIONS_NEEDING_MORE_M = (30.0, 300.0)  # Past each, one more match must agree: more look-alikes were in reach.
_CONFIRMATIONS_TO_OVERRULE = 2  # for moving a session whose given poses nothing contradicts
_SMALLEST_CORRECTION_M = 0.05
_LARGE_CORRECTION_M = 1.0  # A larger one is spread over the whole loop, and not only over the recent keyframes.
_STEEPEST_SLOPE = 0.2  # by which a slide along the ground changes the altitude
_WRONG_GRAVITY_RAD = math.radians(1.5)  # A session that is found tilted by more did not know where up is.


class Vote(NamedTuple):
    """What one cloud says of its session's given poses."""

    evidence: Evidence = Evidence.UNDECIDED
    score: float = 0.0  # of its fit at those poses, unless it contradicts them


class LoopClosing:
    def __init__(self, pose_graph: PoseGraph, clouds: KeyframeClouds) -> None:
        self._pose_graph = pose_graph
        self._clouds = clouds
        self._recognition = PlaceRecognition(clouds)

    def try_to_close(
        self,
        cloud: int,
        among: Mask,
        drift_length_limit: float,
        rival_score: float = 0.0,
        is_lost: bool = False,
    ) -> bool:
        """Search for a cloud among older ones. If that closes a loop, optimise the pose graph and return True.

        A drift length is the metres driven along the shortest path through the pose graph. With GNSS, none counts as
        more than `drift_length_limit`. `rival_score` is how well the given poses fit the map.
        `is_lost` says that those poses are in another frame than the map, or contradict it.
        """
        pose_graph = self._pose_graph
        keyframes = self._clouds["keyframe"]
        position = self._clouds.pose(cloud).translation
        if self._has_just_closed(cloud, among) or not self._is_any_in_reach(position, among, drift_length_limit):
            return False
        drift_lengths = np.minimum(pose_graph.drift_lengths(keyframes[cloud])[keyframes], drift_length_limit)
        candidates = self._recent_candidates(cloud)
        hint = self._motion_for(candidates[-1]) if candidates else Transform.identity()
        query = Query.of(self._clouds, cloud)
        match = self._recognition.find(query, among, DriftBound.after(drift_lengths), hint, rival_score)
        if match is None:
            return False

        factor = self._add_factor(cloud, self._without_noise(query, match), LOOP_CANDIDATE, _CLOSURE_SIGMAS)
        motion = self._motion_for(factor)
        shift_m = pose_distance(motion, Transform.identity(), position)
        agreeing = [
            each for each in candidates if pose_distance(self._motion_for(each), motion, position) < SAME_POSE_M
        ]
        is_connected = math.isfinite(drift_lengths[match.older])
        if len(agreeing) < _confirmations_needed(match, shift_m, is_connected, is_lost):
            return False

        keyframe = keyframes[cloud]
        session = pose_graph.session_of(keyframe)
        is_worth_moving = shift_m > _SMALLEST_CORRECTION_M
        if keyframes[match.older] not in session and not pose_graph.is_joined(keyframe):
            self._join_session(session, motion if is_worth_moving else Transform.identity())
        pose_graph.between_factors.update([factor, *agreeing], kind=LOOP_CLOSURE)
        if is_worth_moving:
            first = keyframes[match.older] if shift_m > _LARGE_CORRECTION_M else keyframe
            pose_graph.optimise(session[session > first - RECENT_KEYFRAMES])
        return True

    def check_given_poses(self, cloud: int, among: Mask, tiles: TileGraph) -> Vote:
        """Test where a new session's own poses put this cloud, against older clouds and the `tiles` of their map.

        A difference in altitude alone is no contradiction, and is optimised away.
        """
        query = Query.of(self._clouds, cloud)
        checked = self._recognition.check(query, among, tiles)
        if checked is None:
            return Vote()
        evidence, match = checked
        if evidence is Evidence.CONTRADICTS:
            return Vote(evidence)
        self._add_factor(cloud, match, SAME_ALTITUDE, _SAME_ALTITUDE_SIGMAS)
        climb = match.fit.pose.translation[2] - self._recognition.expected_pose(match.older, query).translation[2]
        if abs(climb) > _SMALLEST_CORRECTION_M:
            self._pose_graph.optimise(self._pose_graph.session_of(self._clouds["keyframe"][cloud]))
        return Vote(evidence, match.fit.score)

    def _has_just_closed(self, cloud: int, among: Mask) -> bool:
        """Tell whether this cloud or the one before it closed a loop. A closure at every other cloud is enough."""
        closures = self._pose_graph.loop_closures
        latest = closures[np.isin(closures["newer_cloud"], (cloud - 1, cloud))]
        return bool(among[latest["older_cloud"]].any())

    def _is_any_in_reach(self, position: Doubles, among: Mask, drift_length: float) -> bool:
        reach = MATCHING_RANGE_M + DriftBound.after(np.array(drift_length)).horizontal
        return bool((among & (self._recognition.distances_from(position) < reach)).any())

    def _recent_candidates(self, cloud: int) -> list[int]:
        """Return the unconfirmed between factors of the session's last few clouds."""
        factors = self._pose_graph.between_factors
        ages = cloud - factors["newer_cloud"]
        is_recent = (ages > 0) & (ages <= _CONFIRMING_WINDOW_CLOUDS)
        in_session = self._pose_graph.nodes["session"][factors["newer"]] == self._clouds.sessions()[cloud]
        return np.flatnonzero((factors["kind"] == LOOP_CANDIDATE) & is_recent & in_session).tolist()

    def _without_noise(self, query: Query, match: CloudMatch) -> CloudMatch:
        """Give a match the pose that the pose graph has, if they differ only by noise, so that it bends nothing."""
        expected = self._recognition.expected_pose(match.older, query)
        step = step_between(expected, match.fit.pose)
        horizontal_noise = min(match.fit.horizontal_noise, SAME_POSE_M)
        vertical_noise = _SMALLEST_CORRECTION_M + _STEEPEST_SLOPE * horizontal_noise
        if math.hypot(*step[HORIZONTAL_AXES]) < horizontal_noise and math.hypot(*step[VERTICAL_AXES]) < vertical_noise:
            return match._replace(fit=dataclasses.replace(match.fit, pose=expected))
        return match

    def _add_factor(self, cloud: int, match: CloudMatch, kind: int, sigmas: Doubles) -> int:
        older, newer = self._clouds.rows[[match.older, cloud]]
        return self._pose_graph.between_factors.append(
            kind=kind,
            older=older["keyframe"],
            newer=newer["keyframe"],
            in_older=older["centre"] + match.fit.pose.translation,
            in_newer=newer["centre"],
            rotation=match.fit.pose.rotation,
            sigmas=sigmas,
            drift_length=_CLOSURE_DRIFT_LENGTH_M,
            older_cloud=match.older,
            newer_cloud=cloud,
        )

    def _motion_for(self, factor: int) -> Transform:
        """Return the motion of the map frame that would bring a factor's newer keyframe to where it measured it."""
        pose_graph = self._pose_graph
        row = pose_graph.between_factors.rows[factor]
        older_from_newer = Transform(row["rotation"], row["in_older"] - row["rotation"] @ row["in_newer"])
        return pose_graph.correction(row["older"]) @ older_from_newer @ pose_graph.correction(row["newer"]).inverse()

    def _join_session(self, session: Indices, motion: Transform) -> None:
        """Move a session to where it was first found in the map, and show it."""
        pose_graph = self._pose_graph
        origins = pose_graph.corrections.to_map(session, pose_graph.nodes["origin"][session])
        distances = np.linalg.norm(motion.apply(origins) - origins, axis=1)
        pose_graph.largest_move = max(pose_graph.largest_move, float(distances.max()))
        pose_graph.move_rigidly(session, motion)
        factors = pose_graph.between_factors
        factors.update((factors["kind"] == SAME_ALTITUDE) & np.isin(factors["newer"], session), kind=DISCARDED)
        if math.hypot(*motion.rotation[:2, 2]) > _WRONG_GRAVITY_RAD:
            pose_graph.nodes.update(session, up=UP @ pose_graph.corrections.rotations[session])
        pose_graph.hide(session, False)


def _confirmations_needed(match: CloudMatch, shift_m: float, is_connected: bool, is_lost: bool) -> int:
    """Return how many recent matches must agree with one that would move the map by `shift_m` metres.

    `is_connected` says that odometry, closures or GNSS already bound the drift between its two clouds.
    """
    if shift_m < SAME_POSE_M:
        return 0
    if is_connected:
        return 1 + bisect.bisect(_CORRECTIONS_NEEDING_MORE_M, shift_m)
    if not is_lost:
        return _CONFIRMATIONS_TO_OVERRULE
    return 0 if match.is_certain else 1
