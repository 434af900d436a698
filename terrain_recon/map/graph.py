"""The undirected graph of terrain tiles, which grows wherever data lands."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import Bounds, Tile, TileKey, tile_bounds
from terrain_recon.map.channels import ExtraChannel

_SIDES = ((1, 0), (0, 1), (-1, 0), (0, -1))

# For each tile whose submaps were moved, their map_from_local before and after.
Moves = dict[TileKey, tuple[Transform, Transform]]


@dataclass(frozen=True)
class TileNode:
    """A tile's place in the graph."""

    key: TileKey
    _graph: "TileGraph" = field(repr=False, compare=False)

    @property
    def bounds(self) -> Bounds:
        """West, south, east and north, in the map frame."""
        return tile_bounds(self.key, self._graph.resolution)

    @property
    def neighbors(self) -> list["TileNode"]:
        """The tiles that share an edge with this one."""
        keys = ((self.key[0] + dx, self.key[1] + dy) for dx, dy in _SIDES)
        return [TileNode(key, self._graph) for key in keys if key in self._graph]


class TileGraph:
    """Tiles by key. This class holds them in memory, and its subclasses compose them from submaps when they are read.

    One thread writes, holding `lock`. Any thread may call the reading methods.
    """

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution
        self.lock = threading.RLock()
        self.last_key: TileKey | None = None
        self.channels: dict[str, ExtraChannel] = {}  # The extra channels that tiles may have, by name.
        self._keys: dict[TileKey, Any] = {}  # in order of creation

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: TileKey) -> bool:
        return key in self._keys

    def keys(self) -> list[TileKey]:
        """Return the key of every tile, in order of creation."""
        with self.lock:
            return list(self._keys)

    def node(self, key: TileKey | None) -> TileNode | None:
        return TileNode(key, self) if key is not None and key in self else None

    @property
    def first_key(self) -> TileKey | None:
        """The key of the oldest tile."""
        with self.lock:
            return next(iter(self._keys), None)

    @property
    def first(self) -> TileNode | None:
        return self.node(self.first_key)

    @property
    def last_updated(self) -> TileNode | None:
        return self.node(self.last_key)

    def bounds(self) -> Bounds | None:
        """Return the box around all tiles. This visits each, so it is not for use at every frame."""
        keys = np.array(self.keys())
        if not len(keys):
            return None
        west, south, _, _ = tile_bounds(keys.min(0).tolist(), self.resolution)
        _, _, east, north = tile_bounds(keys.max(0).tolist(), self.resolution)
        return west, south, east, north

    def breadth_first(self, start: TileNode | None = None) -> Iterator[TileNode]:
        """Yield every tile once: outward from `start` or the first tile, and then each island that is left."""
        seen: set[TileKey] = set()
        for root in ([start.key] if start else []) + self.keys():
            if root in seen:
                continue
            seen.add(root)
            queue = deque([TileNode(root, self)])
            while queue:
                yield (node := queue.popleft())
                fresh = [neighbor for neighbor in node.neighbors if neighbor.key not in seen]
                seen.update(neighbor.key for neighbor in fresh)
                queue.extend(fresh)

    def read(self, key: TileKey) -> Tile | None:
        """Return a tile. Others may be reading it too, so it must not be changed."""
        return self._keys.get(key)

    def at_level(self, altitude: float) -> "TileGraph":
        """Return the map as a vehicle at this altitude meets it, where roads lie over each other."""
        return self

    def has_levels(self, key: TileKey) -> bool:
        """Return whether one road lies over another in a tile."""
        return False

    def write(self, key: TileKey, tile: Tile | None) -> None:
        """Replace a whole tile, or remove it."""
        with self.lock:
            if tile is None:
                self._keys.pop(key, None)
            else:
                self._keys[key] = tile
                self.last_key = key
