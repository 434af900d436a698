"""A quadtree over the map's tiles. The live mesh has one marker for each node that it shows."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from terrain_recon.map.cells import TileKey

TOP_LEVEL = 26  # A node of this level spans any drive on Earth.

TilePoint = tuple[float, float]  # x and y in the map frame, measured in tile sides


class QuadNode(NamedTuple):
    """A square of 2**level tiles a side. A node of level 0 is one tile, and its x and y are that tile's key."""

    level: int
    x: int
    y: int

    @classmethod
    def holding(cls, key: TileKey, level: int = 0) -> "QuadNode":
        """Return the node of the given level that contains a tile."""
        return cls(level, key[0] >> level, key[1] >> level)

    @property
    def first_tile(self) -> TileKey:
        """The key of the node's south-western tile, which at level 0 is its only one."""
        return self.x << self.level, self.y << self.level

    def children(self) -> list["QuadNode"]:
        """Return the node's four quarters."""
        return [QuadNode(self.level - 1, 2 * self.x + dx, 2 * self.y + dy) for dy in (0, 1) for dx in (0, 1)]

    def ancestry(self, highest: int = TOP_LEVEL) -> Iterator["QuadNode"]:
        """Yield the node itself, and then each larger node that contains it, up to the level `highest`."""
        return (QuadNode(self.level + up, self.x >> up, self.y >> up) for up in range(highest + 1 - self.level))

    def distance(self, point: TilePoint) -> float:
        """Return how many tile sides lie between a point and the nearest part of the node."""
        level, x, y = self
        side = 1 << level
        dx = abs(point[0] - (x + 0.5) * side) - side / 2
        dy = abs(point[1] - (y + 0.5) * side) - side / 2
        return math.hypot(dx if dx > 0 else 0, dy if dy > 0 else 0)


def with_neighbors(keys: Iterable[TileKey]) -> set[TileKey]:
    """Return these tiles and the eight around each."""
    widened = {(x + dx, y) for x, y in keys for dx in (-1, 0, 1)}
    return {(x, y + dy) for x, y in widened for dy in (-1, 0, 1)}


class TileQuadtree:
    """Knows which nodes contain any tile."""

    def __init__(self) -> None:
        self.tiles: set[TileKey] = set()
        self._occupied: list[set[QuadNode]] = [set() for _ in range(TOP_LEVEL + 1)]

    def __contains__(self, node: QuadNode) -> bool:
        return node in self._occupied[node.level]

    @property
    def roots(self) -> set[QuadNode]:
        """At most four nodes of one level, which together contain every tile."""
        return next((nodes for nodes in self._occupied[1:] if len(nodes) <= 4), self._occupied[-1])

    def add(self, key: TileKey) -> None:
        """Record that a tile exists."""
        self.tiles.add(key)
        for node in QuadNode.holding(key).ancestry():
            if node in self:
                return
            self._occupied[node.level].add(node)

    def remove(self, key: TileKey) -> None:
        """Record that a tile is gone, along with each larger node that it leaves empty."""
        self.tiles.discard(key)
        for node in QuadNode.holding(key).ancestry():
            if node.level and any(child in self for child in node.children()):
                return
            self._occupied[node.level].discard(node)
