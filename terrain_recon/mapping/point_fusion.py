"""Fuses scans into the voxels of the active submaps. `PointFusion.fuse` shows the whole occupancy update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.channels import PointValues
from terrain_recon.mapping.clearing import add_earlier_misses, add_misses
from terrain_recon.mapping.driven_path import add_misses_along, extend_path, has_moved_on, mapped_ground_near
from terrain_recon.mapping.drop_fusion import add_shadows
from terrain_recon.mapping.measurement import Measurement, SensedArea
from terrain_recon.mapping.painter import Painter
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_update import add_hits
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PointFrame, PosedFrame
from terrain_recon.sensors.points.range_image import FreeSpace
from terrain_recon.sensors.points.scan import Scan, ScanPreprocessor
from terrain_recon.sensors.points.self_filter import SelfFilter

_MIN_CONFIRM_TO_SKIP = 4  # With fewer scans than this in `fusion.confirm_time`, far submaps may skip none of them.
_SKIP_NONE = 0  # In place of a scan's number, this has `add_misses` test even far submaps against the scan.
_HIGHEST_MAST = 4.0  # m. A sensor that is higher above the ground is flying, so it drives through nothing.
_EARLIER_SCANS = 4  # The free space of this many scans of each sensor is remembered,
_EARLIER_SCAN_PERIOD = 2 * SECOND // 5  # and they lie this far apart.
_FORGET_AFTER = 5 * SECOND  # After so long a silence, the world or the local frame may have changed.
_GROUND_ERROR = 0.15  # m. One scan knows the ground beneath an obstacle no better than this.


class EarlierScan(NamedTuple):
    """The free space that a recent scan saw."""

    stamp: int
    viewpoint: NDArray[np.float64]
    free_space: FreeSpace


@dataclass
class PointFusionState:
    """What the fusion of scans remembers. It is stored for resuming."""

    self_filters: dict[str, SelfFilter] = field(default_factory=dict)  # By the sensor's frame id.
    scan_counts: dict[str, int] = field(default_factory=dict)  # By topic.
    recent_scans: dict[str, list[EarlierScan]] = field(default_factory=dict)  # By topic, oldest first.
    path: list[list[float]] = field(default_factory=list)  # The vehicle's last positions on the ground.
    body_height: float | None = None  # m of the body's origin over the mapped ground, when that was last known.


class PointFusion:
    """Fuses the frames of lidars, depth cameras and stereo pairs."""

    def __init__(self, atlas: Atlas, settings: Settings, painter: Painter, state: PointFusionState) -> None:
        self._state = state
        self._settings = settings
        self._painter = painter
        self._atlas = atlas
        self._pool = VoxelPool(atlas)
        self._preprocessor = ScanPreprocessor(settings.vehicle.footprint, settings.resolution, state.self_filters)
        self._last_scans: dict[str, tuple[int, Scan]] = {}  # Each topic's last stamp and scan.

    def measure(self, frame: PointFrame, posed: PosedFrame, extras: PointValues) -> Measurement | Drop:
        """Deskew a cloud and return the `Measurement` that will fuse it, or say why it cannot be used.

        The ground is not segmented here, and `Scan.free_space` is not found. `pending.finish` does both, once:
        just before `fuse`, or earlier on the feeding thread if the worker is behind and it calls `prepare`.
        """
        pending = self._preprocessor.begin(frame, posed, extras)
        if pending.is_empty:
            limits = f"{frame.model.min_range:g} and {frame.model.max_range:g} m"
            return Drop("empty", f"A frame on {posed.frame.topic} has no point between {limits}; check its units.")

        def finish_and_fuse(views: Sequence[View], confirm_scans: int) -> SensedArea:
            return self.fuse(pending.finish(), posed, views, confirm_scans)

        def note_obstacles() -> None:
            self._last_scans[posed.frame.topic] = posed.frame.stamp, pending.finish()

        return Measurement(posed, fuse=finish_and_fuse, prepare=pending.finish, note_obstacles=note_obstacles)

    def fuse(self, scan: Scan, posed: PosedFrame, views: Sequence[View], confirm_scans: int) -> SensedArea:
        """Update the voxels with a scan: first its misses, then its hits, then past misses for the new voxels.

        Something that appears in space that was known to be free shows after about `confirm_scans` scans.
        In log-odds, a hit is +1 and a miss is -2 (see `HIT_LOG_ODDS` and `MISS_LOG_ODDS` in `map/submap.py`).
        """
        topic = posed.frame.topic
        if self._settings.fusion.clearing and scan.free_space is not None:
            self._add_misses(scan, posed, confirm_scans)
        counts_before = add_hits(self._pool, self._painter.paint(views, scan, self._pool))
        self._add_misses_to_new_voxels(scan, topic, counts_before, confirm_scans)
        if self._settings.fusion.clearing:
            self._remember_free_space(scan, topic, posed.frame.stamp)
        self._pool.report_changes()
        add_shadows(self._atlas, scan)
        self._last_scans[topic] = posed.frame.stamp, scan
        return SensedArea(scan.ground_altitude, scan.frame.model.max_range)

    def current_obstacles(self) -> Callable[[], NDArray[np.float64]]:
        """Return a function for any thread, which finds the points of each sensor's last scan in the vehicle's way."""
        scans = list(self._last_scans.values())
        vehicle = self._settings.vehicle

        def find() -> NDArray[np.float64]:
            newest = max((stamp for stamp, _ in scans), default=0)
            points = [np.zeros((0, 3))]
            for stamp, scan in scans:
                if newest - stamp < SECOND:
                    lowest = 0.0 if scan.frame.planar else vehicle.max_step + _GROUND_ERROR
                    points.append(scan.xyz[:, scan.obstacle_points(lowest, vehicle.height)].T + scan.viewpoint)
            return np.concatenate(points)

        return find

    def _add_misses(self, scan: Scan, posed: PosedFrame, confirm_scans: int) -> None:
        """Lower the log-odds of the voxels that the vehicle drove through, and of those that rays passed through."""
        if scan.viewpoint[2] - scan.ground_altitude < _HIGHEST_MAST and not scan.frame.planar:
            self._drive_to(posed.body.translation, scan.ground_altitude)
        number = self._state.scan_counts.get(posed.frame.topic, 0) + 1
        self._state.scan_counts[posed.frame.topic] = number
        # A miss is -2, down to this clamp, and a hit is +1. So `confirm_scans` hits bring a voxel from the clamp to
        # +1, where it shows again. The clamp is at most -1, so that it always takes at least two hits.
        min_log_odds = min(1 - confirm_scans, -1)
        may_skip = confirm_scans >= _MIN_CONFIRM_TO_SKIP
        add_misses(self._pool, scan, min_log_odds, number if may_skip else _SKIP_NONE)

    def _drive_to(self, body: NDArray[np.float64], ground_altitude: float) -> None:
        """Extend the driven path to the ground beneath the body, and clear its new leg.

        A sparse scan may misjudge `ground_altitude` by a metre, so it serves only until the map shows the ground.
        """
        state = self._state
        x, y, z = body.tolist()
        if not has_moved_on(state.path, x, y):
            return
        if state.body_height is not None:
            ground_altitude = z - state.body_height
        if (mapped := mapped_ground_near(self._pool, [x, y, ground_altitude])) is not None:
            ground_altitude = mapped
            state.body_height = z - mapped
        extend_path(state.path, [x, y, ground_altitude])
        add_misses_along(self._pool, state.path[-2:], self._settings.vehicle)

    def _add_misses_to_new_voxels(
        self, scan: Scan, topic: str, counts_before: NDArray[np.int64], confirm_scans: int
    ) -> None:
        """Lower the log-odds of new voxels that lie where the vehicle has just been, or where earlier scans saw none.

        A car that follows the vehicle hides its own trail from all later scans, so only the past can clear it.
        """
        add_misses_along(self._pool, self._state.path, self._settings.vehicle, counts_before)
        if confirm_scans > 1:
            # A new voxel has +1 from its first hit, and each miss is -2, down to this clamp. From there it needs
            # `confirm_scans` - 2 more hits to be back at +1, so it shows after `confirm_scans` - 1 scans in all.
            # The clamp is at most 0, so that the misses hide the voxel until its second hit at least.
            min_log_odds = min(3 - confirm_scans, 0)
            for earlier in self._state.recent_scans.get(topic, ()):
                add_earlier_misses(self._pool, scan, counts_before, earlier.viewpoint, earlier.free_space, min_log_odds)

    def _remember_free_space(self, scan: Scan, topic: str, stamp: int) -> None:
        earlier = self._state.recent_scans.setdefault(topic, [])
        if earlier and abs(stamp - earlier[-1].stamp) > _FORGET_AFTER:
            earlier.clear()
        is_due = not earlier or not 0 <= stamp - earlier[-1].stamp < _EARLIER_SCAN_PERIOD
        if scan.free_space is not None and is_due:
            earlier.append(EarlierScan(stamp, scan.viewpoint, scan.free_space))
            del earlier[:-_EARLIER_SCANS]
