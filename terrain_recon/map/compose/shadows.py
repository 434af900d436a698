"""Carries the ground on under cars and bushes and through shadows, by planes fitted to what lies around."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel, lean_kernel
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.compose.floor import MARGIN, Floor
from terrain_recon.map.compose.ground import ROUGHNESS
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
def _block_means(floor: Floor) -> NDArray[np.float32]:
    blocks = np.zeros((len(floor.z) // _BLOCK, len(floor.z) // _BLOCK, 6), np.float32)
    for y in range(MARGIN // _BLOCK - _MOST_BLOCKS, len(blocks) - MARGIN // _BLOCK + _MOST_BLOCKS):
        for x in range(MARGIN // _BLOCK - _MOST_BLOCKS, len(blocks) - MARGIN // _BLOCK + _MOST_BLOCKS):
            count = east = north = intensity = 0
            z = variance = 0.0
            for row in range(_BLOCK):
                for column in range(_BLOCK):
                    cell = np.uint32(y * _BLOCK + row), np.uint32(x * _BLOCK + column)
                    known = int(not np.isnan(floor.z[cell]))
                    count, east, north = count + known, east + known * column, north + known * row
                    z, variance = z + (floor.z[cell] if known else 0), variance + known * floor.variance[cell]
                    intensity += known * floor.intensity[cell]
            share = 1 / max(count, 1)
            blocks[y, x, _X], blocks[y, x, _Y], blocks[y, x, _Z] = east * share + 0.5, north * share + 0.5, z * share
            blocks[y, x, _INTENSITY], blocks[y, x, _VARIANCE] = intensity * share, variance * share
            blocks[y, x, _WEIGHT] = count
    return blocks


@lean_kernel
def _fit(blocks: NDArray[np.float32], row: int, column: int, reach: int, node: NDArray[np.float32]) -> None:
    w = wx = wy = wz = wxx = wxy = wyy = wxz = wyz = intensity = variance = 0.0
    pull = pull_x = pull_y = 0.0
    nearest = np.inf
    for y in range(max(row - reach, 0), row + reach):  # never negative, which spares each index a check
        for x in range(max(column - reach, 0), column + reach):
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
    for term in range(len(node)):
        node[term] = np.nan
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
def fill_shadows(floor: Floor, resolution: float, cells: Records) -> Grid:
    """Fill the unknown `cells` that measured ground surrounds. Returns the ground, guessed also past its outline."""
    guess, blocks = np.empty((TILE_SIZE, TILE_SIZE), np.float32), _block_means(floor)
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
