"""The map as a mesher last read it."""

from collections import OrderedDict

from terrain_recon.map.cells import Tile, TileKey
from terrain_recon.map.graph import TileGraph

_TILES_KEPT = 200


class Snapshot(TileGraph):
    """A tile stays as it was read until it is renewed.

    Meshing one tile reads its eight neighbours. Near the sensor all nine change with every scan, and composing them
    would cost many times the meshing.
    """

    def __init__(self, graph: TileGraph) -> None:
        super().__init__(graph.resolution)
        self.has_structure = False  # in any tile read so far
        self._graph = graph
        self._tiles: OrderedDict[TileKey, Tile | None] = OrderedDict()

    def __contains__(self, key: TileKey) -> bool:
        return key in self._graph

    def read(self, key: TileKey) -> Tile | None:
        if key not in self._tiles:
            tile = self._tiles[key] = self._graph.read(key)
            self.has_structure |= tile is not None and len(tile.structure) > 0
            if len(self._tiles) > _TILES_KEPT:
                self._tiles.popitem(last=False)
        self._tiles.move_to_end(key)
        return self._tiles[key]

    def renew(self, keys: set[TileKey]) -> None:
        for key in keys:
            self._tiles.pop(key, None)
