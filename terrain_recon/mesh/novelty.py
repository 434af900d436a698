"""Tells a thing that came or went from the flicker that every scan causes along walls and bushes."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region

_REACH = 2  # cells


def measured_heights(graph: TileGraph, key: TileKey, layer: str) -> NDArray[np.float32]:
    region = read_region(graph, key[0] * TILE_SIZE, key[1] * TILE_SIZE, TILE_SIZE, TILE_SIZE, layer=layer)
    return np.where(region.measured, region.height, np.float32(np.nan))


@inlined
def _stands_out(height: float, others: NDArray[np.float32], row: int, column: int, rise: float) -> bool:
    low, high = math.inf, -math.inf
    for y in range(max(row - _REACH, 0), min(row + _REACH + 1, TILE_SIZE)):
        for x in range(max(column - _REACH, 0), min(column + _REACH + 1, TILE_SIZE)):
            if not math.isnan(others[y, x]):
                low, high = min(low, others[y, x]), max(high, others[y, x])
    return high - low < 2 * rise and not low - rise <= height <= high + rise


@kernel
def novel_cells(before: NDArray[np.float32], after: NDArray[np.float32], rise: float) -> int:
    """How many cells stand out by `rise` from what was even ground, or did so from what now is."""
    count = 0
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            old, new = before[row, column], after[row, column]
            if abs(new - old) > rise:
                count += _stands_out(new, before, row, column, rise) or _stands_out(old, after, row, column, rise)
    return count
