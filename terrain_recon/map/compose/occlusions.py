"""Carries the ground on under cars and bushes and through shadows, by planes fitted to what lies around."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.compose.ground_filter import MARGIN, Floor
from terrain_recon.map.compose.narrow_gaps import ROUGHNESS
from terrain_recon.map.compose.overhangs import Grid
from terrain_recon.map.submap import Records
from terrain_recon.runtime.intrinsics import larger
from terrain_recon.runtime.jit import inlined, kernel, summing_kernel

f32 = np.float32

_BLOCK = 4  # cells; planes are fitted at the corners of blocks, to the means of blocks
_REACH, _MOST_BLOCKS = 3.2, 8  # m, and blocks
_STIFFNESS = 0.02  # of the squared distance to the measurements, which keeps a plane level where they lie in a line
_LOPSIDED = 0.62  # the mean direction to the measurements is shorter than this where they surround a place
_STRAY = 0.02  # adds to that where measurements are so few that they may be strays
_STEPS = 4096  # in a cell, of a squared distance
_NODES = TILE_SIZE // _BLOCK + 1
_FIRST_BLOCK, _BLOCKS = MARGIN // _BLOCK - _MOST_BLOCKS, TILE_SIZE // _BLOCK + 2 * _MOST_BLOCKS

# Of a block, and of a corner.
_X, _Y, _Z, _INTENSITY, _VARIANCE, _WEIGHT = range(6)
_OFFSET, _DISTANCE = _X, _Y


@kernel
def _block_means(floor: Floor) -> tuple[Grid, NDArray[np.int64]]:
    """A column for each block that has any floor, placed in cells from the tile's corner; and where each row begins."""
    blocks, starts, at = np.empty((6, _BLOCKS**2), np.float32), np.zeros(_BLOCKS + 1, np.int64), 0
    for y in range(_BLOCKS):
        for x in range(_BLOCKS):
            count = east = north = intensity = 0
            z = variance = 0.0
            south, west = (_FIRST_BLOCK + y) * _BLOCK, (_FIRST_BLOCK + x) * _BLOCK
            for row in range(_BLOCK):
                for column in range(_BLOCK):
                    cell = np.uint32(south + row), np.uint32(west + column)
                    known = int(not np.isnan(floor.z[cell]))
                    count, east, north = count + known, east + known * column, north + known * row
                    z, variance = z + (floor.z[cell] if known else 0), variance + known * floor.variance[cell]
                    intensity += known * floor.intensity[cell]
            share = 1 / max(count, 1)
            blocks[_X, at], blocks[_Y, at] = west - MARGIN + east * share + 0.5, south - MARGIN + north * share + 0.5
            blocks[_Z, at], blocks[_INTENSITY, at] = z * share, intensity * share
            blocks[_VARIANCE, at], blocks[_WEIGHT, at] = variance * share, min(count, _BLOCK)
            at += count > 0
        starts[y + 1] = at
    return blocks, starts


@summing_kernel
def _fit(blocks: Grid, first: int, last: int, x: int, y: int, reach: int, node: Grid) -> None:
    """To those of the blocks from `first` to `last` that lie within `reach` blocks of the corner of cell (x, y)."""
    w = wx = wy = wz = wxx = wxy = wyy = wxz = wyz = intensity = variance = pull = pull_x = pull_y = f32(0)
    nearest, base = np.int32(2**30), blocks[_Z, min(first, blocks.shape[1] - 1)]
    for index in range(first, last):
        at = np.uint64(index)
        dx, dy, z = blocks[_X, at] - f32(x), blocks[_Y, at] - f32(y), blocks[_Z, at] - base
        squared = dx * dx + dy * dy
        fading = larger(f32(1) - squared / f32((reach * _BLOCK) ** 2), f32(0))
        weight = fading * blocks[_WEIGHT, at] / ((squared + f32(_BLOCK)) * (squared + f32(_BLOCK)))
        w, wx, wy, wz = w + weight, wx + weight * dx, wy + weight * dy, wz + weight * z
        wxx, wxy, wyy = wxx + weight * dx * dx, wxy + weight * dx * dy, wyy + weight * dy * dy
        wxz, wyz = wxz + weight * dx * z, wyz + weight * dy * z
        intensity, variance = intensity + weight * blocks[_INTENSITY, at], variance + weight * blocks[_VARIANCE, at]
        towards = fading / np.sqrt(squared + f32(1e-12))
        pull, pull_x, pull_y = pull + fading, pull_x + towards * dx, pull_y + towards * dy
        nearest = min(nearest, np.int32(squared * f32(_STEPS)))  # a least float would not vectorise
    for term in range(len(node)):
        node[term] = np.nan
    if w:
        offset = np.hypot(pull_x, pull_y) / pull
        stiffness = (_STIFFNESS + offset**4) * (wxx + wyy)
        xx, xy, yy = wxx - wx * wx / w + stiffness, wxy - wx * wy / w, wyy - wy * wy / w + stiffness
        xz, yz = wxz - wx * wz / w, wyz - wy * wz / w
        slope_x, slope_y = (yy * xz - xy * yz) / (xx * yy - xy * xy), (xx * yz - xy * xz) / (xx * yy - xy * xy)
        node[_Z] = base + (wz - slope_x * wx - slope_y * wy) / w
        node[_INTENSITY], node[_VARIANCE] = intensity / w, variance / w
        node[_OFFSET], node[_DISTANCE] = offset + _STRAY * reach**2 / pull, np.sqrt(nearest / _STEPS)


@inlined
def _between(nodes: NDArray[np.float32], row: int, column: int, term: int) -> float:
    y, x, v, u = row // _BLOCK, column // _BLOCK, (row % _BLOCK + 0.5) / _BLOCK, (column % _BLOCK + 0.5) / _BLOCK
    south = nodes[y, x, term] + u * (nodes[y, x + 1, term] - nodes[y, x, term])
    return south + v * (nodes[y + 1, x, term] + u * (nodes[y + 1, x + 1, term] - nodes[y + 1, x, term]) - south)


@kernel
def fill_shadows(floor: Floor, resolution: float, cells: Records) -> Grid:
    """Fill the unknown `cells` that measured ground surrounds. Returns the ground, guessed also past its outline."""
    guess, (blocks, starts) = np.empty((TILE_SIZE, TILE_SIZE), np.float32), _block_means(floor)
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
                        first, last = starts[y + _MOST_BLOCKS - reach], starts[y + _MOST_BLOCKS + reach]
                        _fit(blocks, first, last, x * _BLOCK, y * _BLOCK, reach, nodes[y, x])
            guess[row, column] = _between(nodes, row, column, _Z)
            if _between(nodes, row, column, _OFFSET) < _LOPSIDED:
                distance = _between(nodes, row, column, _DISTANCE) * resolution
                cell.height, cell.intensity = guess[row, column], _between(nodes, row, column, _INTENSITY) + 0.5
                cell.variance = _between(nodes, row, column, _VARIANCE) + (ROUGHNESS * distance) ** 2
    return guess
