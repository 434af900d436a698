"""Publishes what each scan found in the vehicle's way on /terrain/obstacles, for a controller that must react at once.

Nothing is sent between scans, so the topic also tells that the sensor and the mapper are alive.
"""

import math

import numpy as np
from sensor_msgs.msg import PointCloud2

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.snapshot import LastFrame
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Cloud
from terrain_recon.ros.display.view import DisplayView
from terrain_recon.ros.node import BaseNode

_REACH_M = 10.0
_RING_POINTS = 1440  # At the reach, they lie under 5 cm apart.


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

    def update(self, view: DisplayView) -> None:
        """Take each new snapshot, on the feeding thread."""
        frame = view.snapshot.last_frame
        if frame is None or frame.stamp == self._stamp:
            return
        self._stamp = frame.stamp
        name, body_from_named = view.snapshot.frames.root or (view.snapshot.frames.body, Transform.identity())
        if view.snapshot.frames.root and not view.is_own_odometry:
            name = view.snapshot.frames.body
            body_from_named = Transform.identity()
        for publisher, find in ((self._reach, lambda: self._ring), (self._obstacles, lambda: _in_the_way(view, frame))):
            if publisher.get_subscription_count():
                points = body_from_named.inverse().apply(find()).astype(np.float32)
                publisher.publish(encode("", Cloud(frame.stamp, name, points)).data)


def _in_the_way(view: DisplayView, frame: LastFrame) -> np.ndarray:
    """Return one point for each half of a cell that holds an obstacle, in the body's frame."""
    snapshot = view.snapshot
    points = (snapshot.map_from_local @ frame.body).inverse().apply(snapshot.current_obstacles())
    points = points[np.hypot(points[:, 0], points[:, 1]) < _REACH_M]
    cells = np.floor(points[:, :2] / (view.tiles.resolution / 2)) @ (1, 2**20)
    return points[np.unique(cells, return_index=True)[1]]
