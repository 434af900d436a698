"""Publishes what each scan found in the vehicle's way on /terrain/obstacles, for a controller that must react at once.

Nothing is sent between scans, so the topic also tells that the sensor and the mapper are alive.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2

from terrain_recon.driving.vegetation import Canopy, read_vegetation
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import cell_span
from terrain_recon.map.snapshot import LastFrame
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Cloud
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_REACH_M = 10.0
_CANOPY_M = 15.0  # Beyond the reach, this leaves room for the vehicle to move between two reads.
_RING_POINTS = 1440  # At the reach, they lie under 5 cm apart.


class CanopyLayer(DisplayLayer):
    """Reads the passable plants around the vehicle now and then, because that is too slow to do for each scan."""

    def __init__(self, is_wanted: Callable[[], object]) -> None:
        self._is_wanted = is_wanted
        self._next_read = -math.inf
        self._latest: tuple[Canopy, Transform] | None = None  # With the transform from the local frame to its own.

    def clear(self, frame: str) -> None:
        self._latest = None

    def update(self, view: DisplayView) -> None:
        snapshot = view.snapshot
        if view.now < self._next_read or snapshot.last_frame is None or not self._is_wanted():
            return
        self._next_read = view.now + view.settings.node.window_period
        tiles = view.tiles if snapshot.live_tiles is None else snapshot.live_tiles
        tiles_from_local = snapshot.map_from_local if snapshot.live_tiles is None else Transform.identity()
        x, y, z = tiles_from_local.apply(snapshot.last_frame.body.translation).tolist()
        cells = cell_span((x - _CANOPY_M, y - _CANOPY_M, x + _CANOPY_M, y + _CANOPY_M), tiles.resolution)
        plants = read_vegetation(tiles.at_level(z), cells, view.settings.vehicle)
        self._latest = plants and (plants.canopy, tiles_from_local)

    def outside(self, points: np.ndarray, local_from_points: Transform) -> np.ndarray:
        """Return those of the (n, 3) points that do not lie among passable plants. Any thread may call this."""
        if (latest := self._latest) is None:
            return points
        canopy, tiles_from_local = latest
        return points[~canopy.covers((tiles_from_local @ local_from_points).apply(points))]


class ObstacleStream:
    """Both of its clouds are in the vehicle's frame, at the scan's stamp.

    Nav2's obstacle layer forgets a cell only when a ray passes through it. So /terrain/obstacles_reach is a ring
    around the vehicle, whose rays clear the last scan's obstacles before the new ones are marked.
    """

    def __init__(self, node: BaseNode) -> None:
        self._obstacles = node.create_publisher(PointCloud2, "terrain/obstacles", 5)
        self._reach = node.create_publisher(PointCloud2, "terrain/obstacles_reach", 5)
        angles = np.arange(_RING_POINTS) * math.tau / _RING_POINTS
        self._ring = _REACH_M * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(_RING_POINTS)])
        self._stamp: int | None = None
        self.canopy = CanopyLayer(self._obstacles.get_subscription_count)

    def update(self, view: DisplayView) -> None:
        """Take each new snapshot, on the feeding thread."""
        frame = view.snapshot.last_frame
        if frame is None or frame.stamp == self._stamp:
            return
        self._stamp = frame.stamp
        if self._reach.get_subscription_count():
            self._reach.publish(_cloud(view, frame, self._ring))
        if self._obstacles.get_subscription_count():
            self._obstacles.publish(_cloud(view, frame, _in_the_way(view, frame, self.canopy)))


def _cloud(view: DisplayView, frame: LastFrame, points: NDArray[np.float64]) -> bytes:
    """Serialise points of the body's frame. With no poses, that frame may not be on TF, so the tree's top is used."""
    frames = view.snapshot.frames
    name = frames.body
    if frames.root and view.is_own_odometry:
        name, body_from_root = frames.root
        points = body_from_root.inverse().apply(points)
    return bytes(encode("", Cloud(frame.stamp, name, points.astype(np.float32))).data)


def _in_the_way(view: DisplayView, frame: LastFrame, canopy: CanopyLayer) -> NDArray[np.float64]:
    """Return one point for each half of a cell that holds an obstacle, in the body's frame."""
    snapshot = view.snapshot
    points = (snapshot.map_from_local @ frame.body).inverse().apply(snapshot.current_obstacles())
    points = canopy.outside(points[np.hypot(points[:, 0], points[:, 1]) < _REACH_M], frame.body)
    cells = np.floor(points[:, :2] / (view.tiles.resolution / 2)) @ (1, 2**20)
    return points[np.unique(cells, return_index=True)[1]]
