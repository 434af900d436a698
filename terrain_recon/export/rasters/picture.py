"""Writes a picture of the map from above, with north up."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from terrain_recon.export.rasters.cutout import Cutout, Progress, Read
from terrain_recon.export.rasters.legend import Legend, with_legend
from terrain_recon.export.rasters.scaling import scaled_down
from terrain_recon.files.writing import drafted

LONGEST_SIDE = 4096  # pixels
_BLOCK = 256


def write_picture(cutout: Cutout, read: Read, legend: Legend | None, path: Path, progress: Progress) -> list[Path]:
    """Write a PNG with one pixel a cell, or scaled down to LONGEST_SIDE.

    Unknown ground is transparent, or white where there is a legend.
    """
    cutout.check_size()
    factor = math.ceil(max(cutout.columns, cutout.rows) / LONGEST_SIDE)
    picture = np.zeros((math.ceil(cutout.rows / factor), math.ceil(cutout.columns / factor), 4), np.uint8)
    for block in cutout.blocks(factor * math.ceil(_BLOCK / factor), progress):
        pixels = scaled_down(cutout.image(block, read), factor)
        picture[block.top // factor :, block.left // factor :][: pixels.shape[0], : pixels.shape[1]] = pixels
    picture[picture[..., 3] == 0, :3] = 255
    image = Image.fromarray(picture)
    if legend:
        image = with_legend(image, cutout.terrain.resolution * factor, legend)
    with drafted(path) as draft:
        image.save(draft, "PNG", compress_level=4)
    return [path]
