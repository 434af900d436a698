"""Rectangles of the map as plain arrays."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.map.cells import (
    HYPOTHESIS,
    SURFACE,
    TILE_MASK,
    TILE_SHIFT,
    TILE_SIZE,
    Bounds,
    Tile,
    cell_index,
)
from terrain_recon.map.graph import TileGraph

MAX_GAP = 0.6  # m; wider gaps between measured cells stay holes
_MAX_GAP_CELLS = 16


@dataclass(frozen=True)
class Region:
    """Cells indexed [y, x]: row 0 is the southern one, column 0 the western one."""

    ix: int  # of column 0
    iy: int  # of row 0
    resolution: float
    height: NDArray[np.float32]  # NaN where unknown
    variance: NDArray[np.float32]  # NaN where not measured
    color: NDArray[np.uint8]  # (rows, columns, 3) RGB
    has_color: NDArray[np.bool_]
    measured: NDArray[np.bool_]  # False where unknown or filled in
    intensity: NDArray[np.float32]  # the laser's, 0 to 1; NaN where there is none

    @property
    def bounds(self) -> Bounds:
        """West, south, east and north."""
        rows, columns = self.height.shape
        size = self.resolution
        return self.ix * size, self.iy * size, (self.ix + columns) * size, (self.iy + rows) * size

    def centers(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The x of each column's centre, and the y of each row's."""
        rows, columns = self.height.shape
        size = self.resolution
        return (self.ix + 0.5 + np.arange(columns)) * size, (self.iy + 0.5 + np.arange(rows)) * size

    def trimmed(self, margin: int) -> "Region":
        """Without `margin` cells on each side."""
        rows, columns = self.height.shape
        inner = np.s_[margin : rows - margin, margin : columns - margin]
        arrays: dict[str, Any] = {
            name: value[inner] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, ix=self.ix + margin, iy=self.iy + margin, **arrays)


def read_region(
    graph: TileGraph, ix: int, iy: int, columns: int, rows: int, fill: bool = False, layer: str = "height"
) -> Region:
    """The given cells. With `fill`, small gaps are filled, the same way whatever rectangle is read."""
    reach = min(max(cell_index(MAX_GAP, graph.resolution), 1), _MAX_GAP_CELLS) if fill else 0
    cells = read_surface(graph, ix - reach, iy - reach, columns + 2 * reach, rows + 2 * reach)
    measured = cells["support"] > 0
    inner = np.s_[reach : reach + rows, reach : reach + columns]
    unknown = np.float32(np.nan)
    height = np.where(measured, cells["height"], unknown)
    color = np.empty((*cells.shape, 3), np.uint8)
    color[..., 0], color[..., 1], color[..., 2] = cells["red"], cells["green"], cells["blue"]
    has_color = measured & (cells["color_range"] > 0)
    if fill and not measured[inner].all():
        from terrain_recon.map.gaps import fill_gaps  # numba is slow to import

        fill_gaps(height, color, has_color, measured, reach, graph.resolution)
    variance = np.where(measured[inner], cells["variance"][inner], unknown)
    return Region(
        ix,
        iy,
        graph.resolution,
        height[inner],
        variance,
        color[inner],
        has_color[inner],
        measured[inner],
        np.full_like(variance, np.nan),
    )


@dataclass(frozen=True)
class Structure:
    """All that stands on or over the ground, as the centroids of voxels."""

    origin: tuple[float, float]
    points: NDArray[np.float32]  # (n, 3), with x and y from `origin`
    colors: NDArray[np.uint8]
    has_color: NDArray[np.bool_]
    intensity: NDArray[np.float32]  # 0 to 1; NaN where there is none


def read_structure(graph: TileGraph, ix: int, iy: int, columns: int, rows: int) -> Structure:
    origin, none = (ix * graph.resolution, iy * graph.resolution), np.zeros((0, 3), np.float32)
    return Structure(origin, none, none.astype(np.uint8), np.zeros(0, np.bool_), none[:, 0])


def read_surface(graph: TileGraph, ix: int, iy: int, columns: int, rows: int) -> Tile:
    """The hypotheses that the map shows in the given cells."""
    words = np.zeros((rows, columns, 2), np.uint64)
    across = [
        (tx, *_overlap(tx, ix, columns)) for tx in range(ix >> TILE_SHIFT, ((ix + columns - 1) >> TILE_SHIFT) + 1)
    ]
    for ty in range(iy >> TILE_SHIFT, ((iy + rows - 1) >> TILE_SHIFT) + 1):
        into_y, from_y = _overlap(ty, iy, rows)
        for tx, into_x, from_x in across:
            graph.copy_surface((tx, ty), from_y, from_x, words[into_y, into_x])
    return words.view(HYPOTHESIS)[..., 0]


def heights_at(graph: TileGraph, points: ArrayLike, layer: str = "height") -> NDArray[np.float32]:
    """The measured height under each (x, y) in an array of shape (..., 2); NaN where there is none."""
    xy = np.asarray(points, float)
    if xy.ndim == 0 or xy.shape[-1] not in (2, 3):
        raise ValueError(f"points must have the shape (..., 2), not {xy.shape}")
    cells = np.floor(xy[..., :2].reshape(-1, 2) / graph.resolution + 1e-6)
    heights = np.full(len(cells), np.nan, np.float32)
    usable = np.flatnonzero((np.abs(cells) < 2.0**52).all(axis=1))
    ix, iy = cells[usable].astype(np.int64).T
    tx, ty = ix >> TILE_SHIFT, iy >> TILE_SHIFT
    order = np.lexsort((tx, ty))
    starts = np.flatnonzero(np.diff(tx[order]) | np.diff(ty[order])) + 1
    for group in np.split(order, starts) if len(order) else ():
        tile = graph.read((int(tx[group[0]]), int(ty[group[0]])))
        if tile is not None:
            found = tile[SURFACE, iy[group] & TILE_MASK, ix[group] & TILE_MASK]
            heights[usable[group]] = np.where(found["support"] > 0, found["height"], np.nan)
    return heights.reshape(xy.shape[:-1])


def occupied_blocks(graph: TileGraph, tiles_a_side: int = 8) -> Iterator[tuple[int, int, int, int]]:
    """Squares of tiles that cover the map, as ix, iy, columns, rows, for work that must stream."""
    side = tiles_a_side * TILE_SIZE
    for by, bx in sorted({(ty // tiles_a_side, tx // tiles_a_side) for tx, ty in graph.keys()}):  # noqa: SIM118
        yield bx * side, by * side, side, side


def _overlap(tile: int, first: int, count: int) -> tuple[slice, slice]:
    """Along one axis, where a tile meets a run of cells: within the run, and within the tile."""
    start = tile * TILE_SIZE
    low, high = max(start, first), min(start + TILE_SIZE, first + count)
    return slice(low - first, high - first), slice(low - start, high - start)
