"""The queries that both a stored map and a map in the making answer."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import with_stored_vehicle
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import InputError
from terrain_recon.export.rasters.layers import LayerReader
from terrain_recon.files.arguments import as_array, as_number, as_path
from terrain_recon.map.cells import Bounds
from terrain_recon.map.channel_lookup import channel_at
from terrain_recon.map.terrain_map import Heights

if TYPE_CHECKING:
    from terrain_recon.driving.checking import Shape

warn = logging.getLogger("terrain_recon").warning


def as_shape(name: str, given: "Shape | None") -> "Shape | None":
    """Return a polygon or a path as it is, or as an array if it is a sequence of points."""
    if given is None or isinstance(given, str | os.PathLike | BaseGeometry):
        return given
    return as_array(name, given, float)


class Queries(Heights):
    """The queries that need a vehicle, beside those of heights."""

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
        """Return any layer on the cells of `region`: float32 with NaN for no data, or RGBA for colours."""
        if fill_size is not None:
            fill_size = as_number("fill_size", fill_size)
        return LayerReader(self.graph, name, self._vehicle(vehicle), fill, fill_size).values(self._cells(bounds))

    def layer_at(self, name: str, points: ArrayLike) -> NDArray[np.float32]:
        """Return one of your own layers at each (x, y, z) of an (n, 3) array.

        That is its value at the nearest point of the ground or the structure, or NaN if none lies within three cells.
        """
        xyz = as_array("points", points, float, (None, 3))
        if name not in self.graph.channels:
            choice = f"choose from {', '.join(self.graph.channels)}" if self.graph.channels else "this map has none"
            raise InputError(f"{name!r} is not one of the map's own layers; {choice}.")
        return channel_at(self.graph, self.graph.channels[name], xyz)

    def check(
        self,
        polygon: "Shape | None" = None,
        path: "Shape | None" = None,
        *,
        keep_out: Sequence[str | os.PathLike[str]] = (),
        margin: float = 0.0,
        vehicle: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Return what `check --json` prints."""
        from terrain_recon.driving.checking import check_shapes

        names = [keep_out] if isinstance(keep_out, str | os.PathLike) else keep_out or ()
        files = [as_path("keep_out", name) for name in names]
        shapes = as_shape("polygon", polygon), as_shape("path", path)
        margin = as_number("margin", margin)
        return check_shapes(self.graph, self.crs, self._vehicle(vehicle), *shapes, files, margin, warn).as_dict()

    def _vehicle(self, changes: Mapping[str, Any] | None) -> VehicleSettings:
        changed = {f"vehicle.{key.removeprefix('vehicle.')}": value for key, value in (changes or {}).items()}
        return with_stored_vehicle(Settings().updated(changed), self.vehicle).vehicle
