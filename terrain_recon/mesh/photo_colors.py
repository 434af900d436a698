"""Closes the gaps in the cameras' colours, for meshes.

A camera colours only the cells that the laser has hit by then. Far from the sensor those form stripes, and at last
specks. A morphological closing finds the area that a photo covers, and normalised convolution fills it.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.region import Region
from terrain_recon.mesh.shading import base_colors
from terrain_recon.runtime.jit import kernel, lean_kernel, plain

_WIDEST_GAP = 1.2  # m between painted cells; what a parked car hid stays gray
_LEAST_REACH = 2  # cells
_MOST_REACH = 6  # cells
_NEAR_WEIGHT = 32  # of the cells within a third of the reach
_FADE = (0.3, 0.7)  # of the ground around, between which a photo fades in; a straight edge has half
_SPARSE = 0.05  # of the ground; fewer painted cells make a fainter photo
PHOTO_MARGIN = 2 * _MOST_REACH + _MOST_REACH // 2  # cells that bear on a colour

Colors = NDArray[np.uint8]
Sums = NDArray[np.uint16]


def camera_colors(region: Region) -> Colors:
    """Return each cell's colour from the cameras, or a gray from the laser's intensity where there is no photo."""
    return with_photo(base_colors(region, "intensity"), region)


def with_photo(colors: Colors, region: Region) -> Colors:
    """Blend the cameras' colours into `colors` in place, and return it. It covers the middle of `region`."""
    if region.has_color.any():
        _lay_over(colors, closed_photo(region, (len(region.height) - len(colors)) // 2))
    return colors


def closed_photo(region: Region, margin: int) -> Colors:
    """Return the cameras' colours as RGBA, but for a border of `margin` cells. Gaps are closed, and specks fade."""
    reach = min(max(round(_WIDEST_GAP / 2 / region.resolution), _LEAST_REACH), _MOST_REACH)
    seen = region.has_color.astype(np.uint8)
    known = np.isfinite(region.height).astype(np.uint8)
    photo = np.asarray(cv2.copyTo(cv2.merge([plain(region.color, np.uint8), seen]), seen), np.uint8)
    closed = cv2.copyTo(cv2.morphologyEx(seen, cv2.MORPH_CLOSE, np.ones((2 * reach + 1,) * 2, np.uint8)), known)
    near = _sums(photo, max(reach // 3, 1))
    far = _sums(photo, reach)
    return _spread(photo, near, far, _sums(known, reach), _sums(cv2.merge([closed, known]), reach // 2), margin)


def _sums(grid: cv2.typing.MatLike, reach: int) -> Sums:
    """Return the sum over the square that reaches so many cells to each side of every cell."""
    return np.asarray(cv2.boxFilter(grid, cv2.CV_16U, (2 * reach + 1,) * 2, normalize=False), np.uint16)


@kernel
def _spread(photo: Colors, near: Sums, far: Sums, known: Sums, cover: Sums, margin: int) -> Colors:
    """Fill a photo's gaps from the sums of its colours `near` and `far`, whose fourth channel counts coloured cells.

    `known` counts the ground cells over the same square as `far`. `cover` counts the cells within the closing, and all
    ground cells, and the ratio of the two sets the opacity.
    """
    result = np.zeros((photo.shape[0] - 2 * margin, photo.shape[1] - 2 * margin, 4), np.uint8)
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            y = row + margin
            x = column + margin
            share = (cover[y, x, 0] / max(cover[y, x, 1], 1) - _FADE[0]) / (_FADE[1] - _FADE[0])
            share = min(max(share, 0.0), 1.0) * min(far[y, x, 3] / max(known[y, x], 1) / _SPARSE, 1.0)
            result[row, column, 3] = 255 * share + 0.5
            for channel in range(3 if share else 0):
                color = float(photo[y, x, channel])
                if not photo[y, x, 3]:
                    color = _NEAR_WEIGHT * float(near[y, x, channel]) + far[y, x, channel]
                    color /= _NEAR_WEIGHT * float(near[y, x, 3]) + far[y, x, 3]
                result[row, column, channel] = color + 0.5
    return result


@lean_kernel
def _lay_over(colors: Colors, photo: Colors) -> None:
    """Blend an RGBA photo into `colors` in place."""
    for row in range(colors.shape[0]):
        for column in range(colors.shape[1]):
            share = photo[row, column, 3] / 255
            for channel in range(3):
                mixed = share * photo[row, column, channel] + (1 - share) * colors[row, column, channel]
                colors[row, column, channel] = mixed + 0.5
