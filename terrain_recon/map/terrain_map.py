"""A stored map, opened for reading."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.config.exports import HEIGHT_LAYERS
from terrain_recon.config.mapping import FusionSettings
from terrain_recon.config.stored_vehicle import stored_vehicle
from terrain_recon.errors import InputError, MapError
from terrain_recon.files.arguments import as_array, as_path
from terrain_recon.map.album import Album
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import Bounds, cell_span
from terrain_recon.map.graph import TileGraph, TileNode
from terrain_recon.map.reader import MapReader
from terrain_recon.map.region import Region, heights_at, read_region
from terrain_recon.map.trajectory import in_map_frame

MAX_REGION_CELLS = 100_000_000
_FARTHEST = 1e12  # m from the origin


class Heights:
    """Reads the heights of a graph, stored or in the making."""

    graph: TileGraph

    def heights_at(self, points: ArrayLike, layer: str = "height") -> NDArray[np.float32]:
        """Return the measured height under each (x, y) in an array of shape (..., 2), or NaN where there is none."""
        xy = as_array("points", points, float)
        if xy.shape[-1:] not in ((2,), (3,)):
            raise InputError(f"points must have the shape (..., 2), not {xy.shape}.")
        return heights_at(self.graph, xy, _of_heights(layer))

    def region(self, bounds: Bounds | None = None, fill: bool = False, layer: str = "height") -> Region:
        """Return the cells within west, south, east and north, or the whole map, as arrays."""
        return read_region(self.graph, *self._cells(bounds), fill, _of_heights(layer))

    def _cells(self, bounds: Bounds | None) -> tuple[int, int, int, int]:
        if (bounds := self.graph.bounds() if bounds is None else bounds) is None:
            raise MapError("The map holds no terrain.")
        edges = as_array("bounds", bounds, float, (4,)).tolist()
        west, south, east, north = edges
        if not (all(abs(edge) < _FARTHEST for edge in edges) and west <= east and south <= north):
            raise InputError(f"bounds must be west, south, east and north in metres, not {tuple(edges)}.")
        ix, iy, columns, rows = cell_span((west, south, east, north), self.graph.resolution)
        if columns * rows > MAX_REGION_CELLS:
            raise MapError(
                f"A region of {columns} by {rows} cells is too large for one array, whose limit is "
                f"{MAX_REGION_CELLS:,}; read it in pieces."
            )
        return ix, iy, columns, rows


class StoredMap(Heights):
    """A map opened for reading. Tiles are read on demand, so one of any size opens at once. Close it, or use `with`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path("path", path)
        self.reader = MapReader(self.path)
        meta = self.reader.meta
        self.resolution: float = meta["resolution"]
        self.frame_id: str = meta.get("frame_id") or "map"
        self.crs: str | None = meta.get("crs")  # such as "EPSG:32632"
        self.settings: dict[str, Any] = meta.get("settings", {})
        self.vehicle = stored_vehicle(meta, self.path)
        self.clearance: float = self.settings.get("fusion.clearance", FusionSettings().clearance)
        self.atlas = Atlas(self.resolution, self.clearance)
        try:
            self.atlas.load(self.reader)
        except MapError:
            self.close()
            raise
        self.graph: TileGraph = self.atlas.graph

    @property
    def bounds(self) -> Bounds:
        """The west, south, east and north edges of the box around all tiles."""
        bounds = self.graph.bounds()
        if bounds is None:
            raise MapError(f"{self.path} holds no terrain.")
        return bounds

    @property
    def album(self) -> Album:
        """The photos that are stored in the map."""
        return self.atlas.photos.album()

    def tiles(self) -> Iterator[TileNode]:
        """Yield every tile, breadth-first from the first one."""
        return self.graph.breadth_first()

    def trajectory(self) -> NDArray[np.float64]:
        """Return the vehicle's pose at each fused frame, as a row of stamp (s), x, y, z, qx, qy, qz, qw."""
        rows = in_map_frame(self.reader.trajectory(), self.atlas.keyframes)
        rows[:, 0] /= 1e9
        return rows

    def damage_warning(self) -> str | None:
        """Return a sentence on the damage met so far, or None. Damaged tiles read as unknown ground."""
        warning = self.reader.damage_warning(len(self.graph))
        if warning is None and self.atlas.photos.damaged:
            return f"Some photos in {self.path} are damaged and were left out; build the map again to restore them."
        return warning

    def close(self) -> None:
        self.reader.close()

    def __enter__(self) -> "StoredMap":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _of_heights(layer: str) -> str:
    if layer not in HEIGHT_LAYERS:
        raise InputError(f"{layer!r} is none of {', '.join(HEIGHT_LAYERS)}; read any other layer with layer().")
    return layer


def open_map(path: str | os.PathLike[str]) -> StoredMap:
    """Open a `.terrain` file for reading. A mapper may still be writing it."""
    return StoredMap(path)
