"""What a stored map and a map in the making can both be asked."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import with_stored_vehicle
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.export.rasters.layers import LayerReader
from terrain_recon.map.cells import Bounds
from terrain_recon.map.terrain_map import Heights

if TYPE_CHECKING:
    from terrain_recon.driving.checking import Shape

warn = logging.getLogger("terrain_recon").warning


class Queries(Heights):
    crs: str | None
    vehicle: VehicleSettings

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

    def _vehicle(self, changes: Mapping[str, Any] | None) -> VehicleSettings:
        changed = {f"vehicle.{key.removeprefix('vehicle.')}": value for key, value in (changes or {}).items()}
        return with_stored_vehicle(Settings().updated(changed), self.vehicle).vehicle
