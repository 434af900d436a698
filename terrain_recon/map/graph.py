"""The undirected graph of terrain tiles, which grows wherever data lands."""

import threading
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SIZE, Bounds, Tile, TileKey, tile_bounds

_SIDES = ((1, 0), (0, 1), (-1, 0), (0, -1))
_MOVES_KEPT = 8

Moves = dict[TileKey, tuple[Transform, Transform]]  # of what lay over each tile: map_from_local, before and after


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


class Changes:
    """The tiles that changed, appeared or went since one consumer last asked."""

    def __init__(self, graph: "TileGraph") -> None:
        self._graph = graph
        self._cells: dict[TileKey, int] = {}
        self.moves: deque[Moves] = deque(maxlen=_MOVES_KEPT)  # oldest first; their tiles count as changed too

    def add(self, changed: Mapping[TileKey, int]) -> None:
        for key, count in changed.items():
            self._cells[key] = self._cells.get(key, 0) + count

    def take(self) -> dict[TileKey, int]:
        """Each such tile with the number of cell updates that would show, which may be zero."""
        with self._graph.lock:
            self._graph.refresh()
            taken, self._cells = self._cells, {}
        return taken


class TileGraph:
    """Tiles by key, held in memory. One thread writes, holding `lock`. Any thread may call the reading methods."""

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution
        self.lock = threading.RLock()
        self.last_key: TileKey | None = None
        self._keys: dict[TileKey, Any] = {}  # in order of creation
        self._watchers: list[Changes] = []

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: TileKey) -> bool:
        return key in self._keys

    def keys(self) -> list[TileKey]:
        """Every tile, in order of creation."""
        with self.lock:
            return list(self._keys)

    def node(self, key: TileKey | None) -> TileNode | None:
        return TileNode(key, self) if key is not None and key in self else None

    @property
    def first(self) -> TileNode | None:
        with self.lock:
            return self.node(next(iter(self._keys), None))

    @property
    def last_updated(self) -> TileNode | None:
        return self.node(self.last_key)

    def bounds(self) -> Bounds | None:
        """The box around all tiles. It visits each, so it is not for use per frame."""
        keys = np.array(self.keys())
        if not len(keys):
            return None
        low, high = (tile_bounds(corner.tolist(), self.resolution) for corner in (keys.min(0), keys.max(0)))
        return low[0], low[1], high[2], high[3]

    def breadth_first(self, start: TileNode | None = None) -> Iterator[TileNode]:
        """Every tile once, outward from `start` or the first tile, then each island that is left."""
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
        """The tile, which others may be reading too, so it must not be changed."""
        return self._keys.get(key)

    def draft(self, key: TileKey, recent: Container[TileKey]) -> tuple[Tile | None, bool]:
        """As `read`, but its edges with `recent` tiles may be out of date, to save time. Also gives if they are."""
        return self.read(key), False

    def at_level(self, altitude: float) -> "TileGraph":
        """The map as a vehicle at this altitude meets it, where roads lie over each other."""
        return self

    def watch(self) -> Changes:
        """Follow changes from now on."""
        with self.lock:
            self._watchers.append(changes := Changes(self))
        return changes

    def refresh(self) -> None:
        """Make known the changes that are due."""

    def write(self, key: TileKey, tile: Tile | None) -> None:
        """Replace a whole tile, or remove it."""
        with self.lock:
            if tile is None:
                self._keys.pop(key, None)
            else:
                self._keys[key], self.last_key = tile, key
            self._announce({key: TILE_SIZE**2})

    def _announce(self, changed: Mapping[TileKey, int]) -> None:
        for watcher in self._watchers:
            watcher.add(changed)
