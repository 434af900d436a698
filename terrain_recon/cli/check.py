"""terrain-recon check"""

import json
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import warn
from terrain_recon.cli.options import Assignments, Config
from terrain_recon.cli.vehicle import vehicle_for
from terrain_recon.errors import InputError


def check(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="A .terrain file.")],
    polygon: Annotated[
        str | None,
        typer.Option(
            metavar='"x,y x,y ..."',
            help="The area to test, as corners or a file. With --path, the footprint in the vehicle's own frame.",
        ),
    ] = None,
    path: Annotated[
        str | None,
        typer.Option(
            metavar='"x,y x,y ..."', help="Sweep the footprint along these points, or a CSV, TUM or GeoJSON file."
        ),
    ] = None,
    keep_out: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.geojson", help="Zones that must not be entered; repeatable.")
    ] = None,
    margin: Annotated[float, typer.Option(metavar="M", help="Grow the area by this many metres.")] = 0.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Say whether an area, or a footprint swept along a path, is free, blocked or unknown."""
    import shapely

    from terrain_recon.driving.collision import check_area
    from terrain_recon.driving.geojson import read_zones
    from terrain_recon.driving.routes import read_polygon, read_route
    from terrain_recon.geometry.polygon import footprint_polygon, grown, swept_area
    from terrain_recon.map.terrain_map import open_map

    if not 0 <= margin <= 1000:
        raise InputError(f"--margin must lie between 0 and 1000 m, not {margin:g}.")
    with open_map(map_file) as terrain:
        vehicle = vehicle_for(terrain.settings, config, assignments)
        extent = shapely.box(*terrain.bounds)
        if path is not None:
            footprint = footprint_polygon(vehicle.footprint) if polygon is None else read_polygon(polygon, None)
            if footprint.geom_type != "Polygon":
                raise InputError(f"{polygon} holds several polygons; a footprint is one.")
            route = read_route(path, terrain.crs)
            area = swept_area(footprint, route.positions, route.headings)
        elif polygon is not None:
            area = read_polygon(polygon, terrain.crs)
        else:
            raise InputError('Say what to check: --polygon "x,y x,y x,y", or --path "x,y x,y".')
        zones = []
        for file in keep_out or ([Path(vehicle.keep_out).expanduser()] if vehicle.keep_out else []):
            zones += (found := read_zones(file, terrain.crs))
            if not any(zone.shape.intersects(extent) for zone in found):
                warn(f"No zone of {file} lies on the map; check its CRS, and that x or longitude comes first.")
        verdict = check_area(terrain.graph, grown(area, margin) if margin else area, vehicle, zones)
        if not area.intersects(extent):
            warn("The area lies off the map, which spans {:.1f},{:.1f} to {:.1f},{:.1f}.".format(*terrain.bounds))
        if damage := terrain.damage_warning():
            warn(damage)
    print(json.dumps(verdict.as_dict()) if as_json else verdict.describe())
