"""Chooses the writer of a raster, and cuts the map into pieces where that is asked for or needed."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from terrain_recon.config.exports import GEOTIFF_SUFFIXES, HEIGHT_LAYERS, NAV2_SUFFIXES, ExportOptions
from terrain_recon.config.vehicle import DRIVING_LAYERS, VehicleSettings
from terrain_recon.export.datum import height_datum, is_from_gnss
from terrain_recon.export.layer_colors import LayerColors
from terrain_recon.export.ramps import driving_ramp, height_ramp, intensity_ramp
from terrain_recon.export.rasters import height_png
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.rasters.layers import LayerReader
from terrain_recon.export.rasters.legend import Legend
from terrain_recon.export.rasters.picture import LONGEST_SIDE, write_picture

Writer = Callable[[Cutout, Path, Progress], list[Path]]

_KEYS = {"photo": "Camera colour", "color": "Camera colour; grey where no camera saw"}
_RAMP_PERCENTILES = (1, 99)


def export_raster(
    cutout: Cutout, path: Path, options: ExportOptions, vehicle: VehicleSettings, split: float | None, show: Progress
) -> str:
    """Write one raster, or pieces that are `split` metres wide, and return the text for the user."""
    write, note, side = _writer(cutout, path.suffix.lower(), options, vehicle)
    if split:
        side = max(round(split / cutout.terrain.resolution), 1)
    note = f" of {cutout.terrain.resolution:g} m{note}"
    if side is None:
        files = write(cutout, path, show)
        size = f"{'resampled from ' if cutout.reprojection else ''}{cutout.columns} by {cutout.rows} cells"
        return f"Wrote {' and '.join(map(str, files))}: {size}{note}"
    pieces = cutout.pieces(side)
    for done, ((row, column), piece) in enumerate(pieces.items()):
        show(done / len(pieces))
        write(piece, path.with_stem(f"{path.stem}_{row}_{column}"), lambda _: None)
    pattern = path.with_stem(f"{path.stem}_ROW_COLUMN")
    return f"Wrote {len(pieces)} pieces as {pattern}: each up to {side} by {side} cells{note}"


def _writer(
    whole: Cutout, suffix: str, options: ExportOptions, vehicle: VehicleSettings
) -> tuple[Writer, str, int | None]:
    """Return the function that writes a cutout, a note on the result, and the side of any pieces that it needs."""
    terrain = whole.terrain
    if suffix in NAV2_SUFFIXES:
        from terrain_recon.export.rasters.nav2 import write_nav2_map

        return lambda part, path, show: write_nav2_map(part, vehicle, options.graded, path, show), "", None
    if suffix in GEOTIFF_SUFFIXES:
        from terrain_recon.export.rasters.geotiff import write_geotiff

        layer = LayerReader(terrain.graph, options.layer or "height", vehicle, options.fill, options.fill_size)
        note = whole.crs_note or f", in {terrain.crs or f'the frame {terrain.frame_id}'}"
        if layer.name in HEIGHT_LAYERS and is_from_gnss(terrain):
            note += f"; heights are {height_datum(terrain)}"
        return (
            lambda part, path, show: write_geotiff(part, layer.name, layer.values, path, show, layer.holds_classes),
            note,
            None,
        )
    fill = options.fill or options.layer != "photo"
    layer = LayerReader(terrain.graph, options.layer or "color", vehicle, fill, options.fill_size)
    if layer.name in HEIGHT_LAYERS and not options.legend:
        scale = height_png.HeightScale.spanning(whole, layer.values)
        note = f"; height = {scale.offset:.6f} + value * {scale.scale:.6g} m, and 0 is no data"
        side = height_png.PIECE_SIDE if whole.columns * whole.rows > height_png.MAX_CELLS else None
        return lambda part, path, show: height_png.write_height_png(part, layer.values, scale, path, show), note, side
    legend = None
    if options.legend:
        note = terrain.crs or "No CRS: coordinates are the poses' own"
        if layer.name in ("relief", *HEIGHT_LAYERS):
            heights = whole.sample(LayerReader(terrain.graph, layer.surface).values)
            layer = dataclasses.replace(layer, ramp=height_ramp(*np.percentile(heights, _RAMP_PERCENTILES)))
            note += f". Heights are {height_datum(terrain)}."
        legend = Legend(_key(layer), note, bool(terrain.crs))
    note = f", scaled down to at most {LONGEST_SIDE} pixels" if max(whole.columns, whole.rows) > LONGEST_SIDE else ""
    return lambda part, path, show: write_picture(part, layer.picture, legend, path, show), note, None


def _key(layer: LayerReader) -> LayerColors | str:
    """Return what the legend shows for a layer, which is a colour ramp, a palette of classes or a line of text."""
    if layer.name in DRIVING_LAYERS:
        return driving_ramp(layer.name, layer.vehicle)
    return layer.own_colors or layer.ramp or _KEYS.get(layer.name) or intensity_ramp()
