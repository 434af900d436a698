"""A smooth path in space that is parametrised by arc length, and the frame that moves along it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from terrain_recon.geometry.bezier import Floats, bernstein, bernstein_slope, curves_along, curves_through
from terrain_recon.geometry.rotations import UP

_SAMPLES_PER_CURVE = 64
_STEEPEST = math.radians(80)
_FASTEST_TURN = math.radians(30)  # per metre
_SAME_PLACE = 1e-6  # m
_LONGEST_SHUNT = 25.0  # m, back and forth together


class BezierPath:
    """A path of cubic Bézier curves that are joined end to end."""

    def __init__(self, curves: Floats) -> None:
        self.curves = curves
        self._parameters = np.linspace(0, len(curves), len(curves) * _SAMPLES_PER_CURVE + 1)
        self._distances = _arc_lengths(self._evaluate(self._parameters))
        self.length = float(self._distances[-1])
        tangents = self._evaluate(self._parameters, slope=True)
        level = np.hypot(tangents[:, 0], tangents[:, 1])
        pitch = np.clip(np.arctan2(tangents[:, 2], level), -_STEEPEST, _STEEPEST)
        self._heading = self._rate_limited(self._headings(tangents, level))
        self._pitch = self._rate_limited(pitch)

    @staticmethod
    def through(waypoints: ArrayLike) -> "BezierPath":
        """Make a path that passes through each of the (n, 3) waypoints. Raise ValueError if all are in one place."""
        return BezierPath(curves_through(_thinned(waypoints, _SAME_PLACE)))

    @staticmethod
    def fitted(track: ArrayLike, spacing: float) -> "BezierPath":
        """Make a path that follows (n, 3) positions, leaving out stops, shunting and wobbles under `spacing`."""
        points = _without_shunting(_thinned(track, spacing / 4), spacing / 2)
        along = _arc_lengths(points)
        even = np.linspace(0, along[-1], math.ceil(along[-1] / spacing) + 1)
        controls = np.column_stack([np.interp(even, along, axis) for axis in points.T])
        return BezierPath(curves_along(np.pad(controls, ((1, 1), (0, 0)), "reflect", reflect_type="odd")))

    def positions(self, distances: ArrayLike) -> Floats:
        """Return the points at these distances along the path. Beyond its ends, the path goes straight on."""
        wanted = np.asarray(distances, float)
        beyond = wanted - np.clip(wanted, 0, self.length)
        on_path = self._evaluate(np.interp(wanted, self._distances, self._parameters))
        return on_path + beyond[..., None] * self.frames(wanted)[..., 0]

    def frames(self, distances: ArrayLike) -> Floats:
        """Return the rotation at each distance, whose columns are the tangent, left and up.

        Where the path doubles back or points straight up, the frame turns gradually instead of flipping.
        """
        wanted = np.asarray(distances, float)
        heading, pitch = (np.interp(wanted, self._distances, angles) for angles in (self._heading, self._pitch))
        level = np.cos(pitch)
        return frames_facing(np.stack([np.cos(heading) * level, np.sin(heading) * level, np.sin(pitch)], axis=-1))

    def _evaluate(self, parameters: Floats, slope: bool = False) -> Floats:
        """Return the points, or with `slope` the tangents. The whole part of a parameter is its curve's index."""
        index = np.minimum(parameters.astype(int), len(self.curves) - 1)
        weights = (bernstein_slope if slope else bernstein)(parameters - index)
        return np.einsum("...k,...kd->...d", weights, self.curves[index])

    def _headings(self, tangents: Floats, level: Floats) -> Floats:
        """Return the unwrapped heading of each tangent. It is interpolated where the tangent is nearly vertical."""
        has_heading = level > 0.01 * np.abs(tangents[:, 2]) + _SAME_PLACE
        if not has_heading.any():
            return np.zeros(len(tangents))
        headings = np.unwrap(np.arctan2(tangents[has_heading, 1], tangents[has_heading, 0]))
        return np.asarray(np.interp(self._distances, self._distances[has_heading], headings))

    def _rate_limited(self, angles: Floats) -> Floats:
        """Limit how fast the angles change along the path, and leave them unchanged where they change slowly.

        The result is the mean of their upper and lower Lipschitz envelopes.
        """
        slack = _FASTEST_TURN * self._distances

        def lower_envelope(values: Floats) -> Floats:
            ahead = np.minimum.accumulate((values + slack)[::-1])[::-1] - slack
            return np.minimum(ahead, np.minimum.accumulate(values - slack) + slack)

        return (lower_envelope(angles) - lower_envelope(-angles)) / 2


def frames_facing(directions: Floats) -> Floats:
    """Return rotations with no roll, whose columns are each direction, its left and its up."""
    forward = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    left = np.cross(UP, forward)
    left /= np.linalg.norm(left, axis=-1, keepdims=True)
    return np.stack([forward, left, np.cross(forward, left)], axis=-1)


def _arc_lengths(points: Floats) -> Floats:
    """Return the length of the polyline up to each of its points."""
    return np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]


def _without_shunting(points: Floats, near: float) -> Floats:
    """Cut out each stretch in which the track backs up and soon passes the same place in the same direction."""
    along = _arc_lengths(points)
    steps = np.diff(points, axis=0)
    kept = [0]
    while (here := kept[-1]) < len(steps):
        later = np.arange(here + 1, min(int(np.searchsorted(along, along[here] + _LONGEST_SHUNT)), len(steps)))
        apart = np.linalg.norm(points[later] - points[here], axis=1)
        again = (apart < near) & (along[later] - along[here] > apart + near) & (steps[later] @ steps[here] > 0)
        kept.append(int(later[again][-1]) + 1 if again.any() else here + 1)
    return points[kept]


def _thinned(points: ArrayLike, least: float) -> Floats:
    """Drop each point that is within `least` of the last one kept. The path keeps its first and last points."""
    kept: list[list[float]] = []
    for point in np.asarray(points, float).tolist():
        if not kept or math.dist(point, kept[-1]) > least:
            kept.append(point)
    if len(kept) < 2:
        raise ValueError("a path needs two different points")
    return np.array([*kept[:-1], np.asarray(points, float)[-1]])
