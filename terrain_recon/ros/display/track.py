"""/terrain/pose and /terrain/path."""

import math

import numpy as np
from nav_msgs.msg import Odometry, Path

from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import PoseReading, StampedPose
from terrain_recon.ros.display import cdr
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode

_MOST_POSES = 2000
_FIRST_SPACING = 0.2  # m


class PoseLayer(Layer):
    def __init__(self, node: BaseNode) -> None:
        self._outlet = Outlet(node, Odometry, "terrain/pose")

    def update(self, stage: Stage) -> None:
        stamp, pose = stage.vehicle.stamp, stage.vehicle.pose
        if self._outlet.is_due(stage.now, stamp, period=0.0, repeat=1.0):
            body = stage.pipeline.navigator.body_frame
            reading = PoseReading(stamp, stage.map_frame, body, pose.translation, pose.quaternion)
            self._outlet.publish(encode("", reading).data)


class PathLayer(Layer):
    """The whole drive, thinned as it grows."""

    def __init__(self, node: BaseNode) -> None:
        self._outlet = Outlet(node, Path, "terrain/path")
        self._earlier: list[StampedPose] = []
        self._kept: list[tuple[int, list[float]]] = []
        self._last: StampedPose | None = None
        self._spacing = _FIRST_SPACING
        self._looked = -math.inf

    def begin_with(self, earlier: list[StampedPose]) -> None:
        """The drive that a resumed map already holds."""
        self._earlier = earlier
        self._restart()

    def clear(self, frame: str) -> None:
        self._outlet.publish(cdr.path(0, frame, [], np.empty((0, 7))))
        self._outlet.forget()

    def update(self, stage: Stage) -> None:
        recent = stage.pipeline.trajectory
        is_due = self._outlet.is_due(stage.now, stage.vehicle.stamp, period=0.5)
        if is_due or stage.now - self._looked > 60:  # the pipeline keeps only so many
            self._looked = stage.now
            self._catch_up(list(recent))
        if is_due and self._kept:
            rows = self._kept + ([_row(self._last)] if self._last and self._last.stamp != self._kept[-1][0] else [])
            stamps, poses = zip(*rows, strict=True)
            shown = np.array(poses) - np.pad(stage.offset, (0, 4))
            self._outlet.publish(cdr.path(stage.vehicle.stamp, stage.frame, stamps, shown))

    def _restart(self) -> None:
        self._kept, self._last, self._spacing = [], None, _FIRST_SPACING
        for pose in self._earlier:
            self._add(pose)

    def _catch_up(self, recent: list[StampedPose]) -> None:
        seen = next((count for count in range(len(recent), 0, -1) if recent[count - 1] is self._last), 0)
        if not seen and self._last:  # the heading bias was found, and the drive so far was placed again
            self._restart()
        for pose in recent[seen:]:
            self._add(pose)
            self._last = pose

    def _add(self, pose: StampedPose) -> None:
        if not self._kept or math.dist(pose.pose.translation.tolist(), self._kept[-1][1][:3]) >= self._spacing:
            self._kept.append(_row(pose))
        if len(self._kept) > _MOST_POSES:
            self._kept = self._kept[::2]
            steps = np.diff([row[:3] for _, row in self._kept], axis=0)
            self._spacing = float(np.median(np.linalg.norm(steps, axis=1)))


def _row(at: StampedPose) -> tuple[int, list[float]]:
    return at.stamp, [*at.pose.translation.tolist(), *at.pose.quaternion.tolist()]
