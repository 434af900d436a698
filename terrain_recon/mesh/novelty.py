"""Tells news, such as fresh ground or a thing that came or went, from the flicker that every scan causes."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import COLORED, MEASURED, TILE_SIZE
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import inlined, kernel

_REACH = 2  # cells
_STRIKING_RISE = 4  # tolerances
_STRIKING_CELLS = 4
_FRESH_CELLS, _PAINTED_CELLS = 9, 200
_BLOCK = 4  # cells a side, and half as high
_BLOCKS, _LAYERS = TILE_SIZE // _BLOCK, 64
_NEW_POINTS = 7  # in eight blocks; fewer make no surface

Densities = NDArray[np.uint8]


def ground_has_news(before: Records, after: Records, tolerance: float) -> bool:
    fresh, painted, striking = _changed_cells(before, after, _STRIKING_RISE * tolerance)
    return fresh >= _FRESH_CELLS or painted >= _PAINTED_CELLS or striking >= _STRIKING_CELLS


def structure_has_news(before: Densities, after: Densities) -> bool:
    """Whether a thing came or went. A wall that fills in, or creeps on by a block, is no news."""
    return _has_grown(before, after) or _has_grown(after, before)


@inlined
def _stands_out(height: float, others: Records, row: int, column: int, rise: float) -> bool:
    low, high = math.inf, -math.inf
    for y in range(max(row - _REACH, 0), min(row + _REACH + 1, others.shape[0])):
        for x in range(max(column - _REACH, 0), min(column + _REACH + 1, others.shape[1])):
            if others[y, x].flags & MEASURED:
                low, high = min(low, others[y, x].height), max(high, others[y, x].height)
    return high - low < 2 * rise and not low - rise <= height <= high + rise


@kernel
def _changed_cells(before: Records, after: Records, rise: float) -> tuple[int, int, int]:
    """How many came or went; were first seen by a camera; and stand out by `rise` from even ground, or did so."""
    fresh = painted = striking = 0
    for row in range(after.shape[0]):
        for column in range(after.shape[1]):
            old, new = before[row, column], after[row, column]
            fresh += math.isnan(old.height) != math.isnan(new.height)
            painted += (new.flags & COLORED) > (old.flags & COLORED)
            if abs(new.height - old.height) > rise and old.flags & new.flags & MEASURED:
                has_come = _stands_out(new.height, before, row, column, rise)
                striking += has_come or _stands_out(old.height, after, row, column, rise)
    return fresh, painted, striking


@kernel
def densities(points: Records, resolution: float) -> Densities:
    """How many lie in the eight blocks around each corner, within an empty border. Heights wrap round."""
    counts, size = np.zeros((_BLOCKS + 3, _BLOCKS + 3, _LAYERS), np.uint8), _BLOCK * resolution
    for point in points:
        row, column = min(max(int(point.y / size), 0), _BLOCKS - 1), min(max(int(point.x / size), 0), _BLOCKS - 1)
        layer = int(np.floor(2 * point.z / size))
        for corner in range(8):
            place = row + 1 + (corner & 1), column + 1 + (corner >> 1 & 1), (layer + (corner >> 2)) % _LAYERS
            counts[place] += counts[place] < 255
    return counts


@kernel
def _has_grown(before: Densities, after: Densities) -> bool:
    """Whether eight blocks hold more than they and all their neighbours did."""
    for y in range(1, _BLOCKS + 2):
        for x in range(1, _BLOCKS + 2):
            for z in range(_LAYERS):
                if after[y, x, z] >= before[y, x, z] + _NEW_POINTS:
                    earlier = 0
                    for corner in range(8):
                        dy, dx, dz = 2 * (corner & 1) - 1, (corner & 2) - 1, (corner >> 1 & 2) - 1
                        earlier += before[y + dy, x + dx, (z + dz) % _LAYERS]
                    if after[y, x, z] >= earlier + _NEW_POINTS:
                        return True
    return False
