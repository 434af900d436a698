"""Publishes where the vehicle is and where it has been, on /terrain/vehicle and /terrain/path."""

import math
from collections.abc import Sequence

import numpy as np
from nav_msgs.msg import Path
from visualization_msgs.msg import MarkerArray

from terrain_recon.map.trajectory import TiedPose
from terrain_recon.ros.display import cdr
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_MOST_POSES = 2000
_FIRST_SPACING = 0.2  # m
_NOSE = (1.3, 0.0, 0.3)
_LEFT = (-0.9, 0.8, 0.3)
_RIGHT = (-0.9, -0.8, 0.3)
_RIDGE = (-0.4, 0.0, 0.8)
_ARROW = np.array([_NOSE, _LEFT, _RIDGE, _NOSE, _RIDGE, _RIGHT, _LEFT, _RIGHT, _RIDGE])
_ARROW_COLORS = cdr.rgba(np.repeat(np.array([(255, 225, 60), (235, 180, 20), (170, 120, 10)], np.uint8), 3, axis=0))


class ArrowLayer(DisplayLayer):
    """Publishes the corrected pose as an arrow. RViz would carry /terrain/pose through TF, and so correct it twice."""

    def __init__(self, node: BaseNode) -> None:
        self._arrow = PacedPublisher(node, MarkerArray, "terrain/vehicle", 1)

    def update(self, view: DisplayView) -> None:
        pose = view.vehicle.pose
        if not self._arrow.is_due(view.now, view.vehicle.stamp, period=0.0, repeat=1.0):
            return
        if view.is_lost:
            self._arrow.publish(cdr.marker_array(view.frame, [cdr.CLEAR]))
        else:
            position = (pose.translation - view.offset).tolist()
            orientation = pose.quaternion.tolist()
            arrow = cdr.Marker(
                "vehicle", 0, position=position, orientation=orientation, points=_ARROW, colors=_ARROW_COLORS
            )
            self._arrow.publish(cdr.marker_array(view.frame, [arrow]))


class PathLayer(DisplayLayer):
    """Publishes the whole drive, thinned as it grows.

    Its poses stay tied to keyframes, so they follow loop closures.
    """

    def __init__(self, node: BaseNode) -> None:
        self._publisher = PacedPublisher(node, Path, "terrain/path")
        self._earlier: Sequence[TiedPose] = ()
        self._kept: list[TiedPose] = []
        self._last: TiedPose | None = None
        self._spacing = _FIRST_SPACING
        self._caught_up_at = -math.inf

    def begin_with(self, earlier: Sequence[TiedPose]) -> None:
        """Start a new path, with the drive that a resumed map already holds."""
        self._earlier = earlier
        self._restart()

    def clear(self, frame: str) -> None:
        self._publisher.publish(cdr.path(0, frame, [], np.empty((0, 7))))
        self._publisher.make_due()

    def update(self, view: DisplayView) -> None:
        trajectory = view.snapshot.trajectory
        is_due = self._publisher.is_due(view.now, view.vehicle.stamp, period=0.5, repeat=2.0)
        if is_due or view.now - self._caught_up_at > 60:  # A snapshot holds only the recent poses.
            self._caught_up_at = view.now
            self._catch_up(trajectory.entries)
        if not is_due:
            return
        end = [self._last] if self._last and self._last is not self._kept[-1] else []
        if shown := [trajectory.in_map(tied) for tied in self._kept + end if tied.keyframe not in trajectory.hidden]:
            positions = np.array([at.pose.translation for at in shown]) - view.offset
            poses = np.hstack([positions, [at.pose.quaternion for at in shown]])
            stamps = [at.stamp for at in shown]
            self._publisher.publish(cdr.path(view.vehicle.stamp, view.frame, stamps, poses))

    def _restart(self) -> None:
        self._kept = []
        self._last = None
        self._spacing = _FIRST_SPACING
        for pose in self._earlier:
            self._add(pose)

    def _catch_up(self, recent: Sequence[TiedPose]) -> None:
        """Add those of the recent poses that are new since the last call."""
        seen = next((count for count in range(len(recent), 0, -1) if recent[count - 1] is self._last), 0)
        if not seen and self._last:  # The heading bias was found, and the drive so far was fused again.
            self._restart()
        for pose in recent[seen:]:
            self._add(pose)
            self._last = pose

    def _add(self, pose: TiedPose) -> None:
        """Keep a pose if it is far enough from the last one. When there are too many, drop every second one."""
        if not self._kept or math.dist(_position(pose), _position(self._kept[-1])) >= self._spacing:
            self._kept.append(pose)
        if len(self._kept) > _MOST_POSES:
            self._kept = self._kept[::2]
            steps = np.diff([_position(point) for point in self._kept], axis=0)
            self._spacing = float(np.median(np.linalg.norm(steps, axis=1)))


def _position(pose: TiedPose) -> list[float]:
    position: list[float] = pose.local.pose.translation.tolist()
    return position
