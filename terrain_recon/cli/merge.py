"""The command `terrain-recon merge`."""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Overwrite

_NOTICEABLE = 0.001  # m


def merge(
    maps: Annotated[list[Path], typer.Argument(metavar="MAP...", help="The first sets the frame.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MAP", help="The .terrain file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Line maps up where they overlap, and combine them."""
    from terrain_recon.mapping.merge import merge_maps

    with progress("Merging") as show:
        result = merge_maps(maps, output, warn, show, overwrite)
    for path, move in result["moves"].items():
        if move["across_m"] >= _NOTICEABLE:
            turn = f"{move['turn_deg']:.1f} degrees"
            up = f"{move['up_m']:+.2f} m"
            print(f"{path}: moved {move['across_m']:.2f} m across and {up} up, and turned {turn}, to meet the others.")
        elif abs(up_m := move["up_m"]) >= _NOTICEABLE:
            print(f"{path}: moved {abs(up_m):.3f} m {'up' if up_m > 0 else 'down'} to meet the others.")
    for path, why in result["left_out"].items():
        warn(f"{path} is left out: {why}")
    count = len(maps) - len(result["left_out"])
    print(f"Merged {count} map{'' if count == 1 else 's'} into {result['tiles']} tiles.\nMap: {output}")
