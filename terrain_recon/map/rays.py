"""Polar tables that tell, in one look-up, what a scan's rays did at a place.

Both hold slopes (rise over run from the sensor), by ring and sector. No ray is ever walked.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.intrinsics import larger, smaller
from terrain_recon.jit import inlined, kernel
from terrain_recon.map.observations import Records, Window, from_sensor

RINGS = 128
SECTORS = 256  # 0.9 to 1.8 degrees wide, so that a sparse lidar still has a beam in each
Table = NDArray[np.float32]


def new_table() -> Table:
    return np.zeros((RINGS, SECTORS), np.float32)


@inlined
def rings_per_metre(window: Window) -> Any:
    # The last rings are kept for returns beyond the reach, which clear the cells just inside it.
    return np.float32(min((RINGS - 4) / window.reach, 1 / (3 * window.resolution)))


@inlined
def polar_bin(x: Any, y: Any, per_metre: Any) -> tuple[Any, Any, Any]:
    """Distance, ring and sector. Sectors are even steps around a diamond, which needs no arctangent."""
    distance = np.sqrt(x * x + y * y) + np.float32(1e-6)
    turn = y / (abs(x) + abs(y) + np.float32(1e-6))
    turn = turn + np.float32(1) if x >= 0 else np.float32(3) - turn
    sector = np.uint32(np.int32(turn * np.float32(SECTORS / 4)) & (SECTORS - 1))
    return distance, np.uint32(np.int32(smaller(distance * per_metre, np.float32(RINGS - 1)))), sector


@kernel
def close_lowest(table: Table) -> None:
    """From each bin's lowest return to the lowest ray that goes well past each bin.

    A ray counts only as low as it is in the sectors on both sides too, so that one which passes
    beside a thing does not seem to pass through it.
    """
    past = np.full(SECTORS + 2, np.inf, np.float32)
    returns = np.zeros(SECTORS + 2, np.int32)
    for ring in range(RINGS):
        for sector in range(SECTORS):
            returns[sector + 1] += table[ring, sector] < np.inf
    returns[0], returns[-1] = returns[-2], returns[1]
    # A sector between two beams holds nothing, or a speck of dust. It takes the word of its neighbours.
    ceiling = np.empty(SECTORS + 2, np.float32)
    for sector in range(1, SECTORS + 1):
        has_beam = 4 * returns[sector] > min(returns[sector - 1], returns[sector + 1])
        ceiling[sector] = np.inf if has_beam else -np.inf
    ceiling[0], ceiling[-1] = ceiling[-2], ceiling[1]
    delayed = np.full((2, SECTORS), np.inf, np.float32)
    for ring in range(RINGS - 1, -1, -1):
        line, waiting = table[ring], delayed[ring & 1]
        for sector in range(SECTORS):
            past[sector + 1] = smaller(past[sector + 1], waiting[sector])
            waiting[sector] = line[sector]
        past[0], past[-1] = past[-2], past[1]
        for sector in range(SECTORS):
            left, right = smaller(past[sector], ceiling[sector]), smaller(past[sector + 2], ceiling[sector + 2])
            slope = larger(smaller(past[sector + 1], ceiling[sector + 1]), larger(left, right))
            line[sector] = slope if slope > -np.inf else np.float32(np.inf)


@kernel
def close_highest(table: Table) -> None:
    """From each bin's highest return to the highest one up to that ring, in this sector or the next."""
    before = np.full(SECTORS + 2, -np.inf, np.float32)
    for ring in range(RINGS):
        line = table[ring]
        for sector in range(SECTORS):
            before[sector + 1] = larger(before[sector + 1], line[sector])
        before[0], before[-1] = before[-2], before[1]
        for sector in range(SECTORS):
            line[sector] = larger(before[sector + 1], larger(before[sector], before[sector + 2]))


@kernel
def fill_highest(table: Table, cells: Records, viewpoint: Window) -> None:
    """The skyline that the observed tops make, seen from `viewpoint`."""
    table[:] = -np.inf
    per_metre = rings_per_metre(viewpoint)
    for index in range(len(cells)):
        cell = cells[index]
        x, y = from_sensor(viewpoint, cell.column, cell.row)
        distance, ring, sector = polar_bin(x, y, per_metre)
        slope = (cell.top - np.float32(viewpoint.z)) / distance
        table[ring, sector] = slope if slope > table[ring, sector] else table[ring, sector]
    close_highest(table)
