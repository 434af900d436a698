"""The command `terrain-recon diff`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import reading_map


def diff(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The map of the earlier visit.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The map of the later visit.")],
    crop: Annotated[
        str | None,
        typer.Option(metavar='"x,y x,y ..."', help="Measure within this polygon of BEFORE, or a GeoJSON file's."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="CHANGE.tif", help="Write the height change as a GeoTIFF.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option("--picture", metavar="CHANGE.png", help="Draw the change, with a legend.")
    ] = None,
    layer: Annotated[str, typer.Option(metavar="ground|height|surface", help="The layer to compare.")] = "ground",
    align: Annotated[bool, typer.Option(help="First align the maps on the ground that did not change.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Measure the cut and the fill between two visits."""
    from terrain_recon.driving.routes import read_polygon
    from terrain_recon.export.change.report import compare, describe

    outputs = [path for path in (output, plot) if path]
    with reading_map(before) as early, reading_map(after) as late, progress("Comparing") as show:
        area = None if crop is None else read_polygon(crop, early.crs)
        figures = compare(early, late, area, outputs, layer, align, warn, show)
    print(json.dumps(figures) if as_json else "\n".join([describe(figures), *(f"Wrote {o}" for o in outputs)]))
