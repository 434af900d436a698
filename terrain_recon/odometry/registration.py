"""Registers a scan to the local map by point-to-plane ICP, and says how well that fixes each direction of the pose.

Each round matches the points anew and takes Gauss-Newton steps on their residuals, with only a loose prior at the
guess. The robust kernel narrows from round to round (graduated non-convexity). The result is a `PoseMeasurement` for
`kalman.update_with_pose`, so the filter's own covariance comes in only afterwards.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import Doubles, matrix_of, norm, perturbed, pose_difference
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.downsampling import shares_of_voxels
from terrain_recon.odometry.local_map import LocalMap, scratch_rows
from terrain_recon.odometry.matching import (
    BY_ELEVATION,
    IS_FOLIAGE,
    MATCH_ROWS,
    NORMAL_VARIANCE,
    NORMAL_Z,
    OFFSET,
    RESIDUAL,
    SHARE,
    VARIANCE,
    match_points,
    significant_derivatives,
)
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.scan import SampledScan

ALL_AXES = np.ones(6)
LEVEL_AXES = np.array([1.0, 1, 0, 0, 0, 1])
_LARGEST_SLACK = 1.6  # m; half of what the local map can search


@dataclass(frozen=True)
class PoseMeasurement:
    """A Gaussian measurement of the body's pose, in information form, so that it can say nothing along a direction.

    The cost of the pose `perturbed(pose, x)` is `x @ information @ x / 2 + gradient @ x`.
    """

    pose: Transform
    information: Doubles  # (6, 6)
    gradient: Doubles  # (6,)

    def with_noise(self, covariance: Doubles) -> "PoseMeasurement":
        """Return the measurement with this covariance added to its own."""
        shrink = np.linalg.inv(np.eye(6) + self.information @ covariance)
        return PoseMeasurement(self.pose, shrink @ self.information, shrink @ self.gradient)


@dataclass(frozen=True)
class ScanFit:
    """The result of a registration."""

    pose: Transform
    matches: Doubles  # as `match_points` gives them, with the residuals at `pose`
    derivatives: Doubles  # (6, matches); those of the residuals by the pose, less what may be noise
    total_share: float  # the sum of the shares of those that were tried
    arm: float  # m; the points' typical distance from the body
    unsettled: Doubles  # the last step of a registration that did not converge, and otherwise zeros

    @cached_property
    def weights(self) -> Doubles:
        return _robust_weights(self.matches, self.matches[VARIANCE])

    @cached_property
    def _inliers(self) -> Doubles:
        """Near a match's share if it lies on the map, and near 0 if it does not."""
        misfit = self.matches[RESIDUAL] ** 2 / (PARAMETERS.inlier_distance**2 + 2 * self.matches[VARIANCE])
        return self.matches[SHARE] / (1 + misfit * misfit)

    @cached_property
    def _steepness(self) -> Doubles:
        return 1 - self.matches[NORMAL_Z] ** 2

    @cached_property
    def inlier_shares(self) -> Doubles:
        """The share of all points that lie on the map, and the share that lie on its walls and poles.

        A wrong place or heading lowers only the second. Foliage does not count.
        """
        return self._sums(self._inliers * (1 - self.matches[IS_FOLIAGE])) / max(self.total_share, 1)

    @property
    def scores(self) -> Doubles:
        """The same as `inlier_shares`, but with foliage. These compare two fits of one registration."""
        return self._sums(self._inliers) / max(self.total_share, 1)

    def _sums(self, values: Doubles) -> Doubles:
        """Return the sum of a value over all matches, and over those on steep surfaces."""
        return np.array([values.sum(), values @ self._steepness])

    @cached_property
    def ground_normal(self) -> Doubles:
        """The mean upward normal of the matched surfaces that slope by less than 45°, or else the vertical."""
        normals = self.matches[:3]
        total = normals @ (self._inliers * np.sign(normals[2]) * (self._steepness < 0.5)) + (0.0, 0.0, 1e-9)
        return np.asarray(total / norm(total))

    @property
    def has_overlap(self) -> bool:
        return self.matches.shape[1] >= PARAMETERS.fewest_matches

    @cached_property
    def is_contradicted(self) -> bool:
        """Whether most of the points that meet the map, or most of those that meet its walls, lie off it."""
        met = self._sums(self.matches[SHARE] * (1 - self.matches[IS_FOLIAGE]))
        are_many = met > max(PARAMETERS.fewest_matches, 0.05 * self.total_share)
        return bool((are_many & (self.inlier_shares * self.total_share < PARAMETERS.least_inlier_ratio * met)).any())

    @cached_property
    def median_distance(self) -> float:
        """The median distance of the points from the map's planes and poles."""
        distances = np.abs(self.matches[RESIDUAL, self.matches[IS_FOLIAGE] == 0])
        if len(distances) < PARAMETERS.fewest_matches:
            return math.nan
        middle = len(distances) // 2
        return float(np.partition(distances, middle)[middle])

    @cached_property
    def measurement(self) -> PoseMeasurement:
        """What the scan alone says of the pose.

        The errors of the matches do not all average out: the map, the calibration and the deskewing are common to
        them. So however many there are, the pose is known no better than a share of their residuals.
        """
        if not self.has_overlap:
            return PoseMeasurement(self.pose, np.zeros((6, 6)), np.zeros(6))
        weighted = self.derivatives * self.weights
        independent = PoseMeasurement(self.pose, weighted @ self.derivatives.T, weighted @ self.matches[RESIDUAL])
        return independent.with_noise(np.diag(self.systematic_variances + self.unsettled**2))

    @cached_property
    def systematic_variances(self) -> Doubles:
        """The variances of the pose's error that all matches have in common, and that the next scan will repeat."""
        leverage = self.derivatives**2 * self.weights
        residuals = leverage @ self.matches[RESIDUAL] ** 2 / (leverage.sum(axis=1) + 1e-30)
        squares = PARAMETERS.systematic_share**2 * np.maximum(residuals, PARAMETERS.surface.roughness**2)
        return np.asarray(squares / _arcs(self.arm) ** 2)

    @cached_property
    def covariance(self) -> Doubles:
        """The measurement's covariance. Along a direction that the scan leaves open, it is a square metre."""
        return np.asarray(np.linalg.inv(self.measurement.information + np.eye(6)), float)

    def votes_against(self, change: Doubles) -> float:
        """Count the matches that fit this pose, and that would plainly not fit after the change."""
        shifts = np.abs(change @ self.derivatives)
        tolerances = PARAMETERS.kernel_width * np.sqrt(self.matches[VARIANCE])
        fits = np.abs(self.matches[RESIDUAL]) < np.minimum(tolerances, shifts / 2)
        return float(self.matches[SHARE] @ (fits & (shifts > tolerances)))

    def rests_on_one_object(self, motion: Doubles) -> bool:
        """Tell whether all that shows this change of position could lie on one vehicle, or within one cabin."""
        support = self._support(motion)
        return _holds_nearly_all(self._main_object(support)[1], support)

    def rests_on_one_passer_by(self, motion: Doubles) -> bool:
        """Tell whether, but for a few strays, only one object to one side of the sensor shows this change of position.

        Walls that stand all around the sensor, as in a small room, are not such an object.
        """
        support = self._support(motion)
        centre, is_inside = self._main_object(support)
        is_alone = support @ ~is_inside < max(0.1 * support.sum(), PARAMETERS.stray_planes)
        squares_from_centre = ((self.matches[OFFSET : OFFSET + 2] - centre[:2, None]) ** 2).sum(axis=0)
        surrounds_sensor = (support * is_inside) @ (squares_from_centre - norm(centre[:2]) ** 2) > 0
        return bool(is_alone and not surrounds_sensor)

    def _main_object(self, support: Doubles) -> tuple[Doubles, NDArray[np.bool_]]:
        """Find where the support is densest by mean shift. Return that centre, and which matches lie around it."""
        offsets = self.matches[OFFSET:]
        is_inside = support > 0
        for _ in range(2):
            centre = offsets @ (support * is_inside) / (support @ is_inside + 1e-12)
            is_inside = ((offsets - centre[:, None]) ** 2).sum(axis=0) < PARAMETERS.object_radius**2
        return centre, is_inside

    def rests_on_own_lane(self, motion: Doubles) -> bool:
        """Tell whether all that shows this change of position lies straight ahead or behind, as a convoy does."""
        offsets = self.matches[OFFSET:]
        squares = (offsets**2).sum(axis=0) - (motion[:3] @ offsets / norm(motion)) ** 2
        return _holds_nearly_all(squares < PARAMETERS.object_radius**2, self._support(motion))

    def _support(self, motion: Doubles) -> Doubles:
        """Return how much each match counts as a plane that faces this way."""
        return self._inliers * (motion @ self.derivatives / norm(motion)) ** 2

    @property
    def elevation_error(self) -> float:
        """The angle by which all beams would have to be raised to fit best, were the pose free to follow."""
        rows = self.matches[[*range(6), BY_ELEVATION, RESIDUAL]]
        equations = (rows[:-1] * self.weights) @ rows.T
        prior = np.diag([1.0] * 6 + [PARAMETERS.surface.beam_sigma**-2])
        return -float(np.linalg.solve(equations[:, :-1] + prior, equations[:, -1])[-1])


class Registration:
    """One scan's points, as rows of x, y, z and variance in the body's frame, against the local map."""

    def __init__(
        self,
        local_map: LocalMap,
        scan: SampledScan,
        points: Doubles,
        axes: Doubles = ALL_AXES,
        uses_foliage: bool = False,
    ) -> None:
        """`axes` has a 1 for each of x, y, z, roll, pitch and yaw that the scan may change, and a 0 for the others."""
        self._axes = axes * LEVEL_AXES if scan.is_2d else axes
        self._map = local_map
        self._uses_foliage = uses_foliage
        self._scan = scan
        fine = points.take(scan.fine, axis=0)
        ranges = np.sqrt(np.einsum("ij,ij->i", fine[:, :3], fine[:, :3]))
        self.arm = max(float(ranges.mean()), 1.0) if len(fine) else 1.0
        self._arcs = _arcs(self.arm)
        self._points = self._with_shares(fine)
        self._coarse_points = self._with_shares(points.take(scan.coarse, axis=0))

    def size_of(self, change: Doubles) -> float:
        """Return how far a change of the pose moves a typical point, in metres."""
        return norm(change * self._arcs)

    def needs_foliage(self, fit: ScanFit) -> bool:
        """Tell whether planes and poles leave the position open, in a scene that has more foliage than walls.

        Foliage is the last resort. It fits nearly anywhere, so it would hide a wrong pose. And where walls meet the
        ground, the points have no shape either, and would seem to fix the pose along a corridor.
        """
        if fit.covariance.diagonal()[:2].sum() < PARAMETERS.loose_prior**2 or not self._scan.is_lidar:
            return False
        matches = self._match(self._coarse_points, fit.pose, (0.0, 0.0), with_foliage=True)
        on_foliage = matches[SHARE] @ matches[IS_FOLIAGE] / 3  # Each such point has three residuals.
        on_walls = matches[SHARE] @ ((1 - matches[NORMAL_Z] ** 2) * (1 - matches[IS_FOLIAGE]))
        return bool(on_foliage > on_walls)

    def measure(self, pose: Transform) -> ScanFit:
        """Return how the points fit at a pose, without moving it."""
        matches = self._match(self._points, pose, (0.0, 0.0))
        return self._fit(pose, matches, np.zeros(6))

    def refine(self, fit: ScanFit) -> ScanFit:
        """Register points that differ only a little from those of an earlier fit."""
        return self.solve(fit.pose, (0.0, 0.0))

    def solve(self, guess: Transform, slack: tuple[float, float]) -> ScanFit:
        """Find the pose near a guess that may be off by about `slack`, in metres and radians.

        The guess decides only the directions that the scan leaves open.
        """
        pose = guess
        spread = np.repeat(slack, 3) + PARAMETERS.loose_prior / self._arcs
        stiffness = np.diag(spread**-2)
        translation = min(slack[0], _LARGEST_SLACK)
        rotation = min(slack[1], _LARGEST_SLACK / self.arm)
        for rounds_left in reversed(range(PARAMETERS.rounds)):
            if translation + rotation * self.arm < PARAMETERS.inlier_distance or not rounds_left:
                translation = 0.0
                rotation = 0.0
            is_fine = translation == 0 and rotation == 0
            points = self._points if is_fine else self._coarse_points
            matches = self._match(points, pose, (translation, rotation))
            variances = matches[VARIANCE] + translation**2 + rotation**2 * (matches[OFFSET:] ** 2).sum(axis=0)
            derivatives = self._significant(matches, variances)
            step = self._step(matches, derivatives, variances, stiffness, pose_difference(guess, pose))
            pose = perturbed(pose, step)
            if is_fine and self.size_of(step) < PARAMETERS.last_round:
                return self._fit(pose, matches, np.zeros(6))
            # What is left of the error is no more than this round's step, but the kernel must not narrow too fast.
            translation = min(max(translation / 4, norm(step[:3]) / 2), translation)
            rotation = min(max(rotation / 4, norm(step[3:]) / 2), rotation)
        return self._fit(pose, matches, step)

    def _fit(self, pose: Transform, matches: Doubles, unsettled: Doubles) -> ScanFit:
        derivatives = self._significant(matches, matches[VARIANCE], PARAMETERS.stray_planes)
        return ScanFit(pose, matches, derivatives, float(self._points[:, 4].sum()), self.arm, unsettled)

    def _with_shares(self, points: Doubles) -> Doubles:
        """Add a column, so that a surface counts by its area. A passer-by has many points, but is only one thing."""
        return np.column_stack([points, shares_of_voxels(points, PARAMETERS.correlation_angle * self.arm)])

    def _match(
        self, points: Doubles, pose: Transform, slack: tuple[float, float], with_foliage: bool = False
    ) -> Doubles:
        scan = self._scan
        matches = np.empty((MATCH_ROWS, 3 * len(points)))
        how = PARAMETERS.surface
        count = match_points(
            self._map.grid, points, matrix_of(pose), scan.mount, slack, scan.is_2d, how, scratch_rows(), matches
        )
        matches = matches[:, :count]
        return (
            matches.copy() if self._uses_foliage or with_foliage else matches.compress(matches[IS_FOLIAGE] == 0, axis=1)
        )

    def _significant(self, matches: Doubles, variances: Doubles, strays: float = 0.0) -> Doubles:
        """Return the residuals' derivatives by the pose, less the parts that noisy normals alone may cause.

        A few points on two sides of a corner can lie in one plane by chance. So a direction counts only as far as more
        planes face it than so many `strays`.
        """
        if matches.shape[1] < PARAMETERS.fewest_matches:
            return np.zeros((6, matches.shape[1]))
        weights = _robust_weights(matches, variances)
        scaled = matches[:6] * (self._axes / self._arcs)[:, None]
        directions = np.linalg.eigh((scaled * weights) @ scaled.T)[1]
        normal_sigmas = np.sqrt(matches[NORMAL_VARIANCE] + PARAMETERS.least_normal_sigma**2)
        least_cosines = PARAMETERS.normal_significance * normal_sigmas
        along = np.empty_like(scaled)
        support = np.empty(6)
        changes = np.ascontiguousarray(directions / self._arcs[:, None])
        counts = weights * variances / np.sqrt(matches[SHARE])  # A plane that many points fit is seldom a stray.
        significant_derivatives(matches, changes, least_cosines, counts, along, support)
        if strays:
            along *= np.sqrt(np.clip(support / strays - 1, 0.0, 1.0))[:, None]
        return (directions * (self._axes * self._arcs)[:, None]) @ along

    def _step(
        self, matches: Doubles, derivatives: Doubles, variances: Doubles, stiffness: Doubles, from_guess: Doubles
    ) -> Doubles:
        """Solve for these matches by iteratively reweighted least squares, and update their residuals."""
        residuals = matches[RESIDUAL]
        total = np.zeros(6)
        for _ in range(PARAMETERS.reweightings):
            weighted = derivatives * _robust_weights(matches, variances)
            gradient = weighted @ residuals + stiffness @ (from_guess + total)
            step = -np.linalg.solve(weighted @ derivatives.T + stiffness, gradient)
            residuals += step @ matches[:6]
            total += step
            if self.size_of(step) < PARAMETERS.converged / 10:
                break
        return total


def _holds_nearly_all(is_inside: NDArray[np.bool_], support: Doubles) -> bool:
    total = support.sum()
    return bool(support @ ~is_inside < min(max(0.1 * total, PARAMETERS.stray_planes), total / 2))


def _arcs(arm: float) -> Doubles:
    """Return the factors that turn a change of the pose into the metres that a point at this distance moves."""
    return np.array([1.0, 1.0, 1.0, arm, arm, arm])


def _robust_weights(matches: Doubles, variances: Doubles) -> Doubles:
    """Return the inverse variances under the Geman-McClure kernel."""
    return matches[SHARE] * variances / (variances + (matches[RESIDUAL] / PARAMETERS.kernel_width) ** 2) ** 2
