"""Moves a cloud back into its sensor's frame, if a filter has moved it to the vehicle's.

Clearing, ground segmentation and odometry all need to know where the rays began.
"""

import dataclasses
import math
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.navigation.sample import Unplaced
from terrain_recon.navigation.tf.tree import VEHICLE_FRAMES, WORLD_FRAMES, is_named
from terrain_recon.sensors.frames import Frame, PointFrame

_LIDAR_NAMES = re.compile(
    r"lidar|velo|vlp|hdl|ouster|(\b|_)os\d?(\b|_)|livox|mid_?360|hesai|pandar|robosense", re.IGNORECASE
)
_LASER_NAMES = re.compile(r"laser|scanner", re.IGNORECASE)  # Beside a lidar, such a frame is that of a 2D laser.
_CAMERA_NAMES = re.compile(r"cam|depth|stereo|zed\d|(\b|_)zed|realsense", re.IGNORECASE)
_SAME_PLACE = 0.15  # m. One sensor often has several frames, such as its foot and its lens.


class SensorOrigins:
    """Finds the sensor of each stream of clouds that is given in the vehicle's frame."""

    def __init__(self, chosen_frame: str, note: Callable[[str], None]) -> None:
        """`chosen_frame` is the setting `laser.frame`. If it is empty, the sensor is sought among the frames of TF."""
        self._chosen_frame = chosen_frame
        self._note = note

    def restore(self, frame: Frame, navigator: Navigator, force: bool) -> Unplaced | None:
        """Move a frame's cloud into the frame of its sensor, if that is known. Return why that must wait or fails."""
        content = frame.content
        if not isinstance(content, PointFrame) or content.planar:
            return None
        is_in_world = is_named(frame.frame_id, WORLD_FRAMES)
        if not (is_in_world or is_named(frame.frame_id, VEHICLE_FRAMES)):
            return None
        sensor = self._chosen_frame or (None if is_in_world else self._sensor_of(frame, navigator))
        if not sensor or sensor == frame.frame_id:
            return None
        given = navigator.locate(frame.frame_id, frame.stamp, force)
        if isinstance(given, Unplaced):
            return given
        found = navigator.locate(sensor, frame.stamp, force)
        if isinstance(found, Unplaced):
            return found
        points = _moved(content.cloud.points, found.sensor.inverse() @ given.sensor)
        cloud = dataclasses.replace(content.cloud, frame=sensor, points=points)
        if is_in_world:  # Each point is where it belongs already, and must not be deskewed.
            cloud = dataclasses.replace(cloud, times=None)
            frame.span = None
        frame.content = dataclasses.replace(content, cloud=cloud)
        frame.frame_id = sensor
        return None

    def _sensor_of(self, frame: Frame, navigator: Navigator) -> str | None:
        """Return the frame of a cloud's sensor, if the names of the frames and of the topic leave only one place."""
        kinds = (_CAMERA_NAMES,) if _CAMERA_NAMES.search(frame.topic) else (_LIDAR_NAMES, _LASER_NAMES)
        mounts = next(filter(None, (navigator.mounts_on(frame.frame_id, kind) for kind in kinds)), None)
        if not mounts:
            return None
        shared = {name: len(_words(name) & _words(frame.topic)) for name in mounts}
        # Of one sensor's frames, the highest is where its rays begin.
        likeliest = [name for name in mounts if shared[name] == max(shared.values())]
        best = max(likeliest, key=lambda name: mounts[name].translation[2])
        for rival in likeliest:
            if math.dist(mounts[rival].translation, mounts[best].translation) > _SAME_PLACE:
                # The cloud may be merged from several sensors, and rays from the wrong one would erase things.
                self._note(
                    f"The clouds on {frame.topic} are in {frame.frame_id!r}, and may be from {best!r} or {rival!r}, so "
                    "things that move away may stay in the map; set laser.frame, or give each sensor's own clouds."
                )
                return None
        return best


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def _moved(points: NDArray[np.float32], transform: Transform) -> NDArray[np.float32]:
    """Transform a cloud's points. Those at (0, 0, 0) mean no return, and so they stay there."""
    with np.errstate(invalid="ignore", over="ignore"):
        moved = transform.apply(points).astype(np.float32)
    moved[(points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)] = 0
    return moved
