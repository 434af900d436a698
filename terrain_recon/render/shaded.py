"""A shaded picture of the map from above, north up."""

import math
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.rasters.layers import LayerReader
from terrain_recon.files.writing import drafted

LONGEST_SIDE = 4096  # pixels
_BLOCK = 256


def write_shaded_png(cutout: Cutout, layer: LayerReader, path: Path, progress: Progress) -> list[Path]:
    """One pixel a cell, or scaled down to LONGEST_SIDE. Unknown ground is transparent."""
    cutout.check_size()
    factor = math.ceil(max(cutout.columns, cutout.rows) / LONGEST_SIDE)
    picture = np.full((math.ceil(cutout.rows / factor), math.ceil(cutout.columns / factor), 4), 255, np.uint8)
    picture[..., 3] = 0
    for block in cutout.blocks(factor * math.ceil(_BLOCK / factor), progress):
        region, colors = layer.shaded(block.cells)
        pixels = _scaled_down(colors[::-1], cutout.shown(region, fill=True)[::-1], factor)
        picture[block.top // factor :, block.left // factor :][: pixels.shape[0], : pixels.shape[1]] = pixels
    with drafted(path) as draft:
        Image.fromarray(picture).save(draft, "PNG", compress_level=4)
    return [path]


def _scaled_down(colors: NDArray[np.uint8], shown: NDArray[np.bool_], factor: int) -> NDArray[np.uint8]:
    """RGBA: the mean of the shown cells, opaque if there is any, so that a thin route stays visible."""
    rows, columns = (math.ceil(side / factor) for side in shown.shape)
    weighted = np.zeros((rows * factor, columns * factor, 4), np.float32)
    within = weighted[: shown.shape[0], : shown.shape[1]]
    within[..., :3], within[..., 3] = colors * shown[..., None], shown
    means = cv2.resize(weighted, (columns, rows), interpolation=cv2.INTER_AREA).reshape(rows, columns, 4)
    share = means[..., 3:]
    color = np.where(share > 0, means[..., :3] / np.maximum(share, 1e-12) + 0.5, 255)
    return np.concatenate([color, 255 * (share > 0)], axis=-1).astype(np.uint8)
