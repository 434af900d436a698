"""A stored map's tiles on the grid of another map, which may lie in the next UTM zone."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import HAS_RIVAL, SURFACE, TILE_SIZE, Tile, TileKey, empty_tile
from terrain_recon.map.region import read_surface
from terrain_recon.map.terrain_map import TerrainMap

_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


class Regridded:
    def __init__(self, source: TerrainMap, crs: str | None) -> None:
        self.source = source
        self.keys = source.graph.keys()
        self._transformer = None
        if source.crs != crs:
            import pyproj

            self._transformer = pyproj.Transformer.from_crs(source.crs, crs, always_xy=True)
            self.keys = list(dict.fromkeys(new for key in self.keys for new in self._covering(key)))

    def read(self, key: TileKey) -> Tile | None:
        if self._transformer is None:
            return self.source.graph.read(key)
        size = self.source.resolution
        # Within one tile the projection is affine to well under a millimetre.
        origin, east, north = self._moved((np.array(key) + _CORNERS[:3]) * TILE_SIZE * size, "INVERSE") / size
        steps = (np.arange(TILE_SIZE) + 0.5) / TILE_SIZE
        places = origin + steps[None, :, None] * (east - origin) + steps[:, None, None] * (north - origin)
        cells = np.floor(places).astype(np.int64)
        first = cells.min(axis=(0, 1))
        columns, rows = (cells.max(axis=(0, 1)) - first + 1).tolist()
        surface = read_surface(self.source.graph, int(first[0]), int(first[1]), columns, rows)
        tile = empty_tile()
        tile[SURFACE] = surface[cells[..., 1] - first[1], cells[..., 0] - first[0]]
        tile["flags"] &= 0xFF ^ HAS_RIVAL
        return tile if tile["support"].any() else None

    def trajectory(self) -> list[list[float]]:
        rows = [list(row) for row in self.source.reader.trajectory()]
        if self._transformer is not None and rows:
            start = np.array(rows[0][1:3])
            east = np.diff(self._moved(np.array([start, start + np.array([1.0, 0.0])])), axis=0)[0]
            half_turn = math.atan2(east[1], east[0]) / 2
            cos, sin = math.cos(half_turn), math.sin(half_turn)
            for row, position in zip(rows, self._moved(np.array([row[1:3] for row in rows])).tolist(), strict=True):
                x, y, z, w = row[4:]
                row[1:3], row[4:] = (
                    position,
                    (cos * x - sin * y, cos * y + sin * x, cos * z + sin * w, cos * w - sin * z),
                )
        return rows

    def _covering(self, key: TileKey) -> list[TileKey]:
        side = TILE_SIZE * self.source.resolution
        corners = np.floor(self._moved((np.array(key) + _CORNERS) * side) / side).astype(int)
        (west, south), (east, north) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
        return [(x, y) for y in range(south, north + 1) for x in range(west, east + 1)]

    def _moved(self, points: NDArray[np.float64], direction: str = "FORWARD") -> NDArray[np.float64]:
        assert self._transformer is not None
        return np.column_stack(self._transformer.transform(points[:, 0], points[:, 1], direction=direction))
