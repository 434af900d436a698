"""Finds the sky in a photo, so that it is neither meshed nor painted onto the edges of roofs and trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_BLUE = 150  # of 255. A sky by day is at least so bright in its blue channel,
_MOST_RED_OVER_BLUE = 12  # and it is blue, grey or white.
_MOST_CONTRAST = 6  # of 255, among the neighbours of a pixel of open sky
_LEAST_OPEN_SKY = 0.001  # of the picture
_BLUE_SPREAD = 25  # of 255, by which the sky between branches may be darker than the darkest open sky


def find_sky(pixels: NDArray[np.uint8], may_be_sky: NDArray[np.bool_], is_measured: NDArray[np.bool_]) -> NDArray[Any]:
    """Mark the sky in an RGB picture, among the pixels that `may_be_sky`, which are above the horizon.

    Open sky is bright and smooth, has no measured depth, and reaches the top of the picture. Any other pixel of its
    colour that is connected to it, or lies in a small gap such as between leaves, is sky too.
    """
    import cv2  # It is slow to import, and most robots have no use for it.

    red, _, blue = cv2.split(pixels)
    has_color = may_be_sky & (blue >= _LEAST_BLUE) & (cv2.subtract(red, blue) <= _MOST_RED_OVER_BLUE)
    is_smooth = cv2.morphologyEx(blue, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) <= _MOST_CONTRAST
    candidates = has_color & is_smooth & ~is_measured
    regions: Any
    count, regions = cv2.connectedComponents(candidates.astype(np.uint8), connectivity=4)
    reaches_top = np.zeros(count, bool)
    reaches_top[regions[0][candidates[0]]] = True
    is_open = reaches_top[regions]
    if is_open.mean() < _LEAST_OPEN_SKY:
        return np.zeros_like(may_be_sky)
    is_alike = has_color & (blue >= np.percentile(blue[is_open], 5) - _BLUE_SPREAD)
    count, regions, statistics, _ = cv2.connectedComponentsWithStats(is_alike.astype(np.uint8), connectivity=4)
    is_sky = statistics[:, cv2.CC_STAT_AREA] < _LEAST_OPEN_SKY * blue.size
    is_sky[regions[is_open]] = True
    return is_open | (is_alike & is_sky[regions])
