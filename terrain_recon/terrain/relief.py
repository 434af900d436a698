"""Kernels that measure the ground's shape. Medians keep an obstacle from spreading onto the ground beside it."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel

Grid = NDArray[np.float32]

_RAYS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
_FEWEST_SAMPLES = 3
# Enough directions that one runs along any raised track that is wide enough to drive on.
_SINES, _COSINES = (wave(np.radians(np.arange(0, 360, 15))) for wave in (np.sin, np.cos))


@kernel
def median_along_rows(values: Grid, half: int, stride: int) -> Grid:
    """The median of the known values among 2 * half + 1, `stride` columns apart."""
    rows, columns = values.shape
    medians = np.full((rows, columns), np.nan, np.float32)
    window = np.empty(2 * half + 1, np.float32)
    for row in range(rows):
        for column in range(half * stride, columns - half * stride):
            count = 0
            for offset in range(-half, half + 1):
                window[count] = value = values[row, column + offset * stride]
                count += not math.isnan(value)
            if count < min(_FEWEST_SAMPLES, half + 1):
                continue
            # Sorting without branches is several times faster on noise.
            for end in range(1, count):
                value = window[end]
                for index in range(end):
                    window[index], value = min(window[index], value), max(window[index], value)
                window[end] = value
            medians[row, column] = 0.5 * (window[(count - 1) // 2] + window[count // 2])
    return medians


@inlined
def _inside(grid: Grid, row: int, column: int) -> bool:
    return 0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]


@kernel
def step_heights(height: Grid, rise_x: Grid, rise_y: Grid, reach: int, gap: int, steepest: float) -> Grid:
    """How far each cell stands above the cells within `reach`, beyond what the ground's slope explains.

    Rises and `steepest` are in metres a cell. Across up to `gap` unknown cells, only the drop that no
    drivable slope could make counts. A step belongs to the cells at its upper edge.
    """
    steps = np.zeros(height.shape, np.float32)
    for row in range(height.shape[0]):
        for column in range(height.shape[1]):
            here = height[row, column]
            if math.isnan(here):
                continue
            for dy, dx in _RAYS:
                stride = 1.414 if dy and dx else 1.0
                trend = rise_x[row, column] * dx + rise_y[row, column] * dy
                near = max(int(reach / stride), 1)
                first_drop = np.nan
                for distance in range(1, gap + 1):
                    y, x = row + distance * dy, column + distance * dx
                    if not _inside(height, y, x) or (distance > near and not math.isnan(first_drop)):
                        break
                    drop = here - height[y, x]
                    if math.isnan(drop):
                        continue
                    if math.isnan(first_drop):
                        first_drop = drop
                    # The slope may add to a drop, but never make one up.
                    slope_part = trend * distance
                    if distance > near:
                        slope_part = min(slope_part, (near - distance) * stride * steepest)
                    drop = min(2 * drop, drop + slope_part)
                    if first_drop >= 0.3 * drop / near:
                        steps[row, column] = max(steps[row, column], drop)
    return steps


@kernel
def raise_tops(height: Grid, rise_x: Grid, rise_y: Grid, steps: Grid, blocking: float, reach: int) -> Grid:
    """Give the top of a rock or a car the step of its edges, though it is level itself.

    A top is ground from which no straight way of `reach` cells leads off but over such an edge.
    """
    raised = steps.copy()
    for row in range(height.shape[0]):
        for column in range(height.shape[1]):
            here = height[row, column]
            if math.isnan(here) or steps[row, column] >= blocking:
                continue
            edges, total = 0, 0.0
            for angle in range(len(_SINES)):
                dy, dx = _SINES[angle], _COSINES[angle]
                way_off = True
                for distance in range(1, reach + 1):
                    y, x = row + round(distance * dy), column + round(distance * dx)
                    if not _inside(height, y, x) or math.isnan(height[y, x]):
                        way_off = False
                        break
                    if steps[y, x] >= blocking:
                        level = here + rise_x[row, column] * (x - column) + rise_y[row, column] * (y - row)
                        above_its_foot = level - (height[y, x] - steps[y, x])
                        if above_its_foot >= 0.75 * blocking:
                            way_off = False
                            edges, total = edges + 1, total + above_its_foot
                        break
                if way_off:
                    edges = 0
                    break
            if 3 * edges >= len(_SINES):
                raised[row, column] = max(total / edges, blocking * 1.001)
    return raised
