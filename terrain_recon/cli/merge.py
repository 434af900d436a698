"""`terrain-recon merge`"""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Overwrite


def merge(
    maps: Annotated[list[Path], typer.Argument(metavar="MAP...", help="The first sets the grid and the altitude.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MAP", help="The .terrain file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Combine maps by their variances."""
    from terrain_recon.fusion.merge import merge_maps

    with progress("Merging") as show:
        result = merge_maps(maps, output, warn, show, overwrite)
    for path, offset in result["altitude_offsets"].items():
        if offset:
            print(f"{path}: moved {abs(offset):.3f} m {'up' if offset > 0 else 'down'} to meet the others.")
    print(f"Merged {len(maps)} maps into {result['tiles']} tiles.\nMap: {output}")
