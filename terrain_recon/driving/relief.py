"""Kernels that measure the shape of the ground. Medians keep an obstacle from spreading onto the ground beside it.

They work on whole rows, which the compiler vectorises, and leave a border as wide as their reach undone.
"""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

Grid = NDArray[np.float32]

_RAYS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
_FEWEST_SAMPLES = 3
_EDGE_SHARE = 0.3  # A cell is on a step's edge if the ground falls at once by this share of the step's mean slope.
_TOP_SHARE = 0.75  # An obstacle's top stands above the base of its edge by this share of a blocking step.
# There are enough directions that one runs along any raised track that is wide enough to drive on.
_SINES, _COSINES = (wave(np.radians(np.arange(0, 360, 15))) for wave in (np.sin, np.cos))


@kernel
def median_along(values: Grid, dy: int, dx: int, half: int) -> Grid:
    """Return the median of the known values among the 2 * half + 1 that lie dy rows and dx columns apart."""
    rows = values.shape[0]
    width = values.shape[1] - 2 * half * dx
    medians = np.full(values.shape, np.nan, np.float32)
    window = np.empty((2 * half + 1, width), np.float32)
    unknown = np.empty(width, np.int32)
    most_unknown = 2 * half + 1 - min(_FEWEST_SAMPLES, half + 1)
    for row in range(half * dy, rows - half * dy):
        unknown[:] = 0
        for index in range(len(window)):
            source = values[row + (index - half) * dy, index * dx :]
            target = window[index]
            for column in range(width):
                # Unknown values go to either end in turn, which leaves the middle where it is.
                is_unknown = math.isnan(source[column])
                filler = np.float32(np.inf) if unknown[column] & 1 else np.float32(-np.inf)
                target[column] = filler if is_unknown else source[column]
                unknown[column] += is_unknown
        for place in range(half + 1):
            for index in range(place + 1, len(window)):
                _order(window[place], window[index])
        middle = window[half]
        target = medians[row, half * dx :]
        for column in range(width):
            target[column] = middle[column] if unknown[column] <= most_unknown else np.float32(np.nan)
    return medians


@inlined
def _order(low: Grid, high: Grid) -> None:
    """Swap values between two rows so that `low` holds the lesser of each pair. It is one step of a sorting network."""
    for column in range(len(low)):
        a = low[column]
        b = high[column]
        low[column] = a if a < b else b
        high[column] = b if a < b else a


@kernel
def step_heights(height: Grid, rise_x: Grid, rise_y: Grid, reach: int, gap: int, steepest: float) -> Grid:
    """Return how far each cell stands above the cells within `reach`, beyond what the ground's slope explains.

    Rises and `steepest` are in metres for each cell. Across up to `gap` unknown cells, only the drop that no
    drivable slope could make counts. A step belongs to the cells at its upper edge.
    """
    steps = np.zeros(height.shape, np.float32)
    width = height.shape[1] - 2 * gap
    first_drops = np.empty(width, np.float32)  # To the nearest known cell on the ray.
    for row in range(gap, height.shape[0] - gap):
        here = height[row, gap:]
        best = steps[row, gap:]
        east = rise_x[row, gap:]
        north = rise_y[row, gap:]
        for dy, dx in _RAYS:
            stride = 1.414 if dy and dx else 1.0
            near = max(int(reach / stride), 1)
            edge_share = np.float32(_EDGE_SHARE / near)
            first_drops[:] = np.nan
            for distance in range(1, near + 1):
                there = height[row + distance * dy, gap + distance * dx :]
                run_x = np.float32(distance * dx)
                run_y = np.float32(distance * dy)
                for column in range(width):
                    drop = here[column] - there[column]
                    first = first_drops[column]
                    first = drop if math.isnan(first) else first
                    first_drops[column] = first
                    step = _with_trend(drop, east[column] * run_x + north[column] * run_y)
                    own = step if first >= edge_share * step else np.float32(0)
                    best[column] = own if own > best[column] else best[column]
            for column in range(width):
                if math.isnan(first_drops[column]) and not math.isnan(here[column]):
                    for distance in range(near + 1, gap + 1):
                        drop = here[column] - height[row + distance * dy, gap + column + distance * dx]
                        if not math.isnan(drop):
                            trend = (east[column] * dx + north[column] * dy) * distance
                            step = _with_trend(drop, min(trend, (near - distance) * stride * steepest))
                            best[column] = max(best[column], step)
                            break
    return steps


@inlined
def _with_trend(drop: float, trend: float) -> float:
    """Return a drop corrected for the ground's slope, which may add to a drop but never make one up."""
    return drop + (trend if trend < drop else drop)


@kernel
def raise_tops(height: Grid, rise_x: Grid, rise_y: Grid, steps: Grid, blocking: float, reach: int) -> Grid:
    """Give the top of a rock or a car the step height of its edges, although it is level itself.

    A top is a cell from which every straight line of `reach` cells meets a blocking step or unknown ground.
    """
    raised = steps.copy()
    for row in range(reach, height.shape[0] - reach):
        open_eastward = 0  # The cells without a step to the east. This count settles most cells at once.
        for column in range(height.shape[1] - 1, reach - 1, -1):
            is_open = not math.isnan(height[row, column]) and steps[row, column] < blocking
            open_eastward = open_eastward + 1 if is_open else 0
            if 0 < open_eastward <= reach and column < height.shape[1] - reach:
                top = _height_of_top(height, rise_x, rise_y, steps, blocking, reach, row, column)
                raised[row, column] = max(top, steps[row, column])
    return raised


@inlined
def _height_of_top(
    height: Grid, rise_x: Grid, rise_y: Grid, steps: Grid, blocking: float, reach: int, row: int, column: int
) -> float:
    """Return the mean height of a cell above the bases of the edges around it, or zero if it is on no top."""
    edges = 0
    total = 0.0
    for angle in range(len(_SINES)):
        way_off = True
        for distance in range(1, reach + 1):
            dy = round(distance * _SINES[angle])
            dx = round(distance * _COSINES[angle])
            there = height[row + dy, column + dx]
            step = steps[row + dy, column + dx]
            if math.isnan(there):
                way_off = False
                break
            if step >= blocking:
                level = height[row, column] + rise_x[row, column] * dx + rise_y[row, column] * dy
                if level - (there - step) >= _TOP_SHARE * blocking:
                    way_off = False
                    edges += 1
                    total = total + level - (there - step)
                break
        if way_off:
            return 0.0
    return max(total / edges, blocking * 1.001) if 3 * edges >= len(_SINES) else 0.0
