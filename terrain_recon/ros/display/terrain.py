"""/terrain/mesh"""

import math
import threading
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

_SHARE_WHILE_MAPPING, _SHARE_TO_CATCH_UP, _SHARE_WHILE_FUSION_IS_LATE = 0.15, 0.8, 0.07  # of a core
_NEWS_SHARE = 0.35  # which news by the vehicle may take, unless fusion is late
_FIRST_NEWS_SHARE, _FIRST_NEWS_TIME = 0.6, 0.8  # and for how many s; at the start, all that a scan sees is new
# Between changes to a tile by the vehicle. It is longer farther off, and a fast one would outrun the last of them.
_COMPOSING_PERIOD, _WATCHED_COMPOSING_PERIOD = 0.25, 0.1  # s
_WORK_FOR_A_REPLAY = 0.04  # s of work at each tick while a replay waits
_REST_AFTER = 0.5  # s without a new pose, after which the mesh catches up
_AFTER_A_MOVE = 5.0  # s for which it does so once the map has moved, as the walls by a closed loop are still double
# RViz takes one message for each frame that it draws, and under software GL a frame's time grows with its triangles.
_SHORTEST_PERIOD, _PERIOD_A_TRIANGLE, _LONGEST_PERIOD = 0.22, 0.8e-6, 0.6  # s
_QUICKEST_STEP = 0.32  # s; two make a tile's turn, and quicker ones would only mesh it more often
_LEAST_SPACING = 0.75  # periods between messages, as steps take more or less time
_SLOW_PERIOD = 1.0  # s between messages that hold little new, so that a slow viewer catches up
_LEAST_PLAYED = 0.18  # s of a replay that are news
_LONGEST_HOLD = 0.6  # s that a played frame waits for the mesh
_REPLAY_OVER = 3.0  # s without a new pose
_SAME_LEVEL = 2.5  # m between the vehicle and the ground of its tile
_FUSION_LATE = 0.3  # s that scans wait, at which meshing leaves the processor to them


class TerrainLayer(Layer):
    def __init__(self, node: BaseNode, fusion_delay: Callable[[], float]) -> None:
        self._fusion_delay = fusion_delay
        self._outlet = Outlet(node, MarkerArray, "terrain/mesh", 20)
        self._mesh: LiveMesh | None = None
        self._resend = False
        self._unsent: dict[tuple[str, int], Update] = {}  # the newest for each marker
        self._sent: dict[tuple[str, int], Update] = {}
        self._clears = self._has_news = False
        self._sent_at = self._stepped_at = self._begun_at = -math.inf
        self._stamp, self._stamp_since = 0, 0.0
        self._played: float | None = None  # the clock of a replay
        self._played_when_sent = 0.0
        self._fresh = threading.Event()
        self._fresh.set()

    @property
    def idle(self) -> bool:
        """Whether any subscriber has been sent the whole map."""
        return not self._outlet.is_watched or bool(self._mesh and self._mesh.idle and not self._has_news)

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

    def wait_until_fresh(self, clock: float) -> None:
        """Holds up a replay, so that on a slow machine the vehicle does not drive off the mesh."""
        self._played = clock
        if self._outlet.is_watched:
            self._fresh.wait(_LONGEST_HOLD)

    def wait_for_delivery(self) -> None:
        self._outlet.publisher.wait_for_all_acked(Duration(seconds=3))

    def clear(self, frame: str) -> None:
        self._mesh, self._unsent, self._sent, self._has_news = None, {}, {}, False
        self._fresh.set()
        self._outlet.publish(marker_array(frame, [CLEAR]))

    def update(self, stage: Stage) -> None:
        self._resend |= self._outlet.has_newcomer(stage.now)
        is_watched = self._outlet.is_watched
        stage.pipeline.graph.period = _WATCHED_COMPOSING_PERIOD if is_watched else _COMPOSING_PERIOD
        if not is_watched or not len(stage.graph):
            return
        if self._mesh is None:
            self._mesh, self._begun_at = LiveMesh(stage.graph, stage.settings), stage.now
            self._clears = True  # of what an earlier mapper left
        if self._resend:
            self._resend = False
            self._mesh.resend(stage.now)
        if stage.vehicle.stamp != self._stamp:
            self._resend = stage.vehicle.stamp < self._stamp - SECOND  # an RViz that follows /clock has reset itself
            self._stamp, self._stamp_since = stage.vehicle.stamp, stage.now
        if stage.now - self._stamp_since > _REPLAY_OVER:
            self._played = None
        self._mesh.configure(stage.settings.mesh)
        # One step for each message: whatever was meshed twice between two would be sent only once.
        period = min(max(_SHORTEST_PERIOD + _PERIOD_A_TRIANGLE * self._mesh.triangles, _QUICKEST_STEP), _LONGEST_PERIOD)
        if stage.now - self._stepped_at >= period:
            self._stepped_at = stage.now
            self._step(self._mesh, stage, *(period * share for share in self._shares(self._mesh, stage)))
        elif not self._fresh.is_set():
            self._step(self._mesh, stage, _WORK_FOR_A_REPLAY)
        spacing = _SLOW_PERIOD if self._has_little else max(_SHORTEST_PERIOD, _LEAST_SPACING * period)
        if self._unsent and time.monotonic() - self._sent_at >= spacing:
            updates = sorted(self._unsent.values(), key=lambda update: update.mesh is not None)
            markers = [CLEAR] * self._clears + [_marker(update, stage) for update in updates]
            self._outlet.publish(marker_array(stage.frame, markers))
            self._sent |= self._unsent
            self._unsent, self._clears, self._has_news, self._sent_at = {}, False, False, time.monotonic()
            self._played_when_sent = self._played or 0.0

    def _shares(self, mesh: LiveMesh, stage: Stage) -> tuple[float, float]:
        """Of a core: for all work, and at most for news."""
        if self._fusion_delay() > _FUSION_LATE:
            return _SHARE_WHILE_FUSION_IS_LATE, _SHARE_WHILE_FUSION_IS_LATE
        is_catching_up = stage.now - self._stamp_since > _REST_AFTER or stage.now - mesh.ground.moved_at < _AFTER_A_MOVE
        for_news = _FIRST_NEWS_SHARE if stage.now - self._begun_at < _FIRST_NEWS_TIME else _NEWS_SHARE
        return _SHARE_TO_CATCH_UP if is_catching_up else _SHARE_WHILE_MAPPING, for_news

    def _step(self, mesh: LiveMesh, stage: Stage, work_time: float, urgent_time: float = 0.0) -> None:
        was_idle = mesh.idle
        for update in mesh.step(stage.position, stage.now, work_time, self._played, urgent_time):
            self._unsent[key := (update.namespace, update.number)] = update
            self._has_news |= not was_idle or update is not self._sent.get(key)
        (self._fresh.clear if mesh.is_behind else self._fresh.set)()

    @property
    def _has_little(self) -> bool:
        """A replay that is held up means a busy machine, where RViz is slow too."""
        is_held_up = self._played is not None and abs(self._played - self._played_when_sent) < _LEAST_PLAYED
        return is_held_up or not self._has_news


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
