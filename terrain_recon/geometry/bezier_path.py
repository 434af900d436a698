"""A smooth path in space, walked by distance, and the frame that moves along it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from terrain_recon.geometry.bezier import Floats, bernstein, bernstein_slope, curves_along, curves_through

_UP = np.array([0.0, 0.0, 1.0])
_SAMPLES_PER_CURVE = 64
_STEEPEST = math.radians(80)
_FASTEST_TURN = math.radians(30)  # per metre
_SAME_PLACE = 1e-6  # m
_LONGEST_SHUNT = 25.0  # m, back and forth together


class BezierPath:
    """Cubic Bézier curves joined end to end."""

    def __init__(self, curves: Floats) -> None:
        self.curves = curves
        self._parameters = np.linspace(0, len(curves), len(curves) * _SAMPLES_PER_CURVE + 1)
        self._distances = _along(self._evaluate(self._parameters))
        self.length = float(self._distances[-1])
        tangents = self._evaluate(self._parameters, slope=True)
        level = np.hypot(tangents[:, 0], tangents[:, 1])
        pitch = np.clip(np.arctan2(tangents[:, 2], level), -_STEEPEST, _STEEPEST)
        self._heading, self._pitch = self._eased(self._headings(tangents, level)), self._eased(pitch)

    @staticmethod
    def through(waypoints: ArrayLike) -> "BezierPath":
        """Passes through each of the (n, 3) waypoints. Raises ValueError if all are in one place."""
        return BezierPath(curves_through(_thinned(waypoints, _SAME_PLACE)))

    @staticmethod
    def fitted(track: ArrayLike, spacing: float) -> "BezierPath":
        """Follows (n, 3) positions from first to last, without stops, shunting or wobbles under `spacing`."""
        points = _without_shunting(_thinned(track, spacing / 4), spacing / 2)
        along = _along(points)
        even = np.linspace(0, along[-1], math.ceil(along[-1] / spacing) + 1)
        controls = np.column_stack([np.interp(even, along, axis) for axis in points.T])
        return BezierPath(curves_along(np.pad(controls, ((1, 1), (0, 0)), "reflect", reflect_type="odd")))

    def positions(self, distances: ArrayLike) -> Floats:
        """Beyond its ends, the path goes straight on."""
        wanted = np.asarray(distances, float)
        beyond = wanted - np.clip(wanted, 0, self.length)
        on_path = self._evaluate(np.interp(wanted, self._distances, self._parameters))
        return on_path + beyond[..., None] * self.frames(wanted)[..., 0]

    def frames(self, distances: ArrayLike) -> Floats:
        """Rotations whose columns are the tangent, left and up.

        Where the path doubles back or points straight up, the frame eases round instead of flipping.
        """
        wanted = np.asarray(distances, float)
        heading, pitch = (np.interp(wanted, self._distances, angles) for angles in (self._heading, self._pitch))
        level = np.cos(pitch)
        return frames_facing(np.stack([np.cos(heading) * level, np.sin(heading) * level, np.sin(pitch)], axis=-1))

    def _evaluate(self, parameters: Floats, slope: bool = False) -> Floats:
        index = np.minimum(parameters.astype(int), len(self.curves) - 1)
        weights = (bernstein_slope if slope else bernstein)(parameters - index)
        return np.einsum("...k,...kd->...d", weights, self.curves[index])

    def _headings(self, tangents: Floats, level: Floats) -> Floats:
        telling = level > 0.01 * np.abs(tangents[:, 2]) + _SAME_PLACE
        if not telling.any():
            return np.zeros(len(tangents))
        headings = np.unwrap(np.arctan2(tangents[telling, 1], tangents[telling, 0]))
        return np.asarray(np.interp(self._distances, self._distances[telling], headings))

    def _eased(self, angles: Floats) -> Floats:
        """Unchanged where they turn slowly: the mean of the nearest slow angles above and below."""
        slack = _FASTEST_TURN * self._distances

        def floor(values: Floats) -> Floats:
            ahead = np.minimum.accumulate((values + slack)[::-1])[::-1] - slack
            return np.minimum(ahead, np.minimum.accumulate(values - slack) + slack)

        return (floor(angles) - floor(-angles)) / 2


def frames_facing(directions: Floats) -> Floats:
    """Rotations whose columns are each direction, the fixed up vector's cross product with it, and up."""
    forward = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    left = np.cross(_UP, forward)
    left /= np.linalg.norm(left, axis=-1, keepdims=True)
    return np.stack([forward, left, np.cross(forward, left)], axis=-1)


def _along(points: Floats) -> Floats:
    return np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]


def _without_shunting(points: Floats, near: float) -> Floats:
    """Where the track backs up and soon passes the same place in the same direction, it skips to there."""
    along, steps = _along(points), np.diff(points, axis=0)
    kept = [0]
    while (here := kept[-1]) < len(steps):
        later = np.arange(here + 1, min(int(np.searchsorted(along, along[here] + _LONGEST_SHUNT)), len(steps)))
        apart = np.linalg.norm(points[later] - points[here], axis=1)
        again = (apart < near) & (along[later] - along[here] > apart + near) & (steps[later] @ steps[here] > 0)
        kept.append(int(later[again][-1]) + 1 if again.any() else here + 1)
    return points[kept]


def _thinned(points: ArrayLike, least: float) -> Floats:
    kept: list[list[float]] = []
    for point in np.asarray(points, float).tolist():
        if not kept or math.dist(point, kept[-1]) > least:
            kept.append(point)
    if len(kept) < 2:
        raise ValueError("a path needs two different points")
    return np.array([*kept[:-1], np.asarray(points, float)[-1]])
