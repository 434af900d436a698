"""Polygons in the plane: checking them, placing them, and sweeping them along a path."""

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
_FEW, _MANY = 500, 20_000
_RUN = 16  # corners
_MOST_STAGES = 180  # of one turn


def make_polygon(outline: ArrayLike, holes: Sequence[ArrayLike] = (), what: str = "The polygon") -> shapely.Polygon:
    """From corners in either winding, closed or not. One that crosses itself or has no area is refused."""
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
    """From the rear x, front x, right y and left y of `vehicle.footprint`."""
    rear, front, right, left = sides
    return make_polygon([(rear, right), (front, right), (front, left), (rear, left)], what="vehicle.footprint")


def contact(a: BaseGeometry, b: BaseGeometry) -> tuple[float, float] | None:
    """A point that both hold, whether they overlap, one lies within the other, or only their edges cross."""
    if not a.intersects(b):
        return None
    common = a.intersection(b)
    point = shapely.Point(shapely.shortest_line(a, b).coords[0]) if common.is_empty else common.representative_point()
    return point.x, point.y


def placed(footprint: shapely.Polygon, x: float, y: float, yaw: float) -> shapely.Polygon:
    """The footprint of a vehicle at the given pose."""
    return swept_area(footprint, [(x, y)], [yaw])


def swept_area(footprint: shapely.Polygon, positions: ArrayLike, headings: ArrayLike | None = None) -> BaseGeometry:
    """All that the footprint covers on its way. With no headings it faces along each leg and turns on the spot."""
    points = _checked(positions, "The path")
    yaws = None if headings is None else np.asarray(headings, float)
    if yaws is not None and not np.isfinite(yaws).all():
        raise InputError("The path has a heading that is not a number.")
    poses = _facing_along(points) if yaws is None else np.column_stack([points, yaws])
    corners = np.array(footprint.exterior.coords)
    poses = _staged(poses, np.hypot(*corners.T).max(), MAX_STEPS * 5 // max(len(corners), 5))
    cos, sin = np.cos(poses[:, 2:]), np.sin(poses[:, 2:])
    x, y = corners.T
    outlines = np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1) + poses[:, None, :2]
    if len(outlines) == 1:
        return shapely.Polygon(outlines[0])
    if footprint.convex_hull.area <= footprint.area * (1 + 1e-9):
        moves, ends = np.concatenate([outlines[:-1], outlines[1:]], axis=1), []
    else:  # each edge sweeps a quadrilateral
        starts, stops = outlines[:, :-1], outlines[:, 1:]
        moves = np.stack([starts[:-1], stops[:-1], starts[1:], stops[1:]], axis=2).reshape(-1, 4, 2)
        ends = list(shapely.polygons(outlines))
    hulls = shapely.convex_hull(shapely.linestrings(moves))
    return _union(np.array([*ends, *hulls[shapely.area(hulls) > 0]]))


def grown(area: BaseGeometry, margin: float) -> BaseGeometry:
    """By `margin` metres all round. A long outline is grown in pieces, as its offset crosses itself without end."""
    if shapely.get_num_coordinates(area) <= _FEW:
        return area.buffer(margin)
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(area)))
    runs = [shapely.LineString(ring[at : at + _RUN + 1]) for ring in rings for at in range(0, len(ring) - 1, _RUN)]
    return _overlaid([_union(shapely.buffer(runs, margin, quad_segs=16)), area])


def _union(parts: NDArray[np.object_]) -> BaseGeometry:
    """Of parts in order, which overlap heavily: a few cover most of the others, which then need no overlay."""
    if len(parts) <= _FEW:
        return _overlaid(parts)
    if len(parts) > _MANY:  # the time to buffer an outline grows faster than its length
        return _overlaid([_union(run) for run in np.array_split(parts, math.ceil(len(parts) / _MANY))])
    coarse = _union(parts[::3])
    shapely.prepare(loose := coarse.simplify(_SLACK / 4).buffer(_SLACK * 3 / 4, quad_segs=2))
    return _overlaid([_overlaid(parts[~shapely.contains_properly(loose, parts)]), coarse])


def _overlaid(parts: Sequence[BaseGeometry] | NDArray[np.object_]) -> BaseGeometry:
    try:
        return shapely.union_all(parts)
    except shapely.errors.GEOSException:  # edges that all but coincide; on a grid it is slower, but cannot fail
        return shapely.union_all(parts, grid_size=_GRID)


def _checked(points: ArrayLike, what: str) -> NDArray[np.float64]:
    array = np.asarray(points, float)
    if array.ndim != 2 or array.shape[1] < 2 or not len(array):
        raise InputError(f"{what} needs points, each with an x and a y.")
    if not (np.abs(array[:, :2]) < MAX_COORDINATE).all():
        raise InputError(f"{what} has a coordinate that is not a number of metres under {MAX_COORDINATE:g}.")
    return array[:, :2]


def _facing_along(points: NDArray[np.float64]) -> NDArray[np.float64]:
    legs = np.diff(points, axis=0)
    moving = np.hypot(*legs.T) > 1e-6
    if not moving.any():
        return np.array([[*points[0], 0.0]])
    yaws = np.arctan2(legs[moving, 1], legs[moving, 0])
    ends = np.stack([points[:-1][moving], points[1:][moving]], axis=1).reshape(-1, 2)
    return np.column_stack([ends, np.repeat(yaws, 2)])


def _staged(poses: NDArray[np.float64], radius: float, limit: int) -> NDArray[np.float64]:
    """With poses put in between, so that no stage turns far."""
    poses = np.column_stack([poses[:, :2], np.unwrap(poses[:, 2])])
    stage = max(_TURN_ARC / radius, math.pi / _MOST_STAGES)
    stages = np.maximum(np.ceil(np.abs(np.diff(poses[:, 2])) / stage), 1)
    if stages.sum() > limit:
        raise InputError(
            f"The path takes {stages.sum():,.0f} steps and stages of turns, past the limit of {limit:,} for this "
            "footprint; thin it out, or give its headings."
        )
    marks = np.concatenate([[0], np.cumsum(stages)])
    return np.column_stack([np.interp(np.arange(marks[-1] + 1), marks, values) for values in poses.T])
