"""Finds corners in a grey image, and finds them again in another."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Gray = NDArray[np.uint8]
Pixels = NDArray[np.float32]  # (n, 2), as column and row

_GRID = (4, 6)  # rows and columns of the buckets among which the corners are shared
_CORNER_QUALITY = 0.002  # of the strongest corner's response
_WINDOW = 11  # pixels on a side of the patch that is tracked
_ROUND_TRIP_ERROR = 1.0  # pixels
_ORB_FEATURES = 1000
_LOWE_RATIO = 0.8


class Tracks(NamedTuple):
    pixels: Pixels  # where each point lies in the second image
    found: NDArray[np.bool_]


def detect_corners(gray: Gray, count: int, mask: NDArray[np.bool_] | None = None) -> Pixels:
    """Return up to `count` Shi-Tomasi corners within the mask.

    Each bucket of a grid gives its strongest corners in turn, so that one busy tree does not take them all.
    """
    import cv2  # It is slow to import, and most robots have no use for it.

    spacing = max(math.sqrt(gray.size / count) / 3, 3.0)
    allowed = None if mask is None else mask.astype(np.uint8)
    strongest_first = cv2.goodFeaturesToTrack(gray, 0, _CORNER_QUALITY, spacing, mask=allowed)
    if strongest_first is None:
        return np.zeros((0, 2), np.float32)
    corners = strongest_first.reshape(-1, 2).astype(np.float32)
    cells = (corners[:, ::-1] * _GRID // gray.shape).astype(int)
    buckets = np.ravel_multi_index(tuple(cells.T), _GRID)
    ranks = np.empty(len(corners), int)
    for bucket in np.unique(buckets):
        members = buckets == bucket
        ranks[members] = np.arange(members.sum())
    return corners[np.argsort(ranks, kind="stable")[:count]]


def track_points(first: Gray, second: Gray, pixels: Pixels, guesses: Pixels, levels: int) -> Tracks:
    """Follow points from one image to another of the same size by pyramidal Lucas-Kanade optical flow (KLT).

    The search starts at `guesses`, and each of the pyramid's `levels` doubles its reach. A point is found only if
    tracking it back ends where it began, which is the forward-backward check of Kalal and others (2010).
    """
    import cv2

    if not len(pixels):
        return Tracks(pixels, np.zeros(0, bool))

    def flow(source: Gray, target: Gray, starts: Pixels, ends: Pixels) -> Tracks:
        ends, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[assignment]
            source,
            target,
            starts,
            ends.astype(np.float32),
            winSize=(_WINDOW, _WINDOW),
            maxLevel=levels,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        return Tracks(ends.reshape(-1, 2), status.ravel() == 1)

    forward = flow(first, second, pixels, guesses)
    backward = flow(second, first, forward.pixels, forward.pixels + (pixels - guesses))
    came_back = np.linalg.norm(backward.pixels - pixels, axis=1) < _ROUND_TRIP_ERROR
    last_pixel = np.array(second.shape[::-1]) - 1
    inside = np.all((forward.pixels >= 0) & (forward.pixels <= last_pixel), axis=1)
    return Tracks(forward.pixels, forward.found & backward.found & came_back & inside)


def match_descriptors(first: Gray, second: Gray) -> tuple[Pixels, Pixels]:
    """Return the places of the ORB features (Rublee and others, 2011) that the two images have in common.

    They are found however far they have moved, but only to about a pixel. Lowe's ratio test drops the ambiguous ones.
    """
    import cv2

    orb = cv2.ORB.create(_ORB_FEATURES, fastThreshold=7)
    first_points, first_descriptors = orb.detectAndCompute(first, None)
    second_points, second_descriptors = orb.detectAndCompute(second, None)
    matches = []
    if len(first_points) > 1 and len(second_points) > 1:
        candidates = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first_descriptors, second_descriptors, k=2)
        matches = [best for best, runner_up in candidates if best.distance < _LOWE_RATIO * runner_up.distance]
    in_first = np.array([first_points[match.queryIdx].pt for match in matches], np.float32)
    in_second = np.array([second_points[match.trainIdx].pt for match in matches], np.float32)
    return in_first.reshape(-1, 2), in_second.reshape(-1, 2)


def with_exposure_of(gray: Gray, reference: Gray) -> Gray:
    """Give an image the mean and contrast of another, since KLT takes a point's brightness to be constant."""
    import cv2

    mean, deviation = (value.item() for value in cv2.meanStdDev(gray))
    wanted_mean, wanted_deviation = (value.item() for value in cv2.meanStdDev(reference))
    gain = wanted_deviation / max(deviation, 1.0)
    table = (np.arange(256) - mean) * gain + wanted_mean
    return np.asarray(cv2.LUT(gray, table.round().clip(0, 255).astype(np.uint8)), np.uint8)
