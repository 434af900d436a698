"""Compares a height map with the map: fits the plane between them, and measures what that leaves unexplained."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.plane_fit import no_points, solve_plane, with_point
from terrain_recon.runtime.jit import kernel

Samples = NDArray[np.float32]  # A row for each cell that both the frame and the map know, with these columns:
X = 0  # Its position, relative to the sensor.
Y = 1
GAP = 2  # The map's height less the frame's.
SIGMA = 3  # The standard deviation of that gap.
COLOR = 4  # The frame's red, green and blue, or NaN.
MAP_COLOR = 7  # The map's.
COLUMNS = 10

_TILT_SIGMA = 0.005  # rad. It is the prior on errors of roll and pitch.
_INDEPENDENT_SAMPLES = 50  # Neighbouring cells share their errors, so all the samples count as this many.
_OUTLIER_SIGMAS = 3.0
_MIN_SAMPLES = 40
_MIN_INLIER_RATIO = 0.3


class HeightCorrection(NamedTuple):
    """A plane of heights to add to a frame. It is `offset` at the sensor, and rises by the slopes along x and y."""

    offset: float = 0.0
    slope_x: float = 0.0
    slope_y: float = 0.0


def alignment_of(samples: Samples) -> HeightCorrection:
    """Return the frame's remaining error in altitude and tilt, which is no fault of its content."""
    if len(samples) < _MIN_SAMPLES:
        return HeightCorrection()
    *plane, inlier_ratio = fit_plane(samples)
    return HeightCorrection(*plane) if inlier_ratio >= _MIN_INLIER_RATIO else HeightCorrection()


def median_gap(samples: Samples) -> float:
    """Return the median distance between the frame and the map, or NaN if they share too few cells."""
    return upper_median(np.abs(samples[:, GAP])) if len(samples) >= _MIN_SAMPLES else np.nan


@kernel
def fit_plane(samples: Samples) -> tuple[float, float, float, float]:
    """Return the offset and the two slopes of the plane through the gaps, and the ratio of inliers.

    This is iteratively reweighted least squares with Tukey's biweight, starting from a level plane at zero.
    """
    offset = slope_x = slope_y = inlier_ratio = 0.0
    for tilt_allowed in (0.02, 0.006, 0.0, 0.0):  # rad. It is wide at first, so that a tilted frame's far cells count.
        sums = no_points(0.0)
        inliers = 0
        for index in range(len(samples)):
            x = samples[index, X]
            y = samples[index, Y]
            gap = samples[index, GAP]
            sigma = samples[index, SIGMA]
            residual = gap - offset - slope_x * x - slope_y * y
            excess = residual**2 / ((_OUTLIER_SIGMAS * sigma) ** 2 + tilt_allowed**2 * (x * x + y * y))
            if excess < 1:
                inliers += 1
                sums = with_point(sums, ((1 - excess) / sigma) ** 2, x, y, gap)
        inlier_ratio = inliers / len(samples)
        if not inliers:
            break
        prior = max(1.0, inliers / _INDEPENDENT_SAMPLES) / _TILT_SIGMA**2
        offset, slope_x, slope_y = solve_plane(sums, prior)
    return offset, slope_x, slope_y, inlier_ratio


def height_misfits(samples: Samples, plane: HeightCorrection) -> NDArray[np.float32]:
    """Return the gaps that remain after a correction, in standard deviations."""
    residuals = samples[:, GAP] - (plane.offset + plane.slope_x * samples[:, X] + plane.slope_y * samples[:, Y])
    return np.abs(residuals) / samples[:, SIGMA]


def upper_median(values: NDArray[Any]) -> float:
    """Return the upper median, which takes a fraction of the time of `np.median`."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


@kernel
def color_misfit(samples: Samples, least: int) -> float:
    """Return one less the normalised cross-correlation of the frame's colours and the map's.

    A camera's gain and offset do not change it. It is NaN if fewer than `least` samples have colour, or if the map's
    colour there is featureless.
    """
    sums = np.zeros((3, 5))
    count = 0
    for index in range(len(samples)):
        if not np.isnan(samples[index, COLOR]):
            count += 1
            for band in range(3):
                a = samples[index, COLOR + band]
                b = samples[index, MAP_COLOR + band]
                for term, value in enumerate((a, b, a * a, b * b, a * b)):
                    sums[band, term] += value
    if count < least:
        return np.nan
    frame_variance = map_variance = covariance = 0.0
    for band in range(3):
        a, b, aa, bb, ab = sums[band] / count
        frame_variance = frame_variance + aa - a * a
        map_variance = map_variance + bb - b * b
        covariance = covariance + ab - a * b
    if map_variance < 3 * 2.0**2:
        return np.nan
    return 1 - covariance / np.sqrt(max(frame_variance, 1.0) * map_variance)


@kernel
def hue_gap(samples: Samples, least: int) -> float:
    """Return the mean difference of colour at equal brightness, so that light and shade do not count.

    Where colour changes slowly over the ground, a misplaced image still correlates with the map, but its hue is off.
    The result is NaN if fewer than `least` samples have colour.
    """
    count = 0
    total = 0.0
    for index in range(len(samples)):
        if not np.isnan(samples[index, COLOR]):
            count += 1
            frame_brightness = map_brightness = 1.0
            for band in range(3):
                frame_brightness += samples[index, COLOR + band]
                map_brightness += samples[index, MAP_COLOR + band]
            for band in range(3):  # Both colours are scaled to the brightness of the darker one.
                a = samples[index, COLOR + band]
                b = samples[index, MAP_COLOR + band]
                total += abs(a * map_brightness - b * frame_brightness) / max(frame_brightness, map_brightness)
    return total / (3 * count) if count >= least else np.nan
