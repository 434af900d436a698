"""The mapper's TF links. None gives a frame a second parent."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, FrameLinks, PoseReading
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import latched, message_class

_PARENT = "map"  # of the poses' frame, by REP 105
_SAME_CLOCK = 10 * SECOND

Link = tuple[str, str, Transform]  # parent, child and parent_from_child


class FramesLayer(Layer):
    """Poses' frame -> display frame -> `<display frame>_vehicle`, so one RViz layout fits any map.

    RViz follows `<display frame>_view`, which is the same place on the computer's clock. TF ignores a stamp that goes
    back, so the view would otherwise stand still when a recording loops or another one is played.
    """

    def __init__(self, node: BaseNode) -> None:
        self._node = node
        self._moving: Outlet | None = None
        self._static: Any = None
        self._is_anchored = self._has_yielded = False
        self._stamp, self._is_on_our_clock = -1, True

    def clear(self, frame: str) -> None:
        self._is_anchored = False

    def update(self, stage: Stage) -> None:
        if (tf_message := message_class(ros_types.TF_MESSAGE)) is None:
            return
        self._moving = self._moving or Outlet(self._node, tf_message, "/tf")
        display = stage.settings.node.display_frame
        map_from_display = Transform(np.eye(3), stage.offset)
        anchors = [(stage.poses_frame, display, stage.correction.inverse() @ map_from_display)]
        anchors = anchors if display != stage.poses_frame else []
        stamp = self._stamp_for(stage)
        if stage.steering is None:
            if anchors and not self._is_anchored:
                self._static = self._static or self._node.create_publisher(tf_message, "/tf_static", latched())
                self._static.publish(_message(_readings(stamp, anchors)))
            self._is_anchored, anchors = True, []
        elif self._static:  # a stored map was shown before the poses came
            self._node.destroy_publisher(self._static)
            self._static, self._is_anchored = None, False
        if self._moving.is_due(stage.now, stage.vehicle.stamp, period=0.0, repeat=0.5):
            vehicle = (display, f"{display}_vehicle", map_from_display.inverse() @ stage.vehicle.pose)
            view = _readings(time.time_ns(), [(display, f"{display}_view", vehicle[2])])
            # In one message, by which the mapper knows them all for its own.
            self._moving.publish(_message(_readings(stamp, [vehicle, *anchors, *self._parents(stage)]) + view))

    def _stamp_for(self, stage: Stage) -> int:
        """Links can be chained with the robot's own only if they are stamped by the same clock."""
        now: int = self._node.get_clock().now().nanoseconds
        if stage.vehicle.stamp != self._stamp:
            self._stamp = stage.vehicle.stamp
            is_live = stage.steering is not None or not stage.pipeline.navigator.has_poses
            self._is_on_our_clock = not is_live or abs(now - self._stamp) < _SAME_CLOCK
        return now if self._is_on_our_clock else self._stamp

    def _parents(self, stage: Stage) -> Iterator[Link]:
        navigator = stage.pipeline.navigator
        if not navigator.has_poses:
            root, body_from_root = navigator.root_link()
            if root != stage.map_frame:
                yield stage.map_frame, root, stage.vehicle.pose @ body_from_root
        elif stage.settings.position.publish_tf and stage.poses_frame != _PARENT:
            if not navigator.has_parent(stage.poses_frame):
                yield _PARENT, stage.poses_frame, stage.correction
            elif not self._has_yielded:
                self._has_yielded = True
                self._node.warn(f"Another node gives {stage.poses_frame} a parent, so the mapper publishes none.")


def _readings(stamp: int, links: list[Link]) -> list[PoseReading]:
    return [PoseReading(stamp, parent, child, pose.translation, pose.quaternion) for parent, child, pose in links]


def _message(readings: list[PoseReading]) -> bytes:
    return bytes(encode("", FrameLinks(tuple(readings), static=False)).data)
