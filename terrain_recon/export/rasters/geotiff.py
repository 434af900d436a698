"""Writes a cloud-optimised GeoTIFF with overviews, in which empty blocks take no room."""

import io
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import TiffImagePlugin
from rasterio.transform import Affine

from terrain_recon.config.exports import HEIGHT_LAYERS, PICTURE_LAYERS
from terrain_recon.export.datum import height_datum
from terrain_recon.export.rasters.cog import CogWriter, Tags, ascii_field
from terrain_recon.export.rasters.cutout import Cutout, Progress, Read
from terrain_recon.export.rasters.scaling import blank, halved_ids, holds_data, scaled_down
from terrain_recon.export.rasters.warping import warped
from terrain_recon.files.writing import drafted

_UNITS = {"variance": "m^2", "slope": "degree"} | dict.fromkeys((*HEIGHT_LAYERS, "step", "roughness", "change"), "m")
_MOST_SMALL_BLOCKS = 2**18  # every block, even an empty one, costs 8 bytes in the file and in memory
_GEO_TAGS = {33550: "<f8", 33922: "<f8", 34735: "<u2", 34736: "<f8", 34737: "", 42112: ""}  # with GDAL's metadata


def write_geotiff(
    cutout: Cutout, name: str, read: Read, path: Path, progress: Progress, holds_ids: bool = False
) -> list[Path]:
    """Write numbers as one float32 band with NaN for no data, and a picture as three 8-bit bands and a mask.

    Overviews are averages, unless the raster `holds_ids`, such as those of classes.
    """
    cutout, read = warped(cutout, read, is_smooth=name in HEIGHT_LAYERS)
    cutout.check_size()
    side = 256 if cutout.columns * cutout.rows < _MOST_SMALL_BLOCKS * 256**2 else 512
    with drafted(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as spool, draft.open("wb") as file:
        writer = CogWriter((cutout.rows, cutout.columns), side, name in PICTURE_LAYERS, spool)
        _add_pyramid(writer, cutout, read, side, progress, holds_ids)
        writer.write(file, _geo_tags(cutout, name))
    # Statistics and overviews that a GIS kept of the file's last contents.
    for suffix in (".aux.xml", ".ovr"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return [path]


def _add_pyramid(writer: CogWriter, cutout: Cutout, read: Read, side: int, progress: Progress, holds_ids: bool) -> None:
    """Add the blocks of every level. The quadtree is walked depth first, so one block a level is in memory."""
    blocks = {(block.top // side, block.left // side): block for block in cutout.blocks(side)}
    levels = range(len(writer.shapes))
    wanted = {(level, row >> level, column >> level) for row, column in blocks for level in levels}
    done = itertools.count()
    halved = halved_ids if holds_ids else lambda values: scaled_down(values, 2)

    def square(level: int, row: int, column: int) -> NDArray[Any]:
        if level == 0:
            progress(next(done) / len(blocks))
            parts = {(0, 0): cutout.image(blocks[row, column], read)}
        else:
            quarters = {(y, x): (level - 1, 2 * row + y, 2 * column + x) for y in (0, 1) for x in (0, 1)}
            parts = {at: halved(square(*quarter)) for at, quarter in quarters.items() if quarter in wanted}
        pixels = blank((side, side), next(iter(parts.values())))
        for (y, x), part in parts.items():
            pixels[y * side // 2 :, x * side // 2 :][: part.shape[0], : part.shape[1]] = part
        if holds_data(pixels):
            writer.add(level, row, column, pixels)
        return pixels

    if blocks:
        square(levels[-1], 0, 0)


def _geo_tags(cutout: Cutout, name: str) -> Tags:
    """Return the tags of the place, the CRS and the band's description, by having GDAL write an image of one pixel."""
    west, _, _, north = cutout.bounds
    size = cutout.terrain.resolution
    place = {"crs": cutout.terrain.crs, "transform": Affine(size, 0, west, 0, -size, north)}
    with rasterio.MemoryFile() as memory:
        with memory.open(driver="GTiff", width=1, height=1, count=1, dtype="float32", **place) as raster:
            if name not in PICTURE_LAYERS:
                raster.descriptions = (name,)
                raster.units = (_UNITS.get(name, ""),)
            if name in HEIGHT_LAYERS:
                raster.update_tags(HEIGHT_REFERENCE=height_datum(cutout.terrain))
        tags = TiffImagePlugin.TiffImageFile(io.BytesIO(memory.read())).tag_v2
    found = {tag: kind for tag, kind in _GEO_TAGS.items() if tag in tags}
    return {tag: np.array(tags[tag], kind, ndmin=1) if kind else ascii_field(tags[tag]) for tag, kind in found.items()}
