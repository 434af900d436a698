"""Reads the layers that can be exported, as numbers or as colours."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.exports import HEIGHT_LAYERS, LAYERS, PICTURE_LAYERS
from terrain_recon.config.vehicle import DRIVING_LAYERS, VehicleSettings
from terrain_recon.errors import InputError
from terrain_recon.export.layer_colors import COVERAGE_PALETTE, LayerColors, layer_colors
from terrain_recon.export.ramps import ColorRamp, intensity_ramp
from terrain_recon.export.rasters.cutout import Cells
from terrain_recon.export.rasters.holes import close_holes
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, has_tiles, read_channel, read_filled_channel, read_region

_WIDEST_HOLE = 500  # cells
_DRIVING_BLOCK = 512  # cells
_NEVER_CLOSED = ("photo", "variance", "coverage", *DRIVING_LAYERS)  # These layers hold only what was seen.


@dataclass(frozen=True)
class LayerReader:
    """Reads any rectangle of one named layer, with the gaps and holes filled that the user asked for."""

    graph: TileGraph
    name: str
    vehicle: VehicleSettings = VehicleSettings()
    fill: bool = False
    fill_size: float | None = None  # m
    ramp: ColorRamp | None = None  # for heights, in place of the ramp that repeats

    def __post_init__(self) -> None:
        names = (*LAYERS, *self.graph.channels)
        if self.name not in names:
            raise InputError(f"There is no layer {self.name!r}; choose one of {', '.join(names)}.")
        widest = _WIDEST_HOLE * self.graph.resolution
        if self.fill_size is not None and not 0 <= self.fill_size <= widest:
            raise InputError(f"--fill-size must lie between 0 and {widest:g} m, not {self.fill_size:g}.")
        if self.fill_size and self.name in (*_NEVER_CLOSED, *self.graph.channels):
            raise InputError(f"The layer {self.name} holds only what was seen; leave out --fill-size.")

    @property
    def surface(self) -> str:
        """The name of the height layer on which this layer lies."""
        return self.name if self.name in HEIGHT_LAYERS else "height"

    @property
    def holds_classes(self) -> bool:
        """Whether the values are ids, which must not be averaged."""
        return self.name == "coverage" or (self.name not in LAYERS and self.graph.channels[self.name].kind == "class")

    @cached_property
    def own_colors(self) -> LayerColors | None:
        """The colours of one of the user's own layers or of `coverage`, or None for any other layer."""
        if self.name == "coverage":
            return COVERAGE_PALETTE
        return None if self.name in LAYERS else layer_colors(self.graph, self.name, self.vehicle)

    def region(self, cells: Cells) -> Region:
        """Read the cells of the height layer on which this layer lies."""
        if self.fill_size:
            across = round(self.fill_size / self.graph.resolution)
            wide = read_region(self.graph, *with_margin(cells, across + 1), fill=True, layer=self.surface)
            region = close_holes(wide, across).trimmed(across + 1)
        else:
            region = read_region(self.graph, *cells, self.fill, layer=self.surface)
        if self.name == "ground" and any(layer.passable for layer in self.vehicle.layers):
            from terrain_recon.driving.vegetation import read_vegetation

            if plants := read_vegetation(self.graph, cells, self.vehicle):
                is_hidden = plants.is_plant | ~region.measured & ~np.isnan(region.height + plants.ground)
                region.height[is_hidden] = plants.ground[is_hidden]
        return region

    def values(self, cells: Cells) -> NDArray[Any]:
        """Return float32 with NaN for no data, or for a picture uint8 RGBA. Row 0 is the southern one."""
        if self.name not in LAYERS:
            return (read_filled_channel if self.fill else read_channel)(
                self.graph, self.graph.channels[self.name], *cells
            )
        if self.name in (*DRIVING_LAYERS, "coverage"):
            return self._driving_values(cells)
        if self.name == "relief":
            return self.picture(cells)
        region = self.region(cells)
        if self.name in PICTURE_LAYERS:
            return with_alpha(self.paint(region), self._shown(region))
        values = region.height if self.name in HEIGHT_LAYERS else getattr(region, self.name)
        return np.where(self._shown(region), values, np.float32(np.nan))

    def paint(self, region: Region) -> NDArray[np.uint8]:
        """Return the layer's colours for the cells of `region`, with no shading."""
        from terrain_recon.driving.traversability import read_layers
        from terrain_recon.mesh.shading import base_colors

        rows, columns = region.height.shape
        if self.own_colors:
            return self.own_colors.paint(self.values((region.ix, region.iy, columns, rows)))
        if self.name in DRIVING_LAYERS:
            return read_layers(self.graph, region.ix, region.iy, columns, rows, self.vehicle).colors(self.name)
        if self.name == "intensity":
            return intensity_ramp().paint(region.intensity)
        if self.name == "photo":
            return region.color
        if self.ramp:
            return self.ramp.paint(region.height)
        return base_colors(region, "camera" if self.name == "color" else "height")

    def picture(self, cells: Cells) -> NDArray[np.uint8]:
        """Return the layer as RGBA. Hill shading is left out where a shadow would read as another value."""
        from terrain_recon.mesh.shading import shade

        if self.own_colors:
            values = self.values(cells)
            return with_alpha(self.own_colors.paint(values), ~np.isnan(values))
        region = self.region(with_margin(cells, 1))
        colors = self.paint(region)
        if self.name in ("color", "relief", *HEIGHT_LAYERS):
            colors = shade(region, colors)
        return with_alpha(colors, self._shown(region))[1:-1, 1:-1]

    def _driving_values(self, cells: Cells) -> NDArray[np.float32]:
        """Compute a driving layer in blocks, which bounds its memory and skips what lies off the map."""
        from terrain_recon.driving.traversability import read_layers

        ix, iy, columns, rows = cells
        values = np.full((rows, columns), np.nan, np.float32)
        for row, column in itertools.product(range(0, rows, _DRIVING_BLOCK), range(0, columns, _DRIVING_BLOCK)):
            part = values[row : row + _DRIVING_BLOCK, column : column + _DRIVING_BLOCK]
            block = (ix + column, iy + row, part.shape[1], part.shape[0])
            if not has_tiles(self.graph, *with_margin(block, TILE_SIZE)):  # Filled gaps may reach out of a tile.
                continue
            layers = read_layers(self.graph, *block, self.vehicle)
            if self.name == "coverage":  # What is unseen has no data, like all that lies off the map.
                part[:] = np.where(layers.coverage, layers.coverage, np.nan)
            else:
                part[:] = np.where(self._shown(layers.region), getattr(layers, self.name), np.nan)
        return values

    def _shown(self, region: Region) -> NDArray[np.bool_]:
        """Tell which cells have a value in this layer."""
        is_whole = self.fill or self.fill_size or self.name == "ground"  # the bare earth goes on under things
        known = ~np.isnan(region.height) if is_whole else region.measured
        if self.name == "intensity":
            return known & ~np.isnan(region.intensity)
        return known & region.has_color if self.name == "photo" else known


def with_margin(cells: Cells, margin: int) -> Cells:
    """Return a rectangle of cells that is wider by `margin` on every side."""
    ix, iy, columns, rows = cells
    return ix - margin, iy - margin, columns + 2 * margin, rows + 2 * margin


def with_alpha(colors: NDArray[np.uint8], shown: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Return RGBA that is opaque where `shown`, and transparent black elsewhere."""
    return np.where(shown[..., None], np.dstack([colors, np.full(shown.shape, 255, np.uint8)]), np.uint8(0))
