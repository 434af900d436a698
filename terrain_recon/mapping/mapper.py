"""The recipe: what is done with each frame, in order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.backend import Backend, BackendState, ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.map.atlas import Atlas
from terrain_recon.mapping.fusion import Fusion, FusionState
from terrain_recon.mapping.measurement import Measurement
from terrain_recon.mapping.painter import Painter
from terrain_recon.mapping.worker import Worker
from terrain_recon.messages.types import StampedPose
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.runtime.state_codec import decode, encode
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PosedFrame


class Mapper:
    def __init__(
        self, settings: Settings, warn: Callable[[str], None] = lambda text: None, threaded: bool = False
    ) -> None:
        """If `threaded`, wait for the `worker` before reading the atlas or the loops."""
        self.worker = Worker(threaded)
        self.atlas = Atlas(settings.resolution, settings.fusion.clearance, settings.store.memory_mb)
        self.atlas.reuses_submaps = not settings.closes_loops
        self.odometry = Odometry(settings, warn)
        self.painter = Painter()
        self.backend = Backend(settings, self.atlas, warn)
        self.reference = ReferenceFrame()
        self._warn = warn
        if settings.topics.gnss and settings.origin == "first_pose":
            warn("topics.gnss puts the map in UTM, in spite of origin=first_pose; unset it to start at the first pose.")
        self._settings = settings
        self._fusion = Fusion(settings, self.atlas, self.painter)

    def integrate(self, placed: PosedFrame, views: Sequence[View] = ()) -> Drop | None:
        """Returns why the frame was not used, if it was not."""
        estimate = self.odometry.estimate(placed)
        if isinstance(estimate, Drop):
            self.odometry.count_drop(estimate)
            return estimate
        measurement = self._measure(estimate.frame)
        if isinstance(measurement, Drop):
            return measurement
        if not len(estimate.points):
            estimate = replace(estimate, map_distance=measurement.map_distance)
        views = [replace(view, pose=estimate.place_camera(view.pose, view.stamp)) for view in views]
        self.odometry.commit(estimate)
        self.worker.run(self._fuse, estimate, measurement, views)
        return None

    def _measure(self, placed: PosedFrame) -> Measurement | Drop:
        """Make a frame ready for fusion, or say why it cannot be used."""
        if self._fusion.reads_map(placed):
            self.worker.wait()
            with self.atlas.lock:
                self.backend.begin_frame(placed, self.reference)
                return self._fusion.measure(placed)
        measurement = self._fusion.measure(placed)
        if self.worker.is_behind and isinstance(measurement, Measurement):
            measurement.prepare()
        return measurement

    def _fuse(self, estimate: OdometryEstimate, measurement: Measurement, views: Sequence[View]) -> None:
        """Nothing flows back from here to odometry, so the next frame's pose can be found meanwhile."""
        placed = estimate.frame
        measurement.prepare()
        with self.atlas.lock:
            self.backend.begin_frame(placed, self.reference)
            self._fusion.fuse(measurement, views)
            self.atlas.trajectory.append(StampedPose(placed.frame.stamp, placed.body), self.atlas.keyframe)
            self.backend.add_frame(estimate)

    def current_obstacles(self) -> Callable[[], NDArray[np.float64]]:
        """Return a function for any thread, which finds the points of the latest scans in the vehicle's way."""
        find = self._fusion.current_obstacles()
        map_from_local = self.atlas.keyframes.corrections[-1]
        return lambda: map_from_local.apply(find())

    def end_drive(self) -> None:
        """Let go of what only the very next scans would use, which is half of a short drive's file."""
        self._fusion.end_drive()

    def checkpoint(self) -> Callable[[bool], None]:
        """Call the result once: with True to undo all that was integrated since, or False to keep it."""
        self.worker.wait()
        state, end_atlas = self.state(), self.atlas.checkpoint()

        def end(undo: bool) -> None:
            self.worker.wait()
            if undo:
                self.backend.abandon()
            end_atlas(undo)
            if undo:
                self.restore(state)

        return end

    def cannot_check(self, placed: PosedFrame) -> bool:
        """Whether this frame would be checked, had any come before it."""
        return self._fusion.cannot_check(placed)

    def state(self) -> dict[str, Any]:
        """All that the next frame's result depends on, beside the atlas."""
        mapping = encode(self._fusion.state)
        return {"odometry": self.odometry.state(), "mapping": mapping, "backend": encode(self.backend.state)}

    def restore(self, sections: dict[str, Any]) -> None:
        self.odometry.restore(sections["odometry"])
        self.backend = Backend(self._settings, self.atlas, self._warn, decode(BackendState, sections["backend"]))
        self._fusion = Fusion(self._settings, self.atlas, self.painter, decode(FusionState, sections["mapping"]))

    def take_stored_map(self, frame: str, crs: str | None) -> None:
        """The atlas was loaded from a map in this frame."""
        state = self.backend.state
        state.processor.map_frame = frame
        state.processor.gnss.crs = crs
        self.backend = Backend(self._settings, self.atlas, self._warn, state)
