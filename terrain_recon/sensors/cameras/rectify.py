"""Undoes a lens's distortion, and the rotation between the cameras of a pair."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Calibration, Picture
from terrain_recon.sensors.frames import PointFrame

FISHEYE_MODELS = ("equidistant", "fisheye", "kannala brandt4", "kannala_brandt4")
_RECTIFIED = re.compile(r"(?<![a-z])(rect(ified)?|undist[a-z]*)(?![a-z])|Rect(?![a-z])|Rectified")


def is_rectified(topic: str) -> bool:
    """Tell by ROS's naming convention: image_rect_color is rectified, and image_raw and image_color are not."""
    return bool(_RECTIFIED.search(topic))


def needs_rectifying(topic: str, calibration: Calibration) -> bool:
    """Return whether a topic's images are raw, and of a camera that is not an ideal pinhole as it is."""
    is_ideal = not calibration.distortion.any() and np.allclose(calibration.rectification, np.eye(3))
    return not is_rectified(topic) and (not is_ideal or calibration.distortion_model.lower() in FISHEYE_MODELS)


def rectified(picture: Picture, calibration: Calibration, is_depth: bool = False) -> Picture:
    """Return the picture as the calibration's projection matrix P sees it. Depths are never interpolated."""
    import cv2

    parts = (calibration.intrinsics, calibration.distortion, calibration.rectification, calibration.projection)
    rows, columns = picture.pixels.shape[:2]
    scale = columns / calibration.width if calibration.width else 1.0
    fisheye = calibration.distortion_model.lower() in FISHEYE_MODELS
    maps = _maps(tuple(tuple(part.ravel().tolist()) for part in parts), fisheye, scale, (columns, rows))
    pixels = cv2.remap(picture.pixels, *maps, cv2.INTER_NEAREST if is_depth else cv2.INTER_LINEAR)
    return dataclasses.replace(picture, pixels=pixels)


def in_unrectified_frame(frame: PointFrame, calibration: Calibration) -> PointFrame:
    """Rotate a frame from the rectified camera's axes into those of the real camera, which the frame id names."""
    points = frame.cloud.points @ calibration.rectification.astype(np.float32)
    mount = Transform(calibration.rectification.T, np.zeros(3))
    image = dataclasses.replace(frame.image, mount=mount) if frame.image else None
    return dataclasses.replace(frame, cloud=dataclasses.replace(frame.cloud, points=points), image=image)


@functools.lru_cache(8)
def _maps(parts: tuple[tuple[float, ...], ...], fisheye: bool, scale: float, size: tuple[int, int]) -> tuple[Any, Any]:
    """Return the maps for cv2.remap. `parts` are K, D, R and P, as tuples so that they can key the cache."""
    import cv2

    resize = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]])
    intrinsics, rotation, projection = (np.reshape(parts[index], (3, -1))[:, :3] for index in (0, 2, 3))
    terms = np.array([*parts[1], *[0.0] * 14][: 4 if fisheye else 14])
    make = cv2.fisheye.initUndistortRectifyMap if fisheye else cv2.initUndistortRectifyMap
    return make(resize @ intrinsics, terms, rotation, resize @ projection, size, cv2.CV_32FC1)
