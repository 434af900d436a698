"""Keeps the costs of a whole map in one grid of bounded size, for a global planner.

The grid is made block by block, so that a large or growing map is never read at once. Where the map is too large for
its own cells, each of the grid's cells takes the highest cost within it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Zone, zone_cells
from terrain_recon.driving.local_costmap import UNKNOWN, Costs, LocalCosts
from terrain_recon.driving.traversability import read_layers
from terrain_recon.driving.window import LETHAL
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.snapshot import TileSnapshot

MOST_CELLS = 2**21
MOST_NAV2_SIDE = 32_767  # cells; Nav2 rejects a longer grid as malformed

_BLOCK_TILES = 4
_BLOCK = _BLOCK_TILES * TILE_SIZE  # cells a side

Block = tuple[int, int]


class GlobalCostmap:
    """`costs` is indexed [y, x]. Each of its cells is `scale` by `scale` of the map's, and the first is `corner`."""

    def __init__(self, resolution: float) -> None:
        self.costs: Costs = np.zeros((0, 0), np.int8)
        self.scale = 1  # a power of two
        self.corner = np.zeros(2, np.int64)
        self.first_reads_left = 0  # The blocks that have not been read since the start, or since the rules changed.
        self._resolution = resolution
        self._tiles: TileSnapshot | None = None
        self._rules: tuple[VehicleSettings, Sequence[Zone]] | None = None
        self._stale: dict[Block, None] = {}  # in the order in which they are to be read

    @property
    def cell_size(self) -> float:
        return self.scale * self._resolution

    @property
    def is_complete(self) -> bool:
        return not self._stale

    def follow(
        self, tiles: TileSnapshot, vehicle: VehicleSettings, zones: Sequence[Zone], position: tuple[float, float] | None
    ) -> None:
        """Take in a newer snapshot, and grow the grid to hold it, the vehicle's position, and a block around those."""
        earlier = self._tiles if self._rules == (vehicle, zones) else None
        keys = tiles.keys() if earlier is None else list(tiles.changes_since(earlier).flips_by_tile)
        self._tiles = tiles
        self._rules = (vehicle, zones)
        here = [tuple(math.floor(value / self._resolution / _BLOCK) for value in position)] if position else []
        blocks = {(key[0] // _BLOCK_TILES, key[1] // _BLOCK_TILES) for key in keys}
        self._stale.update(dict.fromkeys(sorted(blocks, key=lambda block: math.dist(block, here[0]) if here else 0)))
        if earlier is None:
            self.first_reads_left = len(self._stale)
        if len(corners := np.array([*blocks, *here])):
            self._cover((corners.min(axis=0) - 1) * _BLOCK, (corners.max(axis=0) + 2) * _BLOCK)

    def read_a_block(self) -> None:
        """Bring the block that has waited longest up to date."""
        if not self._stale or self._tiles is None or self._rules is None:
            return
        vehicle, zones = self._rules
        block = next(iter(self._stale))
        first = np.array(block) * _BLOCK
        layers = read_layers(self._tiles, block[0] * _BLOCK, block[1] * _BLOCK, _BLOCK, _BLOCK, vehicle)
        costs = layers.costs()
        costs[zone_cells(layers.region, zones)] = LETHAL
        target = self._cells_under(first, _BLOCK)
        # A cell that is larger than a block also holds what the other blocks in it gave.
        target[:] = _pooled(costs, self.scale) if self.scale <= _BLOCK else max(target.max(), costs.max())
        del self._stale[block]
        self.first_reads_left = max(self.first_reads_left - 1, 0)

    def paste(self, local: LocalCosts, map_from_poses: Transform) -> None:
        """Overwrite the cells around the vehicle with a local costmap, wherever that knows them."""
        window = local.window
        size = self._resolution
        side = len(local.costs)
        middle = ((window.ix + side / 2) * size, (window.iy + side / 2) * size, window.altitude)
        x, y, altitude = map_from_poses.apply(middle)
        # This square of whole cells lies within the window, however that is turned.
        count = (int(side / math.sqrt(2)) // self.scale - 1) * self.scale
        if count <= 0:
            return
        first = np.rint((np.array([x, y]) / size - count / 2) / self.scale).astype(np.int64) * self.scale
        self._cover(first, first + count)
        if count % self.scale or (first % self.scale).any():  # That has coarsened the grid; the next call will fit.
            return

        east, north = np.meshgrid(*((start + 0.5 + np.arange(count)) * size for start in first))
        in_window = map_from_poses.inverse().apply(np.dstack([east, north, np.full_like(east, altitude)]))
        columns, rows = _cells_of(in_window, size, (window.ix, window.iy), side)
        costs = local.costs[rows, columns]
        # Resampling would lose some blocked cells, so those are also carried over one by one.
        rows, columns = np.nonzero(local.costs == LETHAL)
        blocked = np.column_stack([window.ix + 0.5 + columns, window.iy + 0.5 + rows, np.zeros(len(rows))]) * size
        blocked[:, 2] = window.altitude
        columns, rows = _cells_of(map_from_poses.apply(blocked), size, first - 1, count + 2)
        padded = np.pad(costs, 1)
        padded[rows, columns] = LETHAL
        pooled = _pooled(padded[1:-1, 1:-1], self.scale)
        np.copyto(self._cells_under(first, count), pooled, where=pooled != UNKNOWN)

    def _cells_under(self, first: NDArray[np.int64], side: int) -> Costs:
        """Return a view of the grid's cells under a square of the map's cells."""
        x, y = (first // self.scale - self.corner).tolist()
        count = max(side // self.scale, 1)
        return self.costs[y : y + count, x : x + count]

    def _cover(self, low: NDArray[np.int64], high: NDArray[np.int64]) -> None:
        """Grow the grid over the map's cells from `low` up to `high`, and coarsen it as far as that needs."""
        if self.costs.size:
            low = np.minimum(low, self.corner * self.scale)
            high = np.maximum(high, (self.corner + self.costs.shape[::-1]) * self.scale)
        scale = self.scale
        while _is_too_large(-(-high // scale) - low // scale):
            scale *= 2
        corner = low // scale
        columns, rows = (-(-high // scale) - corner).tolist()
        if scale == self.scale and (rows, columns) == self.costs.shape:
            return
        costs = np.full((rows, columns), UNKNOWN, np.int8)
        known_rows, known_columns = np.nonzero(self.costs != UNKNOWN)
        into = ((self.corner + np.column_stack([known_columns, known_rows])) * self.scale) // scale - corner
        np.maximum.at(costs, (into[:, 1], into[:, 0]), self.costs[known_rows, known_columns])
        self.costs = costs
        self.scale = scale
        self.corner = corner


def _is_too_large(sides: NDArray[np.int64]) -> bool:
    return bool(sides.max() > MOST_NAV2_SIDE or sides.prod() > MOST_CELLS)


def _cells_of(
    points: NDArray[np.float64], size: float, first: Sequence[int] | NDArray[np.int64], side: int
) -> NDArray[np.intp]:
    """Return the columns and the rows of points in a square of cells. Those outside it are moved to its edge."""
    return np.moveaxis(np.clip(np.floor(points[..., :2] / size) - first, 0, side - 1).astype(np.intp), -1, 0)


def _pooled(costs: Costs, scale: int) -> Costs:
    """Return the highest cost in each square of `scale` cells a side. It is unknown only if all of them are."""
    rows, columns = costs.shape
    return costs.reshape(rows // scale, scale, columns // scale, scale).max(axis=(1, 3))
