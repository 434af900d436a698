"""Labels the returns of one scan as ground, non-ground or reflections.

Each column of the scan's range image is walked outwards from the vehicle, lowest beam first, as in the ray-based
methods of Himmelsbach and others (2010) and of Bogoslavskyi and Stachniss (2016). The walk keeps the height and the
slope of the ground so far, and a return is ground if

- it lies no more than a kerb's height above the ground that they predict, with more allowed after a long gap; or
- it ends a long and even run of returns, which is a hillside however steep it is; or
- it is level with the next return outwards, which is ground.

A return on a vertical face must lie much closer to the prediction. A return that a lower ray has passed beneath is
an overhang. The labels are only votes: the map keeps both kinds of return, and `map.compose.elevation` chooses the
ground from the votes of all scans.

Throughout, a *run* is a horizontal distance from the sensor, and a slope is rise over run.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.labels import GROUND, NON_GROUND, REFLECTION, UNUSED
from terrain_recon.sensors.points.range_image import Floats, Returns

f32 = np.float32

_MAX_STEP = 0.2  # m that the ground may rise at once, as at a kerb.
_RISE_PER_GAP = 0.1  # m more for each metre that was not seen.
_RISE_PER_HIDDEN_GAP = 0.02  # The same behind an obstacle, where the next return is most often another obstacle.
_MAX_RISE = 0.8  # m above the prediction, however long the gap.
_SURFACE_TOLERANCE = 0.05  # m within which a return continues a surface,
_SURFACE_TOLERANCE_GROWTH = 0.06  # and this much more for each metre between the two.
_SLOPE_BASELINE = 0.5  # m over which the slope is measured, so that a bush is not climbed in small steps.
_SLOPE_SMOOTHING = 1.5  # m. The slope follows changes over about this distance.
_MAX_SLOPE = 2.1  # This is 65 degrees. Anything steeper is a vertical face.
_MIN_HILLSIDE = 2.0  # m. An even run of returns that is this long is ground.
_MAX_SPACING = 2.5  # m between two returns of one surface.
_MAX_SPACING_RATIO = 2.5  # Returns that graze a hedge lie in a line too, but they are not evenly spaced.
_OVERHANG_MARGIN = 0.3  # m by which a lower ray must reach beyond a return to have passed beneath it.
_REFLECTION_DEPTH = 0.06  # m beneath the ground, from which an occluded return is a reflection,
_REFLECTION_DEPTH_GROWTH = 0.002  # and this much more for each metre from the last ground.
_OCCLUDER_COLUMNS = 2  # An occluder must also show this many columns to one side, so that a post is none.

# What the walk records for each pixel: the run, height and slope of the last ground, the height beneath which a return
# may be a reflection, and the nearest occluder's run.
_RUN, _HEIGHT, _SLOPE, _MIRROR, _OCCLUDER = range(5)


@kernel
def ground_height_below(xyz: Floats, returns: Returns, slope_x: float, slope_y: float) -> float:
    """Estimate the height of the ground beneath the viewpoint, relative to it, from the lowest ray of each column.

    The ground is taken for a plane with the given slopes. A ray that seems to have gone beneath what higher rays hit
    is passed over, since it may have been mirrored by a wet or polished floor.
    """
    rows, columns = returns.nearest.shape
    heights = np.empty(columns, np.float32)
    count = 0
    for column in range(columns):
        lowest = -1
        occluder_run = f32(np.inf)
        for row in range(rows - 1, -1, -1):
            point = returns.nearest[row, column]
            if point >= 0:
                run = np.sqrt(xyz[0, point] * xyz[0, point] + xyz[1, point] * xyz[1, point])
                lowest = point if run < occluder_run + f32(_OVERHANG_MARGIN) else lowest
                occluder_run = min(occluder_run, run) if xyz[2, point] < 0 else occluder_run
        if lowest >= 0:
            heights[count] = xyz[2, lowest] - slope_x * xyz[0, lowest] - slope_y * xyz[1, lowest]
            count += 1
    # Walls and the vehicle's own body only ever lie higher, so a low quantile is taken in place of the median.
    return float(np.sort(heights[:count])[count // 3]) if count else 0.0


@kernel
def segment_ground(
    xyz: Floats, returns: Returns, below: float, slope_x: float, slope_y: float
) -> tuple[NDArray[np.uint8], Floats]:
    """Return each point's label, and its height above the last ground that the walk had found in its column.

    The walk starts beneath the viewpoint, at the height `below` and with the given slopes. It visits only the
    nearest return of each pixel. The pixel's other returns are ground if that one is and they are level with it.
    """
    rows, columns = returns.nearest.shape
    xs = xyz[0]
    ys = xyz[1]
    zs = xyz[2]
    runs = np.sqrt(xs * xs + ys * ys)

    # A pixel's occluder is the nearest return in or above it that is lower than the sensor, such as the side of a
    # car or the road beyond a puddle. A true ray cannot reach a point beneath the ground behind that.
    occluders = np.full((rows + 1, columns), np.inf, np.float32)
    for row in range(rows - 1, -1, -1):
        for column in range(columns):
            point = returns.nearest[row, column]
            own = runs[point] if point >= 0 and zs[point] < 0 else f32(np.inf)
            occluders[row, column] = smaller(own, occluders[row + 1, column])

    walked = np.empty((rows * columns, 5), np.float32)
    is_ground = np.zeros(rows * columns, np.bool_)
    line = np.empty((3, rows), np.float32)  # The run, the height and the occluder of each return in one column.
    line_rows = np.empty(rows, np.int64)
    line_is_ground = np.empty(rows, np.bool_)
    line_walked = np.empty((rows, 4), np.float32)
    for column in range(columns):
        left = column - _OCCLUDER_COLUMNS
        right = (column + _OCCLUDER_COLUMNS) % columns
        count = 0
        slope = f32(0)
        for row in range(rows):
            point = returns.nearest[row, column]
            if point >= 0:
                line[0, count] = runs[point]
                line[1, count] = zs[point]
                line[2, count] = _median(occluders[row, left], occluders[row, column], occluders[row, right])
                line_rows[count] = row
                slope = f32((slope_x * xs[point] + slope_y * ys[point]) / (runs[point] + 1e-6))
                count += 1
        _walk_column(line[0, :count], line[1, :count], line[2, :count], f32(below), slope, line_is_ground, line_walked)
        for index in range(count):
            pixel = line_rows[index] * columns + column
            is_ground[pixel] = line_is_ground[index]
            walked[pixel, _OCCLUDER] = line[2, index]
            for term in (_RUN, _HEIGHT, _SLOPE, _MIRROR):
                walked[pixel, term] = line_walked[index, term]

    labels = np.full(len(xs), UNUSED, np.uint8)
    above_ground = np.zeros(len(xs), np.float32)
    nearest = returns.nearest.ravel()
    for point in range(len(xs)):
        pixel = returns.pixels[point]
        if pixel < 0:
            continue
        visited = np.uint32(nearest[pixel])
        z = zs[point]
        ground_z = walked[pixel, _HEIGHT]
        slope = walked[pixel, _SLOPE]
        above_ground[point] = z - ground_z
        apart = min(abs(xs[point] - xs[visited]) + abs(ys[point] - ys[visited]), f32(3))
        tolerance = f32(_SURFACE_TOLERANCE) + (f32(_SURFACE_TOLERANCE_GROWTH) + abs(slope)) * apart
        if _is_reflection(runs[point], z, walked[pixel, _RUN], walked[pixel, _MIRROR], slope, walked[pixel, _OCCLUDER]):
            labels[point] = REFLECTION
        elif is_ground[pixel] and z - zs[visited] < tolerance:
            labels[point] = GROUND
            above_ground[point] = 0
        else:
            labels[point] = NON_GROUND
    return labels, above_ground


@inlined
def _median(a: Any, b: Any, c: Any) -> Any:
    return larger(smaller(a, b), smaller(larger(a, b), c))


@inlined
def _is_reflection(run: Any, z: Any, ground_run: Any, ground_z: Any, slope: Any, occluder_run: Any) -> bool:
    """Return whether a return lies beneath the ground, behind something that a true ray would have hit."""
    gap = max(run - ground_run, f32(0))
    lowest = ground_z + min(slope, f32(0)) * gap - f32(_REFLECTION_DEPTH) - f32(_REFLECTION_DEPTH_GROWTH) * gap
    return z < lowest and occluder_run < run - f32(2 * _OVERHANG_MARGIN)


@inlined
def _is_vertical(run: Any, rise: Any) -> bool:
    return rise > f32(_MAX_SLOPE) * run + f32(_SURFACE_TOLERANCE / 2)


@inlined
def _is_under_face(runs: Floats, zs: Floats, index: int) -> bool:
    """Return whether a vertical face rises from a return.

    Near the sensor, the beams lie so close together that noise hides the direction from one return to the next. So
    those that are within the noise of this one are passed over.
    """
    for above in range(index + 1, len(runs)):
        run = abs(runs[above] - runs[index])
        rise = zs[above] - zs[index]
        if _is_vertical(run, rise):
            return True
        if run + abs(rise) > f32(2 * _SURFACE_TOLERANCE):
            break
    return False


@lean_kernel
def _walk_column(
    runs: Floats, zs: Floats, occluders: Floats, start_z: Any, slope: Any, is_ground: Any, walked: Floats
) -> None:
    """Fill `is_ground` for one column's returns, which come lowest beam first.

    `walked` gets the terms from _RUN to _MIRROR at each return.
    """
    anchor_run = f32(0)  # The ground is predicted from the anchor, which advances by whole slope baselines.
    anchor_z = start_z
    last_run = f32(0)  # The last return that was ground.
    last_z = start_z
    rim_z = f32(-np.inf)  # The ground before a sheer drop, which may really be a mirror.
    farthest = f32(0)  # The longest run so far.
    even_from = 0  # The first return of the present even run.
    even_slope = f32(0)
    for index in range(len(runs)):
        run = runs[index]
        z = zs[index]
        is_ground[index] = False
        for back in range(max(index - 2, 0), index):  # A ray that glances off an obstacle's top is occluded by it too.
            if zs[back] > max(last_z, rim_z) + f32(2 * _MAX_STEP):
                occluders[index] = min(occluders[index], runs[back])
        if _is_reflection(run, z, last_run, max(last_z, rim_z), slope, occluders[index]):
            even_from = index + 1
        else:
            # Test the return against the predicted ground.
            gap = max(run - anchor_run, f32(0))
            is_no_overhang = run > farthest - f32(_OVERHANG_MARGIN)
            farthest = max(farthest, run)
            is_on_face = index > 0 and _is_vertical(run - runs[index - 1], z - zs[index - 1])
            excess = z - anchor_z - max(slope, f32(0)) * min(gap, f32(_MAX_SPACING * 2))
            allowed = min(f32(_MAX_STEP) + f32(_RISE_PER_GAP) * gap, f32(_MAX_RISE))
            if index and not is_ground[index - 1] and zs[index - 1] > last_z + f32(_MAX_STEP):
                allowed = min(allowed, f32(_MAX_STEP) + f32(_RISE_PER_HIDDEN_GAP) * gap, f32(_MAX_RISE / 2))
            if is_on_face or _is_under_face(runs, zs, index):
                excess = z - last_z - slope * (run - last_run)
                allowed = f32(_SURFACE_TOLERANCE)
            is_ground[index] = is_no_overhang and excess < allowed

            # Follow the even run that it belongs to, and take all of that for ground once it is long enough.
            spacing = run - runs[index - 1] if index else f32(np.inf)
            last_spacing = runs[index - 1] - runs[index - 2] if index > 1 else spacing
            widest = f32(_MAX_SPACING_RATIO) * min(spacing, last_spacing) + f32(2 * _SURFACE_TOLERANCE)
            bend = abs(z - zs[max(index - 1, 0)] - even_slope * spacing)
            most_bend = f32(_SURFACE_TOLERANCE) * (1 + abs(even_slope)) + f32(2 * _SURFACE_TOLERANCE_GROWTH) * spacing
            if is_on_face or not is_no_overhang or spacing > _MAX_SPACING:
                even_from = index
            elif index > even_from + 1 and (bend > most_bend or max(spacing, last_spacing) > widest):
                even_from = index - 1
            if index > even_from:
                even_run = run - runs[even_from]
                even_slope = (z - zs[even_from]) / max(even_run, f32(_SURFACE_TOLERANCE))
                # The length leaves out the first step, which may be the leap from the ground to an obstacle.
                squared_length = (run - runs[even_from + 1]) ** 2 + (z - zs[even_from + 1]) ** 2
                is_long = index - even_from >= 4 and squared_length > _MIN_HILLSIDE**2
                # A car's roof is even too, but it is level and short.
                if not is_ground[index] and is_long and (even_slope > _RISE_PER_GAP or even_run > 2.5 * _MIN_HILLSIDE):
                    is_ground[even_from : index + 1] = True
                    anchor_run = run
                    anchor_z = z
                    slope = even_slope
                    gap = f32(0)

            # Update the prediction.
            if is_ground[index]:
                rim_z = last_z if z < last_z + min(slope, f32(0)) * (run - last_run) - f32(_MAX_RISE) else rim_z
                last_run = run
                last_z = z
                if gap > _SLOPE_BASELINE:
                    change = min(max((z - anchor_z) / gap - slope, f32(-2 * _RISE_PER_GAP)), f32(2 * _RISE_PER_GAP))
                    slope = slope + change * gap / (gap + f32(_SLOPE_SMOOTHING))
                    anchor_run = run
                    anchor_z = z
        walked[index, _RUN] = last_run
        walked[index, _HEIGHT] = last_z
        walked[index, _SLOPE] = slope
        walked[index, _MIRROR] = max(last_z, rim_z)

    # Walk back towards the vehicle. The near edge of a terrace is level with its far part, which passed the test.
    for index in range(len(runs) - 2, -1, -1):
        spacing = runs[index + 1] - runs[index]
        if is_ground[index + 1] and not is_ground[index] and 0 < spacing < _MAX_SPACING:
            tolerance = f32(_SURFACE_TOLERANCE / 2) + f32(_SURFACE_TOLERANCE_GROWTH) * spacing
            is_ground[index] = abs(zs[index + 1] - zs[index]) < tolerance
