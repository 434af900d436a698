"""Publishes the map on threads of its own, which only read it, so that fusion never waits for a viewer."""

import contextlib
import math
import threading
import time
import traceback
from collections.abc import Callable, Sequence

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.errors import TerrainError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.trajectory import TiedPose
from terrain_recon.mesh.live import warm_up_mesh
from terrain_recon.mesh.tile_cache import ground_altitude
from terrain_recon.messages.types import StampedPose
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.ros.display.camera import CameraLayer
from terrain_recon.ros.display.checks import ChecksLayer, KeepOut
from terrain_recon.ros.display.frames import FramesLayer
from terrain_recon.ros.display.graph import GraphLayer
from terrain_recon.ros.display.models import ModelsLayer
from terrain_recon.ros.display.stage import Layer, Stage
from terrain_recon.ros.display.terrain import TerrainLayer
from terrain_recon.ros.display.track import PathLayer, PoseLayer
from terrain_recon.ros.display.window import WindowLayer
from terrain_recon.ros.node import BaseNode

_TICK, _SLOW_TICK = 0.05, 0.1  # s
_FAR = 10_000.0  # m from the map's origin, where float32 steps by a millimetre
_LOST = 100_000.0  # m from the display frame's origin, where that is moved
_FLUSH_TIME = 15.0  # s


def warm_up_display() -> None:
    """Compile the kernels now: the compiler holds the GIL, and would stall fusion later."""
    warm_up_mesh()
    read_layers(TileGraph(1.0), 0, 0, 8, 8, Settings().vehicle)


class _Worker:
    """A thread that updates some layers at every tick."""

    def __init__(self, name: str, display: "Display", layers: Sequence[Layer], tick: float = _TICK) -> None:
        self.layers, self._period = layers, tick
        self.lock = threading.Lock()
        self.ticks = 0
        self._display = display
        self._place: tuple[str, list[float]] | None = None
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)

    def clear(self) -> None:
        if self._place:
            for layer in self.layers:
                layer.clear(self._place[0])
        self._place = None

    def _run(self) -> None:
        display, began = self._display, 0.0
        while not display.closing.wait(max(began + self._period - time.monotonic(), _TICK / 10)):
            began = time.monotonic()
            with self.lock:
                try:
                    self._tick(display.stage())
                except Exception:  # showing the map must never end the mapping
                    display.node.warn_rarely(f"Publishing failed; please report it.\n{traceback.format_exc()}", "show")
                self.ticks += 1

    def _tick(self, stage: Stage | None) -> None:
        if stage is None:
            return
        if (place := (stage.map_frame, stage.offset.tolist())) != self._place:
            self.clear()
            self._place = place
        for layer in self.layers:
            try:
                layer.update(stage)
            except TerrainError as error:
                self._display.node.report_fault(str(error))


class Display:
    def __init__(self, node: BaseNode, settings: Settings, fusion_delay: Callable[[], float] = float) -> None:
        self.node = node
        self.closing = threading.Event()
        self.terrain, self.camera = TerrainLayer(node, fusion_delay), CameraLayer(node)
        self._path, self._models = PathLayer(node), ModelsLayer(node)
        keep_out = KeepOut(settings.vehicle.keep_out, node.report_fault)
        others = (self._path, self.camera, WindowLayer(node, keep_out))
        self._workers = (
            _Worker("mesh", self, (self.terrain, GraphLayer(node, self.terrain))),
            _Worker("vehicle", self, (PoseLayer(node), FramesLayer(node), self._models)),
            _Worker("display", self, others, _SLOW_TICK),
            # On its own, as a long path must not hold up the costmap.
            _Worker("checks", self, (ChecksLayer(node, keep_out),), _SLOW_TICK),
        )
        self._pipeline: Pipeline | None = None
        self._parked: StampedPose | None = None
        self._stage: Stage | None = None
        self._offset: np.ndarray | None = None
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._models.configure(settings.mesh)
        self._settings = settings

    def start(self) -> None:
        warm_up_display()
        for worker in self._workers:
            worker.thread.start()

    def show(self, pipeline: Pipeline | None, earlier: Sequence[TiedPose] = ()) -> None:
        """Turn to another map, whose file already holds the `earlier` drive. The last one is no longer read."""
        with contextlib.ExitStack() as locks:
            for worker in self._workers:
                locks.enter_context(worker.lock)
                worker.clear()
            self._pipeline, self._offset = pipeline, None
            self._parked = _parking_place(pipeline, earlier) if pipeline else None
            self._path.begin_with(earlier)

    def stage(self) -> Stage | None:
        """Workers that tick at about the same time share one."""
        stage, now = self._stage, time.monotonic()
        is_fresh = stage and stage.pipeline is self._pipeline and stage.settings is self._settings
        if stage and is_fresh and now - stage.now < _TICK / 2:
            return stage
        self._stage = stage = self._new_stage()
        return stage

    def _new_stage(self) -> Stage | None:
        pipeline, settings = self._pipeline, self._settings
        vehicle, steering = _vehicle(pipeline) if pipeline else (None, None)
        if pipeline is None or (vehicle := vehicle or self._parked) is None:
            return None
        x, y, _ = vehicle.pose.translation.tolist()
        offset = self._offset
        if offset is None or math.dist((x, y), offset[:2]) > _LOST:
            offset = self._offset = np.array([round(x, -2), round(y, -2), 0.0]) * (math.hypot(x, y) > _FAR)
        map_frame = pipeline.frame_id
        frame = settings.node.display_frame if offset.any() or _is_corrected(settings) else map_frame
        return Stage(pipeline, settings, map_frame, frame, offset, vehicle, time.monotonic(), steering)

    def flush(self) -> None:
        """Wait, within reason, until subscribers have the whole mesh."""
        worker, deadline = self._workers[0], time.monotonic() + _FLUSH_TIME
        fresh = worker.ticks + 2
        while self.stage() and (worker.ticks < fresh or not self.terrain.idle) and time.monotonic() < deadline:
            time.sleep(_TICK)
        self.terrain.wait_for_delivery()

    def close(self) -> None:
        self.closing.set()
        for worker in self._workers:
            if worker.thread.is_alive():
                worker.thread.join()


def _is_corrected(settings: Settings) -> bool:
    """Whether the map may part from the frame in which the robot steers."""
    if settings.pose.trajectory or settings.pose.fixed:
        return False
    return settings.corrects_position or settings.fusion.drift_correction or settings.heading.correction != "never"


def _vehicle(pipeline: Pipeline) -> tuple[StampedPose | None, Transform | None]:
    """The newest pose, corrected and as the robot has it. Of poses from a file, the newest is the last frame's."""
    try:  # the fusing thread may be changing these
        if pipeline.settings.pose.trajectory or (latest := pipeline.navigator.latest_with_sensed) is None:
            return pipeline.trajectory[-1], None
    except IndexError:
        return None, None
    stamped, sensed = latest
    vehicle = StampedPose(stamped.stamp, pipeline.correction @ stamped.pose)
    return vehicle, sensed if _is_corrected(pipeline.settings) else None


def _parking_place(pipeline: Pipeline, earlier: Sequence[TiedPose]) -> StampedPose | None:
    """Where a stored map's drive ended; if it holds none, some place to look from."""
    graph, keyframes = pipeline.graph, pipeline.atlas.keyframes
    if earlier:
        last = earlier[-1]
        return StampedPose(last.local.stamp, keyframes.corrections[last.keyframe] @ last.local.pose)
    node = graph.last_updated or graph.first
    if node is None:
        return None
    west, south, east, north = node.bounds
    center = ((west + east) / 2, (south + north) / 2, np.nan_to_num(ground_altitude(graph.read(node.key))))
    return StampedPose(0, Transform.from_euler(center))
