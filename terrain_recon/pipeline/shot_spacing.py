"""Passes over the camera images that add little to the last one, since decoding is most of what a camera costs."""

import math

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.album import SPACING_M
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.frames import PosedFrame, Shot

_LEAST_MOVE_M = SPACING_M / 2  # So about every second image that is used becomes one of the map's photos.
_LEAST_TURN = math.radians(10)
_LONGEST_WAIT = 45 * SECOND // 100  # A vehicle at rest still colours what appears in front of it.


class ShotSpacing:
    """Uses a camera's next image once the vehicle has moved or turned enough, or some time has passed."""

    def __init__(self) -> None:
        self._topics: set[str] = set()
        self._last_used: dict[str, tuple[int, Transform]] = {}  # The stamp and the sensor's pose, by image topic.

    def thin(self, posed: PosedFrame) -> None:
        """Take the images that are not needed off a frame."""
        frame = posed.frame
        frame.shots = tuple(shot for shot in frame.shots if self._takes(shot, posed.sensor))

    def _takes(self, shot: Shot, pose: Transform) -> bool:
        if shot.calibration is None:  # It cannot be used, and a later step says so.
            return True
        if shot.raw.topic not in self._topics:  # The first image finds no voxels to colour, so the next is used too.
            self._topics.add(shot.raw.topic)
            return True
        if last := self._last_used.get(shot.raw.topic):
            stamp, before = last
            is_soon = 0 < shot.stamp - stamp < _LONGEST_WAIT
            is_near = np.linalg.norm(pose.translation - before.translation) < _LEAST_MOVE_M
            is_aligned = np.trace(before.rotation.T @ pose.rotation) > 1 + 2 * math.cos(_LEAST_TURN)
            if is_soon and is_near and is_aligned:
                return False
        self._last_used[shot.raw.topic] = (shot.stamp, pose)
        return True
