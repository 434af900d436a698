"""Writes heights as a 16-bit grey PNG for game engines, with its scale in a JSON file beside it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from terrain_recon.errors import InputError
from terrain_recon.export.rasters.cutout import Cutout, Progress, Read
from terrain_recon.files.writing import drafted

MAX_CELLS = 8192**2  # of one image
PIECE_SIDE = 2048  # cells, where a map is larger than that

_BLOCK = 256
_NO_DATA = 0
_LEAST_RANGE = 1.0  # m, so that level ground has a scale too


@dataclass(frozen=True)
class HeightScale:
    """The scale by which a height is `offset` + value * `scale` metres. The lowest cell has the value 1."""

    offset: float
    scale: float

    @staticmethod
    def spanning(cutout: Cutout, read: Read) -> "HeightScale":
        """Return the finest scale that holds all the heights of a cutout."""
        low = np.inf
        high = -np.inf
        for block in cutout.blocks(_BLOCK):
            heights = cutout.image(block, read)
            heights = heights[~np.isnan(heights)]
            low = min(low, float(heights.min(initial=np.inf)))
            high = max(high, float(heights.max(initial=-np.inf)))
        if low > high:
            raise InputError("There is no measured ground to export there; choose another area.")
        scale = max(high - low, _LEAST_RANGE) / 65534
        return HeightScale(low - scale, scale)


def write_height_png(cutout: Cutout, read: Read, heights: HeightScale, path: Path, progress: Progress) -> list[Path]:
    """Write the image and its JSON file, and return their paths."""
    cutout.check_size(MAX_CELLS)
    pixels = np.zeros((cutout.rows, cutout.columns), np.uint16)
    for block in cutout.blocks(_BLOCK, progress):
        values = np.rint((cutout.image(block, read).astype(float) - heights.offset) / heights.scale)
        pixels[block.window] = np.nan_to_num(values.clip(1, 65535), nan=_NO_DATA)
    description = {
        "offset": heights.offset,
        "scale": heights.scale,
        "no_data": _NO_DATA,
        "resolution": cutout.terrain.resolution,
        "bounds": cutout.bounds,
        "crs": cutout.terrain.crs,
    }
    notes = PngImagePlugin.PngInfo()
    for key, value in description.items():
        notes.add_text(key, json.dumps(value))
    sidecar = path.with_name(f"{path.name}.json")
    with drafted(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG", pnginfo=notes, compress_level=3)
        draft.with_name(sidecar.name).write_text(json.dumps(description, indent=2) + "\n")
    return [path, sidecar]
