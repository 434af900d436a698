"""The layers that can be exported, as numbers or as colours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import DRIVING_LAYERS, VehicleSettings
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, read_region

Cells = tuple[int, int, int, int]  # ix, iy, columns, rows


@dataclass(frozen=True)
class LayerReader:
    """Kernels are imported only when needed, so a plain height export never waits for numba."""

    graph: TileGraph
    name: str
    vehicle: VehicleSettings

    @property
    def is_picture(self) -> bool:
        return self.name in ("color", "relief")

    def values(self, cells: Cells, fill: bool) -> tuple[Region, NDArray[Any]]:
        """float32 (rows, columns), or for a picture uint8 (rows, columns, 3)."""
        if self.name in DRIVING_LAYERS:
            from terrain_recon.driving.traversability import read_layers

            layers = read_layers(self.graph, *cells, self.vehicle)
            return layers.region, getattr(layers, self.name)
        if self.name == "relief":
            return self.shaded(cells)
        region = read_region(self.graph, *cells, fill)
        return region, self.paint(region) if self.name == "color" else getattr(region, self.name)

    def paint(self, region: Region) -> NDArray[np.uint8]:
        """The layer's colours for the cells of `region`, unlit."""
        from terrain_recon.driving.traversability import read_layers
        from terrain_recon.mesh.shading import base_colors

        if self.name not in DRIVING_LAYERS:
            return base_colors(region, "camera" if self.name == "color" else "height")
        rows, columns = region.height.shape
        return read_layers(self.graph, region.ix, region.iy, columns, rows, self.vehicle).colors(self.name)

    def shaded(self, cells: Cells) -> tuple[Region, NDArray[np.uint8]]:
        """With small gaps filled and hill shading."""
        from terrain_recon.mesh.shading import shade

        ix, iy, columns, rows = cells
        region = read_region(self.graph, ix - 1, iy - 1, columns + 2, rows + 2, fill=True)
        colors = self.paint(region)
        if self.name not in DRIVING_LAYERS:  # shadows would read as other values
            colors = shade(region, colors)
        return region.trimmed(1), colors[1:-1, 1:-1]
