"""Colours the user's own layers, for pictures and meshes."""

import colorsys
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.layers import Color, LayerSettings, layer_named
from terrain_recon.config.node import MESH_COLORS
from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import COVERAGE, VehicleSettings
from terrain_recon.errors import SettingsError
from terrain_recon.export.ramps import ColorRamp, value_ramp
from terrain_recon.map.cells import COLORED, HEIGHT, Tile, TileKey
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.tile_view import TileView

_GOLDEN_RATIO = 0.618034  # As a step of hue, it keeps classes with nearby ids apart.
_SAMPLED_TILES = 200
_RAMP_PERCENTILES = (1, 99)
_TILES_KEPT = 64


@dataclass(frozen=True)
class ClassPalette:
    """The colour and the name of each class of a layer."""

    title: str
    names: dict[int, str]
    colors: dict[int, Color]  # Those that the user chose.
    shown: tuple[int, ...] = ()  # The classes for a legend, the most common first.

    def name_of(self, class_id: int) -> str:
        return self.names.get(class_id, str(class_id))

    def color_of(self, class_id: int) -> Color:
        shares = colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.75 - 0.3 * (class_id % 2), 0.95 - class_id % 3 / 6)
        red, green, blue = (round(255 * share) for share in shares)
        return self.colors.get(class_id, (red, green, blue))

    def paint(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the RGB colour of each class id."""
        ids = np.nan_to_num(values).astype(np.uint16)
        counts = np.bincount(ids.ravel(), minlength=1)
        table = np.zeros((len(counts), 3), np.uint8)
        for class_id in np.flatnonzero(counts).tolist():
            table[class_id] = self.color_of(class_id)
        return table[ids]


LayerColors = ClassPalette | ColorRamp

COVERAGE_PALETTE = ClassPalette(
    "coverage", dict(enumerate(COVERAGE)), {1: (70, 160, 90), 2: (190, 220, 150), 3: (200, 30, 160)}, shown=(1, 2, 3)
)


def layer_colors(graph: TileGraph, name: str, vehicle: VehicleSettings) -> LayerColors:
    """Return the colours of one of the user's layers. What the settings leave open is taken from the map's tiles."""
    channel = graph.channels[name]
    layer = layer_named(vehicle.layers, name) or LayerSettings(name, kind=channel.kind)
    if layer.range and layer.kind != "class":
        return _chosen_colors(layer)
    keys = graph.keys()
    tiles = (graph.read(key) for key in keys[:: len(keys) // _SAMPLED_TILES + 1])
    cells = [tile.channels[channel].cells[HEIGHT].ravel() for tile in tiles if tile and channel in tile.channels]
    values = np.concatenate([np.zeros(0, np.float32), *cells])
    values = values[~np.isnan(values)]
    if layer.kind != "class":
        return value_ramp(name, *(np.percentile(values, _RAMP_PERCENTILES).tolist() if len(values) else (0, 1)))
    ids, counts = np.unique(values.astype(int), return_counts=True)
    return ClassPalette(name, layer.class_names(), layer.class_colors(), tuple(ids[np.argsort(-counts)].tolist()))


def live_mesh_colors(settings: Settings) -> LayerColors | None:
    """Return the colours of the user's layer that `mesh.color` names, or None if it names a built-in one."""
    name = settings.mesh.color
    if name in MESH_COLORS:
        return None
    if (layer := layer_named(settings.layers, name)) is None:
        choices = ", ".join([*MESH_COLORS, *(each.name for each in settings.layers)])
        raise SettingsError(f"mesh.color must be one of {choices}, not {name!r}.")
    if layer.kind != "class" and not layer.range:
        raise SettingsError(f"To colour the mesh by {name}, set layers.{name}.range to its lowest and highest values.")
    return _chosen_colors(layer)


def _chosen_colors(layer: LayerSettings) -> LayerColors:
    """Return a layer's colours from its settings alone. A layer of values must have a `range`."""
    if layer.kind == "class":
        return ClassPalette(layer.name, layer.class_names(), layer.class_colors())
    return value_ramp(layer.name, *layer.range)


class RecoloredGraph(TileView):
    """Shows a map with a layer's colours in place of the camera's, so that whatever draws colour can draw the layer."""

    def __init__(self, source: TileGraph, name: str, colors: LayerColors) -> None:
        super().__init__(source)
        self._name = name
        self._colors = colors
        self._read_once = functools.lru_cache(_TILES_KEPT)(self._recolored)

    def read(self, key: TileKey) -> Tile | None:
        return self._read_once(key)

    def _recolored(self, key: TileKey) -> Tile | None:
        if (tile := self.source.read(key)) is None:
            return None
        cells = tile.cells.copy()
        structure = tile.structure.copy()
        cells["flags"] &= ~np.uint8(COLORED)
        structure["color_weight"] = 0
        channel: ExtraChannel | None = self.channels.get(self._name)
        if channel and (values := tile.channels.get(channel)):
            for records, of_records in ((cells, values.cells), (structure, values.structure)):
                colors = self._colors.paint(of_records)
                for band, field in enumerate(("red", "green", "blue")):
                    records[field] = colors[..., band]
            cells["flags"][~np.isnan(values.cells)] |= COLORED
            structure["color_weight"][~np.isnan(values.structure)] = 255
        return tile._replace(cells=cells, structure=structure)
