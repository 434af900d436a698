"""Describes the user's own layers for the page."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.export.layer_colors import ClassPalette, layer_colors
from terrain_recon.export.web.ground import CHUNK, PageGround
from terrain_recon.export.web.layers import Codes, PageLayer, class_layer, value_layer
from terrain_recon.map.channel_lookup import channel_at
from terrain_recon.map.graph import TileGraph

_MOST_CLASSES = 254  # The rarer ones show as having no value.
_REACH = 6  # Cells from a sample or a vertex to the measurement that it takes. A thinned mesh stands off its points.


def own_layers(graph: TileGraph, ground: PageGround, vehicle: VehicleSettings) -> list[PageLayer]:
    """Return a layer of the page for each of the map's own layers."""
    names = [layer.name for layer in vehicle.layers if layer.name in graph.channels]
    return [_own_layer(graph, name, _samples(ground, graph.resolution), vehicle) for name in names]


def _own_layer(graph: TileGraph, name: str, samples: NDArray[np.float64], vehicle: VehicleSettings) -> PageLayer:
    colors = layer_colors(graph, name, vehicle)
    values = channel_at(graph, graph.channels[name], samples, _REACH)

    def codes(found: NDArray[np.float32]) -> Codes:
        if not isinstance(colors, ClassPalette):
            return value_layer(name, colors, found, 0).ground
        result = np.zeros(len(found), np.uint8)
        for code, class_id in enumerate(colors.shown[:_MOST_CLASSES], start=1):
            result[found == class_id] = code
        return result

    if isinstance(colors, ClassPalette):
        classes = [(colors.name_of(each), colors.color_of(each)) for each in colors.shown[:_MOST_CLASSES]]
        layer = class_layer(name, name, classes or [("None", (0, 0, 0))], codes(values))
    else:
        digits = max(2 - int(np.floor(np.log10(colors.values[-1] - colors.values[0]))), 0)
        layer = value_layer(name, colors, values, digits)
    return replace(
        layer,
        structure=lambda points: codes(channel_at(graph, graph.channels[name], points, _REACH)),
        structure_palette=layer.palette,
    )


def _samples(ground: PageGround, resolution: float) -> NDArray[np.float64]:
    """Return the place of each sample that has a height, in the order of `PageGround.values`."""
    places = []
    for (x, y), chunk in ground.chunks.items():
        rows, columns = np.nonzero(~np.isnan(chunk["height"]))
        xy = (np.column_stack([x * CHUNK + columns, y * CHUNK + rows]) + 0.5) * ground.stride * resolution
        places.append(np.column_stack([xy, chunk["height"][rows, columns]]))
    return np.concatenate(places)
