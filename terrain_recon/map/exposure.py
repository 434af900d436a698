"""Levels the exposure and white balance of photos, by gain compensation (Brown and Lowe, 2007).

When a photo is stored, it is compared with a few earlier ones at points that both show. The offsets of all photos are
later solved for together, so each has one exposure wherever it is used. Colours are compared and shifted as logits,
log(c / (1 - c)). That is a gain for dark colours, and yet it clips no highlight and leaves white as it is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_WELL_EXPOSED = (12, 243)  # of 255. A darker or brighter colour says little of the exposure.
_FEWEST_POINTS = 30
# How strongly each offset is drawn to zero, where a comparison weighs one. Exposure may so change over a few
# photos, as from sun to shade, and the errors of the comparisons do not add up along a drive.
_PRIOR = 0.7
_LOGITS = np.log((np.arange(256) + 0.5) / (255.5 - np.arange(256)))


def exposure_difference(colors: NDArray[np.uint8], others: NDArray[np.uint8]) -> NDArray[np.float64] | None:
    """Return how much brighter each channel is in one photo than in another, from their colours of the same points.

    The result is None if too few points are well exposed in both.
    """
    both = np.hstack([colors, others])
    is_usable = (both.min(axis=1, initial=255) > _WELL_EXPOSED[0]) & (both.max(axis=1, initial=0) < _WELL_EXPOSED[1])
    if is_usable.sum() < _FEWEST_POINTS:
        return None
    return np.median(_LOGITS[colors[is_usable]] - _LOGITS[others[is_usable]], axis=0)


def solve_offsets(count: int, pairs: NDArray[Any], differences: NDArray[Any]) -> NDArray[np.float64]:
    """Return how much too bright each channel of `count` photos is, by least squares.

    Each row of `pairs` has the indices of two photos, and that of `differences` their `exposure_difference`.
    """
    from scipy import sparse  # It is slow to import.
    from scipy.sparse.linalg import splu

    rows = np.arange(len(pairs)).repeat(2)
    incidence = sparse.csc_matrix((np.tile([1.0, -1.0], len(pairs)), (rows, pairs.ravel())), (len(pairs), count))
    normal = incidence.T @ incidence + _PRIOR * sparse.identity(count)
    return np.asarray(splu(normal.tocsc()).solve(incidence.T @ differences.astype(float)))


def levelled(pixels: NDArray[np.uint8], offsets: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return an RGB picture with these offsets taken off its channels."""
    import cv2  # It is slow to import, and most robots have no use for it.

    table = 256 / (1 + np.exp(offsets - _LOGITS[:, None]))
    return np.asarray(cv2.LUT(pixels, table.clip(0, 255).astype(np.uint8)[None]), np.uint8)
