"""All that a map consists of: submaps, the keyframes that place them, the trajectory, and records of others."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.composed_graph import ComposedGraph
from terrain_recon.map.edits import Edits, SubmapRow
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.store import MapReader
from terrain_recon.map.submap import Submap, base_near
from terrain_recon.map.trajectory import Trajectory

_LINGER = 1.0  # tiles past the sensors' reach at which a submap retires
_NEARER = 0.8  # of its least distance so far, at which a submap is tied to the present keyframe


@dataclass
class Active:
    """A submap that frames are being fused into."""

    number: int
    submap: Submap


class Atlas:
    """One thread changes it, holding `lock`. Any thread may read `graph`.

    A submap is active while the sensor is near, and then retires to the file. A later visit makes new submaps, as
    its local frame may have drifted, unless `reuses_submaps` says that poses are to be taken as they are.
    """

    def __init__(self, resolution: float, clearance: float, memory_mb: float = 128.0) -> None:
        self.resolution = resolution
        self.keyframes, self.records = Keyframes(), Blobs()
        self.trajectory = Trajectory(self.keyframes)
        self.rows: dict[int, SubmapRow] = {}
        self.active: dict[TileKey, Active] = {}
        self.generation = 0  # changes whenever `active` does
        self.reuses_submaps = False
        self.graph = ComposedGraph(
            resolution, clearance, memory_mb, self.keyframes, partial(self.submap, only_shown=True)
        )
        self.lock = self.graph.lock
        self._tied: defaultdict[int, set[int]] = defaultdict(set)  # submaps by keyframe
        self._next = 1
        self._reader: MapReader | None = None
        self._changed: dict[int, Submap | None] = {}  # since the last save began, and no longer active
        self._dirty: set[TileKey] = set()  # the same, of the active ones
        self._saving = Edits()
        self._before: dict[int, tuple[SubmapRow, Submap] | None] | None = None  # while changes may be undone

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keyframe(self) -> int:
        """The one that new submaps and poses are tied to."""
        return len(self.keyframes) - 1

    def submap(self, number: int, only_shown: bool = False) -> Submap | None:
        """Wherever it is; None if it is gone or damaged. Copy it before changing it.

        With `only_shown`, its cells may lack their candidates.
        """
        with self.lock:
            if (row := self.rows.get(number)) is None:
                return None
            if row.active and row.key in self.active:
                return self.active[row.key].submap.copy(only_shown)
            if number in self._changed:
                return self._changed[number]
            if saving := self._saving.submaps.get(number):
                return saving[1]
        return self._reader.submap(number, row.key) if self._reader else None

    def tied_to(self, keyframes: Iterable[int]) -> list[int]:
        return sorted(number for keyframe in keyframes for number in self._tied.get(keyframe, ()))

    # Fusing

    def activate(self, key: TileKey, ground_altitude: float) -> Active:
        """The submap that takes what is seen of this tile of the local frame."""
        if (active := self.active.get(key)) is None:
            earlier = self._reusable(key)
            if earlier is not None and (submap := self.submap(earlier)) is not None:
                self._put(self.rows[earlier]._replace(active=True), submap.copy())
            else:
                submap = Submap(key, base_near(ground_altitude, self.resolution), ground_altitude)
                self.add(submap, self.keyframe, active=True)
            active = self.active[key]
        return active

    def can_activate(self, key: TileKey) -> bool:
        """Whether `activate` would give a submap that already holds something."""
        return key in self.active or self._reusable(key) is not None

    def touch(self, changes: Mapping[TileKey, int]) -> None:
        """These active submaps changed, each in so many cells that would show."""
        self._dirty.update(changes)
        self.graph.touch({self.active[key].number: count for key, count in changes.items()})

    def follow(self, position: NDArray[np.float64], ground_altitude: float, reach: float) -> None:
        """Tie each active submap to the keyframe that came nearest to it, and retire those that are out of reach."""
        side = TILE_SIZE * self.resolution
        x, y = position[:2].tolist()
        self.graph.focus = x, y
        for key, active in list(self.active.items()):
            distance = max(math.hypot((key[0] + 0.5) * side - x, (key[1] + 0.5) * side - y), side / 2)
            if distance > reach + _LINGER * side:
                self._retire(active)
            elif distance < _NEARER * active.submap.nearest:
                active.submap.nearest, active.submap.ground_altitude = distance, ground_altitude
                self._dirty.add(key)
                if (row := self.rows[active.number]).keyframe != self.keyframe:
                    self._index(active.number, row._replace(keyframe=self.keyframe))

    def retire(self, keys: Iterable[TileKey]) -> None:
        """What is seen of these tiles from now on goes into new submaps."""
        with self.lock:
            for key in list(keys):
                self._retire(self.active[key])

    def retire_all(self) -> None:
        """The local frame does not go on, as when another visit begins."""
        self.retire(self.active)

    def prune_active(self) -> None:
        """Retire the submaps of returns and leave every tile as it reads now, which takes the empty ones too."""
        with self.lock:
            for active in [active for active in self.active.values() if active.submap.cells is None]:
                self._put(self.rows[active.number]._replace(active=False), _pruned(active.submap, self.resolution))

    # Moving and editing

    def add_keyframe(self, correction: Transform, hidden: bool = False) -> int:
        with self.lock:
            self.keyframes.corrections.append(correction)
            self.keyframes.unsaved.add(self.keyframe)
            if hidden:
                self.keyframes.hidden.add(self.keyframe)
            return self.keyframe

    def move(self, corrections: Mapping[int, Transform]) -> None:
        """Give keyframes another map_from_local. All that is tied to them follows."""
        with self.lock:
            for keyframe, correction in corrections.items():
                self.keyframes.corrections[keyframe] = correction
            self._place_again(corrections)

    def hide(self, keyframes: Iterable[int], hidden: bool = True) -> None:
        """Keep what is tied to these keyframes out of the map, or let it in again."""
        with self.lock:
            changed = {keyframe for keyframe in keyframes if (keyframe in self.keyframes.hidden) != hidden}
            self.keyframes.hidden ^= changed
            self._place_again(changed)

    def add(self, submap: Submap, keyframe: int, active: bool = False) -> int:
        """Returns its number."""
        with self.lock:
            number, self._next = self._next, self._next + 1
            self._put(SubmapRow(number, submap.key, keyframe, submap.ground_altitude, active), submap)
            return number

    def replace(self, number: int, submap: Submap | None) -> None:
        """None removes it."""
        with self.lock:
            self._put(self.rows[number], submap)

    def adopt(self, other: "Atlas", reader: MapReader) -> Iterator[int]:
        """Copy another map in, a submap at each step. Yields the number that its first keyframe has here."""
        self.retire_all()
        first = len(self.keyframes)
        for number, correction in enumerate(other.keyframes.corrections):
            self.add_keyframe(correction, number in other.keyframes.hidden)
        self.trajectory.extend([(*row[:8], first + row[8]) for row in reader.trajectory()])
        yield first
        for number, row in other.rows.items():
            if (submap := other.submap(number)) is not None:
                self.add(_pruned(submap, self.resolution) if row.active else submap, first + row.keyframe)
            yield first

    def checkpoint(self) -> Callable[[bool], None]:
        """Call the result once: with True to undo all changes since, or False to keep them."""
        self._before = {
            active.number: (self.rows[active.number], active.submap.copy()) for active in self.active.values()
        }
        self.records.before = {}
        corrections, hidden, poses = list(self.keyframes.corrections), set(self.keyframes.hidden), len(self.trajectory)

        def end(undo: bool) -> None:
            submaps, records, self._before, self.records.before = self._before, self.records.before, None, None
            with self.lock:
                if undo:
                    self.trajectory.truncate(poses)
                    for number in (submaps or {}).keys() & self.rows.keys():
                        self._put(self.rows[number], None)
                    self.move({n: old for n, old in enumerate(corrections) if old is not self.keyframes.corrections[n]})
                    self.hide(self.keyframes.hidden - hidden, False)
                    self.hide(hidden)
                    del self.keyframes.corrections[len(corrections) :]
                    for entry in filter(None, (submaps or {}).values()):
                        self._put(*entry)
                    for name, data in (records or {}).items():
                        self.records.put(name, data)

        return end

    # Storing

    def load(self, reader: MapReader, resume: bool = False) -> None:
        self._reader, self.records.load = reader, reader.record
        self.keyframes.load(reader.keyframes())
        self.rows = {row.number: row._replace(keyframe=min(row.keyframe, self.keyframe)) for row in reader.submaps()}
        self._next = max(self.rows, default=0) + 1
        for row in self.rows.values():
            self._tied[row.keyframe].add(row.number)
        self.graph.place(self.rows.values(), announce=False)
        self.graph.last_key = tuple(last) if (last := reader.meta.get("last_updated")) else None
        self.records.names = dict.fromkeys(reader.record_names())
        if resume:
            self.trajectory.continue_after(reader.trajectory_length())
            for row in [row for row in self.rows.values() if row.active]:
                if submap := reader.submap(row.number, row.key):
                    self.active[row.key] = Active(row.number, submap)
                else:
                    self.rows[row.number] = row._replace(active=False)

    @property
    def backlog(self) -> int:
        """Retired submaps that wait in memory for the next save."""
        return len(self._changed)

    @property
    def has_edits(self) -> bool:
        return bool(self._changed or self._dirty or self._saving.submaps or (self.rows and self.keyframes.unsaved))

    def take_edits(self) -> Edits:
        """All that the file lacks. It is given again until `mark_saved`."""
        actives = (self.active[key] for key in self._dirty)
        submaps = self._changed | {active.number: active.submap.copy() for active in actives}
        rows = {number: (self.rows[number], submap) if submap else None for number, submap in submaps.items()}
        keyframes = self.keyframes.take_unsaved(), len(self.keyframes)
        self._saving = Edits(rows, *keyframes, dict(self.records.unsaved), *self.trajectory.take_new()).after(
            self._saving
        )
        self._changed, self._dirty = {}, set()
        return self._saving

    def mark_saved(self, reader: MapReader | None) -> None:
        with self.lock:
            if reader:
                self._reader, self.records.load = reader, reader.record
            for name, data in self._saving.records.items():
                if name in self.records.unsaved and self.records.unsaved[name] is data:
                    del self.records.unsaved[name]
            self._saving = Edits()

    def _reusable(self, key: TileKey) -> int | None:
        if not (self.reuses_submaps and self.keyframes.is_identity(self.keyframe)):
            return None
        rows = (self.rows[number] for number in reversed(self.graph.submaps_over(key)))
        return next((row.number for row in rows if row.key == key and self.keyframes.is_identity(row.keyframe)), None)

    def _retire(self, active: Active) -> None:
        submap = _pruned(active.submap, self.resolution)
        is_empty = not len(submap.voxels) and submap.cells is None
        self._put(self.rows[active.number]._replace(active=False), None if is_empty else submap)

    def _put(self, row: SubmapRow, submap: Submap | None) -> None:
        number, old = row.number, self.rows.get(row.number)
        if self._before is not None and number not in self._before:
            was = self.submap(number)
            self._before[number] = (old, was) if old and was else None
        self.generation += 1
        if old and old.active:
            self.active.pop(old.key, None)
            self._dirty.discard(old.key)
        if submap and row.active:
            self.active[row.key] = Active(number, submap)
            self._dirty.add(row.key)
            self._changed.pop(number, None)
        else:
            self._changed[number] = submap
        self._index(number, row if submap else None)
        self.graph.touch({number: 0 if old and old.active != row.active else TILE_SIZE**2} if submap else {})

    def _index(self, number: int, row: SubmapRow | None) -> None:
        if old := self.rows.get(number):
            self._tied[old.keyframe].discard(number)
        if row is None:
            self.rows.pop(number, None)
            self.graph.remove(number)
            return
        self.rows[number] = row
        self._tied[row.keyframe].add(number)
        self.graph.place([row])

    def _place_again(self, keyframes: Iterable[int]) -> None:
        keyframes = list(keyframes)
        self.keyframes.unsaved.update(keyframes)
        self.graph.place(self.rows[number] for number in self.tied_to(keyframes))


def _pruned(submap: Submap, resolution: float) -> Submap:
    from terrain_recon.map.compose.occupancy import pruned  # numba is slow to import

    return pruned(submap, resolution)
