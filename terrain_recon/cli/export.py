"""The command `terrain-recon export`."""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Assignments, Config, reading_map, resolve_vehicle
from terrain_recon.config.exports import CONTOUR_INTERVAL, LAYERS, SUFFIXES, ExportOptions
from terrain_recon.config.film import MESH_SUFFIXES, MeshOptions
from terrain_recon.errors import InputError


def export(
    source: Annotated[Path, typer.Argument(metavar="MAP", help="A .terrain file, or an ASE file to convert.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help=f"The suffix sets the format: {' '.join(SUFFIXES)}")],
    layer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"One of your own layers, or {', '.join(LAYERS)}. By default height in a GeoTIFF and color elsewhere. "
            "A PNG of height is a 16-bit height map.",
        ),
    ] = None,
    crop: Annotated[
        str | None,
        typer.Option(metavar='"x,y x,y ..."', help="Keep what lies in this polygon, or in a GeoJSON file's."),
    ] = None,
    fill: Annotated[
        bool, typer.Option("--fill", help="Fill small gaps in a GeoTIFF or a point cloud, as the other formats do.")
    ] = False,
    fill_size: Annotated[
        float | None, typer.Option(metavar="M", help="Also close holes of up to this many metres across.")
    ] = None,
    legend: Annotated[bool, typer.Option("--legend", help="Give a picture a legend, a scale bar and north.")] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="M", help=f"Contour interval, m.  [default: {CONTOUR_INTERVAL}]")
    ] = None,
    graded: Annotated[bool, typer.Option("--graded", help="Keep costs from 0 to 100 in a Nav2 map.")] = False,
    altitude: Annotated[
        float | None,
        typer.Option(metavar="M", help="Where roads cross on several levels, export the one at this height."),
    ] = None,
    crs: Annotated[
        str | None, typer.Option(metavar="EPSG:N", help="Write a GeoTIFF, a point cloud or contours in this CRS.")
    ] = None,
    split: Annotated[float | None, typer.Option(metavar="M", help="One file for each square of this side, m.")] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="M", help="Largest height error of a mesh, m.")
    ] = MeshOptions.tolerance,
    smooth: Annotated[bool, typer.Option("--smooth", help="Mesh as bicubic Bézier patches.")] = False,
    level: Annotated[
        int, typer.Option(metavar="N", help="With --smooth: quads along each side of a patch.")
    ] = MeshOptions.level,
    ground_only: Annotated[
        bool, typer.Option("--ground-only", help="Leave the structure out of a mesh, a point cloud or a page.")
    ] = False,
    triangles: Annotated[int | None, typer.Option(metavar="N", help="The most triangles that a mesh may have.")] = None,
    photos: Annotated[
        Path | None,
        typer.Option(metavar="RECORDING", help="Take textures from this recording if the map has no photos."),
    ] = None,
    texels: Annotated[
        int, typer.Option(metavar="N", help="Sharpness of textures: texels along 4 pixels of a photo.")
    ] = MeshOptions.texels,
    engine: Annotated[
        str | None, typer.Option(metavar="godot|unreal", help="Write the .glb as a game level, with collision shapes.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write a map as a web page, a raster, a point cloud, contours, a trajectory or a mesh."""
    from terrain_recon.export.formats import check_request, export_map

    options = ExportOptions(layer, fill, fill_size, legend, graded, interval, altitude, crs)
    mesh = MeshOptions(
        tolerance, smooth, level, split, ground_only=ground_only, triangles=triangles, texels=texels, engine=engine
    )
    check_request(output, options, mesh)
    if _is_model(source):
        if config or assignments or crop or photos or options != ExportOptions() or mesh != MeshOptions():
            raise InputError("An ASE file is converted as it is; leave out the options, which are for maps.")
        print(_convert_model(source, output))
        return
    with reading_map(source) as terrain, progress("Exporting") as show:
        area = None
        if crop is not None:
            from terrain_recon.driving.routes import read_polygon

            area = read_polygon(crop, terrain.crs)
        vehicle = resolve_vehicle(terrain, config, assignments)
        album = None
        if photos:
            from terrain_recon.pipeline.photos import recorded_album

            album = terrain.album or recorded_album(terrain, photos, warn)
        result = export_map(terrain, output, options, mesh, vehicle, area, show, album)
    print(result)


def _is_model(source: Path) -> bool:
    """Tell whether this is an ASE file. The code that reads those is not imported for a map."""
    from terrain_recon.map.store import is_map_file

    if not source.is_file() or is_map_file(source):
        return False
    from terrain_recon.export.ase.reader import is_ase_file

    return is_ase_file(source)


def _convert_model(source: Path, output: Path) -> str:
    from terrain_recon.export.meshes.export import convert_model

    if output.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"An ASE file converts to meshes only: {', '.join(MESH_SUFFIXES)}.")
    return convert_model(source, output, warn)
