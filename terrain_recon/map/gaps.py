"""Fills the small gaps of any layer, for meshes, pictures and traversability."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

_STEEPEST_FILL = 1.2  # rise over run; across a steeper gap the lower side goes on, so edges stay sharp
AXES = ((0, 1), (1, 0), (1, 1), (1, -1))
_FAR = 255  # steps
_BAND = 128  # rows


@kernel
def steps_to_known(height: NDArray[np.float32], first: int, last: int, most: int) -> NDArray[np.uint8]:
    """From each cell of these rows to the next known one, as [axis, ahead or behind, row - first, column].

    Beyond `most` steps it is _FAR. It holds only for cells that are at least `most` from every edge.
    """
    columns, known = height.shape[1], ~np.isnan(height[first - most : last + most].ravel())
    steps = np.full((len(AXES), 2, (last - first) * columns), _FAR, np.uint8)
    for axis, (dy, dx) in enumerate(AXES):
        for side in range(2):
            found = steps[axis, side, most : steps.shape[2] - most]
            for step in range(most, 0, -1):  # a whole band at a time, which vectorises
                there = known[most * (columns + 1) + (1 - 2 * side) * step * (dy * columns + dx) :]
                for at in range(len(found)):
                    found[at] = min(found[at], np.uint8(step if there[at] else _FAR))
    return steps.reshape(len(AXES), 2, last - first, columns)


@inlined
def steps_along(steps: NDArray[np.uint8], axis: int, row: int, column: int) -> tuple[int, int]:
    """Ahead and behind."""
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
    given, rises, last = height.copy(), np.zeros(height.shape, np.float32), height.shape[0] - reach
    for row in range(reach, last):
        within = (row - reach) % _BAND
        if within == 0:
            steps = steps_to_known(given, row, min(row + _BAND, last), reach)
        for column in range(reach, height.shape[1] - reach):
            if not np.isnan(given[row, column]):
                continue
            shortest = reach + 1.01
            for axis, (dy, dx) in enumerate(AXES):
                ahead, behind = steps_along(steps, axis, within, column)
                stride = 1.414 if dy and dx else 1.0
                if (ahead + behind) * stride > shortest:
                    continue
                shortest = (ahead + behind) * stride - 0.01
                a, b = (row + ahead * dy, column + ahead * dx), (row - behind * dy, column - behind * dx)
                share = ahead / (ahead + behind)
                rise = height[b] - height[a]
                if abs(rise) > _STEEPEST_FILL * shortest * resolution:
                    share = 0.0 if rise > 0 else 1.0
                height[row, column] = height[a] + share * rise
                intensity[row, column], rises[row, column] = intensity[a if share < 0.5 else b], abs(rise)
                if has_color[a] != has_color[b]:
                    share = 0.0 if has_color[a] else 1.0
                has_color[row, column] = has_color[a] or has_color[b]
                for channel in range(3):
                    mixed = (1 - share) * color[a[0], a[1], channel] + share * color[b[0], b[1], channel]
                    color[row, column, channel] = int(mixed + 0.5)
    return rises
