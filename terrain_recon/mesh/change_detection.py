"""Tells a significant change in a tile, such as new ground or an obstacle, from the noise that every scan causes."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import COLORED, MEASURED, TILE_SIZE
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import inlined, kernel

_REACH = 2  # A bump is compared with the ground within so many cells.
_STRIKING_RISE = 4  # A bump is at least so many height tolerances high.
_STRIKING_CELLS = 4  # So many cells of bumps are significant.
_FRESH_CELLS = 9  # So many cells that came or went are significant.
_PAINTED_CELLS = 200  # So many newly coloured cells are significant.
_BLOCK = 4  # A block is so many cells a side, and half as high.
_BLOCKS = TILE_SIZE // _BLOCK
_LAYERS = 64
_NEW_POINTS = 7  # Fewer points than this in eight blocks make no surface.

Densities = NDArray[np.uint8]


def ground_differs(before: Records, after: Records, tolerance: float) -> bool:
    """Return whether enough cells came or went, were first coloured by a camera, or rose or sank markedly."""
    fresh, painted, striking = _changed_cells(before, after, _STRIKING_RISE * tolerance)
    return fresh >= _FRESH_CELLS or painted >= _PAINTED_CELLS or striking >= _STRIKING_CELLS


def structure_differs(before: Densities, after: Densities) -> bool:
    """Return whether an obstacle came or went. A wall that fills in, or grows by a block, does not count."""
    return _has_grown(before, after) or _has_grown(after, before)


@inlined
def _stands_out(height: float, others: Records, row: int, column: int, rise: float) -> bool:
    """Return whether `others` are even around a cell, and `height` lies more than `rise` above or below them."""
    low = math.inf
    high = -math.inf
    for y in range(max(row - _REACH, 0), min(row + _REACH + 1, others.shape[0])):
        for x in range(max(column - _REACH, 0), min(column + _REACH + 1, others.shape[1])):
            if others[y, x].flags & MEASURED:
                low = min(low, others[y, x].height)
                high = max(high, others[y, x].height)
    return high - low < 2 * rise and not low - rise <= height <= high + rise


@kernel
def _changed_cells(before: Records, after: Records, rise: float) -> tuple[int, int, int]:
    """Count the cells that came or went, that a camera first saw, and that became or ceased to be a bump."""
    fresh = painted = striking = 0
    for row in range(after.shape[0]):
        for column in range(after.shape[1]):
            old = before[row, column]
            new = after[row, column]
            fresh += math.isnan(old.height) != math.isnan(new.height)
            painted += (new.flags & COLORED) > (old.flags & COLORED)
            if abs(new.height - old.height) > rise and old.flags & new.flags & MEASURED:
                has_come = _stands_out(new.height, before, row, column, rise)
                striking += has_come or _stands_out(old.height, after, row, column, rise)
    return fresh, painted, striking


@kernel
def densities(points: Records, resolution: float) -> Densities:
    """Count a tile's points in the eight blocks around each corner of a coarse grid.

    The grid has an empty border, and its heights wrap round.
    """
    counts = np.zeros((_BLOCKS + 3, _BLOCKS + 3, _LAYERS), np.uint8)
    size = _BLOCK * resolution
    for point in points:
        row = min(max(int(point.y / size), 0), _BLOCKS - 1)
        column = min(max(int(point.x / size), 0), _BLOCKS - 1)
        layer = int(np.floor(2 * point.z / size))
        for corner in range(8):
            place = row + 1 + (corner & 1), column + 1 + (corner >> 1 & 1), (layer + (corner >> 2)) % _LAYERS
            counts[place] += counts[place] < 255
    return counts


@kernel
def _has_grown(before: Densities, after: Densities) -> bool:
    """Return whether any eight blocks hold markedly more points than they and all their neighbours did before."""
    for y in range(1, _BLOCKS + 2):
        for x in range(1, _BLOCKS + 2):
            for z in range(_LAYERS):
                if after[y, x, z] >= before[y, x, z] + _NEW_POINTS:
                    earlier = 0
                    for corner in range(8):
                        dy = 2 * (corner & 1) - 1
                        dx = (corner & 2) - 1
                        dz = (corner >> 1 & 2) - 1
                        earlier += before[y + dy, x + dx, (z + dz) % _LAYERS]
                    if after[y, x, z] >= earlier + _NEW_POINTS:
                        return True
    return False
