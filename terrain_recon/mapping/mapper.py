"""The recipe: what is done with each frame, in order."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.backend import Backend, BackendState, ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.submap import MOST_EVIDENCE
from terrain_recon.mapping.height_fusion import HeightFusion
from terrain_recon.mapping.painter import Painter
from terrain_recon.mapping.point_fusion import PointFusion
from terrain_recon.mapping.worker import Worker
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.runtime.state_codec import decode, encode
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame
from terrain_recon.sensors.points.scan import Scan, ScanSplitter, Unsplit

_LOW_MARGIN = 0.15  # m; one scan knows the ground under a thing no better than this
_USUAL_PERIOD = SECOND // 10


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
        self._latest: dict[str, tuple[int, Scan]] = {}  # each topic's last stamp and scan
        self._settings = settings
        self._scans = ScanSplitter(settings.vehicle.footprint, settings.resolution)
        self._points = PointFusion(self.atlas, settings.vehicle)
        self._heights = HeightFusion(self.atlas, settings.height_map)
        self._stamps: dict[str, deque[int]] = {}
        self._reach = 0.0  # m, of the sensor that sees farthest

    def integrate(self, placed: PosedFrame, views: Sequence[View] = ()) -> Drop | None:
        """Returns why the frame was not used, if it was not."""
        estimate = self.odometry.estimate(placed)
        if isinstance(estimate, Drop):
            self.odometry.count_drop(estimate)
            return estimate
        scan = self._measure(estimate.frame)
        if isinstance(scan, Drop):
            return scan
        if not len(estimate.points):
            estimate = replace(estimate, map_distance=math.nan if scan else self._heights.distance)
        views = [replace(view, pose=estimate.place_camera(view.pose, view.stamp)) for view in views]
        self.odometry.commit(estimate)
        self.worker.run(self._fuse, estimate, scan, views)
        return None

    def _measure(self, placed: PosedFrame) -> Unsplit | Drop | None:
        """A height map gives no scan: it is reduced to cells, and checked against the map."""
        frame = placed.frame.content
        if isinstance(frame, HeightFrame):
            self.worker.wait()
            with self.atlas.lock:
                self.backend.begin_frame(placed, self.reference)
                return self._heights.sample(frame, placed)
        scan = self._scans.begin(frame, placed)
        if scan.is_empty:
            limits = f"{frame.model.min_range:g} and {frame.model.max_range:g} m"
            return Drop("empty", f"A frame on {placed.frame.topic} has no point between {limits}; check its units.")
        if self.worker.is_behind:
            scan.split()
        return scan

    def _fuse(self, estimate: OdometryEstimate, unsplit: Unsplit | None, views: Sequence[View]) -> None:
        """Nothing flows back from here to odometry, so the next frame's pose can be found meanwhile."""
        placed = estimate.frame
        scan = unsplit.split() if unsplit else None
        with self.atlas.lock:
            self.backend.begin_frame(placed, self.reference)
            if scan:
                self._fuse_scan(scan, placed, views)
                self._follow(placed, scan.underfoot, scan.frame.model.max_range)
            else:
                self._heights.fuse(self._scans_to_confirm(placed))
                self._follow(placed, float(placed.body.translation[2]), self._heights.reach)
            self.atlas.trajectory.append(StampedPose(placed.frame.stamp, placed.body), self.atlas.keyframe)
            self.backend.add_frame(estimate)

    def _fuse_scan(self, scan: Scan, placed: PosedFrame, views: Sequence[View]) -> None:
        topic, confirm = placed.frame.topic, self._scans_to_confirm(placed)
        if self._settings.fusion.clearing:
            self._points.clear(scan, placed.body, topic, confirm)
        self._points.add(self.painter.paint(views, scan, self._points.pool), topic, confirm)
        if self._settings.fusion.clearing:
            self._points.remember(scan, topic, placed.frame.stamp)
        self._points.pool.publish()
        self._latest[topic] = placed.frame.stamp, scan

    def current_obstacles(self) -> Callable[[], NDArray[np.float64]]:
        """Return a function for any thread, which finds the points of the latest scans in the vehicle's way."""
        scans = list(self._latest.values())
        vehicle = self._settings.vehicle
        map_from_local = self.atlas.keyframes.corrections[-1]

        def find() -> NDArray[np.float64]:
            points = [np.zeros((0, 3))]
            for stamp, scan in scans:
                if max(other for other, _ in scans) - stamp < SECOND:
                    lowest = 0.0 if scan.frame.planar else vehicle.max_step + _LOW_MARGIN
                    points.append(scan.xyz[:, scan.things(lowest, vehicle.height)].T + scan.viewpoint)
            return map_from_local.apply(np.concatenate(points))

        return find

    def end_drive(self) -> None:
        """Let go of what only the very next scans would use, which is half of a short drive's file."""
        self.atlas.prune_active()
        self._points.forget()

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
        is_checked = isinstance(placed.frame.content, HeightFrame) and self._settings.height_map.checks
        return is_checked and not self._heights.checks.has_history

    def state(self) -> dict[str, Any]:
        """All that the next frame's result depends on, beside the atlas."""
        stamps = {topic: list(stamps) for topic, stamps in self._stamps.items()}
        parts = {"checks": self._heights.checks.state(), "bodies": self._scans.state()} | self._points.state()
        mapping = parts | {"stamps": stamps, "reach": self._reach}
        return {"odometry": self.odometry.state(), "mapping": mapping, "backend": encode(self.backend.state)}

    def restore(self, sections: dict[str, Any]) -> None:
        self.odometry.restore(sections["odometry"])
        self.backend = Backend(self._settings, self.atlas, self._warn, decode(BackendState, sections["backend"]))
        state = sections["mapping"]
        self._heights.checks.restore(state["checks"])
        self._scans.restore(state["bodies"])
        self._points.restore(state)
        self._stamps = {topic: deque(stamps, maxlen=6) for topic, stamps in state["stamps"].items()}
        self._reach = state.get("reach", 0.0)

    def take_stored_map(self, frame: str, crs: str | None) -> None:
        """The atlas was loaded from a map in this frame."""
        state = self.backend.state
        state.processor.map_frame = frame
        state.processor.gnss.crs = crs
        self.backend = Backend(self._settings, self.atlas, self._warn, state)

    def _follow(self, placed: PosedFrame, underfoot: float, reach: float) -> None:
        self._reach = max(self._reach, reach)
        self.atlas.follow(placed.body.translation, underfoot, self._reach)

    def _scans_to_confirm(self, placed: PosedFrame) -> int:
        """`fusion.confirm_time` in frames of this sensor."""
        stamps = self._stamps.setdefault(placed.frame.topic, deque(maxlen=6))
        stamps.append(placed.frame.stamp)
        period = statistics.median_low([b - a for a, b in pairwise(stamps) if b > a] or [_USUAL_PERIOD])
        wanted = self._settings.fusion.confirm_time
        return min(max(round(wanted * SECOND / period), 2 if wanted else 1), MOST_EVIDENCE - 2)
