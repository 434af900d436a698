"""Registers each frame to the ones before it, and so keeps the local frame."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.localization.gravity import Gravity, first_levelling
from terrain_recon.localization.motion import Moment, Motion
from terrain_recon.localization.quality import Quality, Step
from terrain_recon.localization.registration import FINE, Fit, Prior, Registration, Stage
from terrain_recon.localization.scan import Scan, scan_of
from terrain_recon.localization.search import find_pose
from terrain_recon.localization.tether import tethered, tethered_in_altitude
from terrain_recon.localization.turns import Doubles, moved, norm, pose_from_state, pose_to_state
from terrain_recon.localization.voxel_map import VoxelMap
from terrain_recon.sensors.frames import Drop, Placed

_LEVEL_AXES, _UPRIGHT_AXES = np.array([1.0, 1, 0, 0, 0, 1]), np.array([0.0, 0, 1, 1, 1, 0])
_LEAST_SHARE, _LEAST_SHARE_ALONE = 0.1, 1.0  # of the points' weight to fix a direction; with poses and without
_MEASURING = (Stage(0, 0.0, 1000, 1, 0.0),)
_UNKNOWN_SPEED = 15.0  # m/s
_JUMP = 1.0  # m between where navigation and the velocity lead
_NEW_DRIVE_PAUSE, _NEW_DRIVE_DISTANCE = 60.0, 5.0  # s and m
_LEAST_AGREEMENT = 0.3  # of the matched points
_PATIENCE, _PATIENCE_ALONE = 0.5, 3.0  # s for which the map is searched before it is begun anew
_MAX_TILT = 0.035  # rad, where only altitude and tilt are corrected
_USUAL_FADING = 0.2


@dataclass(frozen=True)
class _Refinement:
    """All that `accept` makes the tracker's state."""

    motion: Motion
    anchor: Transform | None
    gravity: Gravity
    step: Step
    points: Doubles  # in the body's frame
    sparse: Any
    fit: Fit | None
    upright: bool


class Tracker:
    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._pending: _Refinement | None = None
        self._reset()

    def _reset(self) -> None:
        self.step = Step()  # that of the last accepted frame
        self._map, self._gravity, self._quality = VoxelMap(), Gravity(), Quality()
        self._motion: Motion | None = None
        self._anchor: Transform | None = None  # the levelling of navigation's frame
        self._usual: dict[str, float] = {}  # support of upright things, by topic
        self._found = 0  # the stamp of the last frame that was not lost
        self._alone = False  # there are no poses
        self._altitude = 0.0  # the correction to begin with

    @property
    def correction(self) -> Transform:
        """local_from_navigation at the vehicle. With no poses the local frame is navigation's."""
        if self._motion is None or self._alone:
            return Transform(np.eye(3), np.array([0, 0, self._altitude]))
        return self._motion.correction

    def refine(self, placed: Placed) -> Placed | Drop:
        """The frame in the local frame. It changes nothing, as the frame may still be refused."""
        scan, moment = scan_of(placed, self._settings.height_map), Moment.of(placed)
        if self._motion is None or self._is_new_drive(self._motion, moment, placed):
            self._pending = self._begin(placed, scan, moment)
        else:
            self._pending = self._follow(self._motion, placed, scan, moment)
        step = self._pending.step
        if step.lost and not step.restarted and not placed.guidance.has_position:
            return Drop("tracking_lost", "A scan fits nowhere on the map, and there are no poses to go by.")
        return self._pending.motion.place_frame(placed)

    def place_camera(self, sensed: Transform, placed: Placed, stamp: int | None) -> Transform:
        """Where in the local frame a camera was that colours the frame which was last refined."""
        assert self._pending is not None
        stamp = stamp or placed.frame.stamp
        return self._pending.motion.place(sensed, stamp, placed.guidance)

    def accept(self, refined: Placed) -> None:
        """The frame that was last refined was fused."""
        assert self._pending is not None
        done, pose = self._pending, self._pending.motion.pose
        travelled = math.dist(pose.translation, self._motion.pose.translation) if self._motion else 0.0
        if done.step.restarted:
            self._map.clear()
            self._usual = {}
        if done.step.restarted or not done.step.lost:
            self._map.add(done.points, done.points.take(done.sparse, axis=0), pose, travelled, done.upright)
            self._found = done.motion.moment.stamp
        if done.fit and not done.step.lost:
            usual = self._usual.get(refined.frame.topic, done.fit.upright_support)
            self._usual[refined.frame.topic] = usual + _USUAL_FADING * (done.fit.upright_support - usual)
        self._motion, self._anchor, self._gravity, self.step = done.motion, done.anchor, done.gravity, done.step
        self._alone, self._altitude = not refined.guidance.has_position, 0.0
        self._quality.add(done.step, refined.frame.stamp, pose, self._alone, self._warn)

    def report(self) -> dict[str, Any]:
        return self._quality.report()

    def state(self) -> dict[str, Any]:
        return {
            "map": self._map.state(),
            "motion": self._motion and self._motion.state(),
            "anchor": self._anchor and pose_to_state(self._anchor),
            "gravity": self._gravity.state(),
            "usual": dict(self._usual),
            "found": self._found,
            "alone": self._alone,
            "offset": self._altitude,
            "quality": self._quality.state(),
        }

    def restore(self, state: dict[str, Any] | None) -> None:
        """Also takes format 1's state of the drift correction, which has only an `offset`."""
        self._reset()
        self._altitude = state["offset"] if state else 0.0
        if state and "map" in state:
            self._map.restore(state["map"])
            self._motion = state["motion"] and Motion.from_state(state["motion"])
            self._anchor = state["anchor"] and pose_from_state(state["anchor"])
            self._gravity = Gravity.from_state(state["gravity"])
            self._usual, self._found, self._alone = dict(state["usual"]), state["found"], state["alone"]
            self._quality.restore(state["quality"])

    def _is_new_drive(self, last: Motion, moment: Moment, placed: Placed) -> bool:
        paused = not -1 < last.seconds_to(moment) < _NEW_DRIVE_PAUSE
        elsewhere = math.dist(last.moment.sensed.translation, moment.sensed.translation) > _NEW_DRIVE_DISTANCE
        return (paused and elsewhere) or (self._alone and placed.guidance.has_position)

    def _begin(self, placed: Placed, scan: Scan, moment: Moment) -> _Refinement:
        points, anchor = scan.in_body(placed, moment.sensed), None
        if self._settings.corrects_position:
            anchor = first_levelling(placed.guidance, moment.sensed, None if scan.planar else points)
        pose = moved(anchor @ moment.sensed if anchor else moment.sensed, np.array([0, 0, self._altitude, 0, 0, 0]))
        gravity = Gravity().updated(placed.guidance, moment.sensed, pose, np.zeros(3), 0.0)
        step = Step(restarted=True)
        return _Refinement(
            Motion(moment, pose, np.zeros(6)),
            anchor,
            gravity,
            step,
            points,
            scan.sparse,
            None,
            scan.is_level(placed.sensor),
        )

    def _follow(self, last: Motion, placed: Placed, scan: Scan, moment: Moment) -> _Refinement:
        guidance, level = placed.guidance, scan.is_level(placed.sensor)
        alone, full = not guidance.has_position, self._settings.corrects_position
        gyro = guidance.gyro_since is not None and guidance.gyro_since <= last.moment.stamp
        seconds = last.seconds_to(moment)
        usual = self._usual.get(placed.frame.topic)
        coasted, sigmas = last.by_velocity(moment, gyro)
        if alone:
            expected = coasted
            sigmas[:3] += _UNKNOWN_SPEED * abs(seconds) * (not self._usual)
        else:
            expected, sigmas = last.by_navigation(moment)
        if not full:
            expected = moved(
                moment.sensed, np.array([0, 0, last.pose.translation[2] - last.moment.sensed.translation[2], 0, 0, 0])
            )
            sigmas *= _UPRIGHT_AXES * self._settings.fusion.drift_correction
        if scan.planar:
            sigmas *= _LEVEL_AXES * level
        prior = Prior(expected, sigmas, _LEAST_SHARE_ALONE if alone else _LEAST_SHARE)

        def registration_at(motion: Motion) -> tuple[Doubles, Registration]:
            points = (
                scan.in_body(motion.place_frame(placed), motion.pose) if alone else scan.in_body(placed, moment.sensed)
            )
            return points, Registration(
                self._map.voxels, points.take(scan.sparse, axis=0), scan.viewpoint(placed), prior
            )

        points, registration = registration_at(Motion(moment, expected, last.velocity))
        jumped = full and not alone and scan.has_rays and math.dist(coasted.translation, expected.translation) > _JUMP
        if sigmas.any():
            fit = find_pose(registration, [coasted] if jumped and seconds < 1 else [], usual, scan.has_rays)
        else:
            fit = registration.solve(expected, _MEASURING)
        if alone and placed.sweep and self._usual:
            points, registration = registration_at(last.advanced(moment, fit.pose))
            fit = registration.solve(fit.pose, FINE)
        lost = (
            full
            and bool(sigmas.any())
            and usual is not None
            and fit.agreement < _LEAST_AGREEMENT
            and (alone or fit.matched > 100)
        )
        pose = expected if lost else fit.pose
        motion = last.advanced(moment, pose)
        gained = motion.velocity[:3] - pose.rotation.T @ last.pose.rotation @ last.velocity[:3]
        gravity = self._gravity.updated(guidance, moment.sensed, pose, gained, seconds)
        navigation = self._anchor @ moment.sensed if self._anchor else moment.sensed
        if full:
            pose = tethered(
                pose, None if alone else navigation, gravity.error(moment.sensed, pose, self._anchor is not None)
            )
        else:
            driven = math.dist(last.moment.sensed.translation, moment.sensed.translation)
            measured = (
                sigmas.any()
                and not fit.free
                and fit.agreement > _LEAST_AGREEMENT
                and abs(pose.translation[2] - navigation.translation[2]) < self._settings.fusion.max_drift
                and norm(pose.rotation[2] - navigation.rotation[2]) < _MAX_TILT
            )
            pose = tethered_in_altitude(pose if measured else expected, navigation, driven, bool(measured))
        restarted = lost and abs(moment.stamp - self._found) / 1e9 > (_PATIENCE_ALONE if alone else _PATIENCE)
        information = np.zeros((6, 6)) if lost else fit.information
        covariance = np.linalg.inv(information + np.diag(1 / np.maximum(sigmas, 1e-3) ** 2))
        shift = 0.0 if alone else math.dist(pose.translation, moment.sensed.translation)
        step = Step(covariance, lost, restarted, fit.free, fit.median_distance, shift)
        motion = dataclasses.replace(motion, pose=pose)
        return _Refinement(motion, self._anchor, gravity, step, points, scan.sparse, fit, level)
