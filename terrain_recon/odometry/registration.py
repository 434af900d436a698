"""Finds the pose that puts points on the registration map: robust Gauss-Newton, from coarse to fine."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.matching import (
    ARM,
    BY_ELEVATION,
    COLUMNS,
    DISTANCE,
    NORMAL_NOISE,
    POINT_VARIANCE,
    SHARE,
    VARIANCE,
    match,
)
from terrain_recon.odometry.turns import Doubles, matrix_of, moved, norm, step_between
from terrain_recon.odometry.voxels import Voxels


class Stage(NamedTuple):
    finest: int  # level of voxels
    slack: float  # m by which the points may be off
    points: int
    rounds: int  # of matching, at the most
    settled: float  # m; a round that moves the pose less is the last


WIDE = (Stage(3, 1.0, 400, 4, 0.2),)
COARSE = (Stage(2, 0.4, 500, 3, 0.15), Stage(1, 0.1, 800, 3, 0.06))
FINE = (Stage(0, 0.0, 2500, 3, 0.02),)

ARCS = np.repeat([1.0, ARM], 3)
_MEASURED = 1000  # points
_REWEIGHTINGS = 3  # on one round's matches
_OUTLIER = 2.0  # sigmas, at which a point's weight has fallen to a quarter
_AGREEMENT = 0.1  # m beyond the point's own noise
_INDEPENDENT = 0.2  # neighbouring points share the errors of their voxel and their ring
_NOISE_MARGIN = 3.0  # times what the noise of the normals alone would seem to tell
_LEAST_SHARE = 0.0003  # of the matches' weight, for the scene to fix a direction
_ELEVATION_SIGMA = 0.001  # rad
_FEWEST_MATCHES = 20
_FEWEST_JUDGED, _LEAST_JUDGED = 50, 0.05  # matches, and their share of the points
_ONE_SIDED = 0.06
_LEAST_AGREEMENT = 0.35


class Prior(NamedTuple):
    pose: Transform
    sigmas: Doubles  # of a shift in x, y, z and a turn about them; zero locks that axis
    leverage: float  # the most that one match counts toward fixing a direction; 1 is a plane that faces it


@dataclass(frozen=True)
class Fit:
    pose: Transform
    free: int  # directions that the scene leaves open, of those that are not locked
    points: int
    matches: Doubles  # as `match` gives them, with the distances that remain

    @cached_property
    def _agreeing(self) -> Doubles:
        misfit = self.matches[DISTANCE] ** 2 / (_AGREEMENT**2 + 4 * self.matches[POINT_VARIANCE])
        return self.matches[SHARE] / (1 + misfit * misfit)

    @cached_property
    def support(self) -> float:
        """The share of all points that lie on the map."""
        return float(self._agreeing.sum()) / max(self.points, 1)

    @cached_property
    def upright_support(self) -> float:
        """The share that lie on walls and poles, which is what a wrong place or heading lowers."""
        return float(self._agreeing @ (1 - self.matches[2] ** 2)) / max(self.points, 1)

    @property
    def is_blind(self) -> bool:
        return self.matches.shape[1] < _FEWEST_MATCHES

    @cached_property
    def is_contradicted(self) -> bool:
        """Whether most of the points that meet the map, or most of those that meet its walls, lie off it."""
        shares = self.matches[SHARE]
        pairs = ((self.support, shares.sum()), (self.upright_support, shares @ (1 - self.matches[2] ** 2)))
        return any(
            met > max(_FEWEST_JUDGED, _LEAST_JUDGED * self.points) and support * self.points < _LEAST_AGREEMENT * met
            for support, met in pairs
        )

    @property
    def is_one_sided(self) -> bool:
        """Whether next to all walls run the same way."""
        least, most = np.linalg.eigvalsh(self.matches[:2] @ self.matches[:2].T)
        return bool(least < _ONE_SIDED * most)

    @property
    def elevation_error(self) -> float:
        """The angle by which all beams would have to be raised, were the pose free to follow."""
        rows = self.matches[[*range(6), BY_ELEVATION, DISTANCE]]
        equations = (rows[:-1] * _weights(self.matches[VARIANCE], rows[-1])) @ rows.T
        return -float(
            np.linalg.solve(equations[:, :-1] + np.diag([1.0] * 6 + [_ELEVATION_SIGMA**-2]), equations[:, -1])[-1]
        )

    @property
    def median_distance(self) -> float:
        distances, middle = np.abs(self.matches[DISTANCE]), self.matches.shape[1] // 2
        return float(np.partition(distances, middle)[middle]) if not self.is_blind else math.nan


@dataclass(frozen=True)
class Registration:
    """One frame's points, (n, 4) in the body's frame, against the map."""

    voxels: Voxels
    points: Doubles
    mount: Doubles  # of the sensor, (3, 4)
    prior: Prior

    def with_prior(self, **changes: Any) -> "Registration":
        return Registration(self.voxels, self.points, self.mount, self.prior._replace(**changes))

    def measure(self, pose: Transform) -> Fit:
        """How well a pose fits that may not be moved."""
        points = self.points[:_MEASURED]
        return Fit(pose, 0, len(points), self._matches(points, pose, 0))

    def solve(self, start: Transform, stages: tuple[Stage, ...]) -> Fit:
        pose = start
        for stage in stages:
            points = self.points[: stage.points]
            for _ in range(stage.rounds):
                matches = self._matches(points, pose, stage.finest)
                step, fixed = self._step(pose, matches, stage)
                pose = moved(pose, step / ARCS)
                if norm(step) < stage.settled:
                    break
        free = int(np.count_nonzero(self.prior.sigmas)) - fixed
        return Fit(pose, free, len(points), matches)

    def _matches(self, points: Doubles, pose: Transform, finest: int) -> Doubles:
        matches = np.empty((COLUMNS, 2 * len(points)))
        return matches[:, : match(self.voxels, points, matrix_of(pose), self.mount, finest, matches)]

    def _step(self, pose: Transform, matches: Doubles, stage: Stage) -> tuple[Doubles, int]:
        """The step that fits these matches best, whose distances it updates; and the directions it fixes."""
        unlocked = self.prior.sigmas > 0
        off = step_between(self.prior.pose, pose) * ARCS * unlocked
        spread = (self.prior.sigmas * ARCS) ** 2 + (2 * stage.slack) ** 2 + 1e-12
        variances, distances = matches[VARIANCE] + stage.slack**2, matches[DISTANCE]
        total, trust = np.zeros(6), None
        for _ in range(_REWEIGHTINGS):
            weights = _weights(variances, distances)
            equations = (matches[:6] * weights) @ matches[: DISTANCE + 1].T
            if trust is None:
                trust, fixed = self._trust(equations[:, :6] * unlocked * unlocked[:, None], matches, weights)
            equations = trust @ equations
            hessian, gap = equations[:, :6] @ trust, off + total
            # A Cauchy loss: navigation that is evidently wrong must not hold the frame back.
            stiffness = 1 / (spread + gap * gap / 4)
            step = np.linalg.solve(hessian + np.diag(stiffness), -trust @ equations[:, 6] - stiffness * gap) * unlocked
            distances += step @ matches[:6]
            total += step
            if norm(step) < stage.settled / 4:
                break
        return total, fixed

    def _trust(self, hessian: Doubles, matches: Doubles, weights: Doubles) -> tuple[Doubles, int]:
        """Projects out the directions that only noise, or a small part of the scene such as one car, seems to fix."""
        if len(weights) < _FEWEST_MATCHES:
            return np.zeros((6, 6)), 0
        values, directions = np.linalg.eigh(hessian)
        widespread = np.minimum((directions.T @ matches[:6]) ** 2, self.prior.leverage) @ weights * (values > 1e-9)
        noise = _NOISE_MARGIN * (weights @ matches[NORMAL_NOISE]) + 1e-9
        margins = np.minimum(values / noise, widespread / (_LEAST_SHARE * weights.sum()))
        trust = math.sqrt(_INDEPENDENT) * np.minimum(np.maximum(margins - 1, 0), 1)
        return directions * trust @ directions.T, int(np.count_nonzero(trust))


def _weights(variances: Doubles, distances: Doubles) -> Doubles:
    """Geman and McClure's."""
    return variances / (variances + (distances / _OUTLIER) ** 2) ** 2
