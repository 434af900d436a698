"""The cameras' colours as a mesh shows them.

A camera paints only the cells that the laser has hit by then. From afar those are stripes, and at last specks.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.region import Region
from terrain_recon.mesh.shading import base_colors
from terrain_recon.runtime.jit import kernel, lean_kernel, plain

_WIDEST_GAP = 1.2  # m between painted cells; what a parked car hid stays gray
_LEAST_REACH, _MOST_REACH = 2, 6  # cells
_NEAR_WEIGHT = 32  # of the cells within a third of the reach
_FADE = (0.3, 0.7)  # of the ground around, between which a photo fades in; a straight edge has half
_SPARSE = 0.05  # of the ground; fewer painted cells make a fainter photo
PHOTO_MARGIN = 2 * _MOST_REACH + _MOST_REACH // 2  # cells that bear on a colour

Colors = NDArray[np.uint8]
Sums = NDArray[np.uint16]


def camera_colors(region: Region) -> Colors:
    """Gray by the laser's intensity where there is no photo."""
    return with_photo(base_colors(region, "intensity"), region)


def with_photo(colors: Colors, region: Region) -> Colors:
    """Paint `colors`, the middle of `region`, in place."""
    if region.has_color.any():
        _lay_over(colors, closed_photo(region, (len(region.height) - len(colors)) // 2))
    return colors


def closed_photo(region: Region, margin: int) -> Colors:
    """RGBA within `margin`. Gaps amid a photo are closed, and specks of one fade."""
    reach = min(max(round(_WIDEST_GAP / 2 / region.resolution), _LEAST_REACH), _MOST_REACH)
    seen, known = region.has_color.astype(np.uint8), np.isfinite(region.height).astype(np.uint8)
    photo = np.asarray(cv2.copyTo(cv2.merge([plain(region.color, np.uint8), seen]), seen), np.uint8)
    closed = cv2.copyTo(cv2.morphologyEx(seen, cv2.MORPH_CLOSE, np.ones((2 * reach + 1,) * 2, np.uint8)), known)
    near, far = _sums(photo, max(reach // 3, 1)), _sums(photo, reach)
    return _spread(photo, near, far, _sums(known, reach), _sums(cv2.merge([closed, known]), reach // 2), margin)


def _sums(grid: cv2.typing.MatLike, reach: int) -> Sums:
    return np.asarray(cv2.boxFilter(grid, cv2.CV_16U, (2 * reach + 1,) * 2, normalize=False), np.uint16)


@kernel
def _spread(photo: Colors, near: Sums, far: Sums, known: Sums, cover: Sums, margin: int) -> Colors:
    """A fourth channel counts painted cells. `known` counts the ground within `far`, and `cover` its closed share."""
    result = np.zeros((photo.shape[0] - 2 * margin, photo.shape[1] - 2 * margin, 4), np.uint8)
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            y, x = row + margin, column + margin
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
    for row in range(colors.shape[0]):
        for column in range(colors.shape[1]):
            share = photo[row, column, 3] / 255
            for channel in range(3):
                mixed = share * photo[row, column, channel] + (1 - share) * colors[row, column, channel]
                colors[row, column, channel] = mixed + 0.5
