"""Takes out the filter's slow drift, where the given poses or gravity prove to drift less.

The filter follows the local map, which drifts a little as it is renewed. Given poses may be better than that (from
SLAM or RTK) or far worse (from wheels), and they seldom say which. So each axis is tested: over the last few metres,
do the two part by more than scan matching can explain? Where they do not, the given poses are kept exactly. Where
they do, the excess is their own error, and they draw the pose by the gain that a Kalman filter settles at for errors
of those two sizes. Poses that have drifted far off draw it no more.

The six axes here are ahead, left and up, and rotations about those, in a level frame that faces the body's heading.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.geometry.rotations import Doubles, levelling, perturbed, so3_exp
from terrain_recon.geometry.transform import Transform, wrap_angle
from terrain_recon.odometry.parameters import PARAMETERS

TILT = slice(3, 5)
_LARGEST_GAP = np.repeat(PARAMETERS.largest_gap, 3)
_LEAST_DRIFT = np.repeat(PARAMETERS.least_drift, 3) ** 2
_MOST_COUNTED = np.repeat([PARAMETERS.loose_prior**2, np.inf], 3)  # The filter keeps no more; see `regauged`.
_PARTNER_AXIS = [1, 0, 2, 4, 3, 5]  # A turn of the vehicle makes an error along one of these an error along the other.


def _zeros() -> Doubles:
    return np.zeros(6)


def heading_axes(pose: Transform) -> Doubles:
    """Return the (6, 6) matrix that takes a change of the pose from the world's axes to those of its heading."""
    axes = np.zeros((6, 6))
    axes[:3, :3] = axes[3:, 3:] = so3_exp(np.array([0.0, 0.0, -pose.yaw]))
    return axes


@dataclass(frozen=True)
class DriftModel:
    """Turns the filter's uncertainty against the local map into the variance that each step adds for good.

    A scan enters the map with the error of its pose, and later scans inherit that error. So the pose's variance is
    lost once each time that the map is renewed, and any growth of it is lost at once.
    """

    counted: Doubles = field(default_factory=_zeros)  # of the pose's present variance
    added: Doubles = field(default_factory=_zeros)  # by the last step

    def updated(self, variances: Doubles, renewed: Doubles, travelled: float) -> "DriftModel":
        """`renewed` is the share of the map that this step has replaced, along each axis that the scan measured."""
        counted = np.minimum(self.counted * np.exp(-renewed), 4 * variances)
        growth = np.maximum(variances - counted, 0.0)
        return DriftModel(np.minimum(counted + growth, _MOST_COUNTED), growth + _LEAST_DRIFT * travelled)


@dataclass(frozen=True)
class PoseAgreement:
    """How well the given poses have agreed with the filter."""

    gap: Doubles = field(default_factory=_zeros)  # from the corrected pose to the given one, in the world's axes
    parted: Doubles = field(default_factory=_zeros)  # the recent change of that gap, had nothing been corrected
    drift: Doubles = field(default_factory=_zeros)  # the variance of that change by the filter's drift
    excess: Doubles = field(default_factory=_zeros)  # its mean square beyond what the filter explains
    evidence: Doubles = field(default_factory=_zeros)  # metres of comparison, each over the filter's variance then
    compared: float = 0.0  # those metres
    gains: Doubles = field(default_factory=lambda: np.ones(6))  # the share of the gap that the last frame closed
    followed: Doubles = field(default_factory=_zeros)  # the sum of all corrections, in the world's axes

    @property
    def proven_variance(self) -> Doubles:
        """The variance over the comparison length within which the two are known to agree, where they do."""
        return self.compared / (self.evidence + 1e-12) + self.excess

    def disagreement(self, axes: Doubles) -> float:
        """Return by how many metres the scene moves, where the given poses and the scans part on these axes."""
        arcs = np.repeat([1.0, PARAMETERS.comparison_length], 3)
        return math.sqrt((self.excess * arcs**2) @ axes)

    def correct(
        self, pose: Transform, given: Transform, added: Doubles, noise: Doubles, travelled: float, is_locked: Doubles
    ) -> tuple[Transform, "PoseAgreement"]:
        """Draw a pose that has followed the filter's last step towards the given one.

        `added` is the variance that the step added for good, and `noise` that which does not last. An axis that
        `is_locked` takes the given pose whatever the scans say.
        """
        axes = heading_axes(pose)
        gap = _gap(pose, given)
        change = gap - self.gap
        change[5] = wrap_angle(change[5])
        fade = math.exp(-travelled / PARAMETERS.comparison_length)
        parted = fade * self.parted + change
        drift = fade**2 * self.drift + added
        explained = drift + 2 * noise
        surplus = np.maximum((axes @ parted) ** 2 - PARAMETERS.gate**2 * explained, 0.0)

        memory = math.exp(-travelled / PARAMETERS.trust_memory)
        weights = travelled / explained
        evidence = memory * self.evidence + weights
        compared = memory * self.compared + travelled
        excess = self.excess + (surplus - self.excess) * weights / evidence

        error = np.maximum(excess, surplus)
        error = np.maximum(error, error[_PARTNER_AXIS])
        rate = PARAMETERS.drift_margin * travelled / PARAMETERS.comparison_length * np.sqrt(compared / evidence)
        remaining = axes @ gap
        size = np.hypot(remaining, remaining[_PARTNER_AXIS] * (1, 1, 0, 1, 1, 0))
        nearness = np.maximum(1 - (size / _LARGEST_GAP) ** 2, 0.0) ** 2  # Tukey's biweight
        gains = np.where(error > 0, np.minimum(rate * nearness / (np.sqrt(error) + 1e-12), 1.0), 1.0)
        # An old gap closes no faster than the filter could have drifted, or the map would tear.
        most = np.abs(axes @ change) + PARAMETERS.gate * rate
        pull = np.clip(gains * remaining, -most, most)
        if is_locked.any():
            # Only passing errors may be taken out then, so in the long run the given poses hold on every axis.
            pull += (remaining - pull) * (1 - memory)
        correction = axes.T @ np.where(is_locked, remaining, pull)
        corrected = _corrected(pose, correction)
        agreement = PoseAgreement(
            gap=_gap(corrected, given),
            parted=parted,
            drift=drift,
            excess=excess,
            evidence=evidence,
            compared=compared,
            gains=np.where(is_locked, 1.0, gains),
            followed=self.followed + correction,
        )
        return corrected, agreement

    def restarted(self) -> "PoseAgreement":
        """Keep what was learnt of the given poses, for a track that begins again on them."""
        return PoseAgreement(excess=self.excess, evidence=self.evidence, compared=self.compared)


def towards_gravity(up: Doubles, sigma: float, travelled: float) -> Doubles:
    """Return the small rotation that makes the pose truer to gravity. `up` is the IMU's vertical, in the world.

    The lean that lies within the vertical's own uncertainty is left alone.
    """
    lean = levelling(up)
    certain = max(1 - sigma / (math.hypot(*lean) + 1e-12), 0.0)
    return lean * certain * min(travelled / PARAMETERS.comparison_length, 1.0)


def _gap(pose: Transform, given: Transform) -> Doubles:
    """Return the translation from a pose to the given one, then the tilt, and then the turn that is left."""
    tilt = levelling(pose.rotation @ given.rotation[2])
    turn = given.rotation @ (so3_exp(tilt) @ pose.rotation).T
    return np.array([*(given.translation - pose.translation), *tilt[:2], math.atan2(turn[1, 0], turn[0, 0])])


def _corrected(pose: Transform, correction: Doubles) -> Transform:
    tilted = perturbed(pose, correction * (1, 1, 1, 1, 1, 0))
    return perturbed(tilted, correction * (0, 0, 0, 0, 0, 1))
