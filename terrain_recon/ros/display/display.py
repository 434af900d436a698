"""Publishes snapshots of the map on threads of its own, so that neither fusion nor a viewer waits for the other.

The feeding thread hands each new `MapSnapshot` to `Display.update`. At every tick, each display thread passes the
newest one to its layers. A loop closure needs no message of its own, because the next snapshot has it all:

- its tiles have moved, which `TerrainLayer` finds by comparing it with the last one, and `LiveMesh` then follows;
- its keyframes have new corrections, by which `PathLayer` places the whole drive anew;
- its vehicle pose has jumped, and with it the correction that `TfLayer` publishes.

The pose for control and each scan's obstacles are not layers, as they cannot wait for a tick.
"""

import contextlib
import math
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.errors import TerrainError
from terrain_recon.export.layer_colors import live_mesh_colors
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.snapshot import MapSnapshot
from terrain_recon.map.trajectory import TiedPose
from terrain_recon.mesh.live import warm_up_mesh
from terrain_recon.mesh.tile_cache import ground_altitude
from terrain_recon.messages.types import StampedPose
from terrain_recon.ros.display.camera import CameraLayer
from terrain_recon.ros.display.checks import ChecksLayer, KeepOut
from terrain_recon.ros.display.costmap import CostmapLayer
from terrain_recon.ros.display.footprint import FootprintLayer
from terrain_recon.ros.display.global_costmap import GlobalCostmapLayer
from terrain_recon.ros.display.graph import GraphLayer
from terrain_recon.ros.display.models import ModelsLayer
from terrain_recon.ros.display.obstacles import ObstacleStream
from terrain_recon.ros.display.pose import PoseStream
from terrain_recon.ros.display.terrain import TerrainLayer
from terrain_recon.ros.display.tf import TfLayer
from terrain_recon.ros.display.track import ArrowLayer, PathLayer
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_TICK = 0.05  # s
_SLOW_TICK = 0.1  # s
_FAR = 10_000.0  # m from the map's origin, where float32 steps by a millimetre and the display frame gets an offset.
_TOO_FAR = 100_000.0  # m from the display frame's origin, where that origin is moved to the vehicle again.
_FLUSH_TIME = 15.0  # s


def warm_up_display() -> None:
    """Compile the display's kernels now. The compiler holds the GIL, so it would stall fusion later."""
    warm_up_mesh()
    read_layers(TileGraph(1.0), 0, 0, 8, 8, Settings().vehicle)


class _Latest(NamedTuple):
    """The newest snapshot and what follows from it. It is replaced as a whole, so it needs no lock."""

    snapshot: MapSnapshot
    vehicle: StampedPose
    focus: StampedPose
    offset: NDArray[np.float64]


class _LayerThread:
    """Updates some layers at every tick."""

    def __init__(self, name: str, display: "Display", layers: Sequence[DisplayLayer], tick: float) -> None:
        self.lock = threading.Lock()  # It is held during each tick.
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._display = display
        self._layers = layers
        self._period = tick
        self._drawn_in: tuple[str, list[float]] | None = None  # The map frame and the offset of what was published.

    def clear(self) -> None:
        """Withdraw all that the layers have published."""
        if self._drawn_in:
            map_frame, _ = self._drawn_in
            for layer in self._layers:
                layer.clear(map_frame)
        self._drawn_in = None

    def _run(self) -> None:
        display = self._display
        began = 0.0
        while not display.closing.wait(max(began + self._period - time.monotonic(), _TICK / 10)):
            began = time.monotonic()
            with self.lock:
                try:
                    if view := display.view():
                        self._tick(view)
                except Exception:  # Showing the map must never end the mapping.
                    display.node.warn_rarely(f"Publishing failed; please report it.\n{traceback.format_exc()}", "show")

    def _tick(self, view: DisplayView) -> None:
        if (drawn_in := (view.map_frame, view.offset.tolist())) != self._drawn_in:
            self.clear()
            self._drawn_in = drawn_in
        for layer in self._layers:
            try:
                layer.update(view)
            except TerrainError as error:
                self._display.node.report_fault(str(error))


class Display:
    """All of the mapper's outputs but its diagnostics."""

    def __init__(self, node: BaseNode, settings: Settings, fusion_delay: Callable[[], float] = float) -> None:
        """`fusion_delay` returns the seconds for which messages wait at present before they are fused."""
        self.node = node
        self.closing = threading.Event()
        self.terrain = TerrainLayer(node, fusion_delay)
        self.camera = CameraLayer(node)
        self._path = PathLayer(node)
        self._models = ModelsLayer(node)
        keep_out = KeepOut(settings.vehicle, node.report_fault)
        self.keep_out = keep_out
        self.poses = PoseStream(node)
        self._obstacles = ObstacleStream(node)
        self._threads = (
            _LayerThread("mesh", self, (self.terrain, GraphLayer(node, self.terrain)), _TICK),
            _LayerThread("vehicle", self, (ArrowLayer(node), TfLayer(node), self._models), _TICK),
            _LayerThread(
                "costmap",
                self,
                (self._path, self.camera, FootprintLayer(node), CostmapLayer(node, keep_out), self._obstacles.canopy),
                _SLOW_TICK,
            ),
            # The checks have their own thread, so that a long path does not hold up the costmap.
            _LayerThread("checks", self, (ChecksLayer(node, keep_out),), _SLOW_TICK),
            _LayerThread("global_costmap", self, (GlobalCostmapLayer(node, keep_out),), _SLOW_TICK),
        )
        self._latest: _Latest | None = None
        self._parked: StampedPose | None = None
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Use new settings. Raises InputError, and keeps the old ones, if a model cannot be read."""
        live_mesh_colors(settings)  # This refuses a layer that cannot be shown.
        self._models.configure(settings.mesh)
        self._settings = settings

    def start(self) -> None:
        """Compile the kernels, and start the threads."""
        warm_up_display()
        for each in self._threads:
            each.thread.start()

    def show(self, snapshot: MapSnapshot | None, earlier: Sequence[TiedPose] = ()) -> None:
        """Turn to another map, or to none. Once this returns, no thread reads the last map any more.

        `earlier` is the drive that the map's file already holds.
        """
        with contextlib.ExitStack() as locks:
            for each in self._threads:
                locks.enter_context(each.lock)
                each.clear()
            self._latest = None
            self._path.begin_with(earlier)
            if snapshot:
                self._parked = _parking_pose(snapshot, earlier)
                self.update(snapshot)

    def update(self, snapshot: MapSnapshot) -> None:
        """Take a newer snapshot of the map that is shown, and send what must not wait for a tick.

        It is for the feeding thread to call.
        """
        vehicle = snapshot.vehicle or self._parked
        if vehicle is None:
            return
        focus = vehicle if snapshot.is_found or self._parked is None else self._parked
        x, y, _ = focus.pose.translation.tolist()
        offset = self._latest.offset if self._latest else None
        if offset is None or math.dist((x, y), offset[:2]) > _TOO_FAR:
            offset = np.array([round(x, -2), round(y, -2), 0.0]) if math.hypot(x, y) > _FAR else np.zeros(3)
        self._latest = _Latest(snapshot, vehicle, focus, offset)
        if view := self.view():
            self.poses.update(view)
            self._obstacles.update(view)

    def view(self) -> DisplayView | None:
        """Return what to show now, or None while there is no map or no pose to look from."""
        latest = self._latest
        if latest is None:
            return None
        return DisplayView(
            latest.snapshot, self._settings, latest.vehicle, latest.focus, latest.offset, time.monotonic()
        )

    def flush(self) -> None:
        """Wait, for a limited time, until the subscribers have the whole mesh of the newest snapshot."""
        deadline = time.monotonic() + _FLUSH_TIME
        while (view := self.view()) and not self.terrain.has_sent(view.tiles) and time.monotonic() < deadline:
            time.sleep(_TICK)
        self.terrain.wait_for_delivery()

    def close(self) -> None:
        """Stop the threads."""
        self.closing.set()
        for each in self._threads:
            if each.thread.is_alive():
                each.thread.join()


def _parking_pose(snapshot: MapSnapshot, earlier: Sequence[TiedPose]) -> StampedPose | None:
    """Return where a stored map's drive ended. If it holds no drive, return the middle of one of its tiles."""
    if earlier:
        return snapshot.trajectory.in_map(earlier[-1])
    tiles = snapshot.tiles
    tile = tiles.last_updated or tiles.first
    if tile is None:
        return None
    west, south, east, north = tile.bounds
    center = ((west + east) / 2, (south + north) / 2, np.nan_to_num(ground_altitude(tiles.read(tile.key))))
    return StampedPose(0, Transform.from_euler(center))
