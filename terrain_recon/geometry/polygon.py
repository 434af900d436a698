"""Checks polygons in the plane, places them, and sweeps them along a path."""

import math
import re
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.errors import InputError

MAX_COORDINATE = 1e9  # m
MAX_CORNERS = 500_000
MAX_STEPS = 600_000  # of a path and its turns, for a footprint of four corners; fewer for one of more
_SLACK = 0.005  # m by which a long sweep may fall short
_GRID = 1e-5  # m
_TURN_ARC = 0.04  # m that a corner moves in one stage of a turn; the swept area is right to half of it
_FEW = 500  # parts or corners that GEOS is given at once
_MANY = 20_000  # parts, above which a union is taken in runs
_RUN = 16  # corners in each piece of a long outline that is buffered
_MOST_STAGES = 180  # of one turn


def make_polygon(outline: ArrayLike, holes: Sequence[ArrayLike] = (), what: str = "The polygon") -> shapely.Polygon:
    """Make a polygon from corners in either winding, closed or not.

    One that crosses itself or has no area is refused with an InputError that calls it `what`.
    """
    rings = [_checked(ring, what) for ring in (outline, *holes)]
    if sum(map(len, rings)) > MAX_CORNERS:
        raise InputError(f"{what} has more than the limit of {MAX_CORNERS:,} corners; simplify it.")
    if any(len(np.unique(ring, axis=0)) < 3 for ring in rings):
        raise InputError(f"{what} needs at least three different corners.")
    polygon = shapely.Polygon(rings[0], rings[1:])
    if polygon.convex_hull.area == 0:
        raise InputError(f"{what} has no area, as its corners lie on one line.")
    if not polygon.is_valid:
        reason, _, place = shapely.is_valid_reason(polygon).rstrip("]").partition("[")
        where = ", ".join(f"{float(value):.10g}" for value in place.split()[:2])
        if re.search("self-intersection", reason, re.IGNORECASE):
            raise InputError(
                f"{what} crosses itself (a self-intersection at {where}); list its corners in order around the outline."
            )
        raise InputError(f"{what} is not valid ({reason.lower()} at {where}); correct its rings.")
    return polygon


def footprint_polygon(sides: Sequence[float]) -> shapely.Polygon:
    """Make the vehicle's rectangle from the rear x, front x, right y and left y of `vehicle.footprint`."""
    rear, front, right, left = sides
    return make_polygon([(rear, right), (front, right), (front, left), (rear, left)], what="vehicle.footprint")


def contact(a: BaseGeometry, b: BaseGeometry) -> tuple[float, float] | None:
    """Return a point that both shapes hold, or None if they neither overlap nor touch."""
    if not a.intersects(b):
        return None
    common = a.intersection(b)
    point = shapely.Point(shapely.shortest_line(a, b).coords[0]) if common.is_empty else common.representative_point()
    return point.x, point.y


def placed(footprint: shapely.Polygon, x: float, y: float, yaw: float) -> shapely.Polygon:
    """Return the footprint of a vehicle at the given pose."""
    return swept_area(footprint, [(x, y)], [yaw])


def swept_area(footprint: shapely.Polygon, positions: ArrayLike, headings: ArrayLike | None = None) -> BaseGeometry:
    """Return all that the footprint covers on its way, as a union of the convex hulls of its moves.

    With no headings, it faces along each leg and turns on the spot.
    """
    points = _checked(positions, "The path")
    yaws = None if headings is None else np.asarray(headings, float)
    if yaws is not None and not np.isfinite(yaws).all():
        raise InputError("The path has a heading that is not a number.")
    poses = _facing_along(points) if yaws is None else np.column_stack([points, yaws])
    corners = np.array(footprint.exterior.coords)
    poses = _with_turns_subdivided(poses, np.hypot(*corners.T).max(), MAX_STEPS * 5 // max(len(corners), 5))
    cos = np.cos(poses[:, 2:])
    sin = np.sin(poses[:, 2:])
    x, y = corners.T
    outlines = np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1) + poses[:, None, :2]
    if len(outlines) == 1:
        return shapely.Polygon(outlines[0])
    if footprint.convex_hull.area <= footprint.area * (1 + 1e-9):
        moves = np.concatenate([outlines[:-1], outlines[1:]], axis=1)
        ends = []
    else:  # each edge sweeps a quadrilateral
        starts = outlines[:, :-1]
        stops = outlines[:, 1:]
        moves = np.stack([starts[:-1], stops[:-1], starts[1:], stops[1:]], axis=2).reshape(-1, 4, 2)
        ends = list(shapely.polygons(outlines))
    hulls = shapely.convex_hull(shapely.linestrings(moves))
    return _union(np.array([*ends, *hulls[shapely.area(hulls) > 0]]))


def grown(area: BaseGeometry, margin: float) -> BaseGeometry:
    """Buffer an area by `margin` metres.

    A long outline is buffered in pieces, since its offset curve would cross itself too often.
    """
    if shapely.get_num_coordinates(area) <= _FEW:
        return area.buffer(margin)
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(area)))
    runs = [shapely.LineString(ring[at : at + _RUN + 1]) for ring in rings for at in range(0, len(ring) - 1, _RUN)]
    return _overlaid([_union(shapely.buffer(runs, margin, quad_segs=16)), area])


def _union(parts: NDArray[np.object_]) -> BaseGeometry:
    """Unite consecutive parts that overlap heavily.

    Every third part covers most of the others, which are then left out of the costly overlay.
    """
    if len(parts) <= _FEW:
        return _overlaid(parts)
    if len(parts) > _MANY:  # the time to buffer an outline grows faster than its length
        return _overlaid([_union(run) for run in np.array_split(parts, math.ceil(len(parts) / _MANY))])
    coarse = _union(parts[::3])
    loose = coarse.simplify(_SLACK / 4).buffer(_SLACK * 3 / 4, quad_segs=2)
    shapely.prepare(loose)
    return _overlaid([_overlaid(parts[~shapely.contains_properly(loose, parts)]), coarse])


def _overlaid(parts: Sequence[BaseGeometry] | NDArray[np.object_]) -> BaseGeometry:
    """Unite the parts with GEOS."""
    try:
        return shapely.union_all(parts)
    except shapely.errors.GEOSException:  # edges that all but coincide; on a grid it is slower, but cannot fail
        return shapely.union_all(parts, grid_size=_GRID)


def _checked(points: ArrayLike, what: str) -> NDArray[np.float64]:
    """Return the x and y of the points, or raise an InputError that calls them `what`."""
    array = np.asarray(points, float)
    if array.ndim != 2 or array.shape[1] < 2 or not len(array):
        raise InputError(f"{what} needs points, each with an x and a y.")
    if not (np.abs(array[:, :2]) < MAX_COORDINATE).all():
        raise InputError(f"{what} has a coordinate that is not a number of metres under {MAX_COORDINATE:g}.")
    return array[:, :2]


def _facing_along(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return x, y and yaw at both ends of each leg of a path, for a vehicle that faces along the leg."""
    legs = np.diff(points, axis=0)
    moving = np.hypot(*legs.T) > 1e-6
    if not moving.any():
        return np.array([[*points[0], 0.0]])
    yaws = np.arctan2(legs[moving, 1], legs[moving, 0])
    ends = np.stack([points[:-1][moving], points[1:][moving]], axis=1).reshape(-1, 2)
    return np.column_stack([ends, np.repeat(yaws, 2)])


def subdivided(rows: NDArray[np.float64], pieces: NDArray[np.float64]) -> NDArray[np.float64]:
    """Interpolate linearly between rows, so that the leg after each is cut into its whole number of equal `pieces`."""
    marks = np.concatenate([[0], np.cumsum(pieces)])
    return np.column_stack([np.interp(np.arange(marks[-1] + 1), marks, values) for values in rows.T])


def _with_turns_subdivided(poses: NDArray[np.float64], radius: float, limit: int) -> NDArray[np.float64]:
    """Interpolate poses, so that a corner `radius` from the origin turns only a little from one to the next."""
    poses = np.column_stack([poses[:, :2], np.unwrap(poses[:, 2])])
    stage = max(_TURN_ARC / radius, math.pi / _MOST_STAGES)
    stages = np.maximum(np.ceil(np.abs(np.diff(poses[:, 2])) / stage), 1)
    if stages.sum() > limit:
        raise InputError(
            f"The path takes {stages.sum():,.0f} steps and stages of turns, past the limit of {limit:,} for this "
            "footprint; thin it out, or give its headings."
        )
    return subdivided(poses, stages)
