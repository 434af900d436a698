"""The command `terrain-recon render`."""

import enum
import re
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import reading_map
from terrain_recon.config.film import MOVIE_SUFFIXES, STILL_SUFFIXES, RenderOptions
from terrain_recon.errors import SettingsError


class Coloring(str, enum.Enum):
    CAMERA = "camera"
    INTENSITY = "intensity"
    HEIGHT = "height"


Color = Annotated[Coloring, typer.Option(help="What the map is coloured by.")]
GroundOnly = Annotated[bool, typer.Option("--ground-only", help="Leave out what stands on or over the ground.")]

_SIZES = "{}x{}; for a GIF, {}x{}".format(*RenderOptions.size, *RenderOptions.GIF_SIZE)
_RATES = f"{RenderOptions.fps:g}; for a GIF, {RenderOptions.GIF_FPS:g}"
_FOGS = f"{RenderOptions.FOG:g}, or {RenderOptions.FOG_PER_HEIGHT:g} times the height"
_DURATIONS = "at {:g} m/s, within {:g} to {:g} s".format(RenderOptions.SPEED, *RenderOptions.DURATIONS)


def render(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="The map to show.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .png, .jpg, .gif or .mp4 file.")],
    waypoints: Annotated[
        str | None,
        typer.Option(metavar="POINTS", help='"x,y x,y ..." or "x,y,z ...", or a file. By default, the drive.'),
    ] = None,
    vehicle: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Follow this model along the path: `rover`, or as for --prop.")
    ] = None,
    prop: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="FILE@x=1,y=2[,z=0,yaw=90,scale=0.01]; repeatable.")
    ] = None,
    at: Annotated[
        float | None, typer.Option(help="For a still: its position along the path, 0 to 1. By default, an overview.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help=f"Image size in pixels.  [default: {_SIZES}]")] = None,
    duration: Annotated[float | None, typer.Option(help=f"Length in seconds.  [default: {_DURATIONS}]")] = None,
    fps: Annotated[float | None, typer.Option(help=f"Frames a second.  [default: {_RATES}]")] = None,
    height: Annotated[float, typer.Option(help="Camera height above the ground, m.")] = RenderOptions.height,
    fog: Annotated[float | None, typer.Option(help=f"Visibility in a flight, m.  [default: {_FOGS}]")] = None,
    color: Color = Coloring.CAMERA,
    ground_only: GroundOnly = False,
    photos: Annotated[
        Path | None, typer.Option(metavar="RECORDING", help="Render from the recorded camera, below its own image.")
    ] = None,
) -> None:
    """Make a picture or a fly-through of a map, with no display or GPU."""
    suffix = output.suffix.lower()
    if suffix not in STILL_SUFFIXES + MOVIE_SUFFIXES or output.is_dir():
        raise SettingsError(f"Cannot render to {output}; name a {', '.join(STILL_SUFFIXES + MOVIE_SUFFIXES)} file.")
    if at is not None and suffix in MOVIE_SUFFIXES:
        raise SettingsError("--at picks one frame of the flight; leave it out, or render a .png.")
    if photos and (waypoints or vehicle or prop or duration):
        raise SettingsError(
            "--photos shows the drive as recorded; leave out --waypoints, --vehicle, --prop and --duration."
        )
    is_gif = suffix == ".gif"
    usual_size = RenderOptions.GIF_SIZE if is_gif else RenderOptions.size
    usual_fps = RenderOptions.GIF_FPS if is_gif else RenderOptions.fps
    options = RenderOptions(
        _parse_size(size) if size else usual_size,
        usual_fps if fps is None else fps,
        duration,
        at,
        height,
        fog,
        color.value,
        ground_only,
    )

    from terrain_recon.driving.routes import read_route
    from terrain_recon.export.meshes.models import load_prop
    from terrain_recon.render.film import Staging, render_map
    from terrain_recon.render.rover import rover

    with reading_map(map_file) as terrain, progress("Rendering") as advance:
        model = None
        if vehicle is not None:
            model = rover() if vehicle == "rover" else load_prop(vehicle, warn)
        staging = Staging(
            None if waypoints is None else read_route(waypoints, terrain.crs),
            model,
            [load_prop(text, warn) for text in prop or ()],
        )
        if photos:
            from terrain_recon.pipeline.photos import recorded_views
            from terrain_recon.render.comparison import render_beside_photos

            start = 0.5 if at is None else at
            if suffix in MOVIE_SUFFIXES:
                start = 0.0
            views = recorded_views(terrain, photos, warn, advance, start, one_camera=True)
            summary = render_beside_photos(terrain, output, options, views)
        else:
            summary = render_map(terrain, output, options, staging, warn=warn, progress=advance)
    print(summary)


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7*,: ]\s*(\d{1,9})\s*", text)
    if match is None:
        raise SettingsError(f"--size takes a width and a height in pixels, such as 1920x1080, not {text!r}.")
    return int(match[1]), int(match[2])
