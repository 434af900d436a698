"""Splits a path by its altitude, so that where roads cross over each other, each stretch is checked on its own."""

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from terrain_recon.driving.routes import Route
from terrain_recon.geometry.polygon import subdivided

_BAND = 0.5  # m of altitude that one stretch stays within. Levels lie several times as far apart.
_MOST_PIECES = 100  # of one leg, however much it climbs


class Stretches:
    """The stretches of a path that has heights."""

    def __init__(self, route: Route, sweep: Callable[[Route], BaseGeometry], reach: float) -> None:
        """`sweep` returns the area that the vehicle covers on a route. That lies within `reach` metres of it."""
        self._route = route
        self._sweep = sweep
        self._reach = reach

    def within(self, area: BaseGeometry) -> Iterator[tuple[float, BaseGeometry]]:
        """Yield the altitude of each stretch that meets an area, with the part of the area that it covers."""
        for altitude, stretch, box in self._stretches:
            if area.intersects(box) and (part := area.intersection(self._sweep(stretch))).area > 0:
                yield altitude, part

    @functools.cached_property
    def _stretches(self) -> list[tuple[float, Route, BaseGeometry]]:
        """The altitude, the route and the bounding box of each stretch. Only a path that meets a bridge needs them."""
        route = _in_short_climbs(self._route)
        assert route.heights is not None
        bands = np.floor(route.heights / _BAND)
        starts = [0, *(np.flatnonzero(np.diff(bands)) + 1).tolist(), len(bands)]
        stretches = []
        for start, end in pairwise(starts):
            rows = slice(max(start - 1, 0), end + 1)  # The legs on either side carry the turns at its ends.
            points = route.positions[rows]
            stretch = Route(points, None, None if route.headings is None else route.headings[rows])
            box = shapely.box(*(points.min(0) - self._reach), *(points.max(0) + self._reach))
            stretches.append((float(route.heights[start]), stretch, box))
        return stretches


def _in_short_climbs(route: Route) -> Route:
    """Add waypoints until no leg climbs or falls by more than half a band."""
    assert route.heights is not None
    pieces = np.clip(np.ceil(np.abs(np.diff(route.heights)) / (_BAND / 2)), 1, _MOST_PIECES)
    headings = [] if route.headings is None else [np.unwrap(route.headings)]
    rows = subdivided(np.column_stack([route.positions, route.heights, *headings]), pieces)
    return Route(rows[:, :2], rows[:, 2], rows[:, 3] if headings else None)
