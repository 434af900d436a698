"""Registers each frame to the ones before it, and so keeps the local frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.estimation import Estimator
from terrain_recon.odometry.gravity import Gravity, first_levelling
from terrain_recon.odometry.motion import Moment, Motion
from terrain_recon.odometry.quality import Quality, Step
from terrain_recon.odometry.scan import Scan, scan_of
from terrain_recon.odometry.search import Usual
from terrain_recon.odometry.tether import tethered
from terrain_recon.odometry.turns import Doubles, pose_from_state, pose_to_state, raised
from terrain_recon.odometry.voxel_map import VoxelMap
from terrain_recon.sensors.frames import Drop, PosedFrame

_NEW_DRIVE_PAUSE, _NEW_DRIVE_DISTANCE = 60.0, 5.0  # s and m
_PATIENCE, _PATIENCE_ALONE = SECOND // 2, 3 * SECOND  # for which the map is searched before it is begun anew
_LOST_HINT = (
    "A scan fits nowhere on the map, and there are no poses to go by; check the sensor's view, or record odometry too."
)


@dataclass(frozen=True)
class _Track:
    """What one frame hands on to the next."""

    motion: Motion
    alone: bool  # there are no poses
    levelling: Transform | None  # local_from_navigation at the first frame, where that had to be levelled
    gravity: Gravity
    usual: dict[str, Usual]  # by topic
    found: int  # the stamp of the last frame that was not lost

    def state(self) -> dict[str, Any]:
        return {
            "motion": self.motion.state(),
            "alone": self.alone,
            "levelling": self.levelling and pose_to_state(self.levelling),
            "gravity": self.gravity.state(),
            "usual": {
                topic: {"all": usual[0], "upright": usual[1], "elevation": usual[2]}
                for topic, usual in self.usual.items()
            },
            "found": self.found,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "_Track":
        levelling = state["levelling"] and pose_from_state(state["levelling"])
        usual = {topic: Usual(row["all"], row["upright"], row["elevation"]) for topic, row in state["usual"].items()}
        motion, gravity = Motion.from_state(state["motion"]), Gravity.from_state(state["gravity"])
        return _Track(motion, state["alone"], levelling, gravity, usual, state["found"])


@dataclass(frozen=True)
class _Refinement:
    track: _Track
    step: Step
    scan: Scan
    points: Doubles  # the scan's, in the body's frame


@dataclass(frozen=True)
class _TrackingLost(Drop):
    refinement: _Refinement
    stamp: int


class Odometry:
    """The first stage. Call `estimate` for each frame, and then `commit` its result unless mapping refuses it."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._map, self._quality = VoxelMap(), Quality()
        self._track: _Track | None = None
        self._first_offset = 0.0  # m added to navigation's altitude at the first frame

    @property
    def correction(self) -> Transform:
        """local_from_navigation at the vehicle. With no poses there is nothing to correct."""
        if (track := self._track) is None:
            return raised(Transform.identity(), self._first_offset)
        return Transform.identity() if track.alone else track.motion.correction

    def estimate(self, frame: PosedFrame) -> OdometryEstimate | Drop:
        """Find the pose of a frame that carries its prior poses. This changes no state."""
        moment, track = Moment.of(frame), self._track
        usual = track.usual.get(frame.frame.topic) if track else None
        scan = scan_of(frame, self._settings, usual.elevation if usual else 0.0)
        if track is None or _is_new_drive(track, moment, frame):
            refined = self._begin(frame, scan, moment)
        else:
            refined = self._follow(track, frame, scan, moment)
        step, motion = refined.step, refined.track.motion
        if refined.track.alone and step.lost and not step.restarted:
            return _TrackingLost("tracking_lost", _LOST_HINT, refined, frame.frame.stamp)
        return OdometryEstimate(
            frame=motion.place_frame(frame),
            prior=frame.body,
            pose=motion.pose,
            points=refined.points,
            place_camera=lambda prior, stamp: motion.place(prior, stamp or frame.frame.stamp, frame.guidance),
            is_level_2d_scan=scan.is_level,
            lost=step.lost,
            restarted=step.restarted,
            degenerate_directions=step.free,
            map_distance=step.distance,
            distance_from_prior=step.moved,
            update=refined,
        )

    def count_drop(self, drop: Drop) -> None:
        """Enter a frame that `estimate` refused in the quality report."""
        if isinstance(drop, _TrackingLost):
            refined = drop.refinement
            self._quality.add(refined.step, drop.stamp, refined.track.motion.pose, True, self._warn)

    def commit(self, estimate: OdometryEstimate) -> None:
        """Move on to this frame, so that the next one is registered to it."""
        track, scan, points, pose = estimate.update.track, estimate.update.scan, estimate.points, estimate.pose
        step = replace(estimate.update.step, distance=estimate.map_distance)
        if step.restarted:
            self._map.clear()
        if len(points) and (step.restarted or not step.lost):
            travelled = math.dist(pose.translation, (self._track or track).motion.pose.translation)
            self._map.add(points, points.take(scan.sparse, axis=0), pose, travelled, scan.is_level)
        self._track, self._first_offset = track, 0.0
        self._quality.add(step, estimate.frame.frame.stamp, pose, track.alone, self._warn)

    def report(self) -> dict[str, Any]:
        return self._quality.report()

    def explanation(self) -> str:
        """What last went badly, if anything has."""
        return self._quality.explanation

    def state(self) -> dict[str, Any]:
        parts = {"map": self._map.state(), "track": self._track and self._track.state()}
        return parts | {"quality": self._quality.state(), "offset": self._first_offset}

    def restore(self, state: dict[str, Any] | None) -> None:
        """Also takes format 1's state of the drift correction, which has only an `offset`."""
        self._map, self._quality, self._track = VoxelMap(), Quality(), None
        self._first_offset = state["offset"] if state else 0.0
        if state and state.get("track"):
            self._map.restore(state["map"])
            self._quality.restore(state["quality"])
            self._track = _Track.from_state(state["track"])

    def _begin(self, placed: PosedFrame, scan: Scan, moment: Moment) -> _Refinement:
        guidance, points, levelling = placed.guidance, scan.in_body(placed, moment.sensed), None
        if self._settings.corrects_position:
            around = points[scan.sparse, :3] - scan.mount[:, 3] * scan.is_lidar
            levelling = first_levelling(guidance, moment.sensed, around[:0] if scan.planar else around)
        pose = raised(levelling @ moment.sensed if levelling else moment.sensed, self._first_offset)
        motion = Motion(moment, pose, np.zeros(6))
        track = _Track(motion, not guidance.has_position, levelling, Gravity(), {}, moment.stamp)
        return _Refinement(track, Step(restarted=True), scan, points)

    def _follow(self, track: _Track, placed: PosedFrame, scan: Scan, moment: Moment) -> _Refinement:
        topic, in_all_axes = placed.frame.topic, self._settings.corrects_position
        estimator = Estimator(self._map.voxels, track.motion, track.usual.get(topic), placed, scan, moment)
        if track.alone:
            estimate = estimator.without_poses()
        else:
            estimate = estimator.in_all_axes() if in_all_axes else estimator.in_altitude(self._settings.fusion)
        pose, fit, lost = estimate.pose, estimate.fit, estimate.lost
        motion = track.motion.advanced(moment, pose)
        gravity = track.gravity.updated(placed.guidance, track.motion, motion)
        driven = math.dist(pose.translation, track.motion.pose.translation)
        if in_all_axes:
            navigation = track.levelling @ moment.sensed if track.levelling else moment.sensed
            to_gravity = gravity.error(motion, bool(track.levelling))
            pose = tethered(pose, None if track.alone else navigation, to_gravity, driven, estimate.points)

        restarted = lost and abs(moment.stamp - track.found) > (_PATIENCE_ALONE if track.alone else _PATIENCE)
        usual = {} if restarted else track.usual
        if not lost and not fit.is_blind:
            travel = driven * (scan.is_lidar and in_all_axes)
            usual = usual | {topic: usual.get(topic, Usual(fit.support, fit.upright_support)).updated(fit, travel)}
        found = track.found if lost and not restarted else moment.stamp
        shift = 0.0 if track.alone else math.dist(pose.translation, moment.sensed.translation)
        step = Step(lost, restarted, fit.free, fit.median_distance, shift)
        track = replace(track, motion=replace(motion, pose=pose), gravity=gravity, usual=usual, found=found)
        return _Refinement(track, step, scan, estimate.points)


def _is_new_drive(track: _Track, moment: Moment, placed: PosedFrame) -> bool:
    """Whether the correction so far says nothing of these poses, as when a recording begins again."""
    last = track.motion
    paused = not -1 < last.seconds_to(moment) < _NEW_DRIVE_PAUSE
    elsewhere = math.dist(last.moment.sensed.translation, moment.sensed.translation) > _NEW_DRIVE_DISTANCE
    return (paused and elsewhere) or track.alone == placed.guidance.has_position
