"""The command `terrain-recon check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import warn
from terrain_recon.cli.options import Assignments, Config, reading_map, resolve_vehicle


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
    from terrain_recon.driving.checking import check_shapes

    with reading_map(map_file) as terrain:
        vehicle = resolve_vehicle(terrain, config, assignments)
        verdict = check_shapes(terrain.graph, terrain.crs, vehicle, polygon, path, keep_out or (), margin, warn)
    print(json.dumps(verdict.as_dict()) if as_json else verdict.describe())
