"""A 16-bit grey PNG of heights for game engines, with its scale in a JSON file beside it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from terrain_recon.errors import InputError
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.files.writing import drafted
from terrain_recon.map.region import read_region

MAX_CELLS = 8192**2  # of one image
PIECE_SIDE = 2048  # cells, where a map is larger than that

_BLOCK = 256
_NO_DATA = 0
_LEAST_RANGE = 1.0  # m, so that level ground has a scale too


@dataclass(frozen=True)
class HeightScale:
    """height = offset + value * scale, in metres. The lowest cell has the value 1."""

    offset: float
    scale: float

    @staticmethod
    def spanning(cutout: Cutout) -> "HeightScale":
        low, high = np.inf, -np.inf
        for block in cutout.blocks(_BLOCK):
            region = read_region(cutout.terrain.graph, *block.cells, fill=True)
            heights = region.height[cutout.shown(region, fill=True)]
            low, high = min(low, float(heights.min(initial=np.inf))), max(high, float(heights.max(initial=-np.inf)))
        if low > high:
            raise InputError("There is no measured ground to export there; choose another area.")
        scale = max(high - low, _LEAST_RANGE) / 65534
        return HeightScale(low - scale, scale)


def write_height_png(cutout: Cutout, heights: HeightScale, path: Path, progress: Progress) -> list[Path]:
    cutout.check_size(MAX_CELLS)
    pixels = np.zeros((cutout.rows, cutout.columns), np.uint16)
    for block in cutout.blocks(_BLOCK, progress):
        region = read_region(cutout.terrain.graph, *block.cells, fill=True)
        values = np.clip(np.rint((region.height.astype(float) - heights.offset) / heights.scale), 1, 65535)
        pixels[block.window] = np.where(cutout.shown(region, fill=True), values, _NO_DATA)[::-1]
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
    with drafted(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG", pnginfo=notes, compress_level=3)
    with drafted(sidecar := path.with_name(f"{path.name}.json")) as draft:
        draft.write_text(json.dumps(description, indent=2) + "\n")
    return [path, sidecar]
