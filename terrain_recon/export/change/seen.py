"""Reads the heights that a visit saw. What the map infers under cars and in shadows is no evidence of change."""

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.rasters.cutout import Cells
from terrain_recon.export.rasters.layers import with_margin
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import gap_reach, read_region


def read_seen(graph: TileGraph, cells: Cells, layer: str) -> NDArray[np.float32]:
    """Return the heights of the measured cells and of the narrow gaps between scan lines, and NaN elsewhere."""
    side = gap_reach(graph.resolution) | 1
    region = read_region(graph, *with_margin(cells, side), fill=True, layer=layer)
    seen = cv2.morphologyEx(region.measured.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    return np.where(seen, region.height, np.float32(np.nan))[side:-side, side:-side]
