"""Fills a tile's ground layer where it was measured, and interpolates it between scan lines."""

from typing import Any

from terrain_recon.map.cells import COLORED, MEASURED, TILE_SIZE
from terrain_recon.map.channel_kernels import copy_channels
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.elevation import Grid
from terrain_recon.map.compose.neighbourhood import MARGIN, MAX_GAP_CELLS, Grounds, point_at
from terrain_recon.map.gaps import AXES, steps_along, steps_to_known
from terrain_recon.runtime.jit import inlined, kernel

ROUGHNESS = 0.03  # The standard deviation of an interpolated height grows by this much for each metre of distance.
_MAX_GAP = 0.7  # m between the two ends of a gap that is bridged by a line.


@inlined
def set_cell(cell: Any, point: Any) -> None:
    """Give a layer's cell the height and the channels of a measured point."""
    cell.height = point.z
    cell.variance = point.variance
    cell.flags = MEASURED | (COLORED if point.color_weight else 0)
    copy_channels(cell, point)


@kernel
def fill_narrow_gaps(grounds: Grounds, z: Grid, resolution: float, cells: Records) -> None:
    """Fill `cells` where `z` is known, and in the narrow gaps between. `z` covers the tile and its margin.

    The height of an unknown cell is interpolated along lines in four directions. Short and level lines count most,
    so that a kerb goes on through a gap. Its channels are those of the nearer end of the best line.
    """
    own = grounds[len(grounds) // 2]
    strides = (resolution, resolution * 1.414)  # Along the grid and diagonally.
    widest = [min(max(int(_MAX_GAP / stride + 0.01), 2), MAX_GAP_CELLS) for stride in strides]
    reach = widest[0] - 1
    around = z[MARGIN - reach : MARGIN + TILE_SIZE + reach, MARGIN - reach : MARGIN + TILE_SIZE + reach].copy()
    steps = steps_to_known(around, reach, reach + TILE_SIZE, reach)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell = cells[row, column]
            y = row + MARGIN
            x = column + MARGIN
            if z[y, x] == z[y, x]:  # It is not NaN.
                set_cell(cell, own[row, column])
                continue
            total_weight = 0.0
            best_weight = 0.0
            weighted_height = 0.0
            for axis, (dy, dx) in enumerate(AXES):
                ahead, behind = steps_along(steps, axis, row, column + reach)
                if ahead + behind <= widest[abs(dy * dx)]:
                    stride = strides[abs(dy * dx)]
                    a = z[y + ahead * dy, x + ahead * dx]
                    b = z[y - behind * dy, x - behind * dx]
                    weight = 1 / ((ahead + behind) * stride * (ROUGHNESS + abs(a - b))) ** 2
                    total_weight += weight
                    weighted_height += weight * (a * behind + b * ahead) / (ahead + behind)
                    if weight > best_weight:
                        best_weight = weight
                        nearer = ahead if ahead < behind else -behind
                        set_cell(cell, point_at(grounds, y + nearer * dy, x + nearer * dx))
                        cell.variance += (ROUGHNESS * nearer * stride) ** 2
                        cell.flags &= COLORED
            if total_weight:
                cell.height = weighted_height / total_weight
