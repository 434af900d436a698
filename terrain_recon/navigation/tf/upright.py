"""Turns poses that are north, east, down into upright ones."""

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
    frame: str
    child_frame: str
    frame_from_given: Transform
    given_from_child: Transform

    @staticmethod
    def of(reading: PoseReading, tree: FrameTree) -> "Upright | None":
        """None unless TF or the name says that the poses' frame has z down."""
        link, body = tree.link(reading.frame), tree.link(reading.child_frame)
        if link and link.fixed and link.fixed.rotation[2, 2] < _UPSIDE_DOWN and not _NED_NAME.search(link.parent):
            frame, turn = link.parent, link.fixed
        elif _NED_NAME.search(reading.frame):
            frame, turn = _NED_NAME.sub("", reading.frame) or "map", _ENU_FROM_NED
        else:
            return None
        if body and body.fixed and is_named(body.parent, VEHICLE_FRAMES):
            return Upright(frame, body.parent, turn, body.fixed.inverse())
        return Upright(frame, reading.child_frame, turn, Transform.identity())

    def apply(self, reading: PoseReading) -> PoseReading:
        given = Transform.from_quaternion(reading.position, reading.quaternion)
        pose = self.frame_from_given @ given @ self.given_from_child
        twist = (reading.linear_velocity, reading.angular_velocity)
        linear, angular = (None if part is None else part @ self.given_from_child.rotation for part in twist)
        return PoseReading(
            reading.stamp, self.frame, self.child_frame, pose.translation, pose.quaternion, linear, angular
        )
