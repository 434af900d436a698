"""Finds the pose that puts points on the registration map: robust Gauss-Newton, from coarse to fine."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.localization import matching
from terrain_recon.localization.turns import Doubles, moved, norm, step_between
from terrain_recon.localization.voxels import Voxels


class Stage(NamedTuple):
    finest: int  # level of voxels
    slack: float  # m by which the points may be off
    points: int
    iterations: int
    settled: float  # m; a smaller step ends the stage


WIDE = (Stage(3, 1.0, 600, 6, 0.05),)
COARSE = (Stage(2, 0.4, 800, 5, 0.04), Stage(1, 0.12, 1200, 4, 0.015))
FINE = (Stage(0, 0.0, 10_000, 6, 0.002),)

_INDEPENDENT = 0.2  # neighbouring points share the errors of their voxel and their ring
_NOISE_MARGIN = 3.0  # times what the noise of the normals alone would seem to tell
_ARM = 10.0  # m; makes turns comparable with shifts
_FEWEST_MATCHES = 20


class Prior(NamedTuple):
    pose: Transform
    sigmas: Doubles  # of a shift in x, y, z and a turn about them; zero locks that axis
    least_share: float  # of the points' weight, for the scene to fix a direction


@dataclass(frozen=True)
class Fit:
    pose: Transform
    information: Doubles  # (6, 6), from the scene alone
    free: int  # directions that it leaves open, of those that are not locked
    totals: Doubles
    distances: Doubles  # of each point from the map; NaN where it has no match

    @property
    def support(self) -> float:
        """The share of all points that lie on the map."""
        return float(self.totals[matching.AGREEING]) / max(len(self.distances), 1)

    @property
    def upright_support(self) -> float:
        return float(self.totals[matching.AGREEING_UPRIGHT]) / max(len(self.distances), 1)

    @property
    def matches(self) -> float:
        return float(self.totals[matching.MATCHED])

    @property
    def agreement(self) -> float:
        """The share of the matched points that lie on the map."""
        return float(self.totals[matching.AGREEING]) / max(self.matches, 1)

    @property
    def median_distance(self) -> float:
        middle = int(self.matches + 0.5) // 2
        return float(np.partition(self.distances, middle)[middle]) if self.matches >= _FEWEST_MATCHES else math.nan


@dataclass(frozen=True)
class Registration:
    """One frame's points, (n, 4) in the body's frame, against the map."""

    voxels: Voxels
    points: Doubles
    viewpoint: Doubles
    prior: Prior

    def solve(self, start: Transform, stages: tuple[Stage, ...]) -> Fit:
        pose, unlocked = start, self.prior.sigmas > 0
        scale = np.repeat([1, 1 / _ARM], 3) * unlocked
        for stage in stages:
            sigmas = np.hypot(self.prior.sigmas * np.repeat([1, _ARM], 3), 2 * stage.slack)
            for _ in range(stage.iterations):
                equations, totals, distances = self._match(pose, stage)
                hessian, gradient, fixed = self._trusted(equations * scale[:, None] * np.append(scale, 1), totals)
                off = step_between(self.prior.pose, pose) * np.repeat([1, _ARM], 3) * unlocked
                # A Cauchy loss: navigation that is evidently wrong must not hold the frame back.
                stiffness = 1 / (sigmas**2 + off**2 / 4 + 1e-12)
                step = np.linalg.solve(hessian + np.diag(stiffness), -gradient - stiffness * off)
                pose = moved(pose, step * scale)
                if norm(step) < stage.settled:
                    break
        arms = np.repeat([1, _ARM], 3)
        return Fit(pose, hessian * arms * arms[:, None], int(unlocked.sum()) - fixed, totals, distances)

    def _match(self, pose: Transform, stage: Stage) -> tuple[Doubles, Doubles, Doubles]:
        points = self.points[: stage.points]
        equations, totals, distances = np.zeros((6, 7)), np.zeros(matching.TOTALS), np.empty(len(points))
        matching.match(
            self.voxels, points, np.ascontiguousarray(pose.rotation), pose.translation.copy(),
            pose.rotation @ self.viewpoint, stage.finest, stage.slack, equations, totals, distances,
        )  # fmt: skip
        return equations, totals, distances

    def _trusted(self, equations: Doubles, totals: Doubles) -> tuple[Doubles, Doubles, int]:
        """Without the directions that only noise, or a small part of the scene such as one car, seems to fix."""
        if totals[matching.MATCHED] < _FEWEST_MATCHES:
            return np.zeros((6, 6)), np.zeros(6), 0
        values, directions = np.linalg.eigh(equations[:, :6])
        least = _NOISE_MARGIN * totals[matching.NORMAL_NOISE] + self.prior.least_share * totals[matching.WEIGHT]
        trust = _INDEPENDENT * np.minimum(np.maximum(values / least - 1, 0), 1) ** 2
        gradient = directions @ (trust * (equations[:, 6] @ directions))
        return directions * (trust * values) @ directions.T, gradient, int(np.count_nonzero(trust))
