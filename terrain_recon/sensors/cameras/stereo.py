"""Turns a rectified stereo pair into a coloured cloud."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import StereoSettings
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.sensors.cameras.depth import decimation_step, pinhole_of, unproject
from terrain_recon.sensors.cameras.feature_image import FeatureImage
from terrain_recon.sensors.cameras.lens import downsampled
from terrain_recon.sensors.frames import Drop, PointFrame, RangeModel
from terrain_recon.sensors.height_maps.layout import to_rgb

Image = NDArray[Any]

_BLOCK = 5  # pixels on a side of the blocks that are matched
_HIGH_PASS = 9  # pixels; changes of brightness that are broader than this do not count as texture
_FAINT_TEXTURE = 2.0  # grey levels a pixel, squared; fainter texture refines a match ever less
_SUBPIXELS = 16  # steps in a pixel of OpenCV's fixed-point disparities
_SPECKLE_AREA = 200  # pixels; smaller islands of disparity are dropped
_SPECKLE_RANGE = 2  # pixels of disparity between neighbours of one island
_CORRELATION_WINDOW = 11  # pixels on a side
_LEAST_CORRELATION = 0.35  # about four standard deviations of what noise alone gives in that window


def stereo_frame(
    left: Picture, right: Picture, calibrations: tuple[Calibration, Calibration], settings: StereoSettings
) -> PointFrame | Drop:
    """Return the pair's cloud, which lies in the left image's optical frame."""
    import cv2  # It is slow to import, and most robots have no use for it.

    if fault := pair_fault(left, right, calibrations):
        return fault
    left = _shrunk(left, settings.shrink)
    right = _shrunk(right, settings.shrink)
    pinhole = pinhole_of(calibrations[0], left.pixels.shape)
    right_pinhole = pinhole_of(calibrations[1], right.pixels.shape)
    if isinstance(pinhole, Drop):
        return pinhole
    if isinstance(right_pinhole, Drop):
        return right_pinhole
    fx, fy, cx, cy = pinhole
    baseline = baseline_of(calibrations)

    step = decimation_step(left.pixels.shape)
    colors = to_rgb(left)
    left_gray = cv2.cvtColor(colors, cv2.COLOR_RGB2GRAY)
    right_gray = cv2.cvtColor(to_rgb(right), cv2.COLOR_RGB2GRAY)
    small_left = downsampled(left_gray, step)
    widest = math.ceil(settings.disparities / settings.shrink / step)
    matched = _match(small_left, downsampled(right_gray, step), widest)
    if step > 1:
        matched = _refined(matched * np.float32(step), left_gray, right_gray, step)
    disparities = matched - (cx - right_pinhole[2])
    depths = np.zeros(matched.shape, np.float32)
    np.divide(fx * baseline, disparities, out=depths, where=(matched > 0) & (disparities > 0), casting="same_kind")

    # A pixel of the smaller image is centred among the pixels that it averages.
    small_pinhole = (fx / step, fy / step, (cx + 0.5) / step - 0.5, (cy + 0.5) / step - 0.5)
    points = unproject(depths, *small_pinhole, 1)
    cloud = Cloud(left.stamp, left.frame, points, colors=downsampled(colors, step).reshape(-1, 3))
    inverse_depth_sigma = settings.noise / (fx * baseline)
    image = FeatureImage(small_left, depths, small_pinhole, inverse_depth_sigma, photo=(colors, (fx, fy, cx, cy)))
    return PointFrame(cloud, RangeModel(0.1, settings.max_range, 0.005, inverse_depth_sigma), image=image)


def pair_fault(left: Picture, right: Picture, calibrations: tuple[Calibration, Calibration]) -> Drop | None:
    """Say why two images cannot be matched as a stereo pair, if they cannot."""
    if {left.encoding, right.encoding} - {"rgb8", "mono8"}:
        return Drop("bad_encoding", f"A stereo pair is {left.encoding} and {right.encoding}; it must be 8-bit.")
    shape = left.pixels.shape[:2]
    if right.pixels.shape[:2] != shape or min(shape) < 2 * _BLOCK:
        return Drop("bad_size", "The images of a stereo pair differ in size or are tiny; check topics.left and right.")
    for calibration in calibrations:
        if isinstance(pinhole := pinhole_of(calibration, shape), Drop):
            return pinhole
    if not (baseline := baseline_of(calibrations)) > 0:
        return Drop(
            "no_calibration",
            f"The stereo baseline is {baseline:.3g} m; the right CameraInfo's P[3] must be -fx times the baseline. "
            "Check that topics.left and topics.right are not swapped.",
        )
    return None


def baseline_of(calibrations: tuple[Calibration, Calibration]) -> float:
    """Return how many metres the second camera lies to the right of the first."""
    left, right = (float(camera.projection[0, 3] / camera.projection[0, 0]) for camera in calibrations)
    return left - right


def _shrunk(picture: Picture, factor: int) -> Picture:
    """Make an image so many times smaller, unless too little would be left to match."""
    import cv2

    if factor == 1 or min(picture.pixels.shape[:2]) < 2 * _BLOCK * factor:
        return picture
    pixels = cv2.resize(picture.pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return dataclasses.replace(picture, pixels=pixels)


def _match(left: Image, right: Image, widest: int) -> Image:
    """Return disparities of up to `widest` pixels by semi-global matching (Hirschmüller, 2008), or zero for none."""
    import cv2

    searched = math.ceil(widest / 16) * 16
    matcher = cv2.StereoSGBM.create(
        numDisparities=searched,
        blockSize=_BLOCK,
        P1=8 * _BLOCK**2,
        P2=32 * _BLOCK**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # OpenCV matches nothing in the first `searched` columns, so that many are added as padding.
    padded = [cv2.copyMakeBorder(gray, 0, 0, searched, 0, cv2.BORDER_REPLICATE) for gray in (left, right)]
    fixed_point = np.ascontiguousarray(matcher.compute(padded[0], padded[1])[:, searched:])
    in_view = (np.arange(left.shape[1]) - _BLOCK) * _SUBPIXELS
    fixed_point[(fixed_point < 0) | (fixed_point >= in_view)] = 0
    fixed_point[_is_blank(left, right, fixed_point / np.float32(_SUBPIXELS))] = 0
    cv2.filterSpeckles(fixed_point, 0, _SPECKLE_AREA, _SPECKLE_RANGE * _SUBPIXELS)
    return fixed_point / np.float32(_SUBPIXELS)


def _is_blank(left: Image, right: Image, disparities: Image) -> NDArray[np.bool_]:
    """Mark the areas, such as a clear sky, in which nothing in the images bears out the disparities.

    Semi-global matching fills such areas with smooth guesses. The test is the normalised cross-correlation of the
    matched textures, which is near zero for the sensors' noise however strong that is.
    """
    import cv2

    window = (_CORRELATION_WINDOW, _CORRELATION_WINDOW)
    left = _texture(left)
    right = _seen_from_left(_texture(right), disparities)
    energy = cv2.blur(left * left, window) * cv2.blur(right * right, window)
    shared = cv2.blur(left * right, window)
    is_weak = (shared <= 0) | (shared * shared <= _LEAST_CORRELATION**2 * energy) | (energy < 1e-6)
    # A small plain spot on a textured surface is well enough known from its surroundings.
    return cv2.morphologyEx(is_weak.astype(np.uint8), cv2.MORPH_OPEN, np.ones(window, np.uint8)) > 0


def _refined(coarse: Image, left: Image, right: Image, step: int) -> Image:
    """Refine the disparities of images that are `step` times smaller by one Lucas-Kanade step on the whole images.

    That gives the precision of matching the whole images at a fifth of the cost.
    """
    import cv2

    rows, columns = (side * step for side in coarse.shape)
    disparities = cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_NEAREST)
    left = _texture(left)[:rows, :columns]
    right = _seen_from_left(_texture(right)[:rows, :columns], disparities)
    gradient = cv2.Sobel(left + right, -1, 1, 0, ksize=1, scale=0.25)
    known = (coarse > 0).astype(np.float32)
    mismatch = cv2.blur(downsampled(gradient * (right - left), step) * known, (3, 3))
    texture = cv2.blur(downsampled(gradient * gradient, step) * known, (3, 3))
    return coarse + known * np.clip(mismatch / (texture + np.float32(_FAINT_TEXTURE)), -step / 2, step / 2)


def _texture(gray: Image) -> Image:
    """Keep only the fine detail along the rows, since two cameras never agree in brightness."""
    import cv2

    return cv2.subtract(gray, cv2.blur(gray, (_HIGH_PASS, 1)), dtype=cv2.CV_32F)


def _seen_from_left(right: Image, disparities: Image) -> Image:
    """Warp the right image so that each pixel lies where its match in the left image does."""
    import cv2

    rows, columns = disparities.shape
    across = np.arange(columns, dtype=np.float32) - disparities
    down = np.repeat(np.arange(rows, dtype=np.float32), columns).reshape(rows, columns)
    return cv2.remap(right, across, down, cv2.INTER_LINEAR)
