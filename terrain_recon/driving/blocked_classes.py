"""Finds the cells of classes that block the vehicle even where they are flat, such as water."""

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import gap_reach, read_channel


def read_blocked_classes(
    graph: TileGraph, ix: int, iy: int, columns: int, rows: int, vehicle: VehicleSettings
) -> dict[str, NDArray[np.bool_]]:
    """Return the cells of each blocked class that is there, by a phrase that names it.

    A cell has the class of its ground, and that of what stands on it. Gaps between scan lines are closed.
    """
    reach = gap_reach(graph.resolution)
    wide = (ix - reach, iy - reach, columns + 2 * reach, rows + 2 * reach)
    square = np.ones((reach | 1, reach | 1), np.uint8)
    found = {}
    for layer in (layer for layer in vehicle.layers if layer.blocked):
        channel = ExtraChannel(layer.name, layer.kind)
        of_ground, of_top = (read_channel(graph, channel, *wide, surface) for surface in ("ground", "height"))
        for class_id in layer.blocked_ids():
            is_of_class = (of_ground == class_id) | (of_top == class_id)
            if is_of_class.any():
                is_between = cv2.morphologyEx(is_of_class.astype(np.uint8), cv2.MORPH_CLOSE, square) > 0
                cells = is_of_class | (is_between & np.isnan(of_ground))
                name = f"the class {layer.class_names().get(class_id, class_id)} of the layer {layer.name}"
                found[name] = cells[reach:-reach, reach:-reach]
    return found
