"""Keeps track of which submaps lie over which tile while the map changes, and makes snapshots of that."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SIZE, Tile, TileKey
from terrain_recon.map.composer import TileComposer
from terrain_recon.map.copy_on_write import TileIndex
from terrain_recon.map.edits import SubmapRow
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.placements import PlacedSubmap, SubmapVersion, TileEntry, next_version, submap_to_tile
from terrain_recon.map.snapshot import TileSnapshot, is_same_transform

_ALL_CELLS = TILE_SIZE**2
_TALLEST_STRUCTURE_M = 20.0  # What stands this far over a submap's ground still finds its tile when the submap tilts.
# In a live snapshot, a nearby submap that is being fused into may be out of date by `lag` seconds. Distant ones are
# many and each scan adds little to them, so they are copied far less often. They are all copied together, because a
# change to any one submap outdates the nine tiles around it.
_NEAR_M = 16.0  # from the vehicle to a submap's edge. The live mesh needs little lag up to about this far.
_FAR_LAG_RATIO = 19.0


class ComposedGraph(TileGraph):
    """The atlas's tiles as they are now. Each read goes through a fresh snapshot, and may wait for the atlas's lock.

    Only the atlas changes it, holding that lock.
    """

    def __init__(
        self, composer: TileComposer, keyframes: Keyframes, copy_active: Callable[[SubmapRow], SubmapVersion]
    ) -> None:
        super().__init__(composer.resolution)
        self.vehicle = (0.0, 0.0)  # x and y in the local frame
        self.channels = composer.channels
        self._composer = composer
        self._keyframes = keyframes
        self._copy_active = copy_active
        self._placements: dict[int, PlacedSubmap] = {}  # by submap
        self._index: TileIndex[TileEntry] = TileIndex()
        self._first_key: TileKey | None = None
        # The active submaps that have changed since they were last copied: since when, and by how many cell updates.
        self._outdated: dict[int, tuple[float, int]] = {}
        self._checked_at = -math.inf
        self._far_copied_at = -math.inf
        self._snapshot: TileSnapshot | None = None  # None once anything has changed

    # Reading

    def snapshot(self, lag: float = 0.0) -> TileSnapshot:
        """Return the tiles as an immutable value. A `lag` in seconds spares copying each submap after each scan."""
        with self.lock:
            self._copy_outdated_submaps(lag)
            if self._snapshot is None:
                if self._first_key is None and len(self._index):
                    self._first_key, _ = min(self._index.items(), key=lambda item: item[1].created)
                corrections = self._keyframes.corrections
                index = self._index.freeze()
                self._snapshot = TileSnapshot(self._composer, index, corrections, self._first_key, self.last_key)
            return self._snapshot

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, key: TileKey) -> bool:
        return self._index.get(key) is not None

    def keys(self) -> list[TileKey]:
        return self.snapshot().keys()

    @property
    def first_key(self) -> TileKey | None:
        return self.snapshot().first_key

    def read(self, key: TileKey) -> Tile | None:
        return self.snapshot().read(key)

    def at_level(self, altitude: float) -> TileSnapshot:
        return self.snapshot().at_level(altitude)

    def has_levels(self, key: TileKey) -> bool:
        return self.snapshot().has_levels(key)

    def write(self, key: TileKey, tile: Tile | None) -> None:
        raise TypeError("Composed tiles change only through their atlas.")

    def submaps_over(self, key: TileKey) -> list[int]:
        """Return the numbers of the submaps that may reach this tile, oldest first."""
        entry = self._index.get(key)
        return [placement.row.number for placement in entry.placements] if entry else []

    def tiles_under(self, number: int) -> tuple[TileKey, ...]:
        return self._placements[number].tiles

    def content_of(self, number: int) -> SubmapVersion:
        """Return a submap's latest version. That of an active submap may be out of date."""
        return self._placements[number].content

    def matrix(
        self, row: SubmapRow, corner: tuple[float, float], frame: Transform | None = None
    ) -> NDArray[np.float64]:
        """Return the (3, 4) matrix from a submap's corner to `corner` of the map, or of a frame's map_from_frame."""
        correction = self._keyframes.corrections[row.keyframe]
        return submap_to_tile(row, frame.inverse() @ correction if frame else correction, corner, self.resolution)

    # Changing

    def place(self, rows: Iterable[SubmapRow], contents: Mapping[int, SubmapVersion] | None = None) -> None:
        """Put submaps where their keyframes now have them. New and replaced ones come with their `contents`."""
        for keyframe, group in itertools.groupby(rows, lambda row: row.keyframe):
            tied = list(group)
            correction = self._keyframes.corrections[keyframe]
            is_uncorrected = self._keyframes.is_identity(keyframe)
            if keyframe in self._keyframes.hidden:
                footprints: list[tuple[TileKey, ...]] = [()] * len(tied)
            elif is_uncorrected:
                footprints = [(row.key,) for row in tied]
            else:
                footprints = self._footprints(tied, correction)
            for row, tiles in zip(tied, footprints, strict=True):
                content = contents[row.number] if contents else self.content_of(row.number)
                self._move_or_replace(PlacedSubmap(row, content, correction, is_uncorrected, tiles))

    def remove(self, number: int) -> None:
        self._outdated.pop(number, None)
        if old := self._placements.pop(number, None):
            for key in old.tiles:
                self._update_tile(key, number, None, _ALL_CELLS)

    def touch(self, changes: Mapping[int, int], at_once: bool = False) -> None:
        """Note that these active submaps changed, each in so many cells. `at_once` allows no lag."""
        now = time.monotonic()
        for number, count in changes.items():
            since, earlier_count = self._outdated.get(number, (now, 0))
            self._outdated[number] = (-math.inf if at_once else since, earlier_count + count)
        if at_once:
            self._checked_at = -math.inf
        if changes and (tiles := self.tiles_under(max(changes, key=changes.__getitem__))):
            self.last_key = tiles[0]

    def _move_or_replace(self, new: PlacedSubmap) -> None:
        old = self._placements.get(new.row.number)
        cell_updates: int | None = _ALL_CELLS
        if old and old.tiles == new.tiles and is_same_transform(old.correction, new.correction):
            if old.content is new.content:  # Its row may have changed, but its tiles read as before.
                cell_updates = None
            elif old.row.active != new.row.active:  # Retiring a submap shows only the updates that were still due.
                _, cell_updates = self._outdated.get(new.row.number, (0.0, 0))
        if not new.row.active:
            self._outdated.pop(new.row.number, None)
        self._set_placement(new, cell_updates)

    def _set_placement(self, new: PlacedSubmap, cell_updates: int | None) -> None:
        number = new.row.number
        old = self._placements.get(number)
        self._placements[number] = new
        for key in new.tiles:
            self._update_tile(key, number, new, cell_updates)
        for key in old.tiles if old else ():
            if key not in new.tiles:
                self._update_tile(key, number, None, cell_updates)

    def _update_tile(self, key: TileKey, number: int, placement: PlacedSubmap | None, cell_updates: int | None) -> None:
        """Set or remove one submap's placement in a tile. With `cell_updates` of None, the tile keeps its version."""
        self._snapshot = None
        entry = self._index.get(key) or TileEntry((), next_version(), 0, 0)
        placements = [each for each in entry.placements if each.row.number != number]
        if placement:
            placements.append(placement)
            placements.sort(key=lambda each: each.row.number)
        if placements:
            version = entry.version if cell_updates is None else next_version()
            updates = entry.cell_updates + (cell_updates or 0)
            self._index.put(key, TileEntry(tuple(placements), entry.created, version, updates))
        else:
            self._index.put(key, None)
            if key == self._first_key:
                self._first_key = None

    def _copy_outdated_submaps(self, lag: float) -> None:
        """Give each active submap that has waited long enough a new version, which is a copy of what it holds."""
        now = time.monotonic()
        if not self._outdated or now - self._checked_at < lag / 2:
            return
        self._checked_at = now
        far_lag = lag * _FAR_LAG_RATIO
        is_far_due = now - self._far_copied_at >= far_lag
        if is_far_due:
            self._far_copied_at = now
        for number, (since, count) in list(self._outdated.items()):
            placement = self._placements[number]
            if self._distance_from_vehicle(placement.row.key) <= _NEAR_M:
                is_due = now - since >= lag
            else:
                is_due = is_far_due or now - since >= far_lag
            if is_due:
                del self._outdated[number]
                self._set_placement(placement._replace(content=self._copy_active(placement.row)), count)

    def _distance_from_vehicle(self, key: TileKey) -> float:
        """Return the metres from the vehicle to the nearest part of a square of the local frame."""
        side = TILE_SIZE * self.resolution
        dx = abs((key[0] + 0.5) * side - self.vehicle[0]) - side / 2
        dy = abs((key[1] + 0.5) * side - self.vehicle[1]) - side / 2
        return math.hypot(max(dx, 0.0), max(dy, 0.0))

    def _footprints(self, rows: list[SubmapRow], correction: Transform) -> list[tuple[TileKey, ...]]:
        """Return the tiles that the box around each submap reaches, when this correction places it."""
        side = TILE_SIZE * self.resolution
        middles = [((row.key[0] + 0.5) * side, (row.key[1] + 0.5) * side, row.altitude) for row in rows]
        in_map = correction.apply(middles)[:, :2]
        half_sides = np.abs(correction.rotation[:2]) @ (side / 2, side / 2, _TALLEST_STRUCTURE_M)
        half_sides -= self.resolution / 4  # A sliver of less than this holds no cell's centre.
        boxes = np.floor(np.column_stack([in_map - half_sides, in_map + half_sides]) / side).astype(int).tolist()
        return [tuple(itertools.product(range(x0, x1 + 1), range(y0, y1 + 1))) for x0, y0, x1, y1 in boxes]
