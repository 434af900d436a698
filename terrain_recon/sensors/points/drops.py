"""Finds the places where one scan's rays should have met the ground and did not. They may hide a drop.

Each column of the range image is walked outwards. The ground is expected to go on as it was last seen, and it fails
to in two ways. The next ray may end well beneath it, which is the test for negative obstacles of Matthies and Rankin
(2003). Or the next rays may return nothing, as from water or a shaft.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel
from terrain_recon.sensors.points.labels import GROUND, REFLECTION, UNUSED
from terrain_recon.sensors.points.range_image import Floats, Returns, image_position

f32 = np.float32

# A stretch of one column. Positions are relative to the viewpoint, and a run is a horizontal distance from it.
SHADOW = np.dtype(
    [
        ("east", "f4"),  # The unit vector along the column.
        ("north", "f4"),
        ("near", "f4"),  # The runs at which it begins and ends.
        ("far", "f4"),
        ("height", "f4"),  # No ground lies higher than height + slope * run.
        ("slope", "f4"),
    ]
)

_MAX_REACH = 15.0  # m. Nothing farther is judged,
_REACH_PER_HEIGHT = 10.0  # nor anything farther than this many times the sensor's height.
_SURE_RETURN_PER_HEIGHT = 7.0  # Farther rays meet the ground at under 8 degrees, where even dry asphalt may not return.
_DEEP = 0.2  # m. A return this far beneath the expected ground is no mere kerb.
_DIP = 0.06  # m. A shallower one shows a ditch if it lies this far beneath the ground both before and after it.
_FAR_BANK = 0.5  # m behind such a return, within which the ground after it is sought.
_SLOPE_BASELINE = 1.0  # m over which the slope of the ground is measured.
_MIN_LOST_RAYS = 3.0  # Fewer are taken for chance.
_MIN_TURN = 0.7  # A scan with returns in this share of its columns is from a spinning lidar.


@kernel
def find_shadows(xyz: Floats, returns: Returns, labels: NDArray[np.uint8], below: float, spin_axis: Floats) -> Any:
    """Return the stretches that may hide a drop, as SHADOW records.

    `below` is the height of the ground beneath the viewpoint, and `spin_axis` is the sensor's own z axis.
    """
    rows, columns = returns.nearest.shape
    reach = f32(min(-below * _REACH_PER_HEIGHT, _MAX_REACH))
    sure_reach = min(f32(-below * _SURE_RETURN_PER_HEIGHT), reach)
    rays_below, used_columns = _rays_below_each_row(returns)
    # Beyond a column's last return, only a spinning lidar is known to have cast rays: all up to its highest beam.
    highest_beam = _highest_sine(xyz, returns, spin_axis) if used_columns > _MIN_TURN * columns else f32(-1)
    shadows = np.empty(rows * columns // 2 + columns, SHADOW)
    count = 0
    starts = np.zeros(columns + 1, np.int64)  # Where each column's shadows begin.
    line = np.empty(rows, np.int64)  # The rows of one column that hold a return.
    for column in range(columns):
        starts[column] = count
        length = 0
        for row in range(rows):
            line[length] = row
            length += returns.nearest[row, column] >= 0
        anchor_run = f32(0)
        anchor_z = f32(below)
        slope = f32(0)
        for index in range(length):
            point = returns.nearest[line[index], column]
            run = _run(xyz, point)
            z = xyz[2, point]
            if labels[point] != GROUND or not 0 < run < reach or z >= 0 or count == len(shadows):
                continue
            if run > anchor_run + _SLOPE_BASELINE:
                slope = min((z - anchor_z) / (run - anchor_run), f32(0))
                anchor_run = run
                anchor_z = z
            shadow = shadows[count]
            shadow.east = xyz[0, point] / run
            shadow.north = xyz[1, point] / run
            shadow.near = run
            shadow.far = sure_reach
            expected = z + slope * (sure_reach - run)
            last_row = int(image_position(sure_reach, f32(0), expected, f32(columns >> 2))[0]) - returns.first_row

            if index + 1 == length:
                outward = shadow.east * spin_axis[0] + shadow.north * spin_axis[1]
                if sure_reach * outward + expected * spin_axis[2] > highest_beam * math.hypot(sure_reach, expected):
                    continue
            else:
                following = returns.nearest[line[index + 1], column]
                if labels[following] == REFLECTION:
                    continue
                last_row = min(last_row, line[index + 1])
                far = _run(xyz, following)
                far_z = xyz[2, following]
                shadow.far = min(far, sure_reach)
                depth = z + slope * (far - run) - far_z
                is_low = far > run and labels[following] != UNUSED and depth > _DIP
                if is_low and (
                    depth > _DEEP or _rises_again(xyz, returns.nearest[:, column], line[index + 1 : length])
                ):
                    shadow.far = min(far, reach)
                    shadow.height = 0
                    shadow.slope = far_z / far
                    count += 1
                    continue

            lost_rays = rays_below[min(max(last_row, 0), rows)] - rays_below[line[index] + 1]
            if lost_rays >= _MIN_LOST_RAYS and shadow.far > run:
                shadow.height = z - slope * run - _DEEP
                shadow.slope = slope
                count += 1
    starts[columns] = count
    return shadows[:count][_is_wide(shadows, starts)]


@kernel
def _is_wide(shadows: Any, starts: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether each shadow goes on in a column beside its own. One false return can mislead a column."""
    columns = len(starts) - 1
    is_wide = np.zeros(starts[-1], np.bool_)
    for column in range(columns):
        beside = (column + 1) % columns
        for own in range(starts[column], starts[column + 1]):
            for other in range(starts[beside], starts[beside + 1]):
                if shadows[own].near < shadows[other].far and shadows[other].near < shadows[own].far:
                    is_wide[own] = is_wide[other] = True
    return is_wide


@inlined
def _run(xyz: Floats, point: int) -> Any:
    return np.sqrt(xyz[0, point] * xyz[0, point] + xyz[1, point] * xyz[1, point])


@inlined
def _rises_again(xyz: Floats, column: NDArray[np.int32], rows: NDArray[np.int64]) -> bool:
    """Return whether the return in the first of these rows is followed by higher ones, as on a ditch's far bank."""
    low = column[rows[0]]
    for row in rows[1:]:
        if xyz[2, column[row]] > xyz[2, low] + _DIP:
            return True
        if _run(xyz, column[row]) > _run(xyz, low) + _FAR_BANK:
            break
    return False


@kernel
def _rays_below_each_row(returns: Returns) -> tuple[Floats, int]:
    """Return how many returns an average column has below each row, and how many columns have any.

    That says how many rays the sensor casts between two rows, whatever its pattern of beams is.
    """
    rows, columns = returns.nearest.shape
    below = np.zeros(rows + 1, np.float32)
    is_used = np.zeros(columns, np.bool_)
    for row in range(rows):
        count = 0
        for column in range(columns):
            count += returns.nearest[row, column] >= 0
            is_used[column] |= returns.nearest[row, column] >= 0
        below[row + 1] = below[row] + count
    used_columns = int(is_used.sum())
    below /= max(used_columns, 1)
    return below, used_columns


@kernel
def _highest_sine(xyz: Floats, returns: Returns, axis: Floats) -> Any:
    """Return the sine of the greatest elevation, about this axis, of any return."""
    highest = f32(-1)
    for point in returns.nearest.ravel():
        if point >= 0:
            upward = xyz[0, point] * axis[0] + xyz[1, point] * axis[1] + xyz[2, point] * axis[2]
            highest = max(highest, upward / returns.ranges[point])
    return highest
