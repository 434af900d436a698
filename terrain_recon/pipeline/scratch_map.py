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
from terrain_recon.mapping.measurement import Measurement
from terrain_recon.mapping.painter import Painter
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PosedFrame

_MOST_EDITS = 1000  # The atlas notes each removed submap for a save that never comes.


class ScratchMap:
    """A mapping stage for `process_frame`, in the local frame. It forgets each submap that the vehicle leaves."""

    def __init__(self, settings: Settings, keeps_points: bool = True) -> None:
        """Without `keeps_points` it fuses only height maps, whose checks compare each with those before it."""
        self.atlas = Atlas(settings.resolution, settings.fusion.clearance, settings.store.memory_mb)
        self._fusion = Fusion(settings, self.atlas, Painter())
        self._keeps_points = keeps_points
        self.stamp = 0  # of the last frame

    def use_settings(self, settings: Settings) -> None:
        self._fusion = Fusion(settings, self.atlas, Painter(), self._fusion.state)

    def measure(self, frame: PosedFrame) -> Measurement | Drop:
        return self._fusion.measure(frame)

    def fuse(self, measurement: Measurement, views: Sequence[View] = ()) -> None:
        atlas = self.atlas
        self.stamp = measurement.frame.frame.stamp
        if not (self._keeps_points or self._fusion.reads_map(measurement.frame)):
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
