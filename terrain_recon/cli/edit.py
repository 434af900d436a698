"""The command `terrain-recon edit`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import warn
from terrain_recon.cli.options import Overwrite
from terrain_recon.errors import InputError


def edit(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="A .terrain file.")],
    polygon: Annotated[
        str | None,
        typer.Option(
            "--clear", "--polygon", metavar='"x,y x,y ..."', help="What to clear: corners, or a GeoJSON file."
        ),
    ] = None,
    structure_only: Annotated[
        bool, typer.Option("--structure-only", help="Keep the ground, and clear what stands on or over it.")
    ] = False,
    strip_photos: Annotated[
        bool, typer.Option("--strip-photos", help="Remove the stored photos, as before sharing the map.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="MAP", help="The map to write. By default MAP itself, with a backup."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Clear a polygon of a map, or only the structure in it, or remove the map's photos."""
    from terrain_recon.driving.routes import read_polygon
    from terrain_recon.pipeline.editing import clear_stored

    if polygon is None and (structure_only or not strip_photos):
        raise InputError('Say what to remove, with --clear "x,y x,y ..." or with --strip-photos alone.')
    read_area = None if polygon is None else functools.partial(read_polygon, polygon)
    print(clear_stored(map_file, read_area, structure_only, output, overwrite, warn, strip_photos))
