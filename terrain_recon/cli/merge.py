"""The command `terrain-recon merge`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Overwrite
from terrain_recon.errors import SettingsError

_NOTICEABLE = 0.001  # m


def merge(
    maps: Annotated[
        list[Path], typer.Argument(metavar="MAP...", help="The maps. The result is in the frame of the first.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MAP", help="The .terrain file to write.")],
    overwrite: Overwrite = False,
    places: Annotated[
        list[str] | None,
        typer.Option(
            "--place", metavar="MAP=X,Y,DEGREES", help="The start pose of that map's drive, in the first map."
        ),
    ] = None,
) -> None:
    """Align overlapping maps and combine them into one."""
    from terrain_recon.mapping.merge import DriveStart, merge_maps

    starts = {path: DriveStart(*pose) for path, pose in (_parse_place(text, maps) for text in places or ())}
    with progress("Merging") as show:
        result = merge_maps(maps, output, warn, show, overwrite, starts)
    for path, move in result["moves"].items():
        if move["across_m"] >= _NOTICEABLE:
            turn = f"{move['turn_deg']:.1f} degrees"
            up = f"{move['up_m']:+.2f} m"
            print(f"{path}: moved {move['across_m']:.2f} m across and {up} up, and turned {turn}, to meet the others.")
        elif abs(up_m := move["up_m"]) >= _NOTICEABLE:
            print(f"{path}: moved {abs(up_m):.3f} m {'up' if up_m > 0 else 'down'} to meet the others.")
    for path, why in result["left_out"].items():
        warn(f"{path} is left out: {why}")
    for path, why in result["unverified"].items():
        warn(f"{path} {why}")
    count = len(maps) - len(result["left_out"])
    print(f"Merged {count} map{'' if count == 1 else 's'} into {result['tiles']} tiles.\nMap: {output}")


def _parse_place(text: str, maps: list[Path]) -> tuple[Path, tuple[float, float, float]]:
    """Return the map that a --place names, and its x, y and yaw in radians."""
    name, _, numbers = text.rpartition("=")
    named = [path for path in maps[1:] if path.resolve() == Path(name).expanduser().resolve()]
    if not named:
        raise SettingsError(f"--place {text} must name one of the maps after the first, as in {maps[-1]}=4,-2,90.")
    try:
        x, y, degrees = map(float, numbers.replace(",", " ").split())
    except ValueError:
        x = y = degrees = math.nan
    if not math.isfinite(x + y + degrees):
        raise SettingsError(f"--place {text} needs x and y in metres and a heading in degrees, as in {name}=4,-2,90.")
    return named[0], (x, y, math.radians(degrees))
