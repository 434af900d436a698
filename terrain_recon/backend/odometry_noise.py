"""The noise model of odometry: how uncertain the between factor from one keyframe to the next is."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terrain_recon.backend.arrays import Doubles
from terrain_recon.odometry.estimate import OdometryEstimate

# Standard deviations in metres along x, y and z, and in radians about them.
_SIGMAS_A_KEYFRAME = np.array([0.03, 0.03, 0.03, *np.radians([0.05, 0.05, 0.1])])
_SIGMAS_AN_UNMATCHED_METRE = np.array([0.03, 0.03, 0.01, *np.radians([0.01, 0.01, 0.1])])
_UNMATCHED_DRIFT_RATIO = 4.0  # Without scan matching, odometry drifts this many times as fast.
_RESTART_AS_UNMATCHED_M = 20.0  # Restarting a lost track counts as this much unmatched driving.


@dataclass
class Travel:
    """The way since the present keyframe began, from which its between factor gets its uncertainty."""

    distance: float = 0.0  # m
    unmatched: float = 0.0  # The metres of it on which the scans left some direction unconstrained.

    def add_frame(self, estimate: OdometryEstimate, distance: float) -> None:
        """Take in each frame's estimate, with the metres that it adds to the way, which may be zero."""
        self.distance += distance
        if estimate.lost or estimate.degenerate_directions:
            self.unmatched += distance
        if estimate.lost and estimate.restarted:
            self.unmatched += _RESTART_AS_UNMATCHED_M

    def add_gap(self, distance: float) -> None:
        """Take in a stretch whose frames are missing."""
        self.distance += distance
        self.unmatched += distance

    def sigmas(self) -> Doubles:
        """Return the between factor's standard deviations: metres along x, y and z, and radians about them."""
        return np.hypot(_SIGMAS_A_KEYFRAME, self.unmatched * _SIGMAS_AN_UNMATCHED_METRE)

    def drift_length(self) -> float:
        """Return the metres of ordinary driving over which odometry would drift as much as on this way."""
        return self.distance + (_UNMATCHED_DRIFT_RATIO - 1) * self.unmatched


class DriftBound(NamedTuple):
    """The most that a pose can be off by. Place recognition accepts no match beyond it."""

    horizontal: Doubles  # m
    vertical: Doubles  # m
    yaw: Doubles  # rad

    @staticmethod
    def after(drift_lengths: Doubles) -> "DriftBound":
        """Return the bounds after these metres of driving: about 5 m after 100 m, and 80 m after 1 km."""
        share = np.minimum(0.03 + 5e-5 * drift_lengths, 0.15)
        horizontal = 1.5 + drift_lengths * share
        return DriftBound(horizontal, 0.3 + horizontal / 4, (5 + 0.04 * drift_lengths) * (math.pi / 180))
