"""The map as a mesher last read it."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping

import numpy as np

from terrain_recon.map.cells import GROUND, TILE_SIZE, Tile, TileKey, around
from terrain_recon.map.graph import Moves, TileGraph
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import lean_kernel

_TILES_KEPT = 200
_RECENT = 0.5  # s for which a tile, as it was read, may stand in at the edges of its neighbours


def ground_altitude(tile: Tile | None) -> float:
    """The mean of a quarter of its cells, or NaN where no ground is known."""
    return _mean_height(tile.cells[GROUND]) if tile else np.nan


@lean_kernel
def _mean_height(cells: Records) -> float:
    total = count = 0.0
    for row in range(0, TILE_SIZE, 2):
        for column in range(row >> 1 & 1, TILE_SIZE, 2):
            height = cells[row, column].height
            if not np.isnan(height):
                total, count = total + height, count + 1
    return total / count


class Snapshot(TileGraph):
    """A tile stays as it was read until it is renewed, and only then do its watchers learn that it changed.

    Meshing one tile reads its eight neighbours. Near the sensor all nine change with every scan, and composing them
    would cost many times the meshing.
    """

    def __init__(self, graph: TileGraph) -> None:
        super().__init__(graph.resolution)
        self.has_structure = False  # in any tile read so far
        self.altitudes: dict[TileKey, float] = {}  # of the ground of each tile, when it was last read
        self._graph = graph
        self._drafts: set[TileKey] | None = None
        self._now, self._recent = 0.0, dict[TileKey, float]()  # and when each was read for a draft
        self._tiles: OrderedDict[TileKey, Tile | None] = OrderedDict()

    def __contains__(self, key: TileKey) -> bool:
        return key in self._graph

    def read(self, key: TileKey) -> Tile | None:
        if key not in self._tiles:
            tile = self._tiles[key] = self._read_anew(key)
            self.has_structure |= tile is not None and len(tile.structure) > 0
            self.altitudes[key] = ground_altitude(tile)
            if len(self._tiles) > _TILES_KEPT:
                self._tiles.popitem(last=False)
        self._tiles.move_to_end(key)
        return self._tiles[key]

    @contextlib.contextmanager
    def drafting(self, now: float) -> Iterator[set[TileKey]]:
        """Meanwhile, drafts will do. Gives the tiles that were read as such."""
        self._drafts, self._now = set(), now
        self._recent = {key: read_at for key, read_at in self._recent.items() if now - read_at < _RECENT}
        try:
            yield self._drafts
        finally:
            self._drafts = None

    def held(self, key: TileKey) -> Tile | None:
        """The tile if that costs nothing. Any thread may ask."""
        return self._tiles.get(key)

    def renew(self, changed: Mapping[TileKey, int]) -> None:
        for key in changed:
            self._tiles.pop(key, None)
        self._announce(changed)

    def pass_on(self, moves: Moves) -> None:
        for watcher in self._watchers:
            watcher.moves.append(moves)

    def _read_anew(self, key: TileKey) -> Tile | None:
        if self._drafts is None:
            return self._graph.read(key)
        tile, is_draft = self._graph.draft(key, self._recent)
        self._recent = dict.fromkeys(around(*key), self._now) | self._recent | {key: self._now}
        if is_draft:
            self._drafts.add(key)
        return tile


class AsMeshed(TileGraph):
    """The map for any thread that can do with the tiles that a mesher holds, which spares composing them again."""

    def __init__(self, snapshot: Snapshot, graph: TileGraph) -> None:
        super().__init__(graph.resolution)
        self._snapshot, self._graph = snapshot, graph

    def __contains__(self, key: TileKey) -> bool:
        return key in self._graph

    def read(self, key: TileKey) -> Tile | None:
        return self._snapshot.held(key) or self._graph.read(key)
