"""The bare earth of one tile, where it was measured and between scan lines."""

from typing import Any

from terrain_recon.map.cells import COLORED, MEASURED, TILE_SIZE
from terrain_recon.map.compose.ground_filter import MARGIN, Floors, point_at
from terrain_recon.map.compose.overhangs import Grid
from terrain_recon.map.gaps import AXES, steps_along, steps_to_known
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import inlined, kernel

ROUGHNESS = 0.03  # m of height for each metre from the nearest measurement, as a standard deviation
_NARROW, MOST_CELLS = 0.7, 12  # m, and cells, between the two ends of a gap that is bridged by lines


@inlined
def show(cell: Any, point: Any) -> None:
    """Make a layer's cell that of a measured point."""
    cell.height, cell.variance, cell.intensity = point.z, point.variance, point.intensity
    cell.red, cell.green, cell.blue = point.red, point.green, point.blue
    cell.flags = MEASURED | (COLORED if point.color_weight else 0)


@kernel
def fill_narrow_gaps(floors: Floors, z: Grid, resolution: float, cells: Records) -> None:
    """Fill `cells` where the floor was measured, and between scan lines.

    Lines of four directions are drawn through each unknown cell. Short and level ones count most, so that a kerb
    goes on through a gap.
    """
    own, strides = floors[len(floors) // 2], (resolution, resolution * 1.414)  # along and across the grid
    widest = [min(max(int(_NARROW / stride + 0.01), 2), MOST_CELLS) for stride in strides]
    reach = widest[0] - 1
    around = z[MARGIN - reach : MARGIN + TILE_SIZE + reach, MARGIN - reach : MARGIN + TILE_SIZE + reach].copy()
    steps = steps_to_known(around, reach, reach + TILE_SIZE, reach)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell, y, x = cells[row, column], row + MARGIN, column + MARGIN
            if z[y, x] == z[y, x]:
                show(cell, own[row, column])
                continue
            total = height = best = 0.0
            for axis, (dy, dx) in enumerate(AXES):
                ahead, behind = steps_along(steps, axis, row, column + reach)
                if ahead + behind <= widest[abs(dy * dx)]:
                    stride = strides[abs(dy * dx)]
                    a, b = z[y + ahead * dy, x + ahead * dx], z[y - behind * dy, x - behind * dx]
                    weight = 1 / ((ahead + behind) * stride * (ROUGHNESS + abs(a - b))) ** 2
                    total, height = total + weight, height + weight * (a * behind + b * ahead) / (ahead + behind)
                    if weight > best:
                        best, closer = weight, ahead if ahead < behind else -behind
                        show(cell, point_at(floors, y + closer * dy, x + closer * dx))
                        cell.variance += (ROUGHNESS * closer * stride) ** 2
                        cell.flags &= COLORED
            if total:
                cell.height = height / total
