"""The bare earth of one tile, from the floors of it and its neighbours."""

from typing import Any

import numpy as np

from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import COLORED, MEASURED, TILE_SIZE
from terrain_recon.map.compose.sheet import BARE, FOOT, TOP
from terrain_recon.map.compose.standing import Grid
from terrain_recon.map.patch import Records

f32 = np.float32

MARGIN = 48  # cells of floor around the tile
ROUGHNESS = 0.03  # m of height for each metre from the nearest measurement, as a standard deviation
_NARROW, _MOST_CELLS = 0.7, 12  # m, and cells, between the two ends of a gap that is bridged by lines
_FOOT_REACH, _FOOT_RISE = 3, 0.04  # cells, and m over the bare ground that near, within which a foot is believed
_BLOCK, _BLOCKS_AROUND = 4, 3  # cells, and how many blocks each way a floor is compared with
_PROUD = 0.25  # m by which a floor must stand out to be doubted
_WEAK_VARIANCE = 0.02**2  # m²; half of that is enough for such a floor
_NEARER, _BEST_SIGMA = 0.7, 0.015  # of a cell's sigma; and m, which nothing outdoes
_FEW_VIEWS, _STRAY = 2.5, 0.14  # measurements, and m
_NEIGHBORS = 2  # cells
_AXES = ((0, 1), (1, 0), (1, 1), (1, -1))


@kernel
def believable_floor(floor: Records, resolution: float) -> Grid:
    """The floor's heights, less the few that stand out from the ground on both sides: roofs, bushes and strays.

    A bank, a kerb or a terrace has ground of its own height on one side, and stays.
    """
    side = len(floor)
    z, blocks = np.empty((side, side), np.float32), side // _BLOCK
    low, high = np.full((blocks, blocks), np.inf, np.float32), np.full((blocks, blocks), -np.inf, np.float32)
    for row in range(side):
        for column in range(side):
            z[row, column] = height = floor[row, column].z
            if height == height:
                block = row // _BLOCK, column // _BLOCK
                low[block], high[block] = min(low[block], height), max(high[block], height)
    proud = f32(_PROUD + _BLOCK * resolution / 4)
    for y in range(_BLOCKS_AROUND, blocks - _BLOCKS_AROUND):
        for x in range(_BLOCKS_AROUND, blocks - _BLOCKS_AROUND):
            if low[y, x] == np.inf:
                continue
            ceiling = f32(np.inf)
            for dy, dx in _AXES:
                ahead = behind = f32(np.inf)
                for step in range(1, _BLOCKS_AROUND + 1):
                    ahead = min(ahead, low[y + step * dy, x + step * dx] + (step - 1) * proud / 4)
                    behind = min(behind, low[y - step * dy, x - step * dx] + (step - 1) * proud / 4)
                ceiling = min(ceiling, max(ahead, behind))
            if high[y, x] > ceiling + proud / 2:
                for row in range(y * _BLOCK, (y + 1) * _BLOCK):
                    for column in range(x * _BLOCK, (x + 1) * _BLOCK):
                        cell = floor[row, column]
                        is_weak = cell.variance > _WEAK_VARIANCE
                        if cell.kind != TOP and z[row, column] > ceiling + (proud / 2 if is_weak else proud):
                            z[row, column] = np.nan
    edge, doubted = _BLOCK * _BLOCKS_AROUND, z.copy()
    for row in range(edge, side - edge):
        for column in range(edge, side - edge):
            kind = floor[row, column].kind
            if kind == TOP or np.isnan(z[row, column]):
                continue
            if (
                (kind == FOOT and not _is_true_foot(floor, z, row, column))
                or _is_outdone(floor, z, row, column)
                or _is_stray(floor, z, row, column)
            ):
                doubted[row, column] = np.nan
    return doubted


@inlined
def _is_outdone(floor: Records, z: Grid, row: int, column: int) -> bool:
    """Whether the cells on both sides were measured from much nearer, so that they know its height better."""
    enough = floor[row, column].sigma * f32(_NEARER)
    if enough > _BEST_SIGMA:
        for dy, dx in _AXES:
            ahead = behind = False
            for step in range(1, _NEIGHBORS + 1):
                a, b = (row + step * dy, column + step * dx), (row - step * dy, column - step * dx)
                ahead |= floor[a].sigma < enough and z[a] == z[a]
                behind |= floor[b].sigma < enough and z[b] == z[b]
            if ahead and behind:
                return True
    return False


@inlined
def _is_stray(floor: Records, z: Grid, row: int, column: int) -> bool:
    """Whether it was seen only once or twice, and lies alone, well over or under the floors around it."""
    if floor[row, column].variance * _FEW_VIEWS < floor[row, column].sigma ** 2:
        return False
    others = alike = 0
    for y in range(row - _FOOT_REACH, row + _FOOT_REACH + 1):
        for x in range(column - _FOOT_REACH, column + _FOOT_REACH + 1):
            apart = abs(z[y, x] - z[row, column])
            others += apart > _STRAY
            alike += apart < _STRAY / 2
    return alike <= 2 and others >= alike


@inlined
def _is_true_foot(floor: Records, z: Grid, row: int, column: int) -> bool:
    """The lowest return of a wall is often a little way up it. In tall grass, though, there is nothing better."""
    floors = bare = level = 0
    for y in range(row - _FOOT_REACH, row + _FOOT_REACH + 1):
        for x in range(column - _FOOT_REACH, column + _FOOT_REACH + 1):
            if z[y, x] == z[y, x]:
                floors += 1
                bare += floor[y, x].kind == BARE
                level += floor[y, x].kind == BARE and z[y, x] > z[row, column] - _FOOT_RISE
    return 2 * level >= bare if bare else floors > 3 * (2 * _FOOT_REACH + 1)


@inlined
def _steps_to_floor(z: Grid, row: int, column: int, dy: int, dx: int, most: int) -> int:
    for step in range(1, most + 1):
        if z[row + step * dy, column + step * dx] == z[row + step * dy, column + step * dx]:
            return step
    return 0


@inlined
def show(cell: Any, point: Any) -> None:
    """Make a layer's cell that of a measured point."""
    cell.height, cell.variance, cell.intensity = point.z, point.variance, point.intensity
    cell.red, cell.green, cell.blue = point.red, point.green, point.blue
    cell.flags = MEASURED | (COLORED if point.color_weight else 0)


@kernel
def fill_narrow_gaps(floor: Records, z: Grid, resolution: float, cells: Records) -> None:
    """Fill `cells` where the floor was measured, and between scan lines.

    Lines of four directions are drawn through each unknown cell. Short and level ones count most, so that a kerb
    goes on through a gap.
    """
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell, y, x = cells[row, column], row + MARGIN, column + MARGIN
            if z[y, x] == z[y, x]:
                show(cell, floor[y, x])
                continue
            total = height = best = 0.0
            for dy, dx in _AXES:
                stride = resolution * (1.414 if dy and dx else 1.0)
                most = min(max(int(_NARROW / stride + 0.01), 2), _MOST_CELLS)
                ahead = _steps_to_floor(z, y, x, dy, dx, most - 1)
                behind = _steps_to_floor(z, y, x, -dy, -dx, most - ahead) if ahead else 0
                if behind:
                    a, b = z[y + ahead * dy, x + ahead * dx], z[y - behind * dy, x - behind * dx]
                    weight = 1 / ((ahead + behind) * stride * (ROUGHNESS + abs(a - b))) ** 2
                    total, height = total + weight, height + weight * (a * behind + b * ahead) / (ahead + behind)
                    if weight > best:
                        best, closer = weight, ahead if ahead < behind else -behind
                        show(cell, floor[y + closer * dy, x + closer * dx])
                        cell.variance += (ROUGHNESS * closer * stride) ** 2
                        cell.flags &= COLORED
            if total:
                cell.height = height / total
