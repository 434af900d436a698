"""Fills the small gaps of any layer, for meshes, pictures and traversability."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel

_STEEPEST_FILL = 1.2  # rise over run; across a steeper gap the lower side goes on, so edges stay sharp
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


@inlined
def _steps_to_measured(measured: NDArray[np.bool_], row: int, column: int, dy: int, dx: int, most: int) -> int:
    for step in range(1, most + 1):
        if measured[row + step * dy, column + step * dx]:
            return step
    return 0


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
    measured, rises = ~np.isnan(height), np.zeros(height.shape, np.float32)
    for row in range(reach, height.shape[0] - reach):
        for column in range(reach, height.shape[1] - reach):
            if measured[row, column]:
                continue
            shortest = reach + 1.01
            for dy, dx in _DIRECTIONS:
                stride = 1.414 if dy and dx else 1.0
                most = int(shortest / stride)
                ahead = _steps_to_measured(measured, row, column, dy, dx, most - 1)
                behind = _steps_to_measured(measured, row, column, -dy, -dx, most - ahead) if ahead else 0
                if not behind:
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
