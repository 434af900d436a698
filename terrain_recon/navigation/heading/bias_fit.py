"""Fits the heading bias to chords of the path, robustly."""

import itertools
import math
from statistics import median
from typing import NamedTuple

LEVER_PRIOR = (0.0, 1.0)  # m: how far the measured point may lie ahead of the axle, as mean and deviation
_GENTLE_CURVE = 0.05  # 1/m; tyres slip in tighter ones, so they count for less
_MIN_SIGMA = math.radians(0.15)  # of a chord's angle
_SIGNIFICANT = 2.0  # standard deviations
_MAD_TO_SIGMA = 1.4826  # the standard deviation of a Gaussian, over its median absolute deviation


class Chord(NamedTuple):
    """A few metres of the path, taken as a straight line."""

    length: float  # m
    angle: float  # the sensed heading less the course over ground
    curvature: float  # the change of heading for each metre, with the opposite sign in reverse
    heading: float  # as sensed at its middle, unwrapped


class BiasFit(NamedTuple):
    """The heading bias that some chords show, in radians, and how far it can be trusted."""

    bias: float
    error: float  # its standard deviation, from the scatter
    lever_error: float  # the further error from a lever arm that these chords cannot tell from a bias
    lever: tuple[float, float]  # the lever arm's mean and standard deviation, in m
    curvature: float  # the chords' mean
    distance: float  # m that the chords cover
    steady: bool  # whether the early, middle and late chords agree


def fit_bias(chords: list[Chord], lever_prior: tuple[float, float] = LEVER_PRIOR) -> BiasFit:
    """Fit angle = bias - lever * curvature by weighted least squares, with a Gaussian prior on the lever arm.

    The lever arm is there because a point ahead of the axle swings into each turn. Outliers are dropped by their
    distance from the median, in units of the median absolute deviation (Hampel's rule).
    """
    lever = lever_prior[0]
    for _ in range(2):
        angles = [chord.angle + lever * chord.curvature for chord in chords]
        centre = median(angles)
        scatter = max(_MAD_TO_SIGMA * median(abs(angle - centre) for angle in angles), _MIN_SIGMA)
        kept = [chord for chord, angle in zip(chords, angles, strict=True) if abs(angle - centre) <= 3.5 * scatter]
        weights = [chord.length / (1 + (chord.curvature / _GENTLE_CURVE) ** 2) for chord in kept]
        total = sum(weights)
        angle = sum(w * chord.angle for w, chord in zip(weights, kept, strict=True)) / total
        curvature = sum(w * chord.curvature for w, chord in zip(weights, kept, strict=True)) / total
        information = sum((chord.curvature - curvature) ** 2 for chord in kept) / scatter**2
        slope = sum((chord.curvature - curvature) * (angle - chord.angle) for chord in kept) / scatter**2
        precision = information + lever_prior[1] ** -2
        # Most poses are the axle's, so a lever arm that noise could explain is mostly left out.
        innovation = slope - lever_prior[0] * information
        significance = (innovation**2 / max(information, 1e-12)) ** 2
        lever = lever_prior[0] + innovation / precision * significance / (significance + _SIGNIFICANT**4)
    return BiasFit(
        bias=angle + lever * curvature,
        error=scatter / math.sqrt(max(len(kept) - 1, 0.5)),
        lever_error=abs(curvature) / math.sqrt(precision),
        lever=(lever, 1 / math.sqrt(precision)),
        curvature=curvature,
        distance=sum(chord.length for chord in chords),
        steady=_is_steady(angles),
    )


def _is_steady(angles: list[float]) -> bool:
    """Return whether the three thirds of the angles have the same median, within their noise."""
    if len(angles) < 3:
        return False
    steps = [after - before for before, after in itertools.pairwise(angles)]
    trend = median(steps)
    noise = _MAD_TO_SIGMA * median(abs(step - trend) for step in steps) / math.sqrt(2)
    third = max(len(angles) // 3, 1)
    parts = [median(part) for part in (angles[:third], angles[third:-third], angles[-third:])]
    allowed = math.radians(1) + 0.05 * abs(parts[1]) + 4 * noise / math.sqrt(third)
    return max(parts) - min(parts) < allowed


def newest(chords: list[Chord], distance: float, least: int = 5) -> list[Chord]:
    """Return the latest chords that together cover `distance`, and no fewer than `least`."""
    covered = 0.0
    for count, chord in enumerate(reversed(chords), 1):
        covered += chord.length
        if covered >= distance and count >= least:
            return chords[-count:]
    return chords
