"""Answers the command `check`, from shapes in any of the forms in which users give them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Verdict, check_area
from terrain_recon.driving.geojson import read_zones
from terrain_recon.driving.keep_out import keep_out_zones
from terrain_recon.driving.routes import read_polygon, read_route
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
    if path is not None:
        area = _swept(footprint_polygon(vehicle.footprint) if polygon is None else as_area(polygon, None), path, crs)
    elif polygon is not None:
        area = as_area(polygon, crs)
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
    return check_area(graph, grown(area, margin) if margin else area, vehicle, zones)


def _swept(footprint: BaseGeometry, path: Shape, crs: str | None) -> BaseGeometry:
    """Return the area that a footprint sweeps along a path."""
    if footprint.geom_type != "Polygon":
        raise InputError("The polygon file holds several polygons; a footprint is one.")
    if not isinstance(path, str | os.PathLike):
        return swept_area(footprint, shapely.get_coordinates(path) if isinstance(path, BaseGeometry) else path)
    route = read_route(os.fspath(path), crs, MAX_STEPS)
    return swept_area(footprint, route.positions, route.headings)
