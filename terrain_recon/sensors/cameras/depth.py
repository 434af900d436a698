"""Turns depth images into clouds."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import DepthSettings
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.runtime.jit import kernel
from terrain_recon.sensors.cameras.feature_image import Pinhole
from terrain_recon.sensors.frames import Drop, PointFrame, RangeModel

_MOST_PIXELS = 400_000  # Larger images are decimated, since a cell gets hundreds of points as it is.
_NEAREST = 0.1  # m
_FARTHEST = 50.0  # m that a depth camera sees
_OUTLIER_SHARE = 0.02  # of the pixels
_EDGE_JUMP = 0.1  # of the depth; a pixel that far from both neighbours is a flying pixel, between near and far


@kernel
def unproject(
    depths: NDArray[np.float32], fx: float, fy: float, cx: float, cy: float, step: int
) -> NDArray[np.float32]:
    """Return a point in the optical frame, or NaN, for each pixel of an image that kept every `step`-th pixel."""
    rows, columns = depths.shape
    points = np.full((rows * columns, 3), np.nan, np.float32)
    for row in range(rows):
        for column in range(columns):
            depth = depths[row, column]
            before = depths[row, max(column - 1, 0)]
            after = depths[row, min(column + 1, columns - 1)]
            is_flying = min(abs(before - depth), abs(after - depth)) > _EDGE_JUMP * depth
            if 0 < depth < np.inf and not is_flying:
                point = points[row * columns + column]
                point[0] = (column * step - cx) * depth / fx
                point[1] = (row * step - cy) * depth / fy
                point[2] = depth
    return points


def pinhole_of(calibration: Calibration, shape: tuple[int, ...]) -> Pinhole | Drop:
    """Return fx, fy, cx and cy of a rectified image, also where it was resized after calibration."""
    matrix = calibration.projection
    if not (np.isfinite(matrix).all() and matrix[0, 0] > 0 and matrix[1, 1] > 0):
        return Drop("no_calibration", "A CameraInfo has no focal length; calibrate that camera.")
    across = shape[1] / calibration.width if calibration.width else 1.0
    down = shape[0] / calibration.height if calibration.height else 1.0
    if abs(across / down - 1) > 0.02:
        sizes = f"An image is {shape[1]}x{shape[0]} but its CameraInfo is for {calibration.width}x{calibration.height}"
        return Drop("bad_size", f"{sizes}; check that they are of one camera.")
    (fx, _, cx, _), (_, fy, cy, _), _ = matrix.tolist()
    return fx * across, fy * down, (cx + 0.5) * across - 0.5, (cy + 0.5) * down - 0.5


def decimation_step(shape: tuple[int, ...]) -> int:
    """Return by what factor the sides of an image are reduced before it is used."""
    return math.ceil(math.sqrt(shape[0] * shape[1] / _MOST_PIXELS))


def is_in_units(picture: Picture, settings: DepthSettings) -> bool:
    """Return whether float depths, which should be metres, make sense only in units of `depth.scale`."""
    if picture.encoding != "32FC1":
        return False
    sample = picture.pixels[::7, ::7]
    sample = sample[(sample > 0) & (sample < np.inf)]
    sample = sample[sample < sample.max(initial=0)]  # A simulator gives the sky its largest depth.
    if not len(sample) or np.mean(sample < settings.max_range) > _OUTLIER_SHARE:
        return False
    return bool(np.median(sample) > max(_FARTHEST, 3 * _NEAREST / settings.scale))


def depth_frame(picture: Picture, calibration: Calibration | None, settings: DepthSettings) -> PointFrame | Drop:
    """Return the cloud of a rectified depth image, in its optical frame."""
    if picture.encoding not in ("16UC1", "mono16", "32FC1"):
        return Drop("bad_encoding", f"A depth image is {picture.encoding}; it must be 16UC1, mono16 or 32FC1.")
    pinhole: Pinhole | Drop
    if settings.intrinsics:
        fx, fy, cx, cy = settings.intrinsics
        pinhole = (fx, fy, cx, cy)
    elif calibration:
        pinhole = pinhole_of(calibration, picture.pixels.shape)
    else:
        pinhole = Drop("no_calibration", "A depth image has no CameraInfo; publish one, or set depth.intrinsics.")
    if isinstance(pinhole, Drop):
        return pinhole
    step = decimation_step(picture.pixels.shape)
    depths = picture.pixels[::step, ::step].astype(np.float32, order="C")
    if picture.encoding != "32FC1":
        depths[depths == 0xFFFF] = 0  # Some drivers mark what is out of range like this.
    if picture.encoding != "32FC1" or is_in_units(picture, settings):
        depths *= np.float32(settings.scale)
    points = unproject(depths, *pinhole, step)
    model = RangeModel(_NEAREST, settings.max_range, 0.002, settings.noise)
    return PointFrame(Cloud(picture.stamp, picture.frame, points), model)
