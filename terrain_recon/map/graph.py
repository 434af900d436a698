"""The undirected graph of terrain tiles, which grows wherever data lands."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import (
    HYPOTHESIS,
    SURFACE,
    TILE_BYTES,
    TILE_SHAPE,
    Bounds,
    Tile,
    TileKey,
    copy_cells,
    tile_bounds,
)

_SIDES = ((1, 0), (0, 1), (-1, 0), (0, -1))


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

    def __init__(self, lock: "threading.RLock") -> None:
        self._lock = lock
        self._cells: dict[TileKey, int] = {}

    def add(self, changed: Mapping[TileKey, int]) -> None:
        for key, count in changed.items():
            self._cells[key] = self._cells.get(key, 0) + count

    def take(self) -> dict[TileKey, int]:
        """Each such tile with the number of cell updates that would show, which may be zero."""
        with self._lock:
            taken, self._cells = self._cells, {}
        return taken


class TileGraph:
    """Tiles by key. Those in use lie in `pool`, which kernels index by slot; the rest are paged out.

    One thread writes, holding `lock`. Any thread may call the reading methods.
    """

    def __init__(self, resolution: float, memory_mb: float = 256.0) -> None:
        self.resolution = resolution
        self.lock = threading.RLock()
        self.pool = np.zeros((0, *TILE_SHAPE), HYPOTHESIS)
        self._words = _as_words(self.pool)
        # One bit a cell: it may hold something that rays can clear.
        self.clearable = np.zeros((0, TILE_SHAPE[1]), np.uint64)
        self._budget = max(1, int(memory_mb * 2**20) // TILE_BYTES)
        self._keys: dict[TileKey, None] = {}  # a set, in order of creation
        self._last: TileKey | None = None
        self._slots: OrderedDict[TileKey, int] = OrderedDict()  # least recently used first
        self._free: list[int] = []
        self._watchers: list[Changes] = []
        self._load: Callable[[TileKey], Tile | None] | None = None
        self._page_out: Callable[[TileKey, Tile], None] | None = None
        self._undo: dict[TileKey, Tile | None] | None = None

    def attach(
        self,
        keys: Iterable[TileKey],
        load: Callable[[TileKey], Tile | None],
        page_out: Callable[[TileKey, Tile], None] | None = None,
        last_updated: TileKey | None = None,
    ) -> None:
        """Stand on a store that holds `keys`. Without `page_out`, memory is not bounded."""
        self._keys = dict.fromkeys(keys)
        self._load, self._page_out, self._last = load, page_out, last_updated

    # Reading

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
        return self.node(self._last)

    @property
    def resident(self) -> int:
        """How many tiles are in memory."""
        return len(self._slots)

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

    def read(self, key: TileKey, part: Any = ...) -> Tile | None:
        """A copy of the tile or of `tile[part]`, wherever it is. Reading never pages anything in or out."""
        with self.lock:
            if key in self._slots:
                return copy_cells(self.pool[self._slots[key]][part])
            if key not in self._keys or self._load is None:
                return None
        tile = self._load(key)
        return None if tile is None else tile[part]

    def copy_surface(self, key: TileKey, rows: slice, columns: slice, into: NDArray[np.uint64]) -> None:
        """Part of a tile's surface, as two words a cell. Meshing does little else, so it makes no other copy."""
        with self.lock:
            if (slot := self._slots.get(key)) is not None:
                into[...] = self._words[slot, SURFACE, rows, columns]
                return
        if (tile := self.read(key)) is not None:
            into[...] = _as_words(tile)[SURFACE, rows, columns]

    def watch(self) -> Changes:
        """Follow changes from now on."""
        with self.lock:
            self._watchers.append(changes := Changes(self.lock))
        return changes

    # Writing

    def acquire(self, keys: list[TileKey]) -> list[int]:
        """The pool slots of `keys`, creating or paging in each. They hold until the next call."""
        missing = []
        for key in keys:
            if key in self._slots:
                self._slots.move_to_end(key)
            else:
                missing.append(key)
        if missing:
            self._make_room(len(missing), len(keys))
            for key in missing:
                self._place(key, self.read(key))
        if self._undo is not None:
            for key in keys:
                if key not in self._undo:
                    self._undo[key] = self.read(key) if key in self else None
        self._keys.update(dict.fromkeys(missing))
        return [self._slots[key] for key in keys]

    def mark_changed(self, changed: Mapping[TileKey, int], last: TileKey | None = None) -> None:
        self._last = last or self._last
        for watcher in self._watchers:
            watcher.add(changed)

    def write(self, key: TileKey, tile: Tile | None) -> None:
        """Replace a whole tile, or remove it."""
        with self.lock:
            if tile is not None:
                self._fill(self.acquire([key])[0], tile)
            else:
                self._keys.pop(key, None)
                if key in self._slots:
                    self._free.append(self._slots.pop(key))
            self.mark_changed({key: TILE_SHAPE[1] * TILE_SHAPE[2]}, key if tile is not None else None)

    def begin_trial(self) -> None:
        """Remember tiles as they are now, so that `end_trial` can undo what follows."""
        self._undo = {}

    def end_trial(self, keep: bool) -> None:
        undo, self._undo = self._undo or {}, None
        if not keep:
            for key, tile in undo.items():
                self.write(key, tile)

    def _make_room(self, needed: int, in_use: int) -> None:
        capacity = max(self._budget, in_use)
        while self._page_out is not None and len(self._slots) + needed > capacity:
            key, slot = self._slots.popitem(last=False)
            self._page_out(key, self.pool[slot])
            self._free.append(slot)
        if len(self._free) < needed:
            old = len(self.pool)
            # The system commits zeroed pages only when they are first written.
            size = max(min(self._budget, 8192), len(self._slots) + needed, old + old // 2)
            pool, clearable = np.zeros((size, *TILE_SHAPE), HYPOTHESIS), np.zeros((size, TILE_SHAPE[1]), np.uint64)
            pool.view(np.uint64)[:old], clearable[:old] = self.pool.view(np.uint64), self.clearable
            self.pool, self._words, self.clearable = pool, _as_words(pool), clearable
            self._free[:0] = range(size - 1, old - 1, -1)

    def _place(self, key: TileKey, tile: Tile | None) -> None:
        self._slots[key] = self._free.pop()
        self._fill(self._slots[key], tile)

    def _fill(self, slot: int, tile: Tile | None) -> None:
        self.pool[slot].view(np.uint64)[:] = 0 if tile is None else tile.view(np.uint64)
        # Marking too much is harmless: clearing unmarks what it finds to be plain ground.
        self.clearable[slot] = 0 if tile is None else np.iinfo(np.uint64).max


def _as_words(cells: Tile) -> NDArray[np.uint64]:
    return cells.view(np.uint64).reshape(*cells.shape, 2)
