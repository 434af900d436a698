"""/terrain/mesh"""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np
from rclpy.duration import Duration
from visualization_msgs.msg import MarkerArray

from terrain_recon.map.cells import TileKey, tile_at
from terrain_recon.map.graph import TileGraph
from terrain_recon.mesh.live import LiveMesh
from terrain_recon.mesh.scene import Update
from terrain_recon.messages.types import SECOND
from terrain_recon.ros.display.cdr import CLEAR, DELETE, Marker, marker_array, rgba
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode

_WORK_WHILE_MAPPING, _WORK_AT_REST = 0.02, 0.025  # s of each tick, for the ground and again for the structure
_REST_AFTER = 0.5  # s
_PERIOD = 0.25  # s; RViz takes one message for each frame that it draws, and may draw only four a second
_SAME_LEVEL = 2.5  # m between the vehicle and the ground of its tile
_FUSION_LATE = 0.3  # s that scans wait, at which meshing leaves the processor to them
_YIELDING_PERIOD = 0.15  # s between its steps then


class TerrainLayer(Layer):
    def __init__(self, node: BaseNode, fusion_delay: Callable[[], float]) -> None:
        self._fusion_delay = fusion_delay
        self._outlet = Outlet(node, MarkerArray, "terrain/mesh", 20)
        self._mesh: LiveMesh | None = None
        self._resend = False
        self._unsent: dict[tuple[str, int], Update] = {}  # the newest for each marker
        self._clears = False
        self._sent_at = self._stepped_at = -math.inf
        self._stamp, self._stamp_since = 0, 0.0

    @property
    def idle(self) -> bool:
        """Whether any subscriber has been sent the whole map."""
        return not self._outlet.is_watched or bool(self._mesh and self._mesh.idle and not self._unsent)

    @property
    def altitudes(self) -> Mapping[TileKey, float]:
        """Of the ground of the tiles that were meshed."""
        return mesh.altitudes if (mesh := self._mesh) and self._outlet.is_watched else {}

    def level_of_vehicle(self, stage: Stage) -> TileGraph:
        """As it is shown, where that is the vehicle's level. Any thread may ask."""
        mesh, altitude = self._mesh, float(stage.vehicle.pose.translation[2])
        ground = self.altitudes.get(tile_at(*stage.position, stage.graph.resolution), math.nan)
        return mesh.as_meshed if mesh and abs(ground - altitude) < _SAME_LEVEL else stage.graph.at_level(altitude)

    def resend(self) -> None:
        self._resend = True

    def wait_for_delivery(self) -> None:
        self._outlet.publisher.wait_for_all_acked(Duration(seconds=3))

    def clear(self, frame: str) -> None:
        self._mesh, self._unsent = None, {}
        self._outlet.publish(marker_array(frame, [CLEAR]))

    def update(self, stage: Stage) -> None:
        self._resend |= self._outlet.has_newcomer(stage.now)
        if not self._outlet.is_watched or not len(stage.graph):
            return
        if self._mesh is None:
            self._mesh = LiveMesh(stage.graph, stage.settings)
            self._clears = True  # of what an earlier mapper left
        if self._resend:
            self._resend = False
            self._mesh.resend(stage.now)
        if stage.vehicle.stamp != self._stamp:
            self._resend = stage.vehicle.stamp < self._stamp - SECOND  # an RViz that follows /clock has reset itself
            self._stamp, self._stamp_since = stage.vehicle.stamp, stage.now
        work_time = _WORK_AT_REST if stage.now - self._stamp_since > _REST_AFTER else _WORK_WHILE_MAPPING
        self._mesh.configure(stage.settings.mesh)
        if self._fusion_delay() < _FUSION_LATE or stage.now - self._stepped_at > _YIELDING_PERIOD:
            self._stepped_at = stage.now
            updates = self._mesh.step(stage.position, stage.now, work_time)
            self._unsent |= {(new.namespace, new.number): new for new in updates}
        if self._unsent and time.monotonic() - self._sent_at >= _PERIOD:
            updates = sorted(self._unsent.values(), key=lambda update: update.mesh is not None)
            markers = [CLEAR] * self._clears + [_marker(update, stage) for update in updates]
            self._outlet.publish(marker_array(stage.frame, markers))
            self._unsent, self._clears, self._sent_at = {}, False, time.monotonic()


def _marker(update: Update, stage: Stage) -> Marker:
    if (mesh := update.mesh) is None:
        return Marker(update.namespace, update.number, action=DELETE)
    corners = mesh.triangles.ravel()
    return Marker(
        update.namespace,
        update.number,
        position=(np.array([*mesh.origin, 0.0]) - stage.offset).tolist(),
        points=mesh.vertices.astype(float).take(corners, axis=0),
        colors=rgba(mesh.colors).take(corners, axis=0),
    )
