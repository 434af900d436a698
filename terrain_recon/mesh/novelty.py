"""Tells a thing that came or went from the flicker that every scan causes along walls and bushes."""

import math
from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import MEASURED, TILE_SIZE, Tile
from terrain_recon.map.patch import Records
from terrain_recon.mesh.pyramid import Square

_REACH = 2  # cells
_STRIKING_RISE = 4  # tolerances
_STRIKING_CELLS = 4
_UNKNOWN = np.full((TILE_SIZE, TILE_SIZE), np.nan, np.float32)


class Lookout:
    """Every scan touches every tile nearby, far more than can be sent, so the count of updates does not tell."""

    def __init__(self, layer: int) -> None:
        self._layer = layer
        self._meshed: dict[Square, NDArray[np.float32]] = {}  # the heights behind each mesh of one tile
        self._suspects: dict[Square, None] = {}

    def remember(self, square: Square, tile: Tile | None) -> None:
        self._meshed[square] = self._heights(tile)
        self._suspects.pop(square, None)

    def keep(self, squares: Container[Square]) -> None:
        self._meshed = {square: heights for square, heights in self._meshed.items() if square in squares}

    def suspect(self, square: Square) -> None:
        self._suspects[square] = None

    def suspects(self) -> Iterator[Square]:
        """Oldest first. Each is forgotten as it is given."""
        for square in list(self._suspects):
            del self._suspects[square]
            if square in self._meshed:
                yield square

    def striking_cells(self, square: Square, tile: Tile | None, tolerance: float) -> int:
        count = _novel_cells(self._meshed[square], self._heights(tile), _STRIKING_RISE * tolerance)
        return count if count >= _STRIKING_CELLS else 0

    def _heights(self, tile: Tile | None) -> NDArray[np.float32]:
        return _measured(tile.cells[self._layer]) if tile else _UNKNOWN


@kernel
def _measured(cells: Records) -> NDArray[np.float32]:
    heights = np.empty((TILE_SIZE, TILE_SIZE), np.float32)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            heights[row, column] = cells[row, column].height if cells[row, column].flags & MEASURED else np.nan
    return heights


@inlined
def _stands_out(height: float, others: NDArray[np.float32], row: int, column: int, rise: float) -> bool:
    low, high = math.inf, -math.inf
    for y in range(max(row - _REACH, 0), min(row + _REACH + 1, TILE_SIZE)):
        for x in range(max(column - _REACH, 0), min(column + _REACH + 1, TILE_SIZE)):
            if not math.isnan(others[y, x]):
                low, high = min(low, others[y, x]), max(high, others[y, x])
    return high - low < 2 * rise and not low - rise <= height <= high + rise


@kernel
def _novel_cells(before: NDArray[np.float32], after: NDArray[np.float32], rise: float) -> int:
    """How many cells stand out by `rise` from what was even ground, or did so from what now is."""
    count = 0
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            old, new = before[row, column], after[row, column]
            if abs(new - old) > rise:
                count += _stands_out(new, before, row, column, rise) or _stands_out(old, after, row, column, rise)
    return count
