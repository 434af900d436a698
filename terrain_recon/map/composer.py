"""Composes a tile from the submaps over it, when it is read. The steps themselves are in `compose/steps.py`.

1. Each submap becomes an elevation grid: its ground, and the occupied voxels above that.
2. The grids over one tile are moved into the map by their keyframes' corrections, and overlaid.
3. The tile's layers are made from its overlay and those of its eight neighbours.

The result of each step is cached, so a change to one submap repeats only the work that depends on it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from terrain_recon.map.cells import Tile, TileKey, around, tile_bounds
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.copy_on_write import FrozenTileIndex
from terrain_recon.map.placements import PlacedSubmap, TileEntry, submap_to_tile
from terrain_recon.map.versioned_cache import VersionedCache

if TYPE_CHECKING:  # The modules of `compose` are imported where they are used, because numba is slow to import.
    from terrain_recon.map.compose.elevation import ElevationGrid

_CACHED_MB_A_TILE = 0.75  # for its submap's grid, its overlay and the tile itself
_FEWEST_CACHED_TILES = 16
_IDENTITY = np.eye(3, 4)
_MIDDLE = 4  # of the nine tiles that `around` gives


class TileComposer:
    """All snapshots of a map share one, and so share its caches. Any thread may use it."""

    def __init__(self, resolution: float, clearance: float, memory_mb: float) -> None:
        self.resolution = resolution
        self.channels: dict[str, ExtraChannel] = {}  # The extra channels that some submap has, by name.
        self._clearance = clearance
        self._has_returns = False  # Some submap that was read holds voxels, and not only the cells of height maps.
        size = max(int(memory_mb / _CACHED_MB_A_TILE), _FEWEST_CACHED_TILES)
        self._grids: VersionedCache[ElevationGrid | None] = VersionedCache(size)
        self._overlays: VersionedCache[ElevationGrid | None] = VersionedCache(size)
        self._tiles: VersionedCache[tuple[Tile | None, bool]] = VersionedCache(size)

    def tile(self, index: FrozenTileIndex[TileEntry], key: TileKey, altitude: float | None) -> Tile | None:
        """Return a tile. Where roads lie over each other, `altitude` chooses the level."""
        tile, has_levels = self._cached_tile(index, key, None)
        if has_levels and altitude is not None:
            tile, _ = self._cached_tile(index, key, altitude)
        return tile

    def has_levels(self, index: FrozenTileIndex[TileEntry], key: TileKey) -> bool:
        """Return whether one road lies over another in a tile."""
        return self._cached_tile(index, key, None)[1]

    def _cached_tile(
        self, index: FrozenTileIndex[TileEntry], key: TileKey, altitude: float | None
    ) -> tuple[Tile | None, bool]:
        if index.get(key) is None:
            return None, False
        entries = [index.get(near) for near in around(*key)]
        versions = tuple(entry and entry.version for entry in entries)
        return self._tiles.get((key, altitude), versions, lambda: self._make_tile(key, entries, altitude))

    def _make_tile(
        self, key: TileKey, entries: Sequence[TileEntry | None], altitude: float | None
    ) -> tuple[Tile | None, bool]:
        """Return the tile, and whether it has an upper level."""
        from terrain_recon.map.compose.layers import height_map_tile
        from terrain_recon.map.compose.levels import has_upper_level, on_level
        from terrain_recon.map.compose.steps import compose_tile

        if (own := self._overlay(key, entries[_MIDDLE])) is None:
            return None, False
        if tile := height_map_tile(own):
            return tile, False
        grids: list[Any] = [self._overlay(near, entry) for near, entry in zip(around(*key), entries, strict=True)]
        if altitude is not None:
            grids = [grid and on_level(grid, altitude, self.resolution) for grid in grids]
        if grids[_MIDDLE] is None:
            return None, False
        tile = compose_tile(grids, self.resolution, self._clearance, self._has_returns)
        return tile, has_upper_level(grids[_MIDDLE], self.resolution)

    def _overlay(self, key: TileKey, entry: TileEntry | None) -> "ElevationGrid | None":
        if entry is None:
            return None
        return self._overlays.get(key, entry.version, lambda: self._make_overlay(key, entry.placements))

    def _make_overlay(self, key: TileKey, placements: Sequence[PlacedSubmap]) -> "ElevationGrid | None":
        from terrain_recon.map.compose.overlay import overlay

        corner = tile_bounds(key, self.resolution)[:2]

        def matrix_of(placement: PlacedSubmap) -> Any:
            if placement.is_uncorrected:
                return _IDENTITY
            return submap_to_tile(placement.row, placement.correction, corner, self.resolution)

        layers = ((grid, matrix_of(each)) for each in placements if (grid := self._grid(each)))
        return overlay(layers, self.resolution)

    def _grid(self, placement: PlacedSubmap) -> "ElevationGrid | None":
        return self._grids.get(placement.row.number, placement.content.version, lambda: self._make_grid(placement))

    def _make_grid(self, placement: PlacedSubmap) -> "ElevationGrid | None":
        from terrain_recon.map.compose.steps import grid_of_submap

        if (submap := placement.content.read(placement.row)) is None:
            return None
        if len(submap.voxels):
            self._has_returns = True
        return grid_of_submap(submap, self.resolution)
