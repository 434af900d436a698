"""Compares a frame with the map: the plane between them, and how much that leaves unexplained."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import kernel

# Columns of a sample: where it is, the map's height less the frame's, their noise, and both colours.
X, Y, GAP, SIGMA, COLOR, MAP_COLOR, COLUMNS = 0, 1, 2, 3, 4, 7, 10
Samples = NDArray[np.float32]

_TILT_SIGMA = 0.005  # rad; what roll and pitch errors are expected to be
_INDEPENDENT_SAMPLES = 50  # neighbouring cells share their errors, so all samples count as this many
_OUTLIER_SIGMAS = 3.0
_LEAST_SAMPLES = 40
_LEAST_AGREEMENT = 0.3  # of the samples, on the fitted plane


class Plane(NamedTuple):
    """A height to add to a frame: `offset` at the sensor, rising by the slopes along x and y."""

    offset: float = 0.0
    slope_x: float = 0.0
    slope_y: float = 0.0


def alignment_of(samples: Samples) -> Plane:
    """What is left of a frame's error in altitude and tilt, which is no fault of its content."""
    if len(samples) < _LEAST_SAMPLES:
        return Plane()
    *plane, agreement = fit_plane(samples)
    return Plane(*plane) if agreement >= _LEAST_AGREEMENT else Plane()


def median_gap(samples: Samples) -> float:
    return middle(np.abs(samples[:, GAP])) if len(samples) >= _LEAST_SAMPLES else np.nan


@kernel
def fit_plane(samples: Samples) -> tuple[float, float, float, float]:
    """The robust plane through the gaps, starting level at zero, and the share of samples on it."""
    offset = slope_x = slope_y = share = 0.0
    for tilt_allowed in (0.02, 0.006, 0.0, 0.0):  # rad; wide at first, so a tilted frame's far cells count
        w = wx = wy = wxx = wxy = wyy = wg = wxg = wyg = 0.0
        inliers = 0
        for index in range(len(samples)):
            x, y, gap, sigma = samples[index, X], samples[index, Y], samples[index, GAP], samples[index, SIGMA]
            residual = gap - offset - slope_x * x - slope_y * y
            excess = residual**2 / ((_OUTLIER_SIGMAS * sigma) ** 2 + tilt_allowed**2 * (x * x + y * y))
            if excess < 1:
                inliers += 1
                weight = ((1 - excess) / sigma) ** 2
                w, wx, wy, wg = w + weight, wx + weight * x, wy + weight * y, wg + weight * gap
                wxx, wxy, wyy = wxx + weight * x * x, wxy + weight * x * y, wyy + weight * y * y
                wxg, wyg = wxg + weight * x * gap, wyg + weight * y * gap
        share = inliers / len(samples)
        if not inliers:
            break
        prior = max(1.0, inliers / _INDEPENDENT_SAMPLES) / _TILT_SIGMA**2
        xx, xy, yy = wxx - wx * wx / w + prior, wxy - wx * wy / w, wyy - wy * wy / w + prior
        xg, yg = wxg - wx * wg / w, wyg - wy * wg / w
        slope_x, slope_y = (yy * xg - xy * yg) / (xx * yy - xy * xy), (xx * yg - xy * xg) / (xx * yy - xy * xy)
        offset = (wg - slope_x * wx - slope_y * wy) / w
    return offset, slope_x, slope_y, share


def height_misfits(samples: Samples, plane: Plane) -> NDArray[np.float32]:
    """The gaps that `plane` leaves, in sigmas."""
    left = samples[:, GAP] - (plane.offset + plane.slope_x * samples[:, X] + plane.slope_y * samples[:, Y])
    return np.abs(left) / samples[:, SIGMA]


def middle(values: NDArray[Any]) -> float:
    """The upper median, in a fraction of np.median's time."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


@kernel
def color_misfit(samples: Samples, least: int) -> float:
    """One less the correlation of the frame's colours with the map's, which gain and offset do not change.

    NaN where fewer than `least` samples have colour, or the map's colour there is featureless.
    """
    sums = np.zeros((3, 5))
    count = 0
    for index in range(len(samples)):
        if not np.isnan(samples[index, COLOR]):
            count += 1
            for channel in range(3):
                a, b = samples[index, COLOR + channel], samples[index, MAP_COLOR + channel]
                for term, value in enumerate((a, b, a * a, b * b, a * b)):
                    sums[channel, term] += value
    if count < least:
        return np.nan
    frame_spread = map_spread = shared = 0.0
    for channel in range(3):
        a, b, aa, bb, ab = sums[channel] / count
        frame_spread, map_spread, shared = frame_spread + aa - a * a, map_spread + bb - b * b, shared + ab - a * b
    if map_spread < 3 * 2.0**2:
        return np.nan
    return 1 - shared / np.sqrt(max(frame_spread, 1.0) * map_spread)


@kernel
def hue_gap(samples: Samples, least: int) -> float:
    """The mean colour difference at equal brightness, so light and shade do not count.

    Where colour changes slowly over the ground, a misplaced image still correlates with the map, but its hue is off.
    NaN where fewer than `least` samples have colour.
    """
    count, total = 0, 0.0
    for index in range(len(samples)):
        if not np.isnan(samples[index, COLOR]):
            count += 1
            seen = known = 1.0
            for channel in range(3):
                seen, known = seen + samples[index, COLOR + channel], known + samples[index, MAP_COLOR + channel]
            for channel in range(3):
                a, b = samples[index, COLOR + channel], samples[index, MAP_COLOR + channel]
                total += abs(a * known - b * seen) / max(seen, known)  # at the darker one's brightness
    return total / (3 * count) if count >= least else np.nan
