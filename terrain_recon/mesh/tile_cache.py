"""The map's tiles as the live mesh last read them."""

from collections import OrderedDict

import numpy as np

from terrain_recon.map.cells import GROUND, TILE_SIZE, Tile, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import lean_kernel

_TILES_KEPT = 200


class TileCache(TileGraph):
    """Keeps each tile as it was read until it is evicted, however the map changes meanwhile.

    Meshing one tile also reads its eight neighbours. Near the sensor all nine change with every scan, and composing
    them each time would cost many times as much as the meshing.
    """

    def __init__(self, source: TileGraph) -> None:
        super().__init__(source.resolution)
        self.has_structure = False  # Whether any tile that was read has something standing on its ground.
        self.altitudes: dict[TileKey, float] = {}  # The mean ground height of each tile when it was last read.
        self.source = source  # It may be replaced by a later snapshot of the same map.
        self._cached: OrderedDict[TileKey, Tile | None] = OrderedDict()

    def __contains__(self, key: TileKey) -> bool:
        return key in self.source

    def read(self, key: TileKey) -> Tile | None:
        """Return the cached tile, or else read it from the map."""
        if key not in self._cached:
            tile = self.source.read(key)
            self._cached[key] = tile
            self.altitudes[key] = ground_altitude(tile)
            if tile is not None and len(tile.structure):
                self.has_structure = True
            if len(self._cached) > _TILES_KEPT:
                self._cached.popitem(last=False)
        self._cached.move_to_end(key)
        return self._cached[key]

    def evict(self, keys: set[TileKey]) -> None:
        """Forget these tiles, so that the next read gets them from the map."""
        for key in keys:
            self._cached.pop(key, None)


def ground_altitude(tile: Tile | None) -> float:
    """Return the mean height of a tile's ground, from a quarter of its cells. It is NaN where none is known."""
    return _mean_height(tile.cells[GROUND]) if tile else np.nan


@lean_kernel
def _mean_height(cells: Records) -> float:
    total = 0.0
    count = 0.0
    for row in range(0, TILE_SIZE, 2):
        for column in range(row >> 1 & 1, TILE_SIZE, 2):
            height = cells[row, column].height
            if not np.isnan(height):
                total += height
                count += 1
    return total / count
