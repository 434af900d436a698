"""The map's ground at every power-of-two spacing, in bounded memory.

A square (level, x, y) covers 2**level tiles a side with 64 by 64 samples. A sample has the height of
the finer sample at its own position, so meshes of two levels agree wherever both have a vertex.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import DRIVING_LAYERS, VehicleSettings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Slices, read_region
from terrain_recon.mesh.photo_colors import PHOTO_MARGIN, with_photo
from terrain_recon.mesh.shading import base_colors, shade
from terrain_recon.runtime.jit import kernel

TOP_LEVEL = 26  # one square then spans any drive on Earth
_BLOCKS_A_LEVEL = 400
_HALF = TILE_SIZE // 2
_CORNERS = (TILE_SIZE + 1,) * 2

Square = tuple[int, int, int]
Samples = tuple[NDArray[np.float32], NDArray[np.uint8]]  # heights and shaded colours


class OutOfTimeError(Exception):
    """The deadline passed. What was done so far is kept, so asking again goes on from there."""


def children(square: Square) -> list[Square]:
    level, x, y = square
    return [(level - 1, 2 * x + dx, 2 * y + dy) for dy in (0, 1) for dx in (0, 1)]


def ancestry(square: Square, highest: int = TOP_LEVEL) -> Iterator[Square]:
    """The square itself, then each larger one that holds it."""
    level, x, y = square
    return ((level + up, x >> up, y >> up) for up in range(highest + 1 - level))


def _unknown(rows: int, columns: int) -> Samples:
    return np.full((rows, columns), np.nan, np.float32), np.zeros((rows, columns, 3), np.uint8)


@dataclass
class _Block:
    samples: Samples
    stale: set[Square]  # children whose quarter is out of date


class Pyramid:
    def __init__(self, graph: TileGraph, color_mode: str, vehicle: VehicleSettings) -> None:
        self._graph, self._color_mode, self._vehicle = graph, color_mode, vehicle
        self._occupied: list[set[Square]] = [set() for _ in range(TOP_LEVEL + 1)]  # the graph answers for level 0
        self._blocks: list[OrderedDict[Square, _Block]] = [OrderedDict() for _ in range(TOP_LEVEL + 1)]
        self.deadline = math.inf  # on time.thread_time

    def __contains__(self, square: Square) -> bool:
        return square in self._occupied[square[0]] if square[0] else square[1:] in self._graph

    @property
    def roots(self) -> set[Square]:
        """A few squares of one level that hold every tile."""
        return next((squares for squares in self._occupied[1:] if len(squares) <= 4), self._occupied[-1])

    def add(self, key: TileKey) -> None:
        """Note that a tile exists."""
        for square in ancestry((1, key[0] >> 1, key[1] >> 1)):
            if square in self._occupied[square[0]]:
                return
            self._occupied[square[0]].add(square)

    def invalidate(self, keys: set[TileKey]) -> None:
        """Note that the samples of these tiles may have changed."""
        squares = {(0, x, y) for x, y in keys}
        for square in squares:
            self._blocks[0].pop(square, None)
        for level in range(1, max((level for level, blocks in enumerate(self._blocks) if blocks), default=0) + 1):
            parents = set()
            for square in squares:
                parents.add(parent := (level, square[1] >> 1, square[2] >> 1))
                if block := self._blocks[level].get(parent):
                    block.stale.add(square)
            squares = parents

    def recolor(self, color_mode: str) -> None:
        if color_mode != self._color_mode:
            self._color_mode = color_mode
            for blocks in self._blocks:
                blocks.clear()

    def corners(self, square: Square) -> Samples:
        """Its samples, and the first of the next squares. They must not be changed."""
        level, x, y = square
        return self.samples(level, x * TILE_SIZE, y * TILE_SIZE, *_CORNERS) if level else self._block(square)

    def samples(self, level: int, ix: int, iy: int, columns: int, rows: int) -> Samples:
        """A rectangle of a level above the finest, whose sample (ix, iy) lies at cell (ix << level, iy << level)."""
        heights, colors = _unknown(rows, columns)
        for y in range(iy >> TILE_SHIFT, ((iy + rows - 1) >> TILE_SHIFT) + 1):
            for x in range(ix >> TILE_SHIFT, ((ix + columns - 1) >> TILE_SHIFT) + 1):
                if (level, x, y) in self:
                    west, south = x * TILE_SIZE - ix, y * TILE_SIZE - iy
                    into = np.s_[max(south, 0) : south + TILE_SIZE, max(west, 0) : west + TILE_SIZE]
                    part = np.s_[max(-south, 0) : rows - south, max(-west, 0) : columns - west]
                    block = self._block((level, x, y), part)
                    heights[into], colors[into] = block[0][part], block[1][part]
        return heights, colors

    def _cells(self, ix: int, iy: int, columns: int, rows: int) -> Samples:
        with_margin = (ix - 1, iy - 1, columns + 2, rows + 2)
        region = read_region(self._graph, *with_margin, fill=True, layer="ground")
        if self._color_mode in DRIVING_LAYERS:
            colors = read_layers(self._graph, *with_margin, self._vehicle).colors(self._color_mode)
        elif self._color_mode == "height":
            colors = base_colors(region, "height")
        elif self._color_mode == "camera" and (region.has_color | np.isnan(region.height)).all():
            colors = region.color.copy()
        else:  # the speckle of a laser's intensity would cost a vertex for each cell
            colors, has_intensity = base_colors(region, "intensity"), np.isfinite(region.intensity)
            colors = _blurred(colors, has_intensity) if has_intensity.any() else colors
            if self._color_mode == "camera" and region.has_color.any():
                wide = (ix - PHOTO_MARGIN, iy - PHOTO_MARGIN, columns + 2 * PHOTO_MARGIN, rows + 2 * PHOTO_MARGIN)
                with_photo(colors, read_region(self._graph, *wide, layer="ground"))
        return region.height[1:-1, 1:-1].copy(), shade(region, colors)[1:-1, 1:-1].copy()

    def _block(self, square: Square, part: Slices = np.s_[:TILE_SIZE, :TILE_SIZE]) -> Samples:
        """Only the quarters that `part` meets are brought up to date."""
        level, x, y = square
        if square not in self:
            return _unknown(*_CORNERS)
        blocks = self._blocks[level]
        if square not in blocks:
            if level:
                stale = {child for child in children(square) if child in self}
                blocks[square] = _Block(_unknown(TILE_SIZE, TILE_SIZE), stale)
            elif time.thread_time() > self.deadline:
                raise OutOfTimeError
            else:
                blocks[square] = _Block(self._cells(x * TILE_SIZE, y * TILE_SIZE, *_CORNERS), set())
            if len(blocks) > _BLOCKS_A_LEVEL:
                blocks.popitem(last=False)
        blocks.move_to_end(square)
        block = blocks[square]
        for child in list(block.stale):
            south, west = corner = (child[2] & 1) * _HALF, (child[1] & 1) * _HALF
            if all((span.start or 0) - _HALF < first < span.stop for first, span in zip(corner, part, strict=True)):
                _halve(*self._block(child), *block.samples, west, south)
                block.stale.remove(child)
        return block.samples


@kernel
def _blurred(colors: NDArray[np.uint8], chosen: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """The chosen cells take the mean of those among their eight neighbours and themselves."""
    blurred, (rows, columns) = colors.copy(), chosen.shape
    for row in range(rows):
        for column in range(columns):
            count = red = green = blue = 0
            for y in range(max(row - 1, 0), min(row + 2, rows) if chosen[row, column] else 0):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    if chosen[y, x]:
                        red, green, blue = red + colors[y, x, 0], green + colors[y, x, 1], blue + colors[y, x, 2]
                        count += 1
            for channel, total in enumerate((red, green, blue)):
                if count:
                    blurred[row, column, channel] = total / count + 0.5
    return blurred


@kernel
def _halve(
    fine: NDArray[np.float32],
    fine_colors: NDArray[np.uint8],
    coarse: NDArray[np.float32],
    coarse_colors: NDArray[np.uint8],
    west: int,
    south: int,
) -> None:
    """Of each four samples keep the first known height, so that a thin track survives, and the mean colour."""
    for row in range(_HALF):
        for column in range(_HALF):
            height, known, red, green, blue = math.nan, 0, 0, 0, 0
            for corner in range(3, -1, -1):
                y, x = 2 * row + (corner >> 1), 2 * column + (corner & 1)
                if not math.isnan(fine[y, x]):
                    height, known = fine[y, x], known + 1
                    red += fine_colors[y, x, 0]
                    green += fine_colors[y, x, 1]
                    blue += fine_colors[y, x, 2]
            coarse[south + row, west + column] = height
            for channel, total in enumerate((red, green, blue)):
                coarse_colors[south + row, west + column, channel] = (total + known // 2) // max(known, 1)
