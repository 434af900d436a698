"""Kernels that measure the shape of the ground. Medians keep an obstacle from spreading onto the ground beside it.

They work on whole rows, which the compiler vectorises, and leave a border as wide as their reach undone.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.intrinsics import larger, smaller, unmasked
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

Grid = NDArray[np.float32]
# A median's least samples in order, the infinity that stands for its next unknown sample, and how many were unknown.
_Window = tuple[tuple[Any, ...], Any, Any]
_Ray = tuple[int, int, int]  # Its step in rows, in columns, and in a flat array.

_RAYS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
_FEWEST_SAMPLES = 3
_EMPTY_WINDOW = ((np.float32(np.inf),) * 6, np.float32(-np.inf), np.float32(0))
_EDGE_SHARE = 0.3  # A cell is on a step's edge if the ground falls at once by this share of the step's mean slope.
_TOP_SHARE = 0.75  # An obstacle's top stands above the base of its edge by this share of a blocking step.
# There are enough directions that one runs along any raised track that is wide enough to drive on.
# They go round in strides of 105 degrees, so that a line which leads off the top is soon found.
_DIRECTIONS = np.radians(np.arange(24) * 105 % 360)


def median_along(values: Grid, dy: int, dx: int, half: int) -> Grid:
    """Return the median of the known values among the 2 * half + 1 that lie dy rows and dx columns apart.

    `half` is from 2 to 5.
    """
    rows, columns = values.shape
    medians = np.empty(values.shape, np.float32)
    _fill_medians(values.ravel(), dy * columns + dx, half, medians.ravel())
    for border in (
        np.s_[: half * dy],
        np.s_[rows - half * dy :],
        np.s_[:, : half * dx],
        np.s_[:, columns - half * dx :],
    ):
        medians[border] = np.nan
    return medians


@lean_kernel
def _fill_medians(values: Grid, spacing: int, half: int, medians: Grid) -> None:
    """Filter flat arrays. Each size of window gets a loop of its own, as only a fixed size can be vectorised."""
    if half == 2:
        _fill_medians_of_size(values, spacing, 2, medians)
    elif half == 3:
        _fill_medians_of_size(values, spacing, 3, medians)
    elif half == 4:
        _fill_medians_of_size(values, spacing, 4, medians)
    else:
        _fill_medians_of_size(values, spacing, 5, medians)


@inlined
def _fill_medians_of_size(values: Grid, spacing: int, half: int, medians: Grid) -> None:
    """Sort each window by insertion, and keep only its six least values, which fit in registers."""
    most_unknown = np.float32(2 * half + 1 - _FEWEST_SAMPLES)
    for at in range(half * spacing, len(values) - half * spacing):
        window = _with_sample(_EMPTY_WINDOW, values[np.uint64(at - half * spacing)])
        # The compiler unrolls two short loops, but not one that is twice as long.
        for index in range(1 - half, 1):
            window = _with_sample(window, values[np.uint64(at + index * spacing)])
        for index in range(1, half + 1):
            window = _with_sample(window, values[np.uint64(at + index * spacing)])
        least, _, unknown = window
        medians[np.uint64(at)] = least[half] if unknown <= most_unknown else np.float32(np.nan)


@inlined
def _with_sample(window: _Window, sample: Any) -> _Window:
    """Insert a sample. Unknown ones go to either end in turn, which leaves the middle where it is."""
    (a, b, c, d, e, f), filler, unknown = window
    is_unknown = math.isnan(sample)
    value = filler if is_unknown else sample
    least = (
        smaller(a, value),
        larger(a, smaller(b, value)),
        larger(b, smaller(c, value)),
        larger(c, smaller(d, value)),
        larger(d, smaller(e, value)),
        larger(e, smaller(f, value)),
    )
    return least, -filler if is_unknown else filler, unknown + np.float32(is_unknown)


@kernel
def step_heights(height: Grid, rise_x: Grid, rise_y: Grid, reach: int, gap: int, steepest: float) -> Grid:
    """Return how far each cell stands above the cells within `reach`, beyond what the ground's slope explains.

    Rises and `steepest` are in metres for each cell. Across up to `gap` unknown cells, only the drop that no
    drivable slope could make counts. A step belongs to the cells at its upper edge.
    """
    steps = np.zeros(height.shape, np.float32)
    width = height.shape[1] - 2 * gap
    first_drops = np.empty(width, np.float32)  # To the nearest known cell on the ray.
    distances = np.empty(width, np.float32)
    for row in range(gap, height.shape[0] - gap):
        at = row * height.shape[1] + gap
        rises = (rise_x[row, gap:], rise_y[row, gap:])
        for dy, dx in _RAYS:
            stride = 1.414 if dy and dx else 1.0
            near = max(int(reach / stride), 1)
            ray = (dy, dx, dy * height.shape[1] + dx)
            _raise_to_near_drops(height.ravel(), at, ray, rises, near, first_drops, steps[row, gap:])
            _raise_to_far_drops(
                height.ravel(), at, ray, rises, near, gap, stride * steepest, first_drops, distances, steps[row, gap:]
            )
    return steps


@lean_kernel
def _raise_to_near_drops(
    height: Grid, at: int, ray: _Ray, rises: tuple[Grid, Grid], near: int, first_drops: Grid, steps: Grid
) -> None:
    """Raise the `steps` of the row that begins `at` an index of the flat `height`, by `near` cells along one ray.

    `first_drops` gets the drop to the nearest known one of those cells.
    """
    dy, dx, offset = ray
    east, north = rises
    edge_share = np.float32(_EDGE_SHARE / near)
    here = height[at:]
    for column in range(len(first_drops)):
        first_drops[column] = np.nan
    for distance in range(1, near + 1):
        there = height[at + distance * offset :]
        run_x = np.float32(distance * dx)
        run_y = np.float32(distance * dy)
        for column in range(len(first_drops)):
            drop = here[column] - there[column]
            first = first_drops[column]
            first = drop if math.isnan(first) else first
            first_drops[column] = unmasked(first)
            step = _with_trend(drop, east[column] * run_x + north[column] * run_y)
            own = step if first >= edge_share * step else np.float32(0)
            steps[column] = unmasked(larger(own, steps[column]))


@lean_kernel
def _raise_to_far_drops(
    height: Grid,
    at: int,
    ray: _Ray,
    rises: tuple[Grid, Grid],
    near: int,
    gap: int,
    steepest: float,
    first_drops: Grid,
    distances: Grid,
    steps: Grid,
) -> None:
    """Go on to the first known cell within `gap`, from each cell for which `_raise_to_near_drops` found none.

    `steepest` is in metres for each step of the ray, and `distances` is scratch space.
    """
    dy, dx, offset = ray
    east, north = rises
    here = height[at:]
    for column in range(len(distances)):
        distances[column] = 0
    for distance in range(near + 1, gap + 1):
        there = height[at + distance * offset :]
        for column in range(len(distances)):
            first = first_drops[column]
            found_at = distances[column]
            drop = here[column] - there[column]
            distances[column] = unmasked(np.float32(distance) if math.isnan(first) else found_at)
            first_drops[column] = unmasked(drop if math.isnan(first) else first)
    for column in range(len(distances)):
        trend = (east[column] * dx + north[column] * dy) * distances[column]
        step = _with_trend(first_drops[column], min(trend, (near - distances[column]) * steepest))
        own = np.float32(step) if distances[column] > near else np.float32(0)
        steps[column] = unmasked(larger(own, steps[column]))


@inlined
def _with_trend(drop: float, trend: float) -> float:
    """Return a drop corrected for the ground's slope, which may add to a drop but never make one up."""
    return drop + (trend if trend < drop else drop)


@kernel
def raise_tops(height: Grid, rise_x: Grid, rise_y: Grid, steps: Grid, blocking: float, reach: int) -> Grid:
    """Give the top of a rock or a car the step height of its edges, although it is level itself.

    A top is a cell from which every straight line of `reach` cells meets a blocking step or unknown ground.
    """
    rows, columns = height.shape
    distances = np.arange(1, reach + 1)
    lines_y = np.rint(np.outer(np.sin(_DIRECTIONS), distances)).astype(np.int64)
    lines_x = np.rint(np.outer(np.cos(_DIRECTIONS), distances)).astype(np.int64)
    is_open = (~np.isnan(height) & (steps < blocking)).ravel()
    lines = (lines_y, lines_x, lines_y * columns + lines_x)
    raised = steps.copy()
    for row in range(reach, rows - reach):
        open_eastward = 0  # The cells without a step to the east. This count settles most cells at once.
        for column in range(columns - 1, reach - 1, -1):
            open_eastward = open_eastward + 1 if is_open[row * columns + column] else 0
            if 0 < open_eastward <= reach and column < columns - reach:
                top = _height_of_top(height, rise_x, rise_y, steps, is_open, lines, blocking, row, column)
                raised[row, column] = max(top, steps[row, column])
    return raised


@lean_kernel
def _height_of_top(
    height: Grid,
    rise_x: Grid,
    rise_y: Grid,
    steps: Grid,
    is_open: NDArray[np.bool_],
    lines: tuple[NDArray[np.int64], ...],
    blocking: float,
    row: int,
    column: int,
) -> float:
    """Return the mean height of a cell above the bases of the edges around it, or zero if it is on no top.

    `lines` has the offsets of each line's cells in rows, in columns, and in the flat array `is_open`.
    """
    lines_y, lines_x, flat_lines = lines
    directions, reach = flat_lines.shape
    here = row * height.shape[1] + column
    edges = 0
    total = 0.0
    for line in range(directions):
        end = 0
        while end < reach and is_open[np.uint64(here + flat_lines[line, np.uint64(end)])]:
            end += 1
        if end == reach:
            return 0.0
        dy = lines_y[line, end]
        dx = lines_x[line, end]
        there = height[row + dy, column + dx]
        if not math.isnan(there):
            level = height[row, column] + rise_x[row, column] * dx + rise_y[row, column] * dy
            above_base = level - (there - steps[row + dy, column + dx])
            if not above_base >= _TOP_SHARE * blocking:
                return 0.0
            edges += 1
            total += above_base
    return max(total / edges, blocking * 1.001) if 3 * edges >= directions else 0.0
