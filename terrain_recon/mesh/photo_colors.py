"""The cameras' colours as a mesh shows them.

A camera paints only the cells that the laser has hit by then. From afar those are stripes, and at last specks.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import lean_kernel, plain
from terrain_recon.map.region import Region
from terrain_recon.mesh.shading import base_colors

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
    """Paint `colors`, the middle of `region`, in place. Gaps amid a photo are closed, and specks of one fade."""
    if not region.has_color.any():
        return colors
    reach = min(max(round(_WIDEST_GAP / 2 / region.resolution), _LEAST_REACH), _MOST_REACH)
    seen, known = region.has_color.astype(np.uint8), np.isfinite(region.height).astype(np.uint8)
    photo = np.asarray(cv2.copyTo(cv2.merge([plain(region.color, np.uint8), seen]), seen), np.uint8)
    closed = cv2.copyTo(cv2.morphologyEx(seen, cv2.MORPH_CLOSE, np.ones((2 * reach + 1,) * 2, np.uint8)), known)
    near, far = _sums(photo, max(reach // 3, 1)), _sums(photo, reach)
    _blend(colors, photo, near, far, _sums(known, reach), _sums(cv2.merge([closed, known]), reach // 2))
    return colors


def _sums(grid: cv2.typing.MatLike, reach: int) -> Sums:
    return np.asarray(cv2.boxFilter(grid, cv2.CV_16U, (2 * reach + 1,) * 2, normalize=False), np.uint16)


@lean_kernel
def _blend(colors: Colors, photo: Colors, near: Sums, far: Sums, known: Sums, cover: Sums) -> None:
    """A fourth channel counts painted cells. `known` counts the ground within `far`, and `cover` its closed share."""
    margin = (len(photo) - len(colors)) // 2
    for row in range(colors.shape[0]):
        for column in range(colors.shape[1]):
            y, x = row + margin, column + margin
            share = (cover[y, x, 0] / max(cover[y, x, 1], 1) - _FADE[0]) / (_FADE[1] - _FADE[0])
            share = min(share, 1.0) * min(far[y, x, 3] / max(known[y, x], 1) / _SPARSE, 1.0)
            for channel in range(3 if share > 0 else 0):
                color = float(photo[y, x, channel])
                if not photo[y, x, 3]:
                    color = _NEAR_WEIGHT * float(near[y, x, channel]) + far[y, x, channel]
                    color /= _NEAR_WEIGHT * float(near[y, x, 3]) + far[y, x, 3]
                colors[row, column, channel] = share * color + (1 - share) * colors[row, column, channel] + 0.5
