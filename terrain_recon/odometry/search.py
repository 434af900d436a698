"""Chooses where registration starts, and which of its results to believe."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.registration import ARCS, COARSE, FINE, WIDE, Fit, Registration
from terrain_recon.odometry.turns import moved, norm, step_between

LEVEL_AXES, UPRIGHT_AXES = np.array([1.0, 1, 0, 0, 0, 1]), np.array([0.0, 0, 1, 1, 1, 0])

_SURPRISE = 3.0  # sigmas from the prior
_OVERRULING, _CLEARLY_BETTER = 0.04, 0.02  # of the points, to overrule navigation, and a mere guess
_CAUTION = 0.15  # of the usual leverage; it leaves out what a lorry alone would tell
_POOR, _AS_USUAL = 0.7, 0.9  # of the usual support
_CLOSE_GUESS = 0.05  # m; from so near, one round at the finest level finds the pose
_GLANCE = (FINE[0]._replace(rounds=1),)
_FADING = 0.2
_ELEVATION_GAIN, _MOST_ELEVATION = 0.5, math.radians(0.4)  # for each metre
_SHIFT_SPACING, _TURN_SPACING = 1.5, math.radians(12)  # between starts
_MOST_STARTS = 24


class Usual(NamedTuple):
    """What one sensor's last frames were like."""

    support: float
    upright_support: float
    # A lidar whose beams all point a little low sees level ground as a cone, which bends the drive into a bowl.
    elevation: float = 0.0

    def updated(self, fit: Fit, lidar_travel: float) -> "Usual":
        elevation = self.elevation
        if lidar_travel:
            elevation += fit.elevation_error * min(lidar_travel, 1.0) * _ELEVATION_GAIN
        return Usual(
            self.support + _FADING * (fit.support - self.support),
            self.upright_support + _FADING * (fit.upright_support - self.upright_support),
            min(max(elevation, -_MOST_ELEVATION), _MOST_ELEVATION),
        )


def find_pose(registration: Registration, usual: Usual | None, others: Sequence[Transform] = ()) -> Fit:
    """`others` are more places to start from."""
    prior = registration.prior
    if usual and not others and prior.sigmas[0] < _CLOSE_GUESS:
        best = registration.solve(prior.pose, _GLANCE)
        is_as_usual = (
            best.support > _AS_USUAL * usual.support and best.upright_support > _AS_USUAL * usual.upright_support
        )
        if is_as_usual and norm(step_between(prior.pose, best.pose) * ARCS) < _CLOSE_GUESS:
            return best
    best = registration.solve(prior.pose, COARSE + FINE)
    if _surprise(registration, best) > _SURPRISE:
        cautious = registration.with_prior(leverage=_CAUTION * prior.leverage)
        best = max(best, cautious.solve(prior.pose, FINE), key=lambda fit: _merit(registration, fit))
    starts = list(others)
    if usual is None or best.support < _POOR * usual.support or best.upright_support < _POOR * usual.upright_support:
        starts += _starts_around(registration)
    if starts:
        rough = max((registration.solve(start, WIDE + COARSE) for start in starts), key=lambda fit: fit.support)
        found = registration.solve(rough.pose, FINE)
        margin = _OVERRULING if prior.leverage < 1 else _CLEARLY_BETTER
        best = found if found.support > best.support + margin else best
    return best


def nudge_pose(registration: Registration, usual: Usual | None, standing: bool) -> Fit:
    """For frames that may be faulty, and so must not be slid to wherever they fit.

    A pose that stood still cannot have drifted, so then a large gap is a change in the world.
    """
    prior = registration.prior
    fit = registration.solve(prior.pose, FINE if standing else COARSE[1:] + FINE)
    upright = registration.with_prior(sigmas=prior.sigmas * UPRIGHT_AXES)
    if _surprise(registration, fit) > _SURPRISE:
        fit = upright.solve(prior.pose, FINE if standing else COARSE[1:] + FINE)
    if usual and not standing and fit.support < _POOR * usual.support:
        found = upright.solve(prior.pose, WIDE + COARSE + FINE)
        fit = found if found.support > _POOR * usual.support else fit
    return fit


def _surprise(registration: Registration, fit: Fit) -> float:
    """Along the ground, where traffic and faulty frames pull."""
    prior = registration.prior
    return norm(step_between(prior.pose, fit.pose) / (prior.sigmas + 1e-9) * (prior.sigmas * LEVEL_AXES > 0))


def _merit(registration: Registration, fit: Fit) -> float:
    return fit.support - _OVERRULING * min(_surprise(registration, fit) / _SURPRISE, 1.0) ** 2


def _starts_around(registration: Registration) -> Iterator[Transform]:
    """Ahead, behind and turned, as far as the prior's uncertainty reaches."""
    pose, sigmas = registration.prior.pose, registration.prior.sigmas
    shifts, turns = (
        np.arange(-(count := min(round(2 * sigma / spacing), most)), count + 1) * spacing
        for sigma, spacing, most in ((sigmas[0], _SHIFT_SPACING, 3), (sigmas[5], _TURN_SPACING, 5))
    )
    steps = [np.array([*pose.rotation[:, 0] * shift, 0, 0, turn]) for shift in shifts for turn in turns]
    steps.sort(key=lambda step: norm(step / (sigmas + 1e-9)))
    return (moved(pose, step) for step in steps[:_MOST_STARTS])
