"""Carries the ground on under cars and bushes and through shadows, by planes fitted to what lies around."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.compose.ground import MARGIN, ROUGHNESS
from terrain_recon.map.compose.standing import Grid
from terrain_recon.map.patch import Records

_BLOCK = 4  # cells; planes are fitted at the corners of blocks, to the means of blocks
_REACH, _MOST_BLOCKS = 3.2, 8  # m, and blocks
_STIFFNESS = 0.02  # of the squared distance to the measurements, which keeps a plane level where they lie in a line
_LOPSIDED = 0.62  # the mean direction to the measurements is shorter than this where they surround a place
_STRAY = 0.02  # adds to that where measurements are so few that they may be strays
_NODES = TILE_SIZE // _BLOCK + 1

# Of a block, and of a corner.
_X, _Y, _Z, _INTENSITY, _VARIANCE, _WEIGHT = range(6)
_OFFSET, _DISTANCE = _X, _Y


@kernel
def _block_means(floor: Records, z: Grid) -> NDArray[np.float32]:
    blocks = np.zeros((len(z) // _BLOCK, len(z) // _BLOCK, 6), np.float32)
    for row in range(len(z)):
        for column in range(len(z)):
            if z[row, column] == z[row, column]:
                y, x = row // _BLOCK, column // _BLOCK
                blocks[y, x, _WEIGHT] += 1
                share = np.float32(1) / blocks[y, x, _WEIGHT]
                blocks[y, x, _X] += share * (column % _BLOCK + 0.5 - blocks[y, x, _X])
                blocks[y, x, _Y] += share * (row % _BLOCK + 0.5 - blocks[y, x, _Y])
                blocks[y, x, _Z] += share * (z[row, column] - blocks[y, x, _Z])
                blocks[y, x, _INTENSITY] += share * (floor[row, column].intensity - blocks[y, x, _INTENSITY])
                blocks[y, x, _VARIANCE] += share * (floor[row, column].variance - blocks[y, x, _VARIANCE])
    return blocks


@inlined
def _fit(blocks: NDArray[np.float32], row: int, column: int, reach: int, node: NDArray[np.float32]) -> None:
    w = wx = wy = wz = wxx = wxy = wyy = wxz = wyz = intensity = variance = 0.0
    pull = pull_x = pull_y = 0.0
    nearest = np.inf
    for y in range(row - reach, row + reach):
        for x in range(column - reach, column + reach):
            if blocks[y, x, _WEIGHT]:
                dx, dy = (x - column) * _BLOCK + blocks[y, x, _X], (y - row) * _BLOCK + blocks[y, x, _Y]
                squared = dx * dx + dy * dy
                fading = 1 - squared / (reach * _BLOCK) ** 2
                if fading > 0:
                    distance, z = np.sqrt(squared), blocks[y, x, _Z]
                    weight = fading * min(blocks[y, x, _WEIGHT], _BLOCK) / (squared + _BLOCK) ** 2
                    w, wx, wy, wz = w + weight, wx + weight * dx, wy + weight * dy, wz + weight * z
                    wxx, wxy, wyy = wxx + weight * dx * dx, wxy + weight * dx * dy, wyy + weight * dy * dy
                    wxz, wyz = wxz + weight * dx * z, wyz + weight * dy * z
                    intensity, variance = (
                        intensity + weight * blocks[y, x, _INTENSITY],
                        variance + weight * blocks[y, x, _VARIANCE],
                    )
                    pull, pull_x, pull_y = (
                        pull + fading,
                        pull_x + fading * dx / distance,
                        pull_y + fading * dy / distance,
                    )
                    nearest = min(nearest, distance)
    node[:] = np.nan
    if w:
        offset = np.hypot(pull_x, pull_y) / pull
        stiffness = (_STIFFNESS + offset**4) * (wxx + wyy)
        xx, xy, yy = wxx - wx * wx / w + stiffness, wxy - wx * wy / w, wyy - wy * wy / w + stiffness
        xz, yz = wxz - wx * wz / w, wyz - wy * wz / w
        slope_x, slope_y = (yy * xz - xy * yz) / (xx * yy - xy * xy), (xx * yz - xy * xz) / (xx * yy - xy * xy)
        node[_Z], node[_INTENSITY], node[_VARIANCE] = (
            (wz - slope_x * wx - slope_y * wy) / w,
            intensity / w,
            variance / w,
        )
        node[_OFFSET], node[_DISTANCE] = offset + _STRAY * reach**2 / pull, nearest


@inlined
def _between(nodes: NDArray[np.float32], row: int, column: int, term: int) -> float:
    y, x, v, u = row // _BLOCK, column // _BLOCK, (row % _BLOCK + 0.5) / _BLOCK, (column % _BLOCK + 0.5) / _BLOCK
    south = nodes[y, x, term] + u * (nodes[y, x + 1, term] - nodes[y, x, term])
    return south + v * (nodes[y + 1, x, term] + u * (nodes[y + 1, x + 1, term] - nodes[y + 1, x, term]) - south)


@kernel
def fill_shadows(floor: Records, z: Grid, resolution: float, cells: Records) -> Grid:
    """Fill the unknown `cells` that measured ground surrounds. Returns the ground, guessed also past its outline."""
    guess, blocks = np.empty((TILE_SIZE, TILE_SIZE), np.float32), _block_means(floor, z)
    nodes = np.zeros((_NODES, _NODES, 6), np.float32)
    reach = min(max(round(_REACH / (_BLOCK * resolution)), 2), _MOST_BLOCKS)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell = cells[row, column]
            guess[row, column] = cell.height
            if cell.height == cell.height:
                continue
            for y in range(row // _BLOCK, row // _BLOCK + 2):
                for x in range(column // _BLOCK, column // _BLOCK + 2):
                    if nodes[y, x, _WEIGHT] == 0:  # NaN once it is fitted
                        _fit(blocks, y + MARGIN // _BLOCK, x + MARGIN // _BLOCK, reach, nodes[y, x])
            guess[row, column] = _between(nodes, row, column, _Z)
            if _between(nodes, row, column, _OFFSET) < _LOPSIDED:
                distance = _between(nodes, row, column, _DISTANCE) * resolution
                cell.height, cell.intensity = guess[row, column], _between(nodes, row, column, _INTENSITY) + 0.5
                cell.variance = _between(nodes, row, column, _VARIANCE) + (ROUGHNESS * distance) ** 2
    return guess
