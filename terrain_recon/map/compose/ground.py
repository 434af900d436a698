"""The bare earth of one tile, from the floors of it and its neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import COLORED, MEASURED, TILE_SIZE
from terrain_recon.map.compose.sheet import BARE
from terrain_recon.map.compose.standing import Grid
from terrain_recon.map.patch import Records

f32 = np.float32

MARGIN = 48  # cells of floor around the tile
_FARTHEST = 32  # cells, and
_REACH = 3.2  # m, over which the ground is carried on from a measured cell
_FRINGE = 0.15  # m that it goes on with nothing on the other side
_WIDEST_PHOTO_GAP = 0.6  # m; across a wider one a colour would be invented
_ROUGHNESS = 0.03  # m of height for each metre from the nearest measurement, as a standard deviation
_BLOCK, _BLOCKS_AROUND = 4, 3  # cells, and how many blocks each way a floor is compared with
_PROUD = 0.25  # m by which a floor must stand out to be doubted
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
            if high[y, x] > ceiling + proud:
                for row in range(y * _BLOCK, (y + 1) * _BLOCK):
                    for column in range(x * _BLOCK, (x + 1) * _BLOCK):
                        if floor[row, column].kind == BARE and z[row, column] > ceiling + proud:
                            z[row, column] = np.nan
    return z


@kernel
def _steps_to_floor(z: Grid, dy: int, dx: int) -> NDArray[np.uint8]:
    """From each cell of the tile to the next measured one that way; more than `_FARTHEST` for none."""
    first, side = MARGIN - _FARTHEST, TILE_SIZE + 2 * _FARTHEST
    steps = np.full((side + 2, side + 2), _FARTHEST + 1, np.uint8)
    for down in range(side):
        row = side - 1 - down if dy > 0 else down
        for across in range(side):
            column = side - 1 - across if dx > 0 else across
            there = z[first + row + dy, first + column + dx]
            onward = min(steps[row + 1 + dy, column + 1 + dx], _FARTHEST) + 1
            steps[row + 1, column + 1] = 1 if there == there else onward
    return steps[_FARTHEST + 1 :, _FARTHEST + 1 :]


@inlined
def show(cell: Any, point: Any) -> None:
    """Make a layer's cell that of a measured point."""
    cell.height, cell.variance, cell.intensity = point.z, point.variance, point.intensity
    cell.red, cell.green, cell.blue = point.red, point.green, point.blue
    cell.flags = MEASURED | (COLORED if point.color_weight else 0)


@kernel
def fill_ground(floor: Records, z: Grid, resolution: float, cells: Records) -> Grid:
    """Fill `cells`, between measurements too. Returns the ground's height, guessed also past its outline.

    Lines of four directions are drawn through each unknown cell, and the shortest counts most. So a kerb goes on
    under a parked car.
    """
    guess = np.empty((TILE_SIZE, TILE_SIZE), np.float32)
    steps = [_steps_to_floor(z, dy * way, dx * way) for dy, dx in _AXES for way in (1, -1)]
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell, y, x = cells[row, column], row + MARGIN, column + MARGIN
            if z[y, x] == z[y, x]:
                show(cell, floor[y, x])
                guess[row, column] = z[y, x]
                continue
            total = height = 0.0
            nearest, shortest, source = np.inf, np.inf, floor[y, x]
            for axis in range(len(_AXES)):
                dy, dx = _AXES[axis]
                stride = resolution * (1.414 if dy and dx else 1.0)
                most = min(_FARTHEST, max(int(_REACH / stride), 1))
                ahead, behind = np.int64(steps[2 * axis][row, column]), np.int64(steps[2 * axis + 1][row, column])
                closer = ahead if ahead < behind else -behind
                if abs(closer) <= most and abs(closer) * stride < nearest:
                    nearest, source = abs(closer) * stride, floor[y + closer * dy, x + closer * dx]
                if ahead <= most and behind <= most:
                    a, b = z[y + ahead * dy, x + ahead * dx], z[y - behind * dy, x - behind * dx]
                    weight = 1 / (((ahead + behind) * stride) ** 2 * (_ROUGHNESS + abs(a - b))) ** 2
                    total, height = total + weight, height + weight * (a * behind + b * ahead) / (ahead + behind)
                    shortest = min(shortest, (ahead + behind) * stride)
            guess[row, column] = height / total if total else source.z if nearest < np.inf else np.nan
            cell.height = cell.variance = np.nan
            if total or nearest <= _FRINGE:
                show(cell, source)
                cell.height, cell.variance = guess[row, column], source.variance + (_ROUGHNESS * nearest) ** 2
                cell.flags &= COLORED if shortest <= _WIDEST_PHOTO_GAP + resolution else 0
    return guess
