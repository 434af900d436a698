"""Answers the command `check`, from shapes in any of the forms in which users give them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Verdict, check_area
from terrain_recon.driving.geojson import read_zones
from terrain_recon.driving.keep_out import keep_out_zones
from terrain_recon.driving.routes import Route, read_polygon, read_route
from terrain_recon.driving.stretches import Stretches
from terrain_recon.errors import InputError
from terrain_recon.geometry.polygon import MAX_STEPS, footprint_polygon, grown, make_polygon, swept_area
from terrain_recon.map.graph import TileGraph

# A string holds typed points, or the name of a file.
Shape: TypeAlias = "str | os.PathLike[str] | ArrayLike | BaseGeometry"


def as_area(given: Shape, crs: str | None) -> BaseGeometry:
    """Return a polygon as a shapely shape. `crs` is the map's."""
    if isinstance(given, str | os.PathLike):
        return read_polygon(os.fspath(given), crs)
    if not isinstance(given, BaseGeometry):
        return make_polygon(given)
    if not (given.is_valid and given.area > 0):
        raise InputError("The polygon is not valid, or has no area.")
    return given


def check_shapes(
    graph: TileGraph,
    crs: str | None,
    vehicle: VehicleSettings,
    polygon: "Shape | None",
    path: "Shape | None",
    keep_out: Sequence[Path],
    margin: float,
    warn: Callable[[str], None],
) -> Verdict:
    """Check the polygon, or the footprint swept along the path. Given both, the polygon is the footprint."""
    if not 0 <= margin <= 1000:
        raise InputError(f"--margin must lie between 0 and 1000 m, not {margin:g}.")
    stretches = None
    if path is not None:
        footprint = footprint_polygon(vehicle.footprint) if polygon is None else as_area(polygon, None)
        area, stretches = _swept(footprint, _as_route(path, crs), margin)
    elif polygon is not None:
        area = _with_margin(as_area(polygon, crs), margin)
    else:
        raise InputError('Say what to check: --polygon "x,y x,y x,y", or --path "x,y x,y".')
    bounds = graph.bounds()
    zones = []
    sources = {str(file): read_zones(file, crs) for file in keep_out}
    if not keep_out and (vehicle.keep_out or vehicle.stored_zones.merged):
        sources = {vehicle.keep_out or "the merged maps": keep_out_zones(vehicle, crs)}
    for file, found in sources.items():
        zones += found
        if bounds and not any(zone.shape.intersects(shapely.box(*bounds)) for zone in found):
            warn(f"No zone of {file} lies on the map; check its CRS, and that x or longitude comes first.")
    if bounds and not area.intersects(shapely.box(*bounds)):
        warn("The area lies off the map, which spans {:.1f},{:.1f} to {:.1f},{:.1f}.".format(*bounds))
    return check_area(graph, area, vehicle, zones, stretches)


def _as_route(path: Shape, crs: str | None) -> Route:
    if isinstance(path, str | os.PathLike):
        return read_route(os.fspath(path), crs, MAX_STEPS)
    points = shapely.get_coordinates(path) if isinstance(path, BaseGeometry) else np.asarray(path, float)
    return Route(points[:, :2], points[:, 2]) if points.shape[1:] == (3,) else Route(points)


def _swept(footprint: BaseGeometry, route: Route, margin: float) -> tuple[BaseGeometry, Stretches | None]:
    """Return the area that a footprint sweeps along a path, and the path's stretches if it has heights."""
    if footprint.geom_type != "Polygon":
        raise InputError("The polygon file holds several polygons; a footprint is one.")

    def sweep(some: Route) -> BaseGeometry:
        return _with_margin(swept_area(footprint, some.positions, some.headings), margin)

    if route.heights is None or not np.isfinite(route.heights).all():
        return sweep(route), None
    radius = float(np.linalg.norm(shapely.get_coordinates(footprint), axis=1).max())
    return sweep(route), Stretches(route, sweep, radius + margin)


def _with_margin(area: BaseGeometry, margin: float) -> BaseGeometry:
    return grown(area, margin) if margin else area
