"""A map of only the vehicle's surroundings, which is never saved.

It holds what is seen now while that goes into no other map: when localising, when paused, and when lost.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.mapping.fusion import Fusion
from terrain_recon.mapping.measurement import Measurement, SensedArea
from terrain_recon.mapping.painter import Painter
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PosedFrame

# The costmap reads this map only twice a second, and gets each scan's obstacles in any case. So a sensor's scan is
# fused only if it comes this long after the last one that was, which is every second scan at 10 Hz.
_FUSING_PERIOD = 15 * SECOND // 100
_CHECKING_PERIOD = SECOND  # Where no points are kept, scans are checked only so often.
_MOST_EDITS = 1000  # The atlas notes each removed submap for a save that never comes.


class ScratchMap:
    """A mapping stage for `process_frame`, in the local frame. It forgets each submap that the vehicle leaves."""

    def __init__(self, settings: Settings, keeps_points: bool = True) -> None:
        """Without `keeps_points` it fuses only height maps, whose checks compare each with those before it."""
        self.atlas = Atlas(settings.resolution, settings.fusion.clearance, settings.store.memory_mb)
        self._fusion = Fusion(settings, self.atlas, Painter())
        self._keeps_points = keeps_points
        self._period = _FUSING_PERIOD if keeps_points else _CHECKING_PERIOD
        self._last_used: dict[str, int] = {}  # For each topic, the stamp of the last frame that was due.
        self.stamp = 0  # of the last frame

    def use_settings(self, settings: Settings) -> None:
        self._fusion = Fusion(settings, self.atlas, Painter(), self._fusion.state)

    def measure(self, frame: PosedFrame) -> Measurement | Drop:
        if self._keeps_points or self._is_due(frame):
            return self._fusion.measure(frame)
        return Measurement(frame, fuse=lambda *_: SensedArea(0.0, 0.0))  # It is never fused.

    def fuse(self, measurement: Measurement, views: Sequence[View] = ()) -> None:
        atlas = self.atlas
        frame = measurement.frame
        self.stamp = frame.frame.stamp
        if not self._is_due(frame):
            measurement.note_obstacles()
            return
        self._last_used[frame.frame.topic] = self.stamp
        if not (self._keeps_points or self._fusion.reads_map(frame)):
            return
        with atlas.lock:
            self._fusion.fuse(measurement)
            for row in [row for row in atlas.rows.values() if not row.active]:
                atlas.replace(row.number, None)
            if atlas.backlog > _MOST_EDITS:
                atlas.take_edits()
                atlas.mark_saved(None)

    def add(self, frame: PosedFrame) -> None:
        """Fuse a frame that is in the local frame, unless it fails its checks."""
        if isinstance(measurement := self.measure(frame), Measurement):
            self.fuse(measurement)

    def current_obstacles(self, map_from_local: Transform) -> Callable[[], NDArray[np.float64]]:
        """Return a function for any thread, which finds the points of the latest scans in the vehicle's way."""
        find = self._fusion.current_obstacles()
        return lambda: map_from_local.apply(find())

    def _is_due(self, frame: PosedFrame) -> bool:
        """Return whether a frame is to be used in full. Height maps always are."""
        last = self._last_used.get(frame.frame.topic)
        return last is None or self._fusion.reads_map(frame) or not 0 <= frame.frame.stamp - last < self._period
