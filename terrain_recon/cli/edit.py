"""The command `terrain-recon edit`."""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import warn
from terrain_recon.cli.options import Overwrite


def edit(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="A .terrain file.")],
    polygon: Annotated[
        str,
        typer.Option(
            "--clear", "--polygon", metavar='"x,y x,y ..."', help="What to clear: corners, or a GeoJSON file."
        ),
    ],
    structure_only: Annotated[
        bool, typer.Option("--structure-only", help="Keep the ground, and clear what stands on or over it.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="MAP", help="By default MAP itself, whose old state is kept beside it."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Clear a polygon of a map, or only the structure in it."""
    from terrain_recon.driving.routes import read_polygon
    from terrain_recon.pipeline.editing import clear_stored

    print(clear_stored(map_file, lambda crs: read_polygon(polygon, crs), structure_only, output, overwrite, warn))
