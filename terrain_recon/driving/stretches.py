"""Splits a path by its altitude, so that where roads cross over each other, each stretch is checked on its own."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from terrain_recon.driving.routes import Route

_BAND = 0.5  # m of altitude that one stretch stays within. Levels lie several times as far apart.
_MOST_PIECES = 100  # of one leg, however much it climbs


class Stretches:
    """The stretches of a path that has heights."""

    def __init__(self, route: Route, sweep: Callable[[Route], BaseGeometry], reach: float) -> None:
        """`sweep` returns the area that the vehicle covers on a route. That lies within `reach` metres of it."""
        self._route = _in_short_climbs(route)
        self._sweep = sweep
        self._reach = reach

    def within(self, area: BaseGeometry) -> Iterator[tuple[float, BaseGeometry]]:
        """Yield the altitude of each stretch that meets an area, with the part of the area that it covers."""
        route = self._route
        assert route.heights is not None
        bands = np.floor(route.heights / _BAND)
        starts = [0, *(np.flatnonzero(np.diff(bands)) + 1).tolist(), len(bands)]
        for start, end in pairwise(starts):
            rows = slice(max(start - 1, 0), end + 1)  # The legs on either side carry the turns at its ends.
            points = route.positions[rows]
            if area.intersects(shapely.box(*(points.min(0) - self._reach), *(points.max(0) + self._reach))):
                swept = self._sweep(Route(points, None, None if route.headings is None else route.headings[rows]))
                if (part := area.intersection(swept)).area > 0:
                    yield float(route.heights[start]), part


def _in_short_climbs(route: Route) -> Route:
    """Add waypoints until no leg climbs or falls by more than half a band."""
    assert route.heights is not None
    pieces = np.clip(np.ceil(np.abs(np.diff(route.heights)) / (_BAND / 2)), 1, _MOST_PIECES)
    marks = np.concatenate([[0], np.cumsum(pieces)])
    steps = np.arange(marks[-1] + 1)
    x, y, z = (np.interp(steps, marks, values) for values in (*route.positions.T, route.heights))
    headings = None if route.headings is None else np.interp(steps, marks, np.unwrap(route.headings))
    return Route(np.column_stack([x, y]), z, headings)
