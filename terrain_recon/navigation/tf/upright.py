"""Converts poses from north-east-down axes to the east-north-up axes of REP 103."""

import math
import re
from dataclasses import dataclass

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import PoseReading
from terrain_recon.navigation.tf.tree import VEHICLE_FRAMES, FrameTree, is_named

_UPSIDE_DOWN = -0.99  # the vertical part of a frame's z axis
_ENU_FROM_NED = Transform.from_euler((0, 0, 0), math.pi, 0, math.pi / 2)
_NED_NAME = re.compile(r"(^|[_/])ned$", re.IGNORECASE)


@dataclass(frozen=True)
class Upright:
    """The change of world frame and of body frame that makes such poses upright."""

    frame: str
    child_frame: str
    frame_from_given: Transform
    given_from_child: Transform

    @staticmethod
    def of(reading: PoseReading, tree: FrameTree) -> "Upright | None":
        """Return the conversion for a pose, or None unless TF or the name says that its frame has z down."""
        link = tree.link(reading.frame)
        body = tree.link(reading.child_frame)
        if link and link.fixed and link.fixed.rotation[2, 2] < _UPSIDE_DOWN and not _NED_NAME.search(link.parent):
            frame = link.parent
            rotation = link.fixed
        elif _NED_NAME.search(reading.frame):
            frame = _NED_NAME.sub("", reading.frame) or "map"
            rotation = _ENU_FROM_NED
        else:
            return None
        if body and body.fixed and is_named(body.parent, VEHICLE_FRAMES):
            return Upright(frame, body.parent, rotation, body.fixed.inverse())
        return Upright(frame, reading.child_frame, rotation, Transform.identity())

    def apply(self, reading: PoseReading) -> PoseReading:
        """Return the reading in the upright frames, with its twist."""
        given = Transform.from_quaternion(reading.position, reading.quaternion)
        pose = self.frame_from_given @ given @ self.given_from_child
        twist = (reading.linear_velocity, reading.angular_velocity)
        linear, angular = (None if part is None else part @ self.given_from_child.rotation for part in twist)
        return PoseReading(
            reading.stamp, self.frame, self.child_frame, pose.translation, pose.quaternion, linear, angular
        )
