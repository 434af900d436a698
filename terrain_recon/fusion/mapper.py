"""The recipe: what is done with each frame, in order."""

import dataclasses
import statistics
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.fusion.cell_update import ESTABLISHED
from terrain_recon.fusion.drift import Drift
from terrain_recon.fusion.neighborhood import NO_SKYLINE, Neighborhood
from terrain_recon.fusion.painter import Painter, View
from terrain_recon.localization.tracker import Tracker
from terrain_recon.map.comparison import Samples
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.observations import MAX_REACH_CELLS, Observations, Plane
from terrain_recon.map.trajectory import Trajectory
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.sensors.frames import Drop, HeightFrame, Placed, PointFrame
from terrain_recon.sensors.height_maps.checks import ContentCheck
from terrain_recon.sensors.height_maps.layout import layout_of, reach_of, to_metres, to_rgb
from terrain_recon.sensors.height_maps.sampling import reduce_height_map
from terrain_recon.sensors.points.point_reducer import PointReducer

_USUAL_PERIOD = SECOND // 10


class Mapper:
    def __init__(self, settings: Settings, graph: TileGraph, warn: Callable[[str], None] = lambda text: None) -> None:
        self.tracker, self.painter, self.trajectory = Tracker(settings, warn), Painter(), Trajectory()
        self._settings, self._graph = settings, graph
        self._observations = Observations(graph.resolution)
        self._points = PointReducer(settings, self._observations)
        self._checks = ContentCheck()
        self._drift = Drift(settings.fusion.max_drift)
        self._stamps: dict[str, deque[int]] = {}
        self._scans: Counter[str] = Counter()

    def integrate(self, placed: Placed, views: Sequence[View] = ()) -> Drop | None:
        """Returns why the frame was not used, if it was not."""
        refined = self.tracker.refine(placed)
        if isinstance(refined, Drop):
            return refined
        content = refined.frame.content
        views = [dataclasses.replace(view, pose=self.tracker.place_camera(view.pose, placed)) for view in views]
        if isinstance(content, HeightFrame):
            fault = self._fuse_heights(content, refined)
        else:
            fault = self._fuse_points(content, refined, views)
        if fault is None:
            self.tracker.accept(refined)
            self.trajectory.append(StampedPose(refined.frame.stamp, refined.body))
        return fault

    def checkpoint(self) -> Callable[[bool], None]:
        """Call the result once: with True to undo all that was integrated since, or False to keep it."""
        state, rows = self.state() | {"tracker": self.tracker.state()}, len(self.trajectory)
        self._graph.begin_trial()

        def end(undo: bool) -> None:
            self._graph.end_trial(keep=not undo)
            if undo:
                self.restore(state)
                self.trajectory.truncate(rows)

        return end

    def cannot_check(self, placed: Placed) -> bool:
        """Whether this frame would be checked, had any come before it."""
        is_checked = isinstance(placed.frame.content, HeightFrame) and self._settings.height_map.checks
        return is_checked and not self._checks.has_history

    def state(self) -> dict[str, Any]:
        """All that the next frame's result depends on, beside the tiles."""
        stamps = {topic: list(stamps) for topic, stamps in self._stamps.items()}
        parts = {"drift": self._drift.state(), "checks": self._checks.state(), "bodies": self._points.state()}
        parts["tracker"] = self.tracker.state() | {"map": {"keys": [], "moments": [], "odometer": 0.0}}
        return parts | {"stamps": stamps, "scans": dict(self._scans)}

    def restore(self, state: dict[str, Any]) -> None:
        self.tracker.restore(state.get("tracker") or state["drift"])
        self._checks.restore(state["checks"])
        self._points.restore(state["bodies"])
        self._scans = Counter(state["scans"])
        self._stamps = {topic: deque(stamps, maxlen=6) for topic, stamps in state["stamps"].items()}

    def _fuse_points(self, frame: PointFrame, placed: Placed, views: Sequence[View]) -> Drop | None:
        points, fusion = self._points, self._settings.fusion
        points.reduce(frame, placed.sensor, placed.body, placed.sweep)
        if not self._observations.touched.any():
            limits = f"{frame.model.min_range:g} and {frame.model.max_range:g} m"
            return Drop("empty", f"A frame on {placed.frame.topic} has no point between {limits}; check its units.")
        around = Neighborhood(self._graph, self._observations)
        # A single line of points overlaps the map too little to measure anything.
        measured = None if frame.planar else self._measure(around.overlap(), placed)
        correction = self._drift.correct(measured, placed.body.translation)
        skyline = points.highest if points.has_rays else NO_SKYLINE
        around.fuse(correction, self._scans_to_confirm(placed), fusion.clearance, skyline)
        if fusion.clearing and points.has_rays:
            around.clear(correction, points.lowest, points.highest, points.level, self._scans[placed.frame.topic])
        self._scans[placed.frame.topic] += 1
        for view in views:
            self.painter.paint_map(view, around, correction)
        around.publish()
        return None

    def _fuse_heights(self, frame: HeightFrame, placed: Placed) -> Drop | None:
        settings = self._settings.height_map
        shape = frame.height.pixels.shape
        if reach_of(shape, settings) / self._graph.resolution > MAX_REACH_CELLS:
            size = f"A {shape[1]}x{shape[0]} height map of {settings.resolution:g} m pixels"
            return Drop("too_large", f"{size} covers too many cells; check height_map.resolution, or raise resolution.")
        if settings.checks and (fault := self._checks.habit_fault(frame)):
            return fault
        heights = to_metres(frame.height, settings.scale)
        colors = to_rgb(frame.color) if frame.color else None
        if settings.checks and (fault := self._checks.noise_fault(heights, layout_of(shape, settings))):
            return fault
        reduce_height_map(heights, colors, placed.sensor, settings, self._observations)
        if not self._observations.count:
            return Drop("empty", f"A height map on {placed.frame.topic} holds no data; check its source.")
        around = Neighborhood(self._graph, self._observations)
        samples = around.overlap()
        measured = self._measure(samples, placed)
        if settings.checks:
            x, y, _ = placed.sensor.translation.tolist()
            place, alignment = [x, y, placed.sensor.yaw], measured or Plane(self._drift.offset)
            if fault := self._checks.map_fault(heights, colors, place, samples, alignment):
                return fault
        correction = self._drift.correct(measured, placed.body.translation)
        around.fuse(correction, self._scans_to_confirm(placed), self._settings.fusion.clearance)
        around.publish()
        return None

    def _measure(self, samples: Samples, placed: Placed) -> Plane | None:
        return None  # the tracker has done it

    def _scans_to_confirm(self, placed: Placed) -> int:
        """`fusion.confirm_time` in frames of this sensor."""
        stamps = self._stamps.setdefault(placed.frame.topic, deque(maxlen=6))
        stamps.append(placed.frame.stamp)
        period = statistics.median_low([b - a for a, b in pairwise(stamps) if b > a] or [_USUAL_PERIOD])
        wanted = self._settings.fusion.confirm_time
        return min(max(round(wanted * SECOND / period), 2 if wanted else 1), ESTABLISHED)
