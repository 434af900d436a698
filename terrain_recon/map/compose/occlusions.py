"""Estimates the ground where it was hidden, as under cars and behind bushes.

The method is moving least squares (Lancaster and Salkauskas, 1981). A plane is fitted at each node of a coarse grid
to the ground around it, with weights that fall with distance, and the cells between the nodes are interpolated
bilinearly.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.plane_fit import no_points, solve_plane, with_point
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import Records
from terrain_recon.map.compose.elevation import Grid
from terrain_recon.map.compose.narrow_gaps import ROUGHNESS
from terrain_recon.map.compose.neighbourhood import MARGIN, GroundArrays
from terrain_recon.runtime.intrinsics import larger
from terrain_recon.runtime.jit import inlined, kernel, summing_kernel

f32 = np.float32

_BLOCK = 4  # Cells on a side. Planes are fitted to the means of blocks, and the nodes are the blocks' corners.
_REACH = 3.2  # m from a node, within which the ground counts.
_MAX_REACH_BLOCKS = 8
_RIDGE = 0.02  # Times the squared distance of the ground. It keeps a plane level where the ground lies in one line.
# One-sidedness is the length of the mean of the unit vectors from a node to the ground around it.
_MAX_ONE_SIDEDNESS = 0.62  # Below this, the ground surrounds the node.
_SPARSE_PENALTY = 0.02  # It adds to the one-sidedness where the ground is so sparse that it may be outliers.
_FIXED_POINT = 4096  # Squared distances are compared as whole numbers of this fraction of a cell.
_NODES = TILE_SIZE // _BLOCK + 1
_FIRST_BLOCK = MARGIN // _BLOCK - _MAX_REACH_BLOCKS
_BLOCKS = TILE_SIZE // _BLOCK + 2 * _MAX_REACH_BLOCKS

# The terms of a block. A node has the same, but for the first two.
_X, _Y, _Z, _INTENSITY, _VARIANCE, _WEIGHT = range(6)
_ONE_SIDEDNESS = _X
_DISTANCE = _Y  # To the nearest ground, in cells.


@kernel
def fill_occlusions(ground: GroundArrays, resolution: float, cells: Records) -> Grid:
    """Fill the unknown `cells` that measured ground surrounds.

    Returns an estimate of the ground in all cells, which is also extrapolated past the outline of the measured ones.
    """
    estimate = np.empty((TILE_SIZE, TILE_SIZE), np.float32)
    blocks, starts = _block_means(ground)
    nodes = np.zeros((_NODES, _NODES, 6), np.float32)
    reach = min(max(round(_REACH / (_BLOCK * resolution)), 2), _MAX_REACH_BLOCKS)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell = cells[row, column]
            estimate[row, column] = cell.height
            if not np.isnan(cell.height):
                continue
            for y in range(row // _BLOCK, row // _BLOCK + 2):
                for x in range(column // _BLOCK, column // _BLOCK + 2):
                    if nodes[y, x, _WEIGHT] == 0:  # Fitting a node sets this to NaN.
                        first = starts[y + _MAX_REACH_BLOCKS - reach]
                        last = starts[y + _MAX_REACH_BLOCKS + reach]
                        _fit_plane(blocks, first, last, x * _BLOCK, y * _BLOCK, reach, nodes[y, x])
            estimate[row, column] = _bilinear(nodes, row, column, _Z)
            if _bilinear(nodes, row, column, _ONE_SIDEDNESS) < _MAX_ONE_SIDEDNESS:
                distance = _bilinear(nodes, row, column, _DISTANCE) * resolution
                cell.height = estimate[row, column]
                cell.intensity = _bilinear(nodes, row, column, _INTENSITY) + 0.5
                cell.variance = _bilinear(nodes, row, column, _VARIANCE) + (ROUGHNESS * distance) ** 2
    return estimate


@kernel
def _block_means(ground: GroundArrays) -> tuple[Grid, NDArray[np.int64]]:
    """Return the means of the blocks that hold any ground, indexed [term, block], and where each row of blocks begins.

    Positions are in cells from the tile's corner.
    """
    blocks = np.empty((6, _BLOCKS**2), np.float32)
    starts = np.zeros(_BLOCKS + 1, np.int64)
    at = 0
    for y in range(_BLOCKS):
        for x in range(_BLOCKS):
            count = east = north = intensity = 0
            z = variance = 0.0
            south = (_FIRST_BLOCK + y) * _BLOCK
            west = (_FIRST_BLOCK + x) * _BLOCK
            for row in range(_BLOCK):
                for column in range(_BLOCK):
                    cell = np.uint32(south + row), np.uint32(west + column)
                    known = int(not np.isnan(ground.z[cell]))
                    count += known
                    east += known * column
                    north += known * row
                    z += ground.z[cell] if known else 0
                    variance += known * ground.variance[cell]
                    intensity += known * ground.intensity[cell]
            share = 1 / max(count, 1)
            blocks[_X, at] = west - MARGIN + east * share + 0.5
            blocks[_Y, at] = south - MARGIN + north * share + 0.5
            blocks[_Z, at] = z * share
            blocks[_INTENSITY, at] = intensity * share
            blocks[_VARIANCE, at] = variance * share
            blocks[_WEIGHT, at] = min(count, _BLOCK)
            at += count > 0
        starts[y + 1] = at
    return blocks, starts


@summing_kernel
def _fit_plane(blocks: Grid, first: int, last: int, x: int, y: int, reach: int, node: Grid) -> None:
    """Fill the node at the corner of cell (x, y), from the blocks `first` to `last` that lie within `reach` blocks."""
    sums = no_points(f32(0))
    intensity = variance = coverage = direction_x = direction_y = f32(0)
    nearest = np.int32(2**30)
    base = blocks[_Z, min(first, blocks.shape[1] - 1)]
    for index in range(first, last):
        at = np.uint64(index)
        dx = blocks[_X, at] - f32(x)
        dy = blocks[_Y, at] - f32(y)
        z = blocks[_Z, at] - base
        squared = dx * dx + dy * dy
        fading = larger(f32(1) - squared / f32((reach * _BLOCK) ** 2), f32(0))
        weight = fading * blocks[_WEIGHT, at] / ((squared + f32(_BLOCK)) * (squared + f32(_BLOCK)))
        sums = with_point(sums, weight, dx, dy, z)
        intensity += weight * blocks[_INTENSITY, at]
        variance += weight * blocks[_VARIANCE, at]
        to_unit = fading / np.sqrt(squared + f32(1e-12))
        coverage += fading
        direction_x += to_unit * dx
        direction_y += to_unit * dy
        nearest = min(nearest, np.int32(squared * f32(_FIXED_POINT)))  # A minimum of floats would not vectorise.
    for term in range(len(node)):
        node[term] = np.nan
    w, _, _, _, wxx, _, wyy, _, _ = sums
    if w:
        one_sidedness = np.hypot(direction_x, direction_y) / coverage
        ridge = (_RIDGE + one_sidedness**4) * (wxx + wyy)
        node[_Z] = base + solve_plane(sums, ridge)[0]
        node[_INTENSITY] = intensity / w
        node[_VARIANCE] = variance / w
        node[_ONE_SIDEDNESS] = one_sidedness + _SPARSE_PENALTY * reach**2 / coverage
        node[_DISTANCE] = np.sqrt(nearest / _FIXED_POINT)


@inlined
def _bilinear(nodes: NDArray[np.float32], row: int, column: int, term: int) -> float:
    """Interpolate one term of the four nodes around a cell."""
    y = row // _BLOCK
    x = column // _BLOCK
    v = (row % _BLOCK + 0.5) / _BLOCK
    u = (column % _BLOCK + 0.5) / _BLOCK
    south = nodes[y, x, term] + u * (nodes[y, x + 1, term] - nodes[y, x, term])
    north = nodes[y + 1, x, term] + u * (nodes[y + 1, x + 1, term] - nodes[y + 1, x, term])
    return south + v * (north - south)
