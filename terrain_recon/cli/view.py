"""terrain-recon view"""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import warn
from terrain_recon.cli.render import Color, Coloring, GroundOnly
from terrain_recon.config.film import RenderOptions


def view(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="The map to show.")],
    color: Color = Coloring.CAMERA,
    ground_only: GroundOnly = False,
) -> None:
    """Open a map in a window: drag to turn, Ctrl-drag to move, scroll to zoom, Q to close."""
    from terrain_recon.map.terrain_map import open_map
    from terrain_recon.render.window import show_map

    with open_map(map_file) as terrain:
        show_map(terrain, RenderOptions(color=color.value, ground_only=ground_only))
        if damage := terrain.damage_warning():
            warn(damage)
