"""Chooses where registration starts, and which of its results to believe."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.localization.registration import COARSE, FINE, WIDE, Fit, Registration
from terrain_recon.localization.turns import moved, norm, step_between

_SURPRISE = 3.0  # sigmas from the prior
_CLEARLY_BETTER = 0.02  # of the points, which it takes to overrule the prior
_POOR = 0.7  # of the usual support
_SHIFT_SPACING, _TURN_SPACING = 1.5, math.radians(12)  # between starts
_MOST_STARTS = 24


def find_pose(registration: Registration, others: Sequence[Transform], usual: float | None, wide: bool) -> Fit:
    """`others` are more places to start from, and `usual` the support of upright things in the last frames."""
    prior = registration.prior
    best = registration.solve(prior.pose, COARSE + FINE)
    if _surprise(registration, best.pose) > _SURPRISE:
        cautious = dataclasses.replace(registration, prior=prior._replace(leverage=prior.leverage / 6))
        best = max(best, cautious.solve(prior.pose, FINE), key=lambda fit: _merit(registration, fit))
    starts = list(others)
    if wide and (usual is None or best.upright_support < _POOR * usual):
        starts += _starts_around(registration)
    if starts:
        rough = max((registration.solve(start, WIDE + COARSE) for start in starts), key=lambda fit: fit.support)
        found = registration.solve(rough.pose, FINE)
        best = found if found.support > best.support + _CLEARLY_BETTER else best
    return best


def _surprise(registration: Registration, pose: Transform) -> float:
    prior = registration.prior
    return norm(step_between(prior.pose, pose) / (prior.sigmas + 1e-9) * (prior.sigmas > 0))


def _merit(registration: Registration, fit: Fit) -> float:
    return fit.support - _CLEARLY_BETTER * min(_surprise(registration, fit.pose) / _SURPRISE, 1.0) ** 2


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
