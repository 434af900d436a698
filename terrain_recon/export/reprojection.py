"""Takes a map's horizontal coordinates into a CRS that the user names. Heights are not changed."""

import math
from typing import Any

import numpy as np
import pyproj
from numpy.typing import NDArray

from terrain_recon.errors import InputError
from terrain_recon.geometry.crs import named_crs
from terrain_recon.map.terrain_map import StoredMap

_AREA_SLACK = 1.0  # degrees; a zone is commonly used a little beyond its edge


class Reprojection:
    """The transformation from a map's CRS to another. x is the easting or longitude, whatever the CRS's own order."""

    def __init__(self, terrain: StoredMap, name: str) -> None:
        if not terrain.crs:
            raise InputError(
                f"{terrain.path} is not tied to the earth, so it cannot be written in another CRS; "
                "build it with GNSS, or with the setting `crs`."
            )
        if (crs := named_crs(name)) is None:
            raise InputError(f"--crs is {name!r}, which names no CRS; give an EPSG code, such as EPSG:25832.")
        if len(crs.axis_info) != 2 or not (crs.is_projected or crs.is_geographic):
            raise InputError(
                f"{crs.name} is not a horizontal CRS, and heights are not converted; name a horizontal one, "
                "and apply a geoid model in your GIS."
            )
        self.crs = crs
        west, south, east, north = terrain.bounds
        self._middle = np.array([(west + east) / 2, (south + north) / 2])
        _check_area(crs, terrain, self._middle)
        try:
            self._transformer = pyproj.Transformer.from_crs(terrain.crs, crs, always_xy=True, allow_ballpark=False)
            self._transformer.transform(self._middle[0], self._middle[1], errcheck=True)
        except pyproj.exceptions.ProjError:
            raise InputError(
                f"No transformation from {terrain.crs} to {crs.name} is known for this place; choose another CRS."
            ) from None
        # PROJ would choose an operation for each point, and so could tear a map at the border of two.
        if self._transformer.description.startswith("unavailable until"):
            self._transformer = self._transformer.get_last_used_operation()

    def forward(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Take rows of x and y from the map's CRS to the other."""
        return np.column_stack(self._transformer.transform(*points.T))

    def backward(self, points: NDArray[Any]) -> NDArray[np.float64]:
        return np.column_stack(self._transformer.transform(points[:, 0], points[:, 1], direction="INVERSE"))

    def length(self, metres: float) -> float:
        """Return a length on the map in the other CRS's unit, to two digits, along the axis on which it is less."""
        ends = self.forward(self._middle + np.array([(0, 0), (metres, 0), (0, metres)]))
        return float(f"{np.linalg.norm(ends[1:] - ends[0], axis=1).min():.2g}")

    @property
    def decimals(self) -> int:
        """The decimals of a coordinate that hold about a millimetre."""
        return round(-math.log10(self.length(0.001)) - 0.1)

    @property
    def description(self) -> str:
        """The CRS's name for the user, and how exact the change of datum is."""
        if self._transformer.accuracy > 0:
            return f"{self.crs.name}, to which the change of datum is known to {self._transformer.accuracy:g} m"
        return self.crs.name


def _check_area(crs: pyproj.CRS, terrain: StoredMap, middle: NDArray[np.float64]) -> None:
    """Refuse a CRS of another part of the earth, which is most likely a mistyped code."""
    if area := crs.area_of_use:
        longitude, latitude = pyproj.Transformer.from_crs(terrain.crs, 4326, always_xy=True).transform(*middle)
        width = area.east - area.west if area.east > area.west else area.east - area.west + 360
        is_within = (longitude - area.west + _AREA_SLACK) % 360 <= width + 2 * _AREA_SLACK
        if not (is_within and area.south - _AREA_SLACK <= latitude <= area.north + _AREA_SLACK):
            raise InputError(
                f"{crs.name} is for another part of the earth than the map, which lies at latitude {latitude:.2f} "
                f"and longitude {longitude:.2f}; check the code."
            )
