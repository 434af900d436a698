"""Keeps composed tiles in memory in compressed form, for work that goes over a stored map several times."""

import copy
import functools
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from terrain_recon.map.cells import CELL, TILE_SIZE, Tile, TileKey
from terrain_recon.map.codec import packed, unpacked
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.map.tile_view import TileView

_MOST_BYTES = 96_000_000  # This holds nearly two kilometres of lidar.
_UNPACKED_TILES = 64
_LEVEL = -1  # of zstd. Packing a tile then takes a small part of the time that composing it does.


class _Packed(NamedTuple):
    """A tile whose cells are compressed. Its structure would hardly shrink."""

    cells: bytes
    rest: Tile

    @property
    def size(self) -> int:
        """The bytes that it takes."""
        channels = sum(values.nbytes for channel in self.rest.channels.values() for values in channel)
        return len(self.cells) + self.rest.structure.nbytes + channels


class CompressedTiles(TileView):
    """A least-recently-used cache in front of a graph that no longer changes. Only one thread may read it."""

    def __init__(self, source: TileGraph) -> None:
        super().__init__(source)
        self._held: OrderedDict[TileKey, _Packed] = OrderedDict()
        self._size = 0
        self._recent = functools.lru_cache(_UNPACKED_TILES)(self._read)

    def read(self, key: TileKey) -> Tile | None:
        return self._recent(key) if key in self.source else None

    def _read(self, key: TileKey) -> Tile | None:
        if held := self._held.get(key):
            self._held.move_to_end(key)
            return held.rest._replace(cells=np.frombuffer(unpacked(held.cells), CELL).reshape(-1, TILE_SIZE, TILE_SIZE))
        if (tile := self.source.read(key)) is not None:
            cells = packed(np.ascontiguousarray(tile.cells.view(np.uint8)).data, _LEVEL)
            self._held[key] = held = _Packed(cells, tile._replace(cells=np.zeros(0, CELL)))
            self._size += held.size
            while self._size > _MOST_BYTES:
                self._size -= self._held.popitem(last=False)[1].size
        return tile


def for_rereading(terrain: StoredMap) -> StoredMap:
    """Return the same open map, with a cache that spares composing a tile again each time it is read."""
    terrain = copy.copy(terrain)
    terrain.graph = CompressedTiles(terrain.graph)
    return terrain
