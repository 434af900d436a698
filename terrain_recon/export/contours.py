"""Writes contours of the ground as GeoJSON. contourpy traces them by marching squares."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import contourpy
import numpy as np
import shapely

from terrain_recon.errors import InputError
from terrain_recon.export.datum import height_datum
from terrain_recon.export.rasters.cutout import Cells, Cutout, Progress
from terrain_recon.export.rasters.layers import LayerReader, with_margin
from terrain_recon.export.rasters.scaling import blurred
from terrain_recon.export.reprojection import Reprojection
from terrain_recon.files.writing import drafted

_BLOCK = 256  # cells
_BLUR_REACH = 4  # cells; without it the noise of level ground draws a maze
_SIMPLIFIED_TO = 0.2  # cells
_SHORTEST = 10  # cells
_MOST_LEVELS = 20_000  # in one block
_INDEX_EVERY = 5  # contours
# GIS tools take GeoJSON that names no CRS for degrees.
_LOCAL_METRES = 'LOCAL_CS["Map frame",UNIT["metre",1],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'


def write_contours(cutout: Cutout, interval: float, fill_size: float | None, path: Path, progress: Progress) -> str:
    """Write the contours, and return the text for the user.

    They are in longitude and latitude, as RFC 7946 asks, unless the user names a CRS or the map has none.
    """
    ground = LayerReader(cutout.terrain.graph, "ground", fill=True, fill_size=fill_size)
    parts = defaultdict(list)
    for block in cutout.blocks(_BLOCK, progress):
        for level, lines in _trace(ground, block.cells, interval):
            parts[level].append(lines)
    crs = cutout.terrain.crs
    collection: dict[str, Any] = {"type": "FeatureCollection", "height_reference": height_datum(cutout.terrain)}
    reprojection = cutout.reprojection or (Reprojection(cutout.terrain, "EPSG:4326") if crs else None)
    if cutout.reprojection or not crs:
        collection["crs"] = {"type": "name", "properties": {"name": _crs_name(cutout.reprojection)}}
    decimals = reprojection.decimals if reprojection else 3
    count = 0
    with drafted(path) as draft, draft.open("w") as file:
        file.write(json.dumps(collection)[:-1] + ', "features": [')
        for level in sorted(parts):
            properties = {"elevation": round(level * interval, 6), "index": level % _INDEX_EVERY == 0}
            for line in _joined(parts.pop(level), cutout):
                points = shapely.get_coordinates(line)
                points = (reprojection.forward(points) if reprojection else points).round(decimals)
                geometry = {"type": "LineString", "coordinates": points.tolist()}
                feature = {"type": "Feature", "properties": properties, "geometry": geometry}
                file.write((",\n" if count else "\n") + json.dumps(feature, separators=(",", ":")))
                count += 1
        file.write("\n]}\n")
    advice = "" if count else "; the ground crosses no level, so choose a smaller --interval"
    return f"Wrote {path}: {count:,} contours, {interval:g} m apart{cutout.crs_note}{advice}"


def _crs_name(reprojection: Reprojection | None) -> str:
    """Name a CRS as the 2008 version of GeoJSON does, which GIS tools still read."""
    if reprojection is None:
        return _LOCAL_METRES
    code = reprojection.crs.to_authority(min_confidence=100)
    return "urn:ogc:def:crs:{}::{}".format(*code) if code else reprojection.crs.to_wkt()


def _trace(ground: LayerReader, cells: Cells, interval: float) -> Iterator[tuple[int, Any]]:
    """Yield the number of each level that crosses a block, with its lines in cells, simplified by Douglas-Peucker.

    A block takes a row and a column of its neighbours, so that their lines meet.
    """
    ix, iy, columns, rows = cells
    heights = ground.values(with_margin((ix, iy, columns + 1, rows + 1), _BLUR_REACH))
    heights = blurred(heights, _BLUR_REACH)[_BLUR_REACH:-_BLUR_REACH, _BLUR_REACH:-_BLUR_REACH]
    if np.isnan(heights).all():
        return
    levels = range(math.ceil(np.nanmin(heights) / interval), math.floor(np.nanmax(heights) / interval) + 1)
    if len(levels) > _MOST_LEVELS:
        raise InputError(f"Contours {interval:g} m apart are too many for this relief; choose a larger --interval.")
    tracer = contourpy.contour_generator(z=np.ma.masked_invalid(heights), line_type="Separate")
    for level in levels:
        # The line lies just off the level, or ground that is exactly on it would be traced by its rounding errors.
        if lines := tracer.lines(level * interval - 1e-5):
            placed = shapely.MultiLineString([(line + np.array([ix + 0.5, iy + 0.5])).round(2) for line in lines])
            yield level, shapely.simplify(placed, _SIMPLIFIED_TO, preserve_topology=False)


def _joined(parts: list[Any], cutout: Cutout) -> Any:
    """Join one level's lines across the blocks, drop the short ones, and return the rest in metres, cropped."""
    lines = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(shapely.get_parts(parts))))
    lines = lines[shapely.length(lines) >= _SHORTEST]
    lines = shapely.transform(lines, lambda cells: cells * cutout.terrain.resolution)
    if cutout.crop is not None:
        lines = shapely.get_parts(shapely.intersection(lines, cutout.crop))
    return lines[shapely.length(lines) > 0]
