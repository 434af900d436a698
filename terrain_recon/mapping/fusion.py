"""Fuses posed frames of any kind into the active submaps of an atlas."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.channels import NO_VALUES, PointValues
from terrain_recon.map.sighting import UNORDERED_DRIVES, Sighting, has_unordered_drives, next_sighting
from terrain_recon.map.submap import MAX_LOG_ODDS
from terrain_recon.mapping.height_maps.fusion import HeightMapFusion
from terrain_recon.mapping.layer_fusion import LayerFusion
from terrain_recon.mapping.measurement import Measurement
from terrain_recon.mapping.painter import Painter
from terrain_recon.mapping.point_fusion import PointFusion, PointFusionState
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame
from terrain_recon.sensors.height_maps.checks import ContentCheck

_USUAL_PERIOD = SECOND // 10  # Of a sensor whose rate is not known yet.
_STAMPS_KEPT = 6


@dataclass
class FusionState:
    """All that the fusion of the next frame depends on, besides the atlas. It is stored for resuming."""

    points: PointFusionState = field(default_factory=PointFusionState)
    height_map_checks: ContentCheck = field(default_factory=ContentCheck)
    stamps: dict[str, list[int]] = field(default_factory=dict)  # Of the last few frames on each topic.
    reach: float = 0.0  # m, of the sensor that sees farthest.
    last_sighting: Sighting | None = None


class Fusion:
    """Call `measure` for each frame in order, and then `fuse` with its result, holding the atlas's lock."""

    def __init__(
        self,
        settings: Settings,
        atlas: Atlas,
        painter: Painter,
        state: FusionState | None = None,
        warn: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.state = state or FusionState()
        self.layers = LayerFusion(settings.layers, atlas)
        self._warn = warn
        self._settings = settings
        self._atlas = atlas
        self._points = PointFusion(atlas, settings, painter, self.state.points)
        self._height_maps = HeightMapFusion(atlas, settings.height_map, self.state.height_map_checks)

    def reads_map(self, frame: PosedFrame) -> bool:
        """Return whether `measure` compares this frame with the map.

        If so, it needs the atlas's lock, and all earlier frames must have been fused.
        """
        return isinstance(frame.frame.content, HeightFrame)

    def cannot_check(self, frame: PosedFrame) -> bool:
        """Return whether this frame would be checked against earlier ones, had any come before it."""
        is_checked = self.reads_map(frame) and self._settings.height_map.checks
        return is_checked and not self.state.height_map_checks.has_history

    def measure(self, frame: PosedFrame, extras: PointValues = NO_VALUES) -> Measurement | Drop:
        """Make a frame ready for `fuse`, or say why it cannot be used. Only a point cloud can have `extras`."""
        content = frame.frame.content
        if isinstance(content, HeightFrame):
            return self._height_maps.measure(content, frame)
        return self._points.measure(
            content, frame, self.layers.point_values(content, {**frame.frame.point_values, **extras})
        )

    def fuse(self, measurement: Measurement, views: Sequence[View] = ()) -> None:
        """Add a frame to the active submaps, and retire those that the vehicle has left behind."""
        frame = measurement.frame
        self._note_time(frame.frame.stamp)
        area = measurement.fuse(views, self._frames_to_confirm(frame))
        self.layers.add_frame(frame)
        self.state.reach = max(self.state.reach, area.reach)
        self._atlas.follow(frame.body.translation, area.ground_altitude, self.state.reach)

    def current_obstacles(self) -> Callable[[], NDArray[np.float64]]:
        """Return a function for any thread, which finds the points of the latest scans in the vehicle's way.

        They are in the local frame, and need not be confirmed yet.
        """
        return self._points.current_obstacles()

    def end_drive(self) -> None:
        """Drop what only the very next scans would use, which is half of a short drive's file."""
        self._atlas.retire_voxel_submaps()
        self.state.points.recent_scans.clear()

    def _note_time(self, stamp: int) -> None:
        """Tell the atlas when this frame was seen. Another drive gets submaps of its own, which keep its time."""
        last = self.state.last_sighting
        last = last or max(self._atlas.stored_drives, key=lambda each: (each.clock, each.stamp), default=None)
        now = next_sighting(last, stamp, self._atlas.keyframe)
        if last and not now.is_of_same_drive(last):
            self._atlas.retire_all()
        self.state.last_sighting = self._atlas.now = now
        if any(has_unordered_drives([stored, now]) for stored in self._atlas.stored_drives):
            self._warn(UNORDERED_DRIVES)
            self._atlas.stored_drives = []  # It is said only once.

    def _frames_to_confirm(self, frame: PosedFrame) -> int:
        """Note a frame's stamp, and return `fusion.confirm_time` as a number of its sensor's frames."""
        stamps = self.state.stamps.setdefault(frame.frame.topic, [])
        stamps.append(frame.frame.stamp)
        del stamps[:-_STAMPS_KEPT]
        period = statistics.median_low([b - a for a, b in pairwise(stamps) if b > a] or [_USUAL_PERIOD])
        wanted = self._settings.fusion.confirm_time
        return min(max(round(wanted * SECOND / period), 2 if wanted else 1), MAX_LOG_ODDS - 2)
