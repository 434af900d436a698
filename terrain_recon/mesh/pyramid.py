"""The ground's heights and shaded colours at every power-of-two spacing, like a mipmap, in bounded memory.

Each quadtree node has a block of 64 by 64 samples. A sample has the height of the finer sample at its own position, so
meshes of two levels agree wherever both have a vertex.
"""

import math
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import DRIVING_LAYERS, VehicleSettings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Slices, read_region
from terrain_recon.mesh.photo_colors import PHOTO_MARGIN, with_photo
from terrain_recon.mesh.quadtree import TOP_LEVEL, QuadNode, TileQuadtree
from terrain_recon.mesh.shading import base_colors, shade
from terrain_recon.runtime.jit import kernel

_BLOCKS_A_LEVEL = 400
_HALF = TILE_SIZE // 2
_GRID = (TILE_SIZE + 1, TILE_SIZE + 1)
_WHOLE_BLOCK = np.s_[:TILE_SIZE, :TILE_SIZE]

GroundSamples = tuple[NDArray[np.float32], NDArray[np.uint8]]  # heights and shaded colours


class OutOfTimeError(Exception):
    """The deadline passed. What was done so far is kept, so asking again goes on from there."""


@dataclass
class _Block:
    samples: GroundSamples
    dirty: set[QuadNode]  # The children whose quarter of the samples is out of date.


class Pyramid:
    """Makes blocks when they are asked for, and keeps those of each level that were used last.

    A method with a `deadline` raises OutOfTimeError if it needs another tile after `time.thread_time` has passed it.
    """

    def __init__(self, graph: TileGraph, quadtree: TileQuadtree, vehicle: VehicleSettings) -> None:
        self._graph = graph
        self._quadtree = quadtree
        self._vehicle = vehicle
        self._color_mode = ""
        self._blocks: list[OrderedDict[QuadNode, _Block]] = [OrderedDict() for _ in range(TOP_LEVEL + 1)]

    def invalidate(self, keys: set[TileKey]) -> None:
        """Record that the samples of these tiles may have changed."""
        for key in keys:
            self._blocks[0].pop(QuadNode(0, *key), None)
        highest = max((level for level, blocks in enumerate(self._blocks) if blocks), default=0)
        for level in range(1, highest + 1):
            blocks: dict[Any, _Block] = self._blocks[level]  # A plain tuple finds a node, and is quicker to make.
            for x, y in keys:
                if block := blocks.get((level, x >> 1, y >> 1)):
                    block.dirty.add(QuadNode(level - 1, x, y))
            keys = {(x >> 1, y >> 1) for x, y in keys}

    def recolor(self, color_mode: str) -> None:
        """Colour the samples by one of the choices of `mesh.color` from now on."""
        if color_mode != self._color_mode:
            self._color_mode = color_mode
            for blocks in self._blocks:
                blocks.clear()

    def grid_of(self, node: QuadNode, deadline: float) -> GroundSamples:
        """Return a node's samples, with the first row and column of the next nodes. They must not be changed."""
        if node.level == 0:
            return self._block(node, deadline)
        return self.samples(node.level, node.x * TILE_SIZE, node.y * TILE_SIZE, *_GRID, deadline)

    def samples(self, level: int, ix: int, iy: int, columns: int, rows: int, deadline: float) -> GroundSamples:
        """Return a rectangle of a level above 0, whose sample (ix, iy) lies at the cell (ix << level, iy << level)."""
        heights, colors = _unknown(rows, columns)
        for y in range(iy >> TILE_SHIFT, ((iy + rows - 1) >> TILE_SHIFT) + 1):
            for x in range(ix >> TILE_SHIFT, ((ix + columns - 1) >> TILE_SHIFT) + 1):
                if (node := QuadNode(level, x, y)) in self._quadtree:
                    west = x * TILE_SIZE - ix
                    south = y * TILE_SIZE - iy
                    into = np.s_[max(south, 0) : south + TILE_SIZE, max(west, 0) : west + TILE_SIZE]
                    part = np.s_[max(-south, 0) : rows - south, max(-west, 0) : columns - west]
                    block_heights, block_colors = self._block(node, deadline, part)
                    heights[into] = block_heights[part]
                    colors[into] = block_colors[part]
        return heights, colors

    def _cells(self, ix: int, iy: int, columns: int, rows: int) -> GroundSamples:
        """Read a rectangle of the map's cells, and colour and shade them."""
        with_margin = (ix - 1, iy - 1, columns + 2, rows + 2)
        region = read_region(self._graph, *with_margin, fill=True, layer="ground")
        if self._color_mode in DRIVING_LAYERS:
            colors = read_layers(self._graph, *with_margin, self._vehicle).colors(self._color_mode)
        elif self._color_mode == "height":
            colors = base_colors(region, "height")
        elif self._color_mode == "camera" and (region.has_color | np.isnan(region.height)).all():
            colors = region.color.copy()
        else:  # The speckle of a laser's intensity would cost a vertex for each cell, so it is blurred.
            colors = base_colors(region, "intensity")
            has_intensity = np.isfinite(region.intensity)
            colors = _blurred(colors, has_intensity) if has_intensity.any() else colors
            if self._color_mode == "camera" and region.has_color.any():
                wide = (ix - PHOTO_MARGIN, iy - PHOTO_MARGIN, columns + 2 * PHOTO_MARGIN, rows + 2 * PHOTO_MARGIN)
                with_photo(colors, read_region(self._graph, *wide, layer="ground"))
        return region.height[1:-1, 1:-1].copy(), shade(region, colors)[1:-1, 1:-1].copy()

    def _block(self, node: QuadNode, deadline: float, part: Slices = _WHOLE_BLOCK) -> GroundSamples:
        """Return a node's block. Only the quarters that `part` overlaps are brought up to date."""
        if node not in self._quadtree:
            return _unknown(*_GRID)
        blocks = self._blocks[node.level]
        if node not in blocks:
            if node.level:
                children = {child for child in node.children() if child in self._quadtree}
                blocks[node] = _Block(_unknown(TILE_SIZE, TILE_SIZE), children)
            elif time.thread_time() > deadline:
                raise OutOfTimeError
            else:
                blocks[node] = _Block(self._cells(node.x * TILE_SIZE, node.y * TILE_SIZE, *_GRID), set())
            if len(blocks) > _BLOCKS_A_LEVEL:
                blocks.popitem(last=False)
        blocks.move_to_end(node)
        block = blocks[node]
        for child in list(block.dirty):
            south = (child.y & 1) * _HALF
            west = (child.x & 1) * _HALF
            spans = zip((south, west), part, strict=True)
            if all((span.start or 0) - _HALF < first < span.stop for first, span in spans):
                _halve(*self._block(child, deadline), *block.samples, west, south)
                block.dirty.remove(child)
        return block.samples


def _unknown(rows: int, columns: int) -> GroundSamples:
    return np.full((rows, columns), np.nan, np.float32), np.zeros((rows, columns, 3), np.uint8)


@kernel
def _blurred(colors: NDArray[np.uint8], chosen: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Give each chosen cell the mean colour of the chosen cells among itself and its eight neighbours."""
    blurred = colors.copy()
    rows, columns = chosen.shape
    for row in range(rows):
        for column in range(columns):
            count = red = green = blue = 0
            for y in range(max(row - 1, 0), min(row + 2, rows) if chosen[row, column] else 0):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    if chosen[y, x]:
                        red = red + colors[y, x, 0]
                        green = green + colors[y, x, 1]
                        blue = blue + colors[y, x, 2]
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
    """Reduce each four samples to their mean colour and their first known height, so that a thin track survives."""
    for row in range(_HALF):
        for column in range(_HALF):
            height = math.nan
            known = 0
            red = 0
            green = 0
            blue = 0
            for corner in range(3, -1, -1):
                y = 2 * row + (corner >> 1)
                x = 2 * column + (corner & 1)
                if not math.isnan(fine[y, x]):
                    height = fine[y, x]
                    known = known + 1
                    red += fine_colors[y, x, 0]
                    green += fine_colors[y, x, 1]
                    blue += fine_colors[y, x, 2]
            coarse[south + row, west + column] = height
            for channel, total in enumerate((red, green, blue)):
                coarse_colors[south + row, west + column, channel] = (total + known // 2) // max(known, 1)
