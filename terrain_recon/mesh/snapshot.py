"""The map as a mesher last read it."""

from collections import OrderedDict

import numpy as np

from terrain_recon.map.cells import GROUND, Tile, TileKey
from terrain_recon.map.graph import TileGraph

_TILES_KEPT = 200


def ground_altitude(tile: Tile | None) -> float:
    """The median, or NaN where no ground is known."""
    heights = tile.cells["height"][GROUND] if tile else np.empty(0)
    known = heights[np.isfinite(heights)]
    return float(np.median(known)) if len(known) else np.nan


class Snapshot(TileGraph):
    """A tile stays as it was read until it is renewed.

    Meshing one tile reads its eight neighbours. Near the sensor all nine change with every scan, and composing them
    would cost many times the meshing.
    """

    def __init__(self, graph: TileGraph) -> None:
        super().__init__(graph.resolution)
        self.has_structure = False  # in any tile read so far
        self.altitudes: dict[TileKey, float] = {}  # of the ground of each tile, when it was last read
        self._graph = graph
        self._tiles: OrderedDict[TileKey, Tile | None] = OrderedDict()

    def __contains__(self, key: TileKey) -> bool:
        return key in self._graph

    def read(self, key: TileKey) -> Tile | None:
        if key not in self._tiles:
            tile = self._tiles[key] = self._graph.read(key)
            self.has_structure |= tile is not None and len(tile.structure) > 0
            self.altitudes[key] = ground_altitude(tile)
            if len(self._tiles) > _TILES_KEPT:
                self._tiles.popitem(last=False)
        self._tiles.move_to_end(key)
        return self._tiles[key]

    def held(self, key: TileKey) -> Tile | None:
        """The tile if that costs nothing. Any thread may ask."""
        return self._tiles.get(key)

    def renew(self, keys: set[TileKey]) -> None:
        for key in keys:
            self._tiles.pop(key, None)


class AsMeshed(TileGraph):
    """The map for any thread that can do with the tiles that a mesher holds, which spares composing them again."""

    def __init__(self, snapshot: Snapshot, graph: TileGraph) -> None:
        super().__init__(graph.resolution)
        self._snapshot, self._graph = snapshot, graph

    def __contains__(self, key: TileKey) -> bool:
        return key in self._graph

    def read(self, key: TileKey) -> Tile | None:
        return self._snapshot.held(key) or self._graph.read(key)
