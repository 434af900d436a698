"""Tells which returns of one scan are ground, by walking outward from the vehicle in each column of its image.

Seen from above, the ground's range grows with each higher ray, and its slope changes little. A wall's range does
not grow, and an overhang's shrinks. These are only votes: the map keeps every return, and nearer votes win.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.labels import GROUND, OTHER, REFLECTION, UNUSED
from terrain_recon.sensors.points.range_image import Floats, Returns

f32 = np.float32

_KERB = 0.2  # m that the ground may rise at once
_BEND = 0.1  # m more for each metre that was not seen
_HIDDEN_BEND = 0.02  # the same behind a thing, where the next return is most often another thing
_MOST_RISE = 0.8  # m above what was expected, however long the gap
_LEVEL = 0.05  # m; within this a return continues a surface, with `_LEVEL_BEND` more a metre
_LEVEL_BEND = 0.06
_BASELINE = 0.5  # m over which a slope is taken, so that a bush is not climbed in small steps
_SLOPE_MEMORY = 1.5  # m
_STEEPEST = 2.1  # rise over run; 65 degrees
_HILLSIDE = 2.0  # m; an even run this long is ground at any slope
_LONGEST_LINK = 2.5  # m between two returns of one surface
_UNEVEN = 2.5  # times; returns that graze a hedge lie in a line too, but not in even steps
_BENEATH = 0.3  # m by which a lower ray must outreach a return to have passed beneath it
_SUNKEN, _SUNKEN_GROWTH = 0.06, 0.002  # m under the ground, and more a metre, from which a hidden return is false
_SCREEN_COLUMNS = 2

# What the walk leaves for each pixel: the last ground's range, height and slope, and the nearest screen.
_RANGE, _HEIGHT, _SLOPE, _SCREEN = 0, 1, 2, 3


@kernel
def ground_below(xyz: Floats, returns: Returns, slope_x: float, slope_y: float) -> float:
    """The height, from the viewpoint, of a plane with these slopes through the lowest ray of each column."""
    rows, columns = returns.nearest.shape
    heights = np.empty(columns, np.float32)
    count = 0
    for column in range(columns):
        for row in range(rows):
            point = returns.nearest[row, column]
            if point >= 0:
                heights[count] = xyz[2, point] - slope_x * xyz[0, point] - slope_y * xyz[1, point]
                count += 1
                break
    # Walls and the vehicle's own body are higher, so the lower third is asked.
    return float(np.sort(heights[:count])[count // 3]) if count else 0.0


@inlined
def _is_reflection(run: Any, z: Any, ground_run: Any, ground_z: Any, slope: Any, screen: Any) -> bool:
    """Under the ground, and behind something that a true ray to it would have had to pass through."""
    gap = max(run - ground_run, f32(0))
    sunken = z < ground_z + min(slope, f32(0)) * gap - f32(_SUNKEN) - f32(_SUNKEN_GROWTH) * gap
    return sunken and screen < run - f32(2 * _BENEATH)


@inlined
def _is_upright(run: Any, rise: Any) -> bool:
    return rise > f32(_STEEPEST) * run + f32(_LEVEL / 2)


@lean_kernel
def _walk(runs: Floats, zs: Floats, screens: Floats, z: Any, slope: Any, ground: Any, trail: Floats) -> None:
    """One column's returns, lowest first. Fills `ground`, and `trail` with the ground's range, height and slope."""
    run = reached = last_run = f32(0)
    last_z, even_from, even_slope = z, 0, f32(0)
    for index in range(len(runs)):
        here, height = runs[index], zs[index]
        ground[index] = False
        for back in range(max(index - 2, 0), index):  # a ray that glances off the top of a thing is screened too
            screens[index] = min(screens[index], runs[back]) if zs[back] > last_z + f32(2 * _KERB) else screens[index]
        if _is_reflection(here, height, last_run, last_z, slope, screens[index]):
            even_from = index + 1
        else:
            gap, is_open = max(here - run, f32(0)), here > reached - f32(_BENEATH)
            reached = max(reached, here)
            is_face = index > 0 and _is_upright(here - runs[index - 1], height - zs[index - 1])
            is_foot = index + 1 < len(runs) and _is_upright(abs(runs[index + 1] - here), zs[index + 1] - height)
            excess = height - z - max(slope, f32(0)) * min(gap, f32(_LONGEST_LINK * 2))
            allowed = min(f32(_KERB) + f32(_BEND) * gap, f32(_MOST_RISE))
            if index and not ground[index - 1] and zs[index - 1] > last_z + f32(_KERB):
                allowed = min(allowed, f32(_KERB) + f32(_HIDDEN_BEND) * gap, f32(_MOST_RISE / 2))
            if is_face or is_foot:
                excess, allowed = height - last_z - slope * (here - last_run), f32(_LEVEL)
            ground[index] = is_open and excess < allowed

            link = here - runs[index - 1] if index else f32(np.inf)
            bend = abs(height - zs[max(index - 1, 0)] - even_slope * link)
            last_link = runs[index - 1] - runs[index - 2] if index > 1 else link
            is_uneven = max(link, last_link) > f32(_UNEVEN) * min(link, last_link) + f32(2 * _LEVEL)
            is_bent = bend > f32(_LEVEL) * (1 + abs(even_slope)) + f32(2 * _LEVEL_BEND) * link
            if is_face or not is_open or link > _LONGEST_LINK:
                even_from = index
            elif index > even_from + 1 and (is_bent or is_uneven):
                even_from = index - 1
            if index > even_from:
                along, up = here - runs[even_from], height - zs[even_from]
                even_slope = up / max(along, f32(_LEVEL))
                # Without its first link, which may be the leap from the ground to a thing.
                onward = (here - runs[even_from + 1]) ** 2 + (height - zs[even_from + 1]) ** 2
                is_long = index - even_from >= 4 and onward > _HILLSIDE**2
                # A car's roof is even too, but level and short.
                if not ground[index] and is_long and (even_slope > _BEND or along > 2.5 * _HILLSIDE):
                    ground[even_from : index + 1] = True
                    run, z, slope, gap = here, height, even_slope, f32(0)

            if ground[index]:
                last_run, last_z = here, height
                if gap > _BASELINE:
                    change = min(max((height - z) / gap - slope, f32(-2 * _BEND)), f32(2 * _BEND))
                    run, z, slope = here, height, slope + change * gap / (gap + f32(_SLOPE_MEMORY))
        trail[index, _RANGE], trail[index, _HEIGHT], trail[index, _SLOPE] = last_run, last_z, slope
    # Back towards the vehicle: the near edge of a terrace is level with its far part, which was believed.
    for index in range(len(runs) - 2, -1, -1):
        link = runs[index + 1] - runs[index]
        if ground[index + 1] and not ground[index] and 0 < link < _LONGEST_LINK:
            ground[index] = abs(zs[index + 1] - zs[index]) < f32(_LEVEL / 2) + f32(_LEVEL_BEND) * link


@kernel
def label_ground(
    xyz: Floats, returns: Returns, below: float, slope_x: float, slope_y: float
) -> tuple[NDArray[np.uint8], Floats]:
    """Each point's label, and its height over the ground that the walk had reached. `below` is where it starts."""
    rows, columns = returns.nearest.shape
    xs, ys, zs = xyz[0], xyz[1], xyz[2]
    distances = np.sqrt(xs * xs + ys * ys)
    # The nearest return in or over each pixel that is lower than the sensor: a car's side, or the road past a puddle.
    screens = np.full((rows + 1, columns), np.inf, np.float32)
    for row in range(rows - 1, -1, -1):
        for column in range(columns):
            point = returns.nearest[row, column]
            own = distances[point] if point >= 0 and zs[point] < 0 else f32(np.inf)
            screens[row, column] = smaller(own, screens[row + 1, column])

    walked, is_ground = np.empty((rows * columns, 4), np.float32), np.zeros(rows * columns, np.bool_)
    line, line_rows = np.empty((3, rows), np.float32), np.empty(rows, np.int64)
    line_ground, trail = np.empty(rows, np.bool_), np.empty((rows, 3), np.float32)
    for column in range(columns):
        left, right = column - _SCREEN_COLUMNS, (column + _SCREEN_COLUMNS) % columns
        count, slope = 0, f32(0)
        for row in range(rows):
            point = returns.nearest[row, column]
            if point >= 0:
                line[0, count], line[1, count], line_rows[count] = distances[point], zs[point], row
                a, b, c = screens[row, left], screens[row, column], screens[row, right]
                line[2, count] = larger(smaller(a, b), smaller(larger(a, b), c))  # the median: a post screens nothing
                slope = f32((slope_x * xs[point] + slope_y * ys[point]) / (distances[point] + 1e-6))
                count += 1
        _walk(line[0, :count], line[1, :count], line[2, :count], f32(below), slope, line_ground, trail)
        for index in range(count):
            pixel = line_rows[index] * columns + column
            is_ground[pixel], walked[pixel, _SCREEN] = line_ground[index], line[2, index]
            for term in (_RANGE, _HEIGHT, _SLOPE):
                walked[pixel, term] = trail[index, term]

    labels, above = np.full(len(xs), UNUSED, np.uint8), np.zeros(len(xs), np.float32)
    nearest = returns.nearest.ravel()
    for point in range(len(xs)):
        pixel = returns.pixels[point]
        if pixel < 0:
            continue
        first, z = np.uint32(nearest[pixel]), zs[point]
        run, height, slope = walked[pixel, _RANGE], walked[pixel, _HEIGHT], walked[pixel, _SLOPE]
        above[point] = z - height
        apart = abs(xs[point] - xs[first]) + abs(ys[point] - ys[first])
        if _is_reflection(distances[point], z, run, height, slope, walked[pixel, _SCREEN]):
            labels[point] = REFLECTION
        elif is_ground[pixel] and z - zs[first] < f32(_LEVEL) + (f32(_LEVEL_BEND) + abs(slope)) * min(apart, f32(3)):
            labels[point], above[point] = GROUND, 0
        else:
            labels[point] = OTHER
    return labels, above
