"""A rectified stereo pair as a coloured cloud."""

import dataclasses
import math
from typing import Any

import numpy as np

from terrain_recon.config.mapping import StereoSettings
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.sensors.cameras.depth import pinhole_of, thinning, unproject
from terrain_recon.sensors.frames import Drop, PointFrame, RangeModel
from terrain_recon.sensors.height_maps.layout import to_rgb

_BLOCK = 5  # pixels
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
    disparities = math.ceil(settings.disparities / settings.shrink / 16) * 16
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
    colors = to_rgb(left)
    # OpenCV matches nothing in the first `disparities` columns, so they are padding.
    grays = [
        cv2.copyMakeBorder(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 0, 0, disparities, 0, cv2.BORDER_REPLICATE)
        for rgb in (colors, to_rgb(right))
    ]
    step = thinning((rows, columns))
    matched = matcher.compute(grays[0], grays[1])[::step, disparities::step] / np.float32(_SUBPIXELS)
    in_both = (matched > 0) & (matched < np.arange(0, columns, step) - _BLOCK)
    disparity = matched - (pinhole[2] - right_pinhole[2])
    depths = np.zeros(matched.shape, np.float32)
    np.divide(pinhole[0] * baseline, disparity, out=depths, where=in_both & (disparity > 0), casting="same_kind")
    cloud = Cloud(
        left.stamp, left.frame, unproject(depths, *pinhole, step), colors=colors[::step, ::step].reshape(-1, 3)
    )
    return PointFrame(cloud, RangeModel(0.1, settings.max_range, 0.005, settings.noise / (pinhole[0] * baseline)))


def _offset(calibration: Calibration) -> float:
    """How far the camera lies to the left of the rig's reference."""
    return float(calibration.projection[0, 3] / calibration.projection[0, 0])
