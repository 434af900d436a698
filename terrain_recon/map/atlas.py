"""Holds all of a map: its submaps, the keyframes that place them, the trajectory, photos and the back end's records.

A submap is *active* while the sensor is near it, and frames are fused into it. Then it *retires*: no more frames are
fused into it, and it leaves memory at the next save. A retired submap is rewritten when those of a later pass are
merged into it (`backend/revisits.py`) or an area is cleared. Without loop closure, it may also become active again.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.album import PhotoStore
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.channels import ExtraChannel, extra_channels
from terrain_recon.map.codec import channels_from_json, channels_to_json
from terrain_recon.map.composed_graph import ComposedGraph
from terrain_recon.map.composer import TileComposer
from terrain_recon.map.edits import Edits, SubmapRow
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.placements import SubmapVersion
from terrain_recon.map.reader import MapReader
from terrain_recon.map.sighting import Sighting, drive_ends
from terrain_recon.map.submap import Submap, base_near
from terrain_recon.map.trajectory import Trajectory

_RETIRING_MARGIN_TILES = 1.0  # A submap retires when it lies this far beyond the sensors' reach.
_NEARER_SHARE = 0.8  # At this share of its least distance so far, a submap is tied to the present keyframe.
_CHANNELS_RECORD = "channels"


@dataclass
class Active:
    """A submap that frames are being fused into."""

    number: int
    submap: Submap


class Atlas:
    """One thread changes it, holding `lock`. Other threads read snapshots of `graph`, which need no lock.

    A later pass over the same ground makes new submaps, because its local frame may have drifted. Only with
    `reuses_submaps`, which says that the poses are taken as they are, does it go on with the earlier ones.
    """

    def __init__(self, resolution: float, clearance: float, memory_mb: float = 128.0) -> None:
        self.resolution = resolution
        self.keyframes = Keyframes()
        self.records = Blobs()
        self.photos = PhotoStore(self.records, self.keyframes)
        self.trajectory = Trajectory(self.keyframes)
        self.rows: dict[int, SubmapRow] = {}  # of all submaps, by number
        self.active: dict[TileKey, Active] = {}  # by tile of the local frame
        self.generation = 0  # It changes whenever `active` does.
        self.reuses_submaps = False
        self.now: Sighting | None = None  # Of the frame that is being fused.
        self.stored_drives: list[Sighting] = []  # The end of each drive that the map held when it was resumed.
        self.graph = ComposedGraph(TileComposer(resolution, clearance, memory_mb), self.keyframes, self._copy_active)
        self.lock = self.graph.lock
        self._submaps_by_keyframe: defaultdict[int, set[int]] = defaultdict(set)
        self._next_number = 1
        self._reader: MapReader | None = None
        self._unsaved_retired: dict[int, Submap | None] = {}  # None stands for one that was removed.
        self._unsaved_active: set[TileKey] = set()
        self._saving = Edits()  # These were handed to a save that has not succeeded yet.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keyframe(self) -> int:
        """The newest keyframe, to which new submaps and poses are tied."""
        return len(self.keyframes) - 1

    def submap(self, number: int) -> Submap | None:
        """Return a submap from memory or the file, or None if it is gone or damaged. Copy it before changing it."""
        with self.lock:
            if (row := self.rows.get(number)) is None:
                return None
            if self._is_active(row):
                return self.active[row.key].submap.copy()
            content = self.graph.content_of(number)
        return content.read(row)

    def tied_to(self, keyframes: Iterable[int]) -> list[int]:
        """Return the numbers of the submaps that these keyframes place."""
        return sorted(number for keyframe in keyframes for number in self._submaps_by_keyframe.get(keyframe, ()))

    # Fusing

    def activate(self, key: TileKey, ground_altitude: float) -> Active:
        """Return the submap that takes what is seen of this tile of the local frame, and make it if need be."""
        if key not in self.active:
            earlier = self._reusable(key)
            submap = None if earlier is None else self.submap(earlier)
            if earlier is not None and submap and (not (self.now and submap.seen) or self.now.follows(submap.seen)):
                self.put(self.rows[earlier]._replace(active=True), replace(submap.copy(), seen=self.now))
            else:
                submap = Submap(key, base_near(ground_altitude, self.resolution), ground_altitude, seen=self.now)
                self.add(submap, self.keyframe, active=True)
        return self.active[key]

    def can_activate(self, key: TileKey) -> bool:
        """Tell whether `activate` would give a submap that already holds something."""
        return key in self.active or self._reusable(key) is not None

    def touch(self, changes: Mapping[TileKey, int]) -> None:
        """Note that these active submaps have changed, each with about so many voxels or cells that came or went."""
        self._unsaved_active.update(changes)
        self.graph.touch({self.active[key].number: count for key, count in changes.items()})

    def follow(self, position: NDArray[np.float64], ground_altitude: float, reach: float) -> None:
        """Tie each active submap to the keyframe that came nearest to it, and retire those that are out of reach."""
        side = TILE_SIZE * self.resolution
        x, y = position[:2].tolist()
        self.graph.vehicle = (x, y)
        for key, active in list(self.active.items()):
            distance = max(math.hypot((key[0] + 0.5) * side - x, (key[1] + 0.5) * side - y), side / 2)
            if distance > reach + _RETIRING_MARGIN_TILES * side:
                self._retire(active)
            elif distance < _NEARER_SHARE * active.submap.nearest:
                active.submap.nearest = distance
                active.submap.seen = self.now
                active.submap.ground_altitude = ground_altitude
                self._unsaved_active.add(key)
                if (row := self.rows[active.number]).keyframe != self.keyframe:
                    self._set_row(row._replace(keyframe=self.keyframe))
                    self.graph.place([self.rows[active.number]])

    def retire(self, keys: Iterable[TileKey]) -> None:
        """Retire these tiles' active submaps, so that what is seen of them from now on goes into new ones."""
        with self.lock:
            for key in list(keys):
                self._retire(self.active[key])

    def retire_all(self) -> None:
        self.retire(self.active)

    def retire_voxel_submaps(self) -> None:
        """Retire the active submaps at the end of a drive, except those that hold height maps.

        Unlike `retire`, this also keeps a submap that is left empty, so that the map's list of tiles does not change.
        """
        with self.lock:
            for active in [active for active in self.active.values() if active.submap.has_only_voxels]:
                self.put(self.rows[active.number]._replace(active=False), _pruned(active.submap, self.resolution))

    # Moving and editing

    def add_keyframe(self, correction: Transform, hidden: bool = False) -> int:
        """Add a keyframe with this map_from_local, and return its number."""
        with self.lock:
            self.keyframes.corrections += (correction,)
            self.keyframes.unsaved.add(self.keyframe)
            if hidden:
                self.keyframes.hidden |= {self.keyframe}
            return self.keyframe

    def move(self, corrections: Mapping[int, Transform]) -> None:
        """Give keyframes another map_from_local. The submaps and poses that are tied to them follow."""
        if corrections:
            with self.lock:
                old = enumerate(self.keyframes.corrections)
                self.keyframes.corrections = tuple(corrections.get(keyframe, same) for keyframe, same in old)
                self._place_again(corrections)

    def hide(self, keyframes: Iterable[int], hidden: bool = True) -> None:
        """Keep what is tied to these keyframes out of the map, or let it in again."""
        with self.lock:
            changed = {keyframe for keyframe in keyframes if (keyframe in self.keyframes.hidden) != hidden}
            self.keyframes.hidden ^= changed
            self._place_again(changed)

    def add_channels(self, channels: Collection[ExtraChannel]) -> None:
        """Note that submaps have these extra channels, so that they can be found by name."""
        if channels:
            self.graph.channels.update({channel.name: channel for channel in channels})
            listing = channels_to_json(self.graph.channels.values())
            if listing != self.records.get(_CHANNELS_RECORD):
                self.records[_CHANNELS_RECORD] = listing

    def add(self, submap: Submap, keyframe: int, active: bool = False) -> int:
        """Add a submap that is tied to this keyframe, and return its number."""
        with self.lock:
            number = self._next_number
            self._next_number += 1
            self.put(SubmapRow(number, submap.key, keyframe, submap.ground_altitude, active), submap)
            return number

    def replace(self, number: int, submap: Submap | None) -> None:
        """Replace a submap, or remove it by giving None."""
        with self.lock:
            self.put(self.rows[number], submap)

    def put(self, row: SubmapRow, submap: Submap | None) -> None:
        """Add or replace the submap of this row, or remove it by giving None. The caller holds the lock."""
        number = row.number
        self.generation += 1
        if old := self.rows.get(number):
            if self._is_active(old):
                del self.active[old.key]
                self._unsaved_active.discard(old.key)
            else:
                self.graph.content_of(number).pin(old)
        if submap is None:
            self._unsaved_retired[number] = None
            self._submaps_by_keyframe[self.rows.pop(number).keyframe].discard(number)
            self.graph.remove(number)
            return
        self._set_row(row)
        self.add_channels(extra_channels(submap.voxels.dtype))
        if row.active:
            self.active[row.key] = Active(number, submap)
            self._unsaved_active.add(row.key)
            self._unsaved_retired.pop(number, None)
            # Fusion changes it in place, so the next snapshot will take a copy in place of this empty version.
            self.graph.place([row], {number: SubmapVersion(None, self._load)})
            self.graph.touch({number: 0}, at_once=True)
        else:
            self._unsaved_retired[number] = submap
            self.graph.place([row], {number: SubmapVersion(submap, self._load)})
            if tiles := self.graph.tiles_under(number):
                self.graph.last_key = tiles[0]

    def adopt(self, other: "Atlas", reader: MapReader) -> Iterator[int]:
        """Copy another map in. After each submap and photo, yield the number that its first keyframe has here."""
        self.retire_all()
        first = len(self.keyframes)
        for number, correction in enumerate(other.keyframes.corrections):
            self.add_keyframe(correction, number in other.keyframes.hidden)
        self.trajectory.extend([(*row[:8], first + row[8]) for row in reader.trajectory()])
        yield first
        for number, row in other.rows.items():
            if (submap := other.submap(number)) is not None:
                if submap.seen:
                    submap = replace(submap, seen=submap.seen._replace(clock=first + submap.seen.clock))
                self.add(_pruned(submap, self.resolution) if row.active else submap, first + row.keyframe)
            yield first
        for _ in self.photos.adopt(other.photos, {number: first + number for number in range(len(other.keyframes))}):
            yield first

    # Storing

    def load(self, reader: MapReader, resume: bool = False) -> None:
        """Take over a stored map's index. Submaps are read when they are needed, and active ones to `resume`."""
        self._use_reader(reader)
        self.records.names = dict.fromkeys(reader.record_names())
        self.photos.reload()
        with contextlib.suppress(ValueError, TypeError):  # A damaged list costs no data: each submap has its own.
            self.add_channels(channels_from_json(self.records.get(_CHANNELS_RECORD, b"[]")))
        self.keyframes.load(reader.keyframes())
        for row in reader.submaps():
            self._set_row(row if row.keyframe <= self.keyframe else row._replace(keyframe=self.keyframe))
        self._next_number = max(self.rows, default=0) + 1
        if resume:
            self.drop_spoilt_records()
            self.stored_drives = drive_ends(reader.sightings.values())
            self.trajectory.continue_after(reader.trajectory_length())
            for row in [row for row in self.rows.values() if row.active]:
                if submap := self._load(row):
                    self.active[row.key] = Active(row.number, submap)
                else:
                    self.rows[row.number] = row._replace(active=False)
        load = self._load
        self.graph.place(self.rows.values(), {number: SubmapVersion(None, load) for number in self.rows})
        self.graph.touch({active.number: 0 for active in self.active.values()}, at_once=True)
        self.graph.last_key = tuple(last) if (last := reader.meta.get("last_updated")) else None

    def drop_spoilt_records(self) -> None:
        """Remove the records that damage has made useless, so that the back end makes them anew."""
        for name in self._reader.spoilt_records() if self._reader else ():
            self.records.put(name, None)

    @property
    def backlog(self) -> int:
        """The number of retired submaps and photos that wait in memory for the next save."""
        return len(self._unsaved_retired) + self.photos.unsaved

    @property
    def has_edits(self) -> bool:
        has_submaps = self._unsaved_retired or self._unsaved_active or self._saving.submaps
        return bool(has_submaps or (self.rows and self.keyframes.unsaved))

    def take_edits(self) -> Edits:
        """Return all that the file lacks, as a value that later changes leave alone. It comes again until saved."""
        submaps = dict(self._unsaved_retired)
        for key in self._unsaved_active:
            submaps[self.active[key].number] = self.active[key].submap.copy()
        kept_poses, new_poses = self.trajectory.take_new()
        edits = Edits(
            submaps={number: (self.rows[number], submap) if submap else None for number, submap in submaps.items()},
            keyframes=self.keyframes.take_unsaved(),
            keyframe_count=len(self.keyframes),
            records=dict(self.records.unsaved),
            trajectory_from=kept_poses,
            trajectory=new_poses,
        )
        self._saving = edits.after(self._saving)
        self._unsaved_retired = {}
        self._unsaved_active = set()
        return self._saving

    def mark_saved(self, reader: MapReader | None) -> None:
        """Free the memory of the edits that were last taken, which `reader` can now read from the file."""
        with self.lock:
            if reader:
                self._use_reader(reader)
            for number, saved in self._saving.submaps.items():
                if saved and number in self.rows:
                    self.graph.content_of(number).page_out(saved[1])
            for name, data in self._saving.records.items():
                if name in self.records.unsaved and self.records.unsaved[name] is data:
                    del self.records.unsaved[name]
            self._saving = Edits()

    def _use_reader(self, reader: MapReader) -> None:
        self._reader = reader
        self.records.load = reader.record

    def _load(self, row: SubmapRow) -> Submap | None:
        if self._reader is None or (submap := self._reader.submap(row.number, row.key)) is None:
            return None
        submap.seen = submap.seen or self._reader.sightings.get(row.keyframe)  # Earlier formats store none.
        return submap

    def _is_active(self, row: SubmapRow) -> bool:
        """A map that is opened only for reading has no active submaps, whatever its rows say."""
        return row.active and row.key in self.active

    def _copy_active(self, row: SubmapRow) -> SubmapVersion:
        return SubmapVersion(self.active[row.key].submap.copy(only_shown=True), self._load)

    def _reusable(self, key: TileKey) -> int | None:
        """Return the number of the latest submap that lies exactly on this tile, if fusion may go on with it."""
        if not (self.reuses_submaps and self.keyframes.is_identity(self.keyframe)):
            return None
        rows = (self.rows[number] for number in reversed(self.graph.submaps_over(key)))
        return next((row.number for row in rows if row.key == key and self.keyframes.is_identity(row.keyframe)), None)

    def _retire(self, active: Active) -> None:
        submap = _pruned(active.submap, self.resolution)
        self.put(self.rows[active.number]._replace(active=False), None if submap.is_empty else submap)

    def _set_row(self, row: SubmapRow) -> None:
        if old := self.rows.get(row.number):
            self._submaps_by_keyframe[old.keyframe].discard(row.number)
        self.rows[row.number] = row
        self._submaps_by_keyframe[row.keyframe].add(row.number)

    def _place_again(self, keyframes: Iterable[int]) -> None:
        keyframes = list(keyframes)
        self.keyframes.unsaved.update(keyframes)
        self.graph.place(self.rows[number] for number in self.tied_to(keyframes))


def _pruned(submap: Submap, resolution: float) -> Submap:
    from terrain_recon.map.compose.occupancy import pruned  # It is imported late, as numba is slow to import.

    return pruned(submap, resolution)
