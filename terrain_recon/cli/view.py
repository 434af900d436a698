"""The command `terrain-recon view`."""

import os
import tempfile
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import reading_map
from terrain_recon.cli.render import Color, Coloring, GroundOnly
from terrain_recon.config.exports import ExportOptions
from terrain_recon.config.film import MeshOptions, RenderOptions
from terrain_recon.errors import TerrainError

if TYPE_CHECKING:
    from terrain_recon.map.terrain_map import StoredMap


def view(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="The map to show.")],
    color: Color = Coloring.CAMERA,
    ground_only: GroundOnly = False,
) -> None:
    """Open a map in a window: drag to turn, Ctrl-drag to move, scroll to zoom, Q to close.

    Without Open3D it opens as a web page.
    """
    from terrain_recon.render.engine import load_open3d

    with reading_map(map_file) as terrain:
        try:
            load_open3d()
        except TerrainError as error:
            warn(f"Showing a web page in place of a window. {error}")
            _show_page(terrain, ground_only)
        else:
            from terrain_recon.render.window import show_map

            show_map(terrain, RenderOptions(color=color.value, ground_only=ground_only))


def _show_page(terrain: "StoredMap", ground_only: bool) -> None:
    """Export the web page and open it. It goes beside the map, as Ubuntu's snap browsers cannot see /tmp."""
    from terrain_recon.export.formats import export_map

    folder = terrain.path.parent if os.access(terrain.path.parent, os.W_OK) else Path(tempfile.mkdtemp())
    page = folder / f"{terrain.path.name}.html"
    mesh = MeshOptions(ground_only=ground_only)
    with progress("Making the page") as show:
        result = export_map(terrain, page, ExportOptions(), mesh, terrain.vehicle, None, show)
    print(result)
    if not webbrowser.open(page.resolve().as_uri()):
        warn(f"No browser was found; open {page} in one.")
