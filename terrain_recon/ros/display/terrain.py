"""Publishes the live mesh on /terrain/mesh, at a pace that RViz can draw."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Mapping

import numpy as np
from rclpy.duration import Duration
from visualization_msgs.msg import MarkerArray

from terrain_recon.export.layer_colors import LayerColors, RecoloredGraph, live_mesh_colors
from terrain_recon.map.cells import TileKey
from terrain_recon.map.snapshot import TileSnapshot
from terrain_recon.mesh.live import LiveMesh
from terrain_recon.mesh.marker_set import MarkerUpdate
from terrain_recon.messages.types import SECOND
from terrain_recon.ros.display.cdr import CLEAR, DELETE, Marker, marker_array, marker_arrays, rgba
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.textures import TexturePublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_MOST_CPU = 0.8  # The mesh may take this share of a core. It needs that much only to catch up.
_MOST_CPU_WHILE_FUSION_IS_LATE = 0.07
_FUSION_LATE = 0.3  # s that scans wait, at which meshing leaves the processor to them.
# RViz takes one message for each frame that it draws, and under software GL a frame's time grows with its triangles.
_FRAME_TIME = 0.22  # s
_FRAME_TIME_A_TRIANGLE = 0.8e-6  # s
_SHORTEST_PERIOD = 0.32  # s between steps of the mesh
_LONGEST_PERIOD = 0.6  # s
_LONGEST_REPLAY_HOLD = 0.6  # s that a played frame waits for the mesh


class TerrainLayer(DisplayLayer):
    """Steps the live mesh about three times a second, and publishes each step's updates in few messages."""

    def __init__(self, node: BaseNode, fusion_delay: Callable[[], float]) -> None:
        self._fusion_delay = fusion_delay
        self._publisher = PacedPublisher(node, MarkerArray, "terrain/mesh", 20)
        self._textures = TexturePublisher(node)
        self._mesh: LiveMesh | None = None
        self._tiles: TileSnapshot | None = None  # The snapshot that the mesh follows at present.
        self._sent_in_full: TileSnapshot | None = None  # The same, once all of it has been published.
        self._layer_colors: LayerColors | None = None  # Those of the user's layer that the mesh shows, if any.
        self._must_resend = False
        self._must_clear = False
        self._next_step = -math.inf
        self._sent_at = -math.inf
        self._stamp = 0
        self._caught_up = threading.Event()
        self._caught_up.set()

    @property
    def idle(self) -> bool:
        """Whether the mesh had nothing left to do at its last step, or has no subscriber."""
        return not self._publisher.is_watched or self._sent_in_full is not None

    @property
    def altitudes(self) -> Mapping[TileKey, float]:
        """The mean ground height of each tile that was meshed."""
        return self._mesh.altitudes if self._mesh and self._publisher.is_watched else {}

    def has_sent(self, tiles: TileSnapshot) -> bool:
        """Return whether every subscriber has been sent the whole mesh of this snapshot. Any thread may ask."""
        if not self._publisher.is_watched or not len(tiles):
            return True
        return self._sent_in_full is tiles and not self._must_resend

    def resend(self) -> None:
        """Have the whole mesh sent again. Any thread may call this."""
        self._must_resend = True

    def wait_until_caught_up(self) -> None:
        """Hold up a replay for a moment if the mesh is behind, so that the vehicle does not drive off it."""
        if self._publisher.is_watched:
            self._caught_up.wait(_LONGEST_REPLAY_HOLD)

    def wait_for_delivery(self) -> None:
        """Wait a few seconds at most for the subscribers to acknowledge what was published."""
        self._publisher.publisher.wait_for_all_acked(Duration(seconds=3))

    def clear(self, frame: str) -> None:
        self._mesh = None
        self._tiles = None
        self._sent_in_full = None
        self._caught_up.set()
        self._publisher.publish(marker_array(frame, [CLEAR]))
        self._textures.clear(frame)

    def update(self, view: DisplayView) -> None:
        # An RViz that follows /clock drops its markers when that clock goes back.
        if self._publisher.has_new_subscriber(view.now) or view.vehicle.stamp < self._stamp - SECOND:
            self._must_resend = True
        self._stamp = view.vehicle.stamp
        if view.now < self._next_step or not self._publisher.is_watched or not len(view.tiles):
            return
        colors = live_mesh_colors(view.settings)
        shown = RecoloredGraph(view.tiles, view.settings.mesh.color, colors) if colors else view.tiles
        if self._mesh is None or self._tiles is None or colors != self._layer_colors:
            self._mesh = LiveMesh(shown, view.settings)
            self._layer_colors = colors
            self._tiles = view.tiles
            self._must_clear = True  # An earlier mapper may have left markers behind.
        if self._must_resend:
            self._must_resend = False
            self._mesh.resend()
            self._textures.resend()
        self._mesh.configure(dataclasses.replace(view.settings.mesh, color="camera") if colors else view.settings.mesh)

        frame_time = _FRAME_TIME + _FRAME_TIME_A_TRIANGLE * self._mesh.triangles
        period = min(max(frame_time, _SHORTEST_PERIOD), _LONGEST_PERIOD)
        share = _MOST_CPU_WHILE_FUSION_IS_LATE if self._fusion_delay() > _FUSION_LATE else _MOST_CPU
        self._next_step = view.now + period
        changes = view.tiles.changes_since(self._tiles)  # A loop closure shows up here, as tiles that have moved.
        self._tiles = view.tiles
        if updates := self._mesh.step(shown, changes, view.position, view.now, share * period):
            markers = [_marker(update, view) for update in updates]
            time.sleep(max(self._sent_at + _FRAME_TIME - time.monotonic(), 0))  # A short step may follow a long one.
            for message in marker_arrays(view.frame, [CLEAR, *markers] if self._must_clear else markers):
                self._publisher.publish(message)
            self._sent_at = time.monotonic()
            self._must_clear = False
        self._textures.update(view, self._mesh, changes.flips_by_tile, may_work=share == _MOST_CPU)
        self._sent_in_full = view.tiles if self._mesh.idle and self._textures.is_idle else None
        if self._mesh.is_behind:
            self._caught_up.clear()
        else:
            self._caught_up.set()


def _marker(update: MarkerUpdate, view: DisplayView) -> Marker:
    """Unroll a mesh into a TRIANGLE_LIST marker, which has no index buffer."""
    mesh = update.mesh
    if mesh is None:
        return Marker(update.namespace, update.number, action=DELETE)
    corners = mesh.triangles.ravel()
    return Marker(
        update.namespace,
        update.number,
        position=(np.array([*mesh.origin, 0.0]) - view.offset).tolist(),
        points=mesh.vertices.astype(float).take(corners, axis=0),
        colors=rgba(mesh.colors).take(corners, axis=0),
    )
