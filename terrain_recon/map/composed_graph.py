"""The map's tiles, composed from the submaps over them when they are read."""

import bisect
import itertools
import math
import time
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SIZE, Tile, TileKey, around
from terrain_recon.map.edits import SubmapRow
from terrain_recon.map.graph import Moves, TileGraph
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.submap import Submap
from terrain_recon.map.versioned_cache import VersionedCache

if TYPE_CHECKING:
    from terrain_recon.map.compose.elevation import ElevationGrid

_MB_A_TILE = 0.75  # cached: its grid, its overlay and the tile itself
_FEWEST_CACHED = 16
_HEIGHT_SPREAD = 20.0  # m; what stands this far over a submap's ground still finds its tile when the submap tilts
_NEAR = 10.0  # m from the vehicle, at which changes are made known half as often
_SLOWEST = 8  # periods
_UNMOVED = np.eye(3, 4)


@dataclass(slots=True)
class _Placed:
    row: SubmapRow
    correction: Transform
    keys: tuple[TileKey, ...]  # of the tiles that it may reach
    version: int
    is_unmoved: bool  # from the local frame


class ComposedGraph(TileGraph):
    """Holds, for each tile, the numbers of the submaps over it. All else is a cache, keyed by versions.

    With a `period`, a submap that is being fused into is composed again only so often, and less often far away.
    """

    def __init__(
        self,
        resolution: float,
        clearance: float,
        memory_mb: float,
        keyframes: Keyframes,
        load: Callable[[int], Submap | None],
    ) -> None:
        super().__init__(resolution)
        self.period = 0.0  # s
        self.focus = (0.0, 0.0)  # the vehicle, in the local frame
        self._clearance, self._keyframes, self._load = clearance, keyframes, load
        self._placed: dict[int, _Placed] = {}
        self._versions: dict[TileKey, int] = {}
        self._clock = itertools.count(1)
        self._moved = 0  # on that clock
        self._pending: dict[int, tuple[float, int]] = {}  # by submap: since when, and how many cells
        self._refreshed = -math.inf
        self._has_returns = False  # in any submap that was read
        size = max(int(memory_mb / _MB_A_TILE), _FEWEST_CACHED)
        self._grid, self._overlay = VersionedCache(self._make_grid, size), VersionedCache(self._make_overlay, size)
        self._tile = VersionedCache(self._make_tile, size)

    def submaps_over(self, key: TileKey) -> list[int]:
        """Oldest first."""
        return list(self._keys.get(key, ()))

    def tiles_under(self, number: int) -> tuple[TileKey, ...]:
        return self._placed[number].keys

    def matrix(
        self, row: SubmapRow, corner: tuple[float, float], frame: Transform | None = None
    ) -> NDArray[np.float64]:
        """(3, 4), from a submap's corner to `corner` in the map, or in a frame whose map_from_frame is given."""
        side = TILE_SIZE * self.resolution
        move = self._keyframes.corrections[min(row.keyframe, len(self._keyframes) - 1)]
        move = frame.inverse() @ move if frame else move
        shift = move.apply((row.key[0] * side, row.key[1] * side, 0)) - (*corner, 0)
        return np.column_stack([move.rotation, shift])

    def place(self, rows: Iterable[SubmapRow], announce: bool = True) -> None:
        """These submaps are new, or may have moved."""
        moves: Moves = {}
        for keyframe, group in itertools.groupby(rows, lambda row: row.keyframe):
            correction, tied = self._keyframes.corrections[keyframe], list(group)
            is_hidden, is_unmoved = keyframe in self._keyframes.hidden, self._keyframes.is_identity(keyframe)
            footprints = [(row.key,) for row in tied] if is_unmoved else self._footprints(tied)
            for row, keys in zip(tied, [()] * len(tied) if is_hidden else footprints, strict=True):
                old = self._placed.get(row.number)
                if old and old.keys == keys and _same(old.correction, correction):
                    old.row = row
                    continue
                if old and old.row.keyframe == keyframe:
                    moves.update(dict.fromkeys(old.keys, (old.correction, correction)))
                version = old.version if old else next(self._clock)
                self._placed[row.number] = _Placed(row, correction, keys, version, is_unmoved)
                self._cover(row.number, old.keys if old else (), keys, announce)
        if moves:
            self._moved = next(self._clock)
            for watcher in self._watchers:
                watcher.moves.append(moves)

    def remove(self, number: int) -> None:
        self._pending.pop(number, None)
        if old := self._placed.pop(number, None):
            self._cover(number, old.keys, (), True)

    def touch(self, changes: Mapping[int, int]) -> None:
        now = time.monotonic()
        for number, count in changes.items():
            since, earlier = self._pending.get(number, (now, 0))
            self._pending[number] = since, earlier + count
        if changes and (keys := self._placed[max(changes, key=changes.__getitem__)].keys):
            self.last_key = keys[0]

    def refresh(self, everything: bool = False) -> None:
        now, side = time.monotonic(), TILE_SIZE * self.resolution
        if not self._pending or (now - self._refreshed < self.period / 4 and not everything):
            return
        with self.lock:
            self._refreshed = now
            for number, (since, count) in list(self._pending.items()):
                placed = self._placed[number]
                distance = math.dist([(index + 0.5) * side for index in placed.row.key], self.focus)
                if everything or now - since >= self.period * (min(1 + (distance / _NEAR) ** 2, _SLOWEST) - 0.5):
                    del self._pending[number]
                    placed.version = next(self._clock)
                    self._versions.update(dict.fromkeys(placed.keys, placed.version))
                    self._announce(dict.fromkeys(placed.keys, count))

    def read(self, key: TileKey, level: float | None = None) -> Tile | None:
        self.refresh()
        if key not in self._keys:
            return None
        versions = tuple(self._versions_around(key).values())
        tile, is_stacked = self._tile((key, None), versions)
        return self._tile((key, level), versions)[0] if is_stacked and level is not None else tile

    def draft(self, key: TileKey, recent: Container[TileKey]) -> tuple[Tile | None, bool]:
        """With those neighbours as they were last overlaid, unless the map has moved since."""
        self.refresh()
        if key not in self._keys:
            return None, False
        newest = self._versions_around(key)
        spared = (near for near in newest if near != key and near in recent and near in self._keys)
        held = {near: self._overlay.version_of(near) or 0 for near in spared}
        versions = newest | {near: version for near, version in held.items() if version > self._moved}
        return self._tile((key, None), tuple(versions.values()))[0], versions != newest

    def at_level(self, altitude: float) -> TileGraph:
        return _Level(self, round(altitude * 2) / 2)

    def write(self, key: TileKey, tile: Tile | None) -> None:
        raise TypeError("Composed tiles change only through their atlas.")

    def _versions_around(self, key: TileKey) -> dict[TileKey, int]:
        """Of three rows of three tiles; -1 where there is none."""
        return {near: self._versions.get(near, 0) if near in self._keys else -1 for near in around(*key)}

    def _footprints(self, rows: list[SubmapRow]) -> list[tuple[TileKey, ...]]:
        """Of submaps that share a keyframe."""
        side, move = TILE_SIZE * self.resolution, self._keyframes.corrections[rows[0].keyframe]
        places = [((row.key[0] + 0.5) * side, (row.key[1] + 0.5) * side, row.altitude) for row in rows]
        middles, half = move.apply(places)[:, :2], np.abs(move.rotation[:2]) @ (side / 2, side / 2, _HEIGHT_SPREAD)
        half -= self.resolution / 4
        boxes = np.floor(np.column_stack([middles - half, middles + half]) / side).astype(int).tolist()
        return [tuple(itertools.product(range(x0, x1 + 1), range(y0, y1 + 1))) for x0, y0, x1, y1 in boxes]

    def _cover(self, number: int, old: tuple[TileKey, ...], new: tuple[TileKey, ...], announce: bool) -> None:
        if old != new:
            for key in new:
                bisect.insort(self._keys.setdefault(key, []), number)
            for key in old:
                self._keys[key].remove(number)
                if not self._keys[key]:
                    del self._keys[key]
        if announce:
            self._versions.update(dict.fromkeys(old + new, next(self._clock)))
            self._announce(dict.fromkeys(old + new, TILE_SIZE**2))

    def _make_grid(self, number: int, _version: int) -> "ElevationGrid | None":
        from terrain_recon.map.compose.elevation import grid_of_submap  # numba is slow to import

        submap = self._load(number)
        if submap and len(submap.voxels):
            self._has_returns = True
        return grid_of_submap(submap, self.resolution) if submap else None

    def _make_overlay(self, key: TileKey, _version: int) -> "ElevationGrid | None":
        from terrain_recon.map.compose.overlay import overlay

        side = TILE_SIZE * self.resolution
        corner = (key[0] * side, key[1] * side)
        with self.lock:
            placed = [self._placed[number] for number in self._keys.get(key, ())]
            wanted = [
                (p.row.number, p.version, _UNMOVED if p.is_unmoved else self.matrix(p.row, corner)) for p in placed
            ]
        grids = ((self._grid(number, version), matrix) for number, version, matrix in wanted)
        return overlay(((grid, matrix) for grid, matrix in grids if grid), self.resolution)

    def _make_tile(self, place: tuple[TileKey, float | None], versions: tuple[int, ...]) -> tuple[Tile | None, bool]:
        """Of a key and a level. Also whether it has an upper level."""
        from terrain_recon.map.compose.layers import make_tile, whole_tile
        from terrain_recon.map.compose.overlay import has_upper_level, on_level

        key, level = place
        if (own := self._overlay(key, versions[len(versions) // 2])) is None:
            return None, False
        if tile := whole_tile(own):
            return tile, False
        grids: list[Any] = [
            self._overlay(near, version) if version >= 0 else None
            for near, version in zip(around(*key), versions, strict=True)
        ]
        if level is not None:
            grids = [grid and on_level(grid, level, self.resolution) for grid in grids]
        middle = grids[len(grids) // 2]
        if middle is None:  # it went meanwhile
            return None, False
        tile = make_tile(grids, self.resolution, self._clearance, self._has_returns)
        return tile, has_upper_level(middle, self.resolution)


class _Level(TileGraph):
    def __init__(self, whole: ComposedGraph, altitude: float) -> None:
        super().__init__(whole.resolution)
        self.lock, self._keys = whole.lock, whole._keys
        self._whole, self._altitude = whole, altitude

    def read(self, key: TileKey) -> Tile | None:
        return self._whole.read(key, self._altitude)


def _same(a: Transform, b: Transform) -> bool:
    return a is b or (np.array_equal(a.translation, b.translation) and np.array_equal(a.rotation, b.rotation))
