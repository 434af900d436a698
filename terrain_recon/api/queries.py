"""What a stored map and a map in the making can both be asked."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.config.exports import HEIGHT_LAYERS
from terrain_recon.config.stored_vehicle import vehicle_for
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import InputError, MapError
from terrain_recon.export.rasters.cutout import Cells
from terrain_recon.export.rasters.layers import LayerReader
from terrain_recon.map.cells import Bounds, cell_span
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, heights_at, read_region
from terrain_recon.map.terrain_map import MAX_REGION_CELLS

if TYPE_CHECKING:
    from terrain_recon.driving.checking import Shape

warn = logging.getLogger("terrain_recon").warning


class Queries:
    graph: TileGraph
    crs: str | None
    settings: dict[str, Any]

    def heights_at(self, points: ArrayLike, layer: str = "height") -> NDArray[np.float32]:
        """The measured height under each (x, y) in an array of shape (..., 2); NaN where there is none."""
        return heights_at(self.graph, points, _of_heights(layer))

    def region(self, bounds: Bounds | None = None, fill: bool = False, layer: str = "height") -> Region:
        """The cells within west, south, east and north, or the whole map, as arrays."""
        return read_region(self.graph, *self._cells(bounds), fill, _of_heights(layer))

    def layer(
        self,
        name: str,
        bounds: Bounds | None = None,
        fill: bool = False,
        *,
        fill_size: float | None = None,
        vehicle: Mapping[str, Any] | None = None,
    ) -> NDArray[Any]:
        """Any layer on the cells of `region`: float32 with NaN for no data, or RGBA for colours."""
        return LayerReader(self.graph, name, self._vehicle(vehicle), fill, fill_size).values(self._cells(bounds))

    def check(
        self,
        polygon: "Shape | None" = None,
        path: "Shape | None" = None,
        *,
        keep_out: Sequence[str | os.PathLike[str]] = (),
        margin: float = 0.0,
        vehicle: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """What `check --json` prints."""
        from terrain_recon.driving.checking import check_shapes

        files = [Path(keep_out)] if isinstance(keep_out, str | os.PathLike) else [Path(file) for file in keep_out]
        return check_shapes(self.graph, self.crs, self._vehicle(vehicle), polygon, path, files, margin, warn).as_dict()

    def _cells(self, bounds: Bounds | None) -> Cells:
        if (bounds := self.graph.bounds() if bounds is None else bounds) is None:
            raise MapError("The map holds no terrain.")
        ix, iy, columns, rows = cell_span(bounds, self.graph.resolution)
        if columns * rows > MAX_REGION_CELLS:
            raise MapError(f"A region of {columns} by {rows} cells is too large for one array; read it in pieces.")
        return ix, iy, columns, rows

    def _vehicle(self, changes: Mapping[str, Any] | None) -> VehicleSettings:
        changed = {f"vehicle.{key.removeprefix('vehicle.')}": value for key, value in (changes or {}).items()}
        return vehicle_for(self.settings | changed, None, None)


def _of_heights(layer: str) -> str:
    if layer not in HEIGHT_LAYERS:
        raise InputError(f"{layer!r} is none of {', '.join(HEIGHT_LAYERS)}; read any other layer with layer().")
    return layer
