"""Gathers the ground of a tile and of a margin around it into plain arrays, so that filters can cross its edges."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.channels import Records, extra_channels
from terrain_recon.map.compose.elevation import AMID_OBSTACLES, BARE_GROUND, ElevationGrid, Grid, no_ground
from terrain_recon.runtime.jit import inlined, lean_kernel

Grounds = tuple[Records, ...]  # The ground points of three rows of three tiles, south-west first.

MARGIN = 48  # Cells on each side of the tile.
SIDE = TILE_SIZE + 2 * MARGIN
MAX_GAP_CELLS = 12  # The longest gap that is bridged by a line. It is all the margin that height maps need.


class GroundArrays(NamedTuple):
    """The fields of the ground points of a tile and its margin, each indexed [row, column]."""

    z: Grid  # NaN where there is no ground.
    sigma: Grid
    variance: Grid
    intensity: NDArray[np.uint8]
    kind: NDArray[np.uint8]


class Neighbourhood(NamedTuple):
    """What a tile is composed from."""

    middle: ElevationGrid  # The tile's own grid.
    grounds: Grounds
    ground: GroundArrays
    has_returns: bool  # Whether any of the ground is from returns, and not from height maps.


def gather_ground(around: Sequence[ElevationGrid | None], may_have_returns: bool) -> Neighbourhood:
    """Gather the grids of three rows of three tiles, south-west first. Only the middle one must exist."""
    point_types = {grid.ground.dtype for grid in around if grid}
    if len(point_types) > 1:
        around = [grid and grid.with_channels(extra_channels(*point_types)) for grid in around]
    middle = around[len(around) // 2]
    assert middle is not None
    missing = no_ground(middle.ground.dtype)
    grounds = tuple(grid.ground if grid else missing for grid in around)
    arrays = GroundArrays(*np.empty((3, SIDE, SIDE), np.float32), *np.empty((2, SIDE, SIDE), np.uint8))
    is_whole = may_have_returns or len(middle.points) > 0
    has_returns = _gather(grounds, arrays, MARGIN if is_whole else MAX_GAP_CELLS)
    return Neighbourhood(middle, grounds, arrays, is_whole and has_returns)


@inlined
def point_at(grounds: Grounds, row: int, column: int) -> Any:
    """Return the whole ground point of a cell of the `GroundArrays`."""
    y = row + TILE_SIZE - MARGIN
    x = column + TILE_SIZE - MARGIN
    return grounds[3 * (y >> TILE_SHIFT) + (x >> TILE_SHIFT)][y & TILE_MASK, x & TILE_MASK]


@lean_kernel
def _gather(grounds: Grounds, arrays: GroundArrays, margin: int) -> bool:
    """Fill the arrays within `margin` cells of the tile, and return whether any ground there is from returns."""
    first = MARGIN - margin
    last = SIDE - MARGIN + margin
    has_returns = False
    for index in range(len(grounds)):
        south = (index // 3 - 1) * TILE_SIZE + MARGIN
        west = (index % 3 - 1) * TILE_SIZE + MARGIN
        points = grounds[index]
        for row in range(max(south, first), min(south + TILE_SIZE, last)):
            for column in range(max(west, first), min(west + TILE_SIZE, last)):
                point = points[np.uint32(row - south), np.uint32(column - west)]
                cell = np.uint32(row), np.uint32(column)
                arrays.z[cell] = point.z
                arrays.sigma[cell] = point.sigma
                arrays.variance[cell] = point.variance
                arrays.intensity[cell] = point.intensity
                arrays.kind[cell] = point.kind
                has_returns |= (point.kind == BARE_GROUND) | (point.kind == AMID_OBSTACLES)
    return has_returns
