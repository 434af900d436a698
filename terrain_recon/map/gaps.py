"""Fills the small gaps of any layer by linear interpolation, for meshes, pictures and traversability."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

AXES = ((0, 1), (1, 0), (1, 1), (1, -1))  # The row and column steps of the four lines through a cell.
_ROW_STEPS, _COLUMN_STEPS = np.array(AXES).T.copy()
_MAX_FILL_SLOPE = 1.2  # Rise over run. A steeper gap takes the height of its lower side, so that edges stay sharp.
_NOT_FOUND = 255
_BAND_ROWS = 128


@kernel
def steps_to_known(height: NDArray[np.float32], first: int, last: int, most: int) -> NDArray[np.uint8]:
    """Count the steps from each cell in the rows `first` to `last` to the next known cell, in eight directions.

    The result is indexed [axis, ahead or behind, row - first, column], and is 255 beyond `most` steps. It is valid
    only for cells that are at least `most` cells from every edge.
    """
    columns = height.shape[1]
    known = ~np.isnan(height[first - most : last + most].ravel())
    steps = np.full((len(AXES), 2, (last - first) * columns), _NOT_FOUND, np.uint8)
    for axis, (dy, dx) in enumerate(AXES):
        for side in range(2):
            found = steps[axis, side, most : steps.shape[2] - most]
            for step in range(most, 0, -1):  # All rows are shifted at once, which the compiler vectorises.
                there = known[most * (columns + 1) + (1 - 2 * side) * step * (dy * columns + dx) :]
                for at in range(len(found)):
                    found[at] = min(found[at], np.uint8(step if there[at] else _NOT_FOUND))
    return steps.reshape(len(AXES), 2, last - first, columns)


@inlined
def steps_along(steps: NDArray[np.uint8], axis: int, row: int, column: int) -> tuple[int, int]:
    """Return one cell's steps ahead and behind, from the result of `steps_to_known`."""
    return int(np.int64(steps[axis, 0, row, column])), int(np.int64(steps[axis, 1, row, column]))


@kernel
def fill_gaps(
    height: NDArray[np.float32],
    color: NDArray[np.uint8],
    has_color: NDArray[np.bool_],
    intensity: NDArray[np.float32],
    reach: int,
    resolution: float,
) -> NDArray[np.float32]:
    """Interpolate, in place, across the shortest gap of at most `reach` cells through each unknown cell.

    Only cells between two measured ones are filled, so the map's outline does not grow. A border
    of `reach` cells is left as it is. Returns how much higher one end of each filled gap is than the other.
    """
    given = height.copy()
    rises = np.zeros(height.shape, np.float32)
    last = height.shape[0] - reach
    for row in range(reach, last):
        row_in_band = (row - reach) % _BAND_ROWS
        if row_in_band == 0:
            steps = steps_to_known(given, row, min(row + _BAND_ROWS, last), reach)
        for column in range(reach, height.shape[1] - reach):
            if not np.isnan(given[row, column]):
                continue
            axis, length = _shortest_gap(steps, row_in_band, column, reach)
            if axis < 0:
                continue
            dy = _ROW_STEPS[axis]
            dx = _COLUMN_STEPS[axis]
            ahead, behind = steps_along(steps, axis, row_in_band, column)
            a = (np.uint32(row + ahead * dy), np.uint32(column + ahead * dx))
            b = (np.uint32(row - behind * dy), np.uint32(column - behind * dx))
            share = ahead / (ahead + behind)  # The weight of b.
            rise = height[b] - height[a]
            if abs(rise) > _MAX_FILL_SLOPE * length * resolution:
                share = 0.0 if rise > 0 else 1.0
            height[row, column] = height[a] + share * rise
            intensity[row, column] = intensity[a if share < 0.5 else b]
            rises[row, column] = abs(rise)
            if has_color[a] != has_color[b]:
                share = 0.0 if has_color[a] else 1.0
            has_color[row, column] = has_color[a] or has_color[b]
            for band in range(3):
                mixed = (1 - share) * color[a[0], a[1], band] + share * color[b[0], b[1], band]
                color[row, column, band] = int(mixed + 0.5)
    return rises


@inlined
def _shortest_gap(steps: NDArray[np.uint8], row: int, column: int, reach: int) -> tuple[int, float]:
    """Return the axis and the length of the shortest gap through a cell. With none in reach, the axis is -1."""
    best = -1
    shortest = reach + 1.01
    for axis in range(len(AXES)):
        ahead, behind = steps_along(steps, axis, row, column)
        length = (ahead + behind) * (1.414 if _ROW_STEPS[axis] and _COLUMN_STEPS[axis] else 1.0)
        if length <= shortest:
            best = axis
            shortest = length - 0.01  # Of two equal gaps, the first is kept.
    return best, shortest
