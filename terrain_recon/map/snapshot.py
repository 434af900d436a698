"""The map at one moment, as an immutable value that any thread may keep and read without a lock.

A snapshot shares all that has not changed with the one before it, so making one costs the same in a map of any size.
Its tiles are composed only when they are read, on the reader's thread.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.album import Album
from terrain_recon.map.cells import TILE_SIZE, Tile, TileKey
from terrain_recon.map.composer import TileComposer
from terrain_recon.map.copy_on_write import FrozenTileIndex
from terrain_recon.map.graph import Moves, TileGraph
from terrain_recon.map.placements import TileEntry
from terrain_recon.map.trajectory import RecentPoses
from terrain_recon.messages.types import StampedPose

_LEVEL_STEP_M = 0.5  # Altitudes are rounded to this, so that a driving vehicle finds its tiles in the cache.


class TileChanges(NamedTuple):
    """The differences between two snapshots of a map."""

    # Each tile that changed, came or went, with about how many of its voxels or cells appeared or vanished. That is 0
    # for a tile that only had its means refined.
    flips_by_tile: dict[TileKey, int]
    moves: Moves  # Those of them whose submaps a loop closure, or another correction, has moved.


class _EarlierTiles(FrozenTileIndex[TileEntry]):
    """Shows an index without the submaps from some keyframe on. It filters each tile as that is asked for."""

    def __init__(self, index: FrozenTileIndex[TileEntry], keyframe: int) -> None:
        self._whole = index
        self._keyframe = keyframe

    def __len__(self) -> int:
        return sum(1 for _ in self.items())

    def get(self, key: TileKey) -> TileEntry | None:
        if (entry := self._whole.get(key)) is None:
            return None
        placements = tuple(each for each in entry.placements if each.row.keyframe < self._keyframe)
        if len(placements) == len(entry.placements):
            return entry
        # The composer caches by version, and no whole tile has a negative one.
        return entry._replace(placements=placements, version=-entry.version) if placements else None

    def items(self) -> Iterator[tuple[TileKey, TileEntry]]:
        return ((key, entry) for key, _ in self._whole.items() if (entry := self.get(key)))


class TileSnapshot(TileGraph):
    """The map's tiles at one moment."""

    def __init__(
        self,
        composer: TileComposer,
        index: FrozenTileIndex[TileEntry],
        corrections: tuple[Transform, ...],
        first_key: TileKey | None,
        last_key: TileKey | None,
        altitude: float | None = None,
    ) -> None:
        super().__init__(composer.resolution)
        self.last_key = last_key
        self.channels = composer.channels
        self._composer = composer
        self._index = index
        self._corrections = corrections
        self._first_key = first_key
        self._altitude = altitude

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, key: TileKey) -> bool:
        return self._index.get(key) is not None

    def keys(self) -> list[TileKey]:
        return [key for key, _ in sorted(self._index.items(), key=lambda item: item[1].created)]

    @property
    def first_key(self) -> TileKey | None:
        return self._first_key

    def read(self, key: TileKey) -> Tile | None:
        return self._composer.tile(self._index, key, self._altitude)

    def at_level(self, altitude: float) -> "TileSnapshot":
        level = round(altitude / _LEVEL_STEP_M) * _LEVEL_STEP_M
        return TileSnapshot(self._composer, self._index, self._corrections, self._first_key, self.last_key, level)

    def has_levels(self, key: TileKey) -> bool:
        return self._composer.has_levels(self._index, key)

    def before_keyframe(self, keyframe: int) -> "TileSnapshot":
        """Return the tiles as they would be without the submaps of this keyframe and of all later ones."""
        return TileSnapshot(self._composer, _EarlierTiles(self._index, keyframe), self._corrections, None, None)

    def write(self, key: TileKey, tile: Tile | None) -> None:
        raise TypeError("A snapshot cannot be changed.")

    def changes_since(self, earlier: "TileSnapshot") -> TileChanges:
        """Compare with an earlier snapshot of the same map. The cost depends only on how much has changed."""
        changes = TileChanges({}, {})
        for key, now, before in self._index.differences(earlier._index):
            if now is None or before is None or now.created != before.created:
                changes.flips_by_tile[key] = TILE_SIZE**2
            elif now.version != before.version:
                changes.flips_by_tile[key] = now.cell_updates - before.cell_updates
            else:
                continue
            for placement in before.placements if before else ():
                if placement.row.keyframe < len(self._corrections):
                    correction = self._corrections[placement.row.keyframe]
                    if not is_same_transform(correction, placement.correction):
                        changes.moves[key] = (placement.correction, correction)
        return changes


@dataclass(frozen=True)
class RobotFrames:
    """What is known of the robot's TF frames."""

    poses: str  # The frame of the given poses, in which the robot steers.
    body: str
    poses_have_parent: bool  # Another node publishes a parent for the frame of the poses.
    root: tuple[str, Transform] | None  # Only with no given poses: the top of the robot's TF tree, and body_from_root.
    body_from_gyro: NDArray[np.float64] | None = None  # The rotation of an IMU whose rates odometry has found right.

    @property
    def has_poses(self) -> bool:
        return self.root is None


class LastFrame(NamedTuple):
    """The vehicle at the newest frame that got a pose, in the local frame."""

    stamp: int
    body: Transform
    sensor_position: NDArray[np.float64]
    twist: NDArray[np.float64]  # The linear and angular velocity, in the body's axes.
    twist_covariance: NDArray[np.float64]


@dataclass(frozen=True)
class MapSnapshot:
    """All that the costmap, the mesh and the other outputs show. `Pipeline.snapshot` makes it."""

    tiles: TileSnapshot
    # What is seen now around the vehicle, in the local frame. It is None while that goes into `tiles`.
    live_tiles: TileSnapshot | None
    frame_id: str
    crs: str | None
    trajectory: RecentPoses
    loop_closures: NDArray[np.float64]  # The two ends of each in the map, as (n, 2, 3).
    # Whether the vehicle's place in the map is known. If not, `map_from_local` is a mere guess, and so is all below
    # that is in the map frame. Those values still agree with each other.
    is_found: bool
    map_from_local: Transform
    vehicle: StampedPose | None  # The newest pose in the map. It is None until this run has one.
    # The (6, 6) covariance of that pose, for translation and then rotation along the map's axes. While mapping, it is
    # what odometry has gathered since the drive began, and loop closures and GNSS do not lower it.
    pose_covariance: NDArray[np.float64]
    uncorrected_pose: Transform | None  # The vehicle's pose in `frames.poses`, as the robot or else odometry gave it.
    last_frame: LastFrame | None
    frames_used: int  # in this run
    frames: RobotFrames
    photos: Album
    current_obstacles: Callable[[], NDArray[np.float64]]
    """Returns the points of the map frame that the latest scans found in the vehicle's way, confirmed or not."""


def is_same_transform(a: Transform, b: Transform) -> bool:
    return a is b or (np.array_equal(a.translation, b.translation) and np.array_equal(a.rotation, b.rotation))
