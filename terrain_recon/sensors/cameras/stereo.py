"""A rectified stereo pair as a coloured cloud."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import StereoSettings
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.sensors.cameras.depth import pinhole_of, thinning, unproject
from terrain_recon.sensors.cameras.lens import shrunk
from terrain_recon.sensors.frames import Drop, PointFrame, RangeModel
from terrain_recon.sensors.height_maps.layout import to_rgb

Image = NDArray[Any]

_BLOCK = 5  # pixels
_DETAIL = 9  # pixels; what is broader does not refine a match
_FAINT_TEXTURE = 2.0  # gray levels a pixel, squared; fainter texture refines a match ever less
_SUBPIXELS = 16  # OpenCV's disparities are fixed-point


def stereo_frame(
    left: Picture, right: Picture, calibrations: tuple[Calibration | None, Calibration | None], settings: StereoSettings
) -> PointFrame | Drop:
    """The cloud lies in the left image's optical frame."""
    import cv2  # slow to import, and most robots need none

    left_info, right_info = calibrations
    if left_info is None or right_info is None:
        return Drop(
            "no_calibration", "A stereo pair needs a CameraInfo for each camera; check that both are published."
        )
    if {left.encoding, right.encoding} - {"rgb8", "mono8"}:
        return Drop("bad_encoding", f"A stereo pair is {left.encoding} and {right.encoding}; it must be 8-bit.")
    if settings.shrink > 1 and min(*left.pixels.shape[:2], *right.pixels.shape[:2]) >= settings.shrink:
        options: dict[str, Any] = {
            "fx": 1 / settings.shrink,
            "fy": 1 / settings.shrink,
            "interpolation": cv2.INTER_AREA,
        }
        left, right = (dataclasses.replace(at, pixels=cv2.resize(at.pixels, None, **options)) for at in (left, right))
    rows, columns = left.pixels.shape[:2]
    if right.pixels.shape[:2] != (rows, columns) or columns < 2 * _BLOCK or rows < 2 * _BLOCK:
        return Drop("bad_size", "The images of a stereo pair differ in size or are tiny; check topics.left and right.")
    pinholes = pinhole_of(left_info, (rows, columns)), pinhole_of(right_info, (rows, columns))
    if isinstance(pinhole := pinholes[0], Drop):
        return pinhole
    if isinstance(right_pinhole := pinholes[1], Drop):
        return right_pinhole
    baseline = _offset(left_info) - _offset(right_info)
    if not baseline > 0:
        return Drop(
            "no_calibration",
            f"The stereo baseline is {baseline:.3g} m; the right CameraInfo's P[3] must be -fx times the baseline. "
            "Check that topics.left and topics.right are not swapped.",
        )

    step, colors = thinning((rows, columns)), to_rgb(left)
    grays = [cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (colors, to_rgb(right))]
    widest = math.ceil(settings.disparities / settings.shrink / step)
    matched = _match(shrunk(grays[0], step), shrunk(grays[1], step), widest)
    if step > 1:
        matched = _refined(matched * np.float32(step), grays[0], grays[1], step)
    disparity = matched - (pinhole[2] - right_pinhole[2])
    depths = np.zeros(matched.shape, np.float32)
    np.divide(pinhole[0] * baseline, disparity, out=depths, where=(matched > 0) & (disparity > 0), casting="same_kind")
    fx, fy, cx, cy = pinhole
    points = unproject(depths, fx, fy, cx - (step - 1) / 2, cy - (step - 1) / 2, step)
    cloud = Cloud(left.stamp, left.frame, points, colors=shrunk(colors, step).reshape(-1, 3))
    return PointFrame(cloud, RangeModel(0.1, settings.max_range, 0.005, settings.noise / (fx * baseline)))


def _match(left: Image, right: Image, widest: int) -> Image:
    """Disparities of up to `widest` pixels; zero where there is no match."""
    import cv2

    disparities = math.ceil(widest / 16) * 16
    matcher = cv2.StereoSGBM.create(
        numDisparities=disparities,
        blockSize=_BLOCK,
        P1=8 * _BLOCK**2,
        P2=32 * _BLOCK**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=200,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # OpenCV matches nothing in the first `disparities` columns, so they are padding.
    left, right = (cv2.copyMakeBorder(gray, 0, 0, disparities, 0, cv2.BORDER_REPLICATE) for gray in (left, right))
    matched = matcher.compute(left, right)[:, disparities:] / np.float32(_SUBPIXELS)
    return matched * ((matched > 0) & (matched < np.arange(matched.shape[1]) - _BLOCK))


def _refined(coarse: Image, left: Image, right: Image, step: int) -> Image:
    """One Lucas-Kanade step on the whole images, which gives the precision of matching those at a fifth of the cost."""
    import cv2

    rows, columns = (side * step for side in coarse.shape)
    # Only the detail, as two cameras never agree in brightness.
    left, right = (
        cv2.subtract(gray, cv2.blur(gray, (_DETAIL, 1)), dtype=cv2.CV_32F)[:rows, :columns] for gray in (left, right)
    )
    across = np.arange(columns, dtype=np.float32) - cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_NEAREST)
    down = np.repeat(np.arange(rows, dtype=np.float32), columns).reshape(rows, columns)
    right = cv2.remap(right, across, down, cv2.INTER_LINEAR)
    slope, known = cv2.Sobel(left + right, -1, 1, 0, ksize=1, scale=0.25), (coarse > 0).astype(np.float32)
    pull, texture = (cv2.blur(shrunk(slope * other, step) * known, (3, 3)) for other in (right - left, slope))
    return coarse + known * np.clip(pull / (texture + np.float32(_FAINT_TEXTURE)), -step / 2, step / 2)


def _offset(calibration: Calibration) -> float:
    """How far the camera lies to the left of the rig's reference."""
    return float(calibration.projection[0, 3] / calibration.projection[0, 0])
