"""Registers a depth camera's points to a picture that another camera took at the same time."""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.runtime.jit import kernel, plain
from terrain_recon.sensors.cameras.depth import decimation_step
from terrain_recon.sensors.cameras.feature_image import FeatureImage, to_gray
from terrain_recon.sensors.cameras.lens import View, undistortion_maps
from terrain_recon.sensors.frames import HeightFrame, PointFrame, PosedFrame

_MOST_APART = SECOND // 28  # between the stamps of a depth image and a picture that show the same view

_cached_maps = functools.lru_cache(4)(undistortion_maps)


def with_picture(posed: PosedFrame, views: Iterable[View]) -> PointFrame | HeightFrame:
    """Return a depth camera's frame with the image of the view that is most like its own, if there is one."""
    frame = posed.frame
    timely = [view for view in views if view.stamp is None or abs(view.stamp - frame.stamp) <= _MOST_APART]
    if not timely or not isinstance(frame.content, PointFrame):
        return frame.content
    view = max(timely, key=lambda view: float(view.pose.rotation[:, 2] @ posed.sensor.rotation[:, 2]))
    return dataclasses.replace(frame.content, image=registered_image(frame.content, posed.sensor, view))


def registered_image(frame: PointFrame, sensor: Transform, view: View) -> FeatureImage:
    """Return the view in grey and without distortion, with the depths of the frame's points as it sees them.

    `sensor` is the depth camera's pose, in the frame in which the view's pose is given.
    """
    import cv2  # It is slow to import, and most robots have no use for it.

    view = view.downsampled(decimation_step(view.pixels.shape))
    lens = view.lens
    gray = to_gray(view.pixels)
    if lens.has_distortion:
        gray = np.asarray(cv2.remap(gray, *_cached_maps(lens, *gray.shape), cv2.INTER_LINEAR), np.uint8)
    mount = sensor.inverse() @ view.pose
    to_view = mount.inverse()
    pinhole = (lens.fx, lens.fy, lens.cx, lens.cy)
    points = plain(frame.cloud.points, np.float32)
    rotation = plain(to_view.rotation, np.float64)
    inverse_depths = np.zeros(gray.shape, np.float32)
    _splat(points, rotation, plain(to_view.translation, np.float64), *pinhole, inverse_depths)
    depths = _filled_depths(inverse_depths, math.ceil(math.sqrt(gray.size / len(points))))
    return FeatureImage(gray, depths, pinhole, frame.model.range_sigma_growth, mount, from_other_camera=True)


@kernel
def _splat(
    points: NDArray[np.float32],
    rotation: NDArray[np.float64],
    translation: NDArray[np.float64],
    fx: float,
    fy: float,
    cx: float,
    cy: float,
    inverse_depths: NDArray[np.float32],
) -> None:
    """Project the points into a z-buffer, so that each pixel holds the inverse depth of the nearest one."""
    rows, columns = inverse_depths.shape
    for index in range(len(points)):
        x = points[index, 0]
        y = points[index, 1]
        z = points[index, 2]
        depth = rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z + translation[2]
        if not depth > 0:
            continue
        right = rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z + translation[0]
        down = rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z + translation[1]
        column = fx * right / depth + cx + 0.5
        row = fy * down / depth + cy + 0.5
        if 0 <= column < columns and 0 <= row < rows:
            inverse_depths[int(row), int(column)] = max(inverse_depths[int(row), int(column)], 1 / depth)


@kernel
def _filled_depths(inverse_depths: NDArray[np.float32], radius: int) -> NDArray[np.float32]:
    """Return the depths. A picture that is finer than the depth image has gaps, which take their neighbours' mean."""
    rows, columns = inverse_depths.shape
    depths = np.zeros((rows, columns), np.float32)
    for row in range(rows):
        for column in range(columns):
            if inverse_depths[row, column] > 0:
                depths[row, column] = 1 / inverse_depths[row, column]
                continue
            total = 0.0
            count = 0
            for other_row in range(max(row - radius, 0), min(row + radius + 1, rows)):
                for other_column in range(max(column - radius, 0), min(column + radius + 1, columns)):
                    total += inverse_depths[other_row, other_column]
                    count += inverse_depths[other_row, other_column] > 0
            if count:
                depths[row, column] = count / total
    return depths
