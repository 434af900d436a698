"""One frame's pose: by the scans alone, by navigation refined in all axes, or refined in altitude and tilt only."""

import math
from dataclasses import dataclass, replace

import numpy as np

from terrain_recon.config.mapping import FusionSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.motion import Moment, Motion
from terrain_recon.odometry.registration import ARCS, FINE, Fit, Prior, Registration
from terrain_recon.odometry.scan import Scan
from terrain_recon.odometry.search import LEVEL_AXES, UPRIGHT_AXES, Usual, find_pose, nudge_pose
from terrain_recon.odometry.tether import tethered_in_altitude
from terrain_recon.odometry.turns import Doubles, norm, raised
from terrain_recon.odometry.voxels import Voxels
from terrain_recon.sensors.frames import PosedFrame

_LEVERAGE = 0.1  # with poses to fall back on
_UNKNOWN_SPEED = 15.0  # m/s
# In m between where navigation and the velocity lead, within that many seconds, from that speed on.
_SLIP, _JUMP, _FARTHEST_JUMP, _JUMP_TIME, _MOVING = 1.0, 2.0, 20.0, 1.5, 0.2
_LEAST_SKEW = 0.02  # m
_STANDING = 0.02  # m a frame
_MAX_TILT = 0.035  # rad, where only altitude and tilt are corrected


@dataclass(frozen=True)
class Estimate:
    pose: Transform
    points: Doubles  # the scan's, in the body's frame
    fit: Fit
    lost: bool = False


@dataclass(frozen=True)
class Estimator:
    voxels: Voxels
    last: Motion
    usual: Usual | None
    placed: PosedFrame
    scan: Scan
    moment: Moment

    def without_poses(self) -> Estimate:
        last, moment, since = self.last, self.moment, self.placed.guidance.gyro_since
        expected, sigmas = last.by_velocity(moment, has_gyro=since is not None and since <= last.moment.stamp)
        if self.usual is None:
            sigmas[:3] += _UNKNOWN_SPEED * abs(last.seconds_to(moment))
        prior = Prior(expected, sigmas * self._visible_axes, leverage=1.0)
        points = self._points_at(Motion(moment, expected, last.velocity))
        points, fit = self._deskewed_again(points, find_pose(self._registration(points, prior), self.usual), prior)
        # In a corridor every scan is the same, so the pattern of the beams alone makes the sensor seem to stand.
        if math.dist(fit.pose.translation, last.pose.translation) < _STANDING and fit.is_one_sided:
            fit = replace(fit, free=max(fit.free, 1))
        lost = self.usual is not None and (fit.is_contradicted or fit.is_blind)
        return Estimate(expected if lost else fit.pose, points, fit, lost)

    def in_all_axes(self) -> Estimate:
        last, moment = self.last, self.moment
        expected, sigmas, others = self._expectation()
        prior = Prior(expected, sigmas * self._visible_axes, _LEVERAGE)
        points = self._points_at(Motion(moment, expected, last.velocity))
        registration = self._registration(points, prior)
        if not prior.sigmas.any():
            return Estimate(expected, points, registration.measure(expected))
        if self.scan.is_height_map:
            fit = nudge_pose(registration, self.usual, self._driven < _STANDING)
        else:
            fit = find_pose(registration, self.usual, others)
            points, fit = self._deskewed_again(points, fit, prior)
        lost = fit.is_contradicted
        return Estimate(expected if lost else fit.pose, points, fit, lost)

    def in_altitude(self, settings: FusionSettings) -> Estimate:
        last, sensed = self.last, self.moment.sensed
        expected = raised(sensed, last.pose.translation[2] - last.moment.sensed.translation[2])
        sigmas = last.by_navigation(self.moment)[1]
        prior = Prior(expected, sigmas * UPRIGHT_AXES * self._visible_axes * settings.drift_correction, _LEVERAGE)
        points = self.scan.in_body(self.placed, sensed)
        registration = self._registration(points, prior)
        if prior.sigmas.any():
            fit = nudge_pose(registration, self.usual, self._driven < _STANDING)
        else:
            fit = registration.measure(expected)
        measured = (
            bool(prior.sigmas.any())
            and not (fit.is_contradicted or fit.is_blind)
            and abs(fit.pose.translation[2] - sensed.translation[2]) < settings.max_drift
            and norm(fit.pose.rotation[2] - sensed.rotation[2]) < _MAX_TILT
        )
        pose = tethered_in_altitude(fit.pose if measured else expected, sensed, self._driven, measured)
        return Estimate(pose, points, fit)

    def _expectation(self) -> tuple[Transform, Doubles, list[Transform]]:
        """By navigation, unless that leapt as no vehicle can; with its standard deviations, and where else to look."""
        last, moment = self.last, self.moment
        expected, sigmas = last.by_navigation(moment)
        coasted, coasting_sigmas = last.by_velocity(moment, has_gyro=True)
        gap = math.dist(coasted.translation, expected.translation)
        if gap < _SLIP or not 0 < last.seconds_to(moment) < _JUMP_TIME:
            return expected, sigmas, []
        # The longer step is the suspect: after a leap that was followed, it is the velocity that is wrong.
        is_longer = self._driven > math.dist(coasted.translation, last.pose.translation)
        leapt = is_longer and norm(last.velocity[:3]) > _MOVING
        if self.usual and leapt and _JUMP + coasting_sigmas[0] < gap < _FARTHEST_JUMP:
            return coasted, coasting_sigmas, [expected]
        return expected, sigmas, [coasted]

    @property
    def _driven(self) -> float:
        return math.dist(self.last.moment.sensed.translation, self.moment.sensed.translation)

    @property
    def _visible_axes(self) -> Doubles:
        """A level 2D laser sees only walls. A tilted one draws a new line each time, and so has nothing to match."""
        return LEVEL_AXES * self.scan.is_level if self.scan.planar else np.ones(6)

    def _points_at(self, motion: Motion) -> Doubles:
        return self.scan.in_body(motion.place_frame(self.placed), motion.pose)

    def _deskewed_again(self, points: Doubles, fit: Fit, prior: Prior) -> tuple[Doubles, Fit]:
        """With the velocity that this fit shows. The second scan is left as skewed as the first."""
        motion = self.last.advanced(self.moment, fit.pose)
        change = (motion.velocity - self.last.velocity) * motion.unsensed_axes(self.placed.guidance)
        sweep = self.placed.sweep
        if not (sweep and self.usual) or norm(change * ARCS) * (max(sweep) - min(sweep)) < _LEAST_SKEW:
            return points, fit
        points = self._points_at(motion)
        return points, self._registration(points, prior).solve(fit.pose, FINE)

    def _registration(self, points: Doubles, prior: Prior) -> Registration:
        return Registration(self.voxels, points.take(self.scan.sparse, axis=0), self.scan.mount, prior)
