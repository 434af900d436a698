"""/terrain/pose, /terrain/vehicle and /terrain/path."""

import math
from collections.abc import Sequence

import numpy as np
from nav_msgs.msg import Odometry, Path
from visualization_msgs.msg import MarkerArray

from terrain_recon.map.trajectory import TiedPose
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import PoseReading
from terrain_recon.ros.display import cdr
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode

_MOST_POSES = 2000
_FIRST_SPACING = 0.2  # m
_NOSE, _LEFT, _RIGHT, _RIDGE = (1.3, 0.0, 0.3), (-0.9, 0.8, 0.3), (-0.9, -0.8, 0.3), (-0.4, 0.0, 0.8)
_ARROW = np.array([_NOSE, _LEFT, _RIDGE, _NOSE, _RIDGE, _RIGHT, _LEFT, _RIGHT, _RIDGE])
_ARROW_COLORS = cdr.rgba(np.repeat(np.array([(255, 225, 60), (235, 180, 20), (170, 120, 10)], np.uint8), 3, axis=0))


class PoseLayer(Layer):
    """RViz would carry the Odometry through TF, and so correct it a second time. It gets an arrow instead."""

    def __init__(self, node: BaseNode) -> None:
        self._odometry = Outlet(node, Odometry, "terrain/pose")
        self._arrow = Outlet(node, MarkerArray, "terrain/vehicle", 1)

    def update(self, stage: Stage) -> None:
        stamp, pose = stage.vehicle.stamp, stage.vehicle.pose
        if self._odometry.is_due(stage.now, stamp, period=0.0, repeat=1.0):
            body = stage.pipeline.navigator.body_frame
            reading = PoseReading(stamp, stage.map_frame, body, pose.translation, pose.quaternion)
            self._odometry.publish(encode("", reading).data)
        if self._arrow.is_due(stage.now, stamp, period=0.0, repeat=1.0):
            position, orientation = (pose.translation - stage.offset).tolist(), pose.quaternion.tolist()
            arrow = cdr.Marker(
                "vehicle", 0, position=position, orientation=orientation, points=_ARROW, colors=_ARROW_COLORS
            )
            self._arrow.publish(cdr.marker_array(stage.frame, [arrow]))


class PathLayer(Layer):
    """The whole drive, thinned as it grows."""

    def __init__(self, node: BaseNode) -> None:
        self._outlet = Outlet(node, Path, "terrain/path")
        self._earlier: Sequence[TiedPose] = ()
        self._kept: list[TiedPose] = []
        self._last: TiedPose | None = None
        self._spacing = _FIRST_SPACING
        self._looked = -math.inf

    def begin_with(self, earlier: Sequence[TiedPose]) -> None:
        """The drive that a resumed map already holds."""
        self._earlier = earlier
        self._restart()

    def clear(self, frame: str) -> None:
        self._outlet.publish(cdr.path(0, frame, [], np.empty((0, 7))))
        self._outlet.forget()

    def update(self, stage: Stage) -> None:
        is_due = self._outlet.is_due(stage.now, stage.vehicle.stamp, period=0.5, repeat=2.0)
        if is_due or stage.now - self._looked > 60:  # the pipeline keeps only so many
            self._looked = stage.now
            self._catch_up(list(stage.pipeline.trajectory.entries))
        if not is_due:
            return
        hidden, in_map = stage.pipeline.atlas.keyframes.hidden, stage.pipeline.trajectory.in_map
        end = [self._last] if self._last and self._last is not self._kept[-1] else []
        if shown := [in_map(tied) for tied in self._kept + end if tied.keyframe not in hidden]:
            positions = np.array([at.pose.translation for at in shown]) - stage.offset
            poses = np.hstack([positions, [at.pose.quaternion for at in shown]])
            stamps = [at.stamp for at in shown]
            self._outlet.publish(cdr.path(stage.vehicle.stamp, stage.frame, stamps, poses))

    def _restart(self) -> None:
        self._kept, self._last, self._spacing = [], None, _FIRST_SPACING
        for pose in self._earlier:
            self._add(pose)

    def _catch_up(self, recent: list[TiedPose]) -> None:
        seen = next((count for count in range(len(recent), 0, -1) if recent[count - 1] is self._last), 0)
        if not seen and self._last:  # the heading bias was found, and the drive so far was placed again
            self._restart()
        for pose in recent[seen:]:
            self._add(pose)
            self._last = pose

    def _add(self, pose: TiedPose) -> None:
        if not self._kept or math.dist(_position(pose), _position(self._kept[-1])) >= self._spacing:
            self._kept.append(pose)
        if len(self._kept) > _MOST_POSES:
            self._kept = self._kept[::2]
            steps = np.diff([_position(point) for point in self._kept], axis=0)
            self._spacing = float(np.median(np.linalg.norm(steps, axis=1)))


def _position(pose: TiedPose) -> list[float]:
    position: list[float] = pose.local.pose.translation.tolist()
    return position
