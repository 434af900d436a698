"""terrain-recon export"""

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Assignments, Config
from terrain_recon.cli.vehicle import vehicle_for
from terrain_recon.config.film import MESH_SUFFIXES, MeshOptions
from terrain_recon.errors import InputError

if TYPE_CHECKING:
    from terrain_recon.export.rasters.cutout import Cutout, Progress
    from terrain_recon.export.rasters.layers import LayerReader

_GEOTIFF_SUFFIXES = (".tif", ".tiff")
_NAV2_SUFFIXES = (".pgm", ".yaml", ".yml")
_SUFFIXES = (*_GEOTIFF_SUFFIXES, ".png", *_NAV2_SUFFIXES, *MESH_SUFFIXES)


class Layer(str, Enum):
    height = "height"
    color = "color"
    relief = "relief"
    variance = "variance"
    slope = "slope"
    step = "step"
    roughness = "roughness"
    traversability = "traversability"


def export(
    source: Annotated[Path, typer.Argument(metavar="MAP", help="A .terrain file, or an ASE file to convert.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help=f"The suffix sets the format: {' '.join(_SUFFIXES)}")],
    layer: Annotated[
        Layer | None,
        typer.Option(
            help="By default height in a GeoTIFF and color elsewhere. A PNG of height is a 16-bit height map."
        ),
    ] = None,
    crop: Annotated[
        str | None,
        typer.Option(metavar='"x,y x,y ..."', help="Keep what lies in this polygon, or in a GeoJSON file's."),
    ] = None,
    fill: Annotated[
        bool, typer.Option("--fill", help="Fill small gaps in a GeoTIFF, as the other formats do.")
    ] = False,
    split: Annotated[float | None, typer.Option(metavar="M", help="One file for each square of this side, m.")] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="M", help="Largest height error of a mesh, m.")
    ] = MeshOptions.tolerance,
    smooth: Annotated[bool, typer.Option("--smooth", help="Mesh as bicubic Bézier patches.")] = False,
    level: Annotated[
        int, typer.Option(metavar="N", help="With --smooth: quads along each side of a patch.")
    ] = MeshOptions.level,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write a map as a GeoTIFF, a picture, a height map, a Nav2 map or a mesh."""
    from terrain_recon.export.rasters.layers import LayerReader
    from terrain_recon.map.store import is_map_file
    from terrain_recon.map.terrain_map import open_map

    suffix = output.suffix.lower()
    options = MeshOptions(tolerance, smooth, level, split)
    name = _layer_name(layer, output)
    if smooth and suffix not in MESH_SUFFIXES:
        raise InputError(f"--smooth makes a mesh; end the file's name in one of {', '.join(MESH_SUFFIXES)}.")
    if output.is_dir() or output.resolve() == source.resolve():
        raise InputError(f"{output} is {'a folder' if output.is_dir() else 'the input'}; name another file.")
    if source.is_file() and not is_map_file(source) and (converted := _convert_model(source, output)):
        print(converted)
        return
    with open_map(source) as terrain, progress("Exporting") as show:
        reader = LayerReader(terrain.graph, name, vehicle_for(terrain.settings, config, assignments))
        area = None
        if crop is not None:
            from terrain_recon.driving.routes import read_polygon

            area = read_polygon(crop, terrain.crs)
        if suffix in MESH_SUFFIXES:
            from terrain_recon.export.meshes.export import export_mesh

            paint = None if name == "color" else reader.paint
            result = export_mesh(terrain, output, options, crop=area, paint=paint, progress=show)
        else:
            from terrain_recon.export.rasters.cutout import Cutout

            result = _export_raster(Cutout.of(terrain, area), reader, output, fill, split, show)
        if damage := terrain.damage_warning():
            warn(damage)
    print(result)


def _layer_name(layer: Layer | None, output: Path) -> str:
    suffix = output.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"Cannot tell a format from {output.name}; end its name in one of {', '.join(_SUFFIXES)}.")
    if suffix in _GEOTIFF_SUFFIXES:
        return (layer or Layer.height).value
    if layer is Layer.variance:
        raise InputError("Variance is exported as a GeoTIFF only; end the file's name in .tif.")
    if suffix in _NAV2_SUFFIXES and layer not in (None, Layer.traversability):
        raise InputError("A Nav2 map always shows traversability; leave out --layer.")
    return (layer or Layer.color).value


def _convert_model(source: Path, output: Path) -> str | None:
    from terrain_recon.export.ase.reader import is_ase_file
    from terrain_recon.export.meshes.export import convert_model

    if not is_ase_file(source):
        return None
    if output.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"An ASE file converts to meshes only: {', '.join(MESH_SUFFIXES)}.")
    return convert_model(source, output, warn)


def _export_raster(
    cutout: "Cutout", layer: "LayerReader", output: Path, fill: bool, split: float | None, show: "Progress"
) -> str:
    """Returns the text for the user."""
    write, note, side = _raster_writer(cutout, layer, output.suffix.lower(), fill)
    if split:
        side = max(round(split / cutout.terrain.resolution), 1)
    if side is None:
        files = write(cutout, output, show)
        return f"Wrote {' and '.join(map(str, files))}: {cutout.columns} by {cutout.rows} cells{note}"
    pieces = cutout.pieces(side)
    for done, ((row, column), piece) in enumerate(pieces.items()):
        show(done / len(pieces))
        write(piece, output.with_stem(f"{output.stem}_{row}_{column}"), lambda _: None)
    pattern = output.with_stem(f"{output.stem}_ROW_COLUMN")
    return f"Wrote {len(pieces)} pieces as {pattern}: each up to {side} by {side} cells{note}"


def _raster_writer(
    whole: "Cutout", layer: "LayerReader", suffix: str, fill: bool
) -> tuple[Callable[["Cutout", Path, "Progress"], list[Path]], str, int | None]:
    """What writes a cutout, a note on the result, and the side of the pieces that the format needs, if any."""
    note = f" of {whole.terrain.resolution:g} m"
    if suffix in _GEOTIFF_SUFFIXES:
        from terrain_recon.export.rasters.geotiff import write_geotiff

        note += f", in {whole.terrain.crs or f'the frame {whole.terrain.frame_id}'}"
        return lambda part, path, show: write_geotiff(part, layer, path, fill, show), note, None
    if suffix in _NAV2_SUFFIXES:
        from terrain_recon.export.rasters.nav2 import write_nav2_map

        return lambda part, path, show: write_nav2_map(part, layer.vehicle, path, show), note, None
    if layer.name == "height":
        from terrain_recon.export.rasters import height_png

        scale = height_png.HeightScale.spanning(whole)
        note += f"; height = {scale.offset:.6f} + value * {scale.scale:.6g} m, and 0 is no data"
        side = height_png.PIECE_SIDE if whole.columns * whole.rows > height_png.MAX_CELLS else None
        return lambda part, path, show: height_png.write_height_png(part, scale, path, show), note, side
    from terrain_recon.render.shaded import LONGEST_SIDE, write_shaded_png

    note += f", scaled down to at most {LONGEST_SIDE} pixels" if max(whole.columns, whole.rows) > LONGEST_SIDE else ""
    return lambda part, path, show: write_shaded_png(part, layer, path, show), note, None
