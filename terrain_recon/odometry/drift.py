"""Takes out the filter's slow drift, where the given poses or gravity prove to drift less.

The filter follows the local map, which drifts a little as it is renewed. Given poses may be better than that (from
SLAM or RTK) or far worse (from wheels), and they seldom say which. So each axis is tested: over the last few metres,
do the two part by more than scan matching can explain? Where they do not, the given poses are kept exactly. Where
they do, the excess is their own error, and they draw the pose by the gain that a Kalman filter settles at for errors
of those two sizes. Poses that drift steadily, or have drifted far off, draw it no more.

`progress` is a step's length in metres, with turning and waiting counted in. The six axes here are ahead, left and
up, and rotations about those, in a level frame that faces the body's heading.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import Doubles, levelling, perturbed, so3_exp
from terrain_recon.geometry.transform import Transform, wrap_angle
from terrain_recon.odometry.parameters import PARAMETERS

TILT = slice(3, 5)
_LARGEST_GAP = np.repeat(PARAMETERS.largest_gap, 3)
_LEAST_DRIFT = np.repeat(PARAMETERS.least_drift, 3) ** 2
_SHORT_WAYS = 5  # in the comparison length
_MOST_COUNTED = np.repeat([PARAMETERS.loose_prior**2, np.inf], 3)  # The filter caps its position's variance there.
PARTNER_AXIS = [1, 0, 2, 4, 3, 5]  # A turn of the vehicle makes an error along one of these an error along the other.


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

    A scan enters the map with the error of its pose, and later scans inherit that error. So the pose's variance turns
    into permanent drift once each time that the map is renewed, and any growth of that variance does so at once.
    """

    counted_variances: Doubles = field(default_factory=_zeros)  # the part of the pose's that is counted as drift
    accumulating_variances: Doubles = field(default_factory=_zeros)  # that the last step added to the drift

    def updated(self, pose_variances: Doubles, repeating: Doubles, renewed: Doubles, progress: float) -> "DriftModel":
        """Take in a step, of whose `pose_variances` the next scan will repeat a part, which must count only once.

        `renewed` is the share of the map that this step has replaced, along each axis that the scan measured.
        """
        counted = np.minimum(self.counted_variances * np.exp(-renewed), 4 * pose_variances)
        growth = np.maximum(pose_variances - counted, 0.0)
        return DriftModel(np.minimum(counted + growth, _MOST_COUNTED + repeating), growth + _LEAST_DRIFT * progress)


@dataclass(frozen=True)
class PoseComparison:
    """A running test of whether the given poses and the filter part by more than the filter's own errors explain."""

    # How far the two have parted over the comparison length and over a fifth of it, in the world's axes.
    divergences: Doubles = field(default_factory=lambda: np.zeros((2, 6)))
    powers: Doubles = field(default_factory=lambda: np.zeros((2, 6)))  # fading sums of their squares
    # The same two for poses that would drift steadily, by one unit over the comparison length.
    steady_divergences: Doubles = field(default_factory=lambda: np.zeros(2))
    steady_powers: Doubles = field(default_factory=lambda: np.zeros(2))
    drift_variances: Doubles = field(default_factory=_zeros)  # of the filter's drift over the comparison length
    unchecked_variances: Doubles = field(default_factory=_zeros)  # what it may have drifted along with the given poses
    carried_variances: Doubles = field(default_factory=_zeros)  # the same over the longer `trust_memory`
    unexplained_now: Doubles = field(default_factory=_zeros)  # the squared divergence beyond the filter's gate
    unexplained: Doubles = field(default_factory=_zeros)  # its running mean: the given poses' own error variance
    metres: float = 0.0  # a fading sum of the distance over which they were compared
    information: Doubles = field(default_factory=_zeros)  # the same, with each metre over the filter's variance then

    @property
    def filter_variances(self) -> Doubles:
        """The filter's variances over the comparison length, as a harmonic mean: blind stretches prove nothing."""
        return self.metres / (self.information + 1e-12)

    @property
    def unsteadiness(self) -> Doubles:
        """Near 1 for poses that jitter and near 0 for ones that drift steadily, which shows little over a short way.

        In the first metres the two ways are alike for any poses, so their ratio is compared with a steady drift's.
        """
        long_power, short_power = self.powers + self.powers[:, PARTNER_AXIS]
        steady_long, steady_short = self.steady_powers
        excess = short_power * steady_long / (long_power * steady_short + 1e-30)
        return np.asarray(np.minimum(excess / _SHORT_WAYS, 1.0) ** 2)

    def updated(
        self,
        change: Doubles,
        axes: Doubles,
        accumulating_variances: Doubles,
        transient_variances: Doubles,
        unchecked: Doubles | float,
        progress: float,
    ) -> "PoseComparison":
        """Take in the change by which the two parted on a step, and the variances that the filter gives for it.

        Where no scan measures an axis, the filter goes with the given poses. That `unchecked` variance is common to
        both, so it explains no divergence. But their agreement then proves nothing either.
        """
        fade = math.exp(-progress / PARAMETERS.comparison_length)
        fades = np.array([fade, fade**_SHORT_WAYS])
        divergences = self.divergences * fades[:, None] + change
        settled = np.array([1, 1 / _SHORT_WAYS])
        steady_divergences = settled + (self.steady_divergences - settled) * fades
        squares = (divergences @ axes.T) ** 2
        drift_variances = fade**2 * self.drift_variances + accumulating_variances
        explained = drift_variances + 2 * transient_variances  # A transient error comes in at each end of the way.
        unexplained_now = np.maximum(squares[0] - PARAMETERS.gate**2 * explained, 0.0)
        memory = math.exp(-progress / PARAMETERS.trust_memory)
        unchecked_variances = fade**2 * self.unchecked_variances + unchecked
        weights = progress / (explained + unchecked_variances)
        information = memory * self.information + weights
        return PoseComparison(
            divergences=divergences,
            powers=memory * self.powers + progress * squares,
            steady_divergences=steady_divergences,
            steady_powers=memory * self.steady_powers + progress * steady_divergences**2,
            drift_variances=drift_variances,
            unchecked_variances=unchecked_variances,
            carried_variances=memory * self.carried_variances + unchecked,
            unexplained_now=unexplained_now,
            unexplained=self.unexplained + (unexplained_now - self.unexplained) * weights / information,
            metres=memory * self.metres + progress,
            information=information,
        )


@dataclass(frozen=True)
class PoseAgreement:
    """How well the given poses have agreed with the filter, and how far the pose has been drawn to them."""

    comparison: PoseComparison = field(default_factory=PoseComparison)
    gap: Doubles = field(default_factory=_zeros)  # from the corrected pose to the given one, in the world's axes
    gains: Doubles = field(default_factory=lambda: np.ones(6))  # the share of the gap that the last frame closed
    followed: Doubles = field(default_factory=_zeros)  # the sum of all corrections, in the world's axes

    @property
    def is_kept(self) -> NDArray[np.bool_]:
        """For each axis, whether the pose now follows the given poses more than the filter."""
        return self.gains > 0.5

    @property
    def proven_variances(self) -> Doubles:
        """The variances over the comparison length within which the given poses are known to be right."""
        return self.comparison.filter_variances + self.comparison.unexplained

    def disagreement(self, axes: NDArray[np.bool_]) -> float:
        """Return by how many metres the scene moves, where the given poses and the scans part on these axes."""
        arcs = np.repeat([1.0, PARAMETERS.comparison_length], 3)
        return math.sqrt((self.comparison.unexplained * arcs**2) @ axes)

    def correct(
        self,
        pose: Transform,
        given: Transform,
        accumulating_variances: Doubles,
        transient_variances: Doubles,
        progress: float,
        is_locked: NDArray[np.bool_],
        unchecked: Doubles | float = 0.0,
    ) -> tuple[Transform, "PoseAgreement"]:
        """Draw a pose that has followed the filter's last step towards the given one.

        The variances are the filter's: those that the step added for good, and those that do not last. An axis that
        `is_locked` takes the given pose whatever the scans say. `PoseComparison.updated` explains `unchecked`.
        """
        # 1. Test the given poses.
        axes = heading_axes(pose)
        gap = _gap(pose, given)
        change = gap - self.gap
        change[5] = wrap_angle(change[5])
        comparison = self.comparison.updated(
            change, axes, accumulating_variances, transient_variances, unchecked, progress
        )

        # 2. Close a share of the gap: how far the filter may have drifted on this step, over the given poses' error.
        remaining = axes @ gap
        drift = np.multiply(PARAMETERS.drift_margins, np.sqrt(comparison.filter_variances))
        step_drift = drift * progress / PARAMETERS.comparison_length
        gains = _gains(comparison, step_drift, remaining)

        # 3. An old gap closes no faster than the filter could have drifted, or the map would tear.
        limits = np.abs(axes @ change) + PARAMETERS.gate * step_drift
        pull = np.clip(gains * remaining, -limits, limits)
        if is_locked.any():
            # Only transient errors may be taken out then, so in the long run the given poses hold on every axis.
            pull -= (remaining - pull) * math.expm1(-progress / PARAMETERS.trust_memory)
        correction = axes.T @ np.where(is_locked, remaining, pull)
        corrected = _corrected(pose, correction)
        gains = np.where(is_locked, 1.0, gains)
        return corrected, PoseAgreement(comparison, _gap(corrected, given), gains, self.followed + correction)

    def restarted(self) -> "PoseAgreement":
        """Keep what was learnt of the given poses, for a track that begins again on them."""
        comparison = replace(
            self.comparison,
            divergences=np.zeros((2, 6)),
            steady_divergences=np.zeros(2),
            drift_variances=_zeros(),
            unchecked_variances=_zeros(),
        )
        return PoseAgreement(comparison)


def _gains(comparison: PoseComparison, step_drift: Doubles, gap: Doubles) -> Doubles:
    """Return 1 where the given poses have shown no error, and otherwise a Kalman filter's steady gain.

    That gain is lowered for poses that drift steadily, and falls to zero as the gap grows (Tukey's biweight).
    """
    variances = np.maximum(comparison.unexplained, comparison.unexplained_now)
    sigmas = np.sqrt(np.maximum(variances, variances[PARTNER_AXIS]))
    size = np.hypot(gap, gap[PARTNER_AXIS] * (1, 1, 0, 1, 1, 0))
    nearness = np.maximum(1 - (size / _LARGEST_GAP) ** 2, 0.0) ** 2
    return np.where(
        sigmas > 0, np.minimum(step_drift * nearness * comparison.unsteadiness / (sigmas + 1e-12), 1.0), 1.0
    )


def towards_gravity(up: Doubles, sigma: float, progress: float) -> Doubles:
    """Return the small rotation that makes the pose truer to gravity. `up` is the IMU's vertical, in the world.

    The lean that lies within the vertical's own uncertainty is left alone.
    """
    lean = levelling(up)
    certain = max(1 - sigma / (math.hypot(*lean) + 1e-12), 0.0)
    return lean * certain * min(progress / PARAMETERS.comparison_length, 1.0)


def _gap(pose: Transform, given: Transform) -> Doubles:
    """Return the translation from a pose to the given one, then the tilt, and then the turn that is left."""
    tilt = levelling(pose.rotation @ given.rotation[2])
    turn = given.rotation @ (so3_exp(tilt) @ pose.rotation).T
    return np.array([*(given.translation - pose.translation), *tilt[:2], math.atan2(turn[1, 0], turn[0, 0])])


def _corrected(pose: Transform, correction: Doubles) -> Transform:
    tilted = perturbed(pose, correction * (1, 1, 1, 1, 1, 0))
    return perturbed(tilted, correction * (0, 0, 0, 0, 0, 1))
