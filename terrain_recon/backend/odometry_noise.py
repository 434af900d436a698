"""The noise model of odometry: how uncertain the between factor from one keyframe to the next is."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from terrain_recon.backend.arrays import Doubles
from terrain_recon.odometry.estimate import OdometryEstimate

# Sigmas are in metres along x, y and z, and in radians about them.
_SIGMAS_AN_UNSEEN_METRE = np.array([0.03, 0.03, 0.01, *np.radians([0.01, 0.01, 0.1])])
_LEAST_SIGMAS = np.array([0.01, 0.01, 0.01, *np.radians([0.02, 0.02, 0.02])])
_RESTART_AS_UNSEEN_M = 20.0  # Restarting a lost track counts as this much driving with no frames.
_CORRELATION = 2.0  # Odometry's errors lean the same way for long, so they add up to more than independent ones would.
_DRIFT_LENGTH_A_SIGMA = np.array([100.0, 100.0, 0.0, 0.0, 0.0, 3000.0])  # m of `DriftBound`'s driving


@dataclass
class Travel:
    """The way since the present keyframe began, from which its between factor gets its uncertainty."""

    distance: float = 0.0  # m
    unseen: float = 0.0  # The metres of it for which odometry had no frames.
    variances: Doubles = field(default_factory=lambda: np.zeros(6))  # that odometry gave for the rest

    def add_frame(self, estimate: OdometryEstimate, distance: float) -> None:
        """Take in each frame's estimate, with the metres that it adds to the way, which may be zero."""
        self.distance += distance
        self.variances = self.variances + estimate.step_covariance.diagonal()
        if estimate.lost and estimate.restarted:
            self.unseen += _RESTART_AS_UNSEEN_M

    def add_gap(self, distance: float) -> None:
        """Take in a stretch whose frames are missing."""
        self.distance += distance
        self.unseen += distance

    def sigmas(self) -> Doubles:
        """Return the between factor's standard deviations: metres along x, y and z, and radians about them."""
        return np.sqrt(self.variances_of_way() + _LEAST_SIGMAS**2)

    def variances_of_way(self) -> Doubles:
        """Return the variances that this way adds to a pose, along and about x, y and z."""
        return _CORRELATION**2 * self.variances + (self.unseen * _SIGMAS_AN_UNSEEN_METRE) ** 2

    def drift_length(self) -> float:
        """Return the metres of poor odometry over which `DriftBound` grows as it should on this way.

        Poses that scans have borne out count for a fraction of their distance, so a look-alike place cannot move them.
        """
        return float((self.sigmas() * _DRIFT_LENGTH_A_SIGMA).max())


class DriftBound(NamedTuple):
    """The most that a pose can be off by. Place recognition accepts no match beyond it."""

    horizontal: Doubles  # m
    vertical: Doubles  # m
    yaw: Doubles  # rad

    @staticmethod
    def after(drift_lengths: Doubles) -> "DriftBound":
        """Return the bounds after these metres of poor odometry: about 5 m after 100 m, and 80 m after 1 km."""
        share = np.minimum(0.03 + 5e-5 * drift_lengths, 0.15)
        horizontal = 1.5 + drift_lengths * share
        return DriftBound(horizontal, 0.3 + horizontal / 4, (5 + 0.04 * drift_lengths) * (math.pi / 180))
