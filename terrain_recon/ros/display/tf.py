"""Publishes the mapper's TF links. None of them gives a frame a second parent."""

import time
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, FrameLinks, PoseReading
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import MAP_FRAME, DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import latched, message_class

# Like AMCL's, the link from `map` is stamped ahead, so that looking up the newest odometry never has to wait for it.
_VALID_FOR = SECOND // 2
_REPEAT_PERIOD = 0.25  # s
_SAME_CLOCK = 10 * SECOND

Link = tuple[str, str, Transform]  # parent, child and parent_from_child


class TfLayer(DisplayLayer):
    """Links the poses' frame to the display frame, and that to `<display frame>_vehicle`, so one layout fits any map.

    RViz follows `<display frame>_view`, which is the same pose stamped by the computer's clock. TF ignores a stamp that
    goes back, so the view would otherwise stand still when a recording loops or another one is played.
    """

    def __init__(self, node: BaseNode) -> None:
        self._node = node
        self._dynamic: PacedPublisher | None = None
        self._static: Any = None
        self._has_sent_static = False
        self._has_warned_of_parent = False
        self._stamp = -1
        self._is_on_our_clock = True

    def clear(self, frame: str) -> None:
        self._has_sent_static = False

    def update(self, view: DisplayView) -> None:
        tf_class = message_class(ros_types.TF_MESSAGE)
        if tf_class is None:
            return
        self._dynamic = self._dynamic or PacedPublisher(self._node, tf_class, "/tf")
        display = view.settings.node.display_frame
        map_from_display = Transform(np.eye(3), view.offset)
        stamp = self._stamp_for(view)
        corrections = []
        if view.may_link_map and display != view.poses_frame:
            corrections = [(view.poses_frame, display, view.map_from_poses.inverse() @ map_from_display)]
        if view.uncorrected_pose is None:  # With no correction, the link to the display frame never changes.
            if corrections and not self._has_sent_static:
                self._static = self._static or self._node.create_publisher(tf_class, "/tf_static", latched())
                self._static.publish(tf_message(tf_readings(stamp, corrections)))
                self._has_sent_static = True
            corrections = []
        elif self._static:  # A stored map was shown before the poses came.
            self._node.destroy_publisher(self._static)
            self._static = None
            self._has_sent_static = False
        if self._dynamic.is_due(view.now, view.vehicle.stamp, period=0.0, repeat=_REPEAT_PERIOD):
            _, _, pose = view_link(view)
            readings = [] if view.is_lost else tf_readings(stamp, [(display, f"{display}_vehicle", pose), *corrections])
            if view.snapshot.is_found:
                readings += self._map_link(view, stamp)
            readings += tf_readings(time.time_ns(), [view_link(view)])
            # They go in one message, so that the mapper knows them all as its own when it hears them.
            self._dynamic.publish(tf_message(readings))

    def _stamp_for(self, view: DisplayView) -> int:
        """Return a stamp on the robot's clock, since only then can the links be chained with the robot's own."""
        now: int = self._node.get_clock().now().nanoseconds
        if view.vehicle.stamp != self._stamp:
            self._stamp = view.vehicle.stamp
            is_live = view.uncorrected_pose is not None or not view.snapshot.frames.has_poses
            self._is_on_our_clock = not is_live or abs(now - self._stamp) < _SAME_CLOCK
        return now if self._is_on_our_clock else self._stamp

    def _map_link(self, view: DisplayView, stamp: int) -> list[PoseReading]:
        """Return the link from the map to the top of the robot's TF tree, if the mapper is to publish one."""
        frames = view.snapshot.frames
        if frames.root and not view.is_own_odometry:  # The robot gives us no poses, but has an `odom` frame.
            root, body_from_root = frames.root
            link = (view.map_frame, root, view.vehicle.pose @ body_from_root)
            return tf_readings(stamp, [link]) if root != view.map_frame else []
        if view.publishes_map_link:
            return tf_readings(stamp + _VALID_FOR, [(MAP_FRAME, view.poses_frame, view.map_from_poses)])
        if view.settings.position.publish_tf and view.poses_frame != MAP_FRAME and not self._has_warned_of_parent:
            self._has_warned_of_parent = True
            self._node.warn(f"Another node gives {view.poses_frame} a parent, so the mapper publishes none.")
        return []


def view_link(view: DisplayView) -> Link:
    """Return the link that RViz's view follows. By it, the mapper also knows a TF message as its own."""
    display = view.settings.node.display_frame
    pose = view.focus.pose
    return display, f"{display}_view", Transform(pose.rotation, pose.translation - view.offset)


def tf_readings(stamp: int, links: list[Link]) -> list[PoseReading]:
    return [PoseReading(stamp, parent, child, pose.translation, pose.quaternion) for parent, child, pose in links]


def tf_message(readings: list[PoseReading]) -> bytes:
    return bytes(encode("", FrameLinks(tuple(readings), static=False)).data)
