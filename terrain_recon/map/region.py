"""Rectangles of the map as plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.map.cells import (
    CELL,
    LAYERS,
    STRUCTURE,
    TILE_MASK,
    TILE_SHIFT,
    TILE_SIZE,
    UNKNOWN_CELL,
    Bounds,
    cell_index,
)
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.submap import copy_records

Slices = tuple[slice, slice]

MAX_GAP = 0.6  # m; wider gaps between measured cells stay holes
_MAX_GAP_CELLS = 16
_INTENSITIES = np.r_[np.nan, np.linspace(0, 1, 255)].astype(np.float32)


@dataclass(frozen=True)
class Region:
    """Cells indexed [y, x]: row 0 is the southern one, column 0 the western one."""

    ix: int  # of column 0
    iy: int  # of row 0
    resolution: float
    height: NDArray[np.float32]  # NaN where unknown
    variance: NDArray[np.float32]  # NaN where unknown, or filled in by `fill`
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
        if not margin:
            return self
        rows, columns = self.height.shape
        inner = np.s_[margin : rows - margin, margin : columns - margin]
        arrays = (self.height, self.variance, self.color, self.has_color, self.measured, self.intensity)
        views: list[Any] = [array[inner] for array in arrays]
        return Region(self.ix + margin, self.iy + margin, self.resolution, *views)


def gap_reach(resolution: float) -> int:
    """The widest gap that is filled, in cells."""
    return min(max(cell_index(MAX_GAP, resolution), 1), _MAX_GAP_CELLS)


def read_region(
    graph: TileGraph, ix: int, iy: int, columns: int, rows: int, fill: bool = False, layer: str = "height"
) -> Region:
    """The given cells of one layer. With `fill`, small gaps are filled, the same way whatever rectangle is read."""
    reach = gap_reach(graph.resolution) if fill else 0
    region = as_region(
        read_cells(graph, ix - reach, iy - reach, columns + 2 * reach, rows + 2 * reach, layer),
        ix - reach,
        iy - reach,
        graph.resolution,
    )
    if fill and np.isnan(region.height[reach:-reach, reach:-reach]).any():
        from terrain_recon.map.gaps import fill_gaps  # numba is slow to import

        fill_gaps(region.height, region.color, region.has_color, region.intensity, reach, graph.resolution)
    return region.trimmed(reach)


def as_region(cells: NDArray[Any], ix: int, iy: int, resolution: float) -> Region:
    from terrain_recon.map.unpacking import unpack  # numba is slow to import

    return Region(ix, iy, resolution, *unpack(cells, _INTENSITIES))


@dataclass(frozen=True)
class Structure:
    """All that stands on or over the ground, as the centroids of voxels."""

    origin: tuple[float, float]
    points: NDArray[np.float32]  # (n, 3), with x and y from `origin`
    colors: NDArray[np.uint8]
    color_weight: NDArray[np.uint8]  # how well cameras saw it
    intensity: NDArray[np.float32]  # 0 to 1; NaN where there is none

    @property
    def has_color(self) -> NDArray[np.bool_]:
        return self.color_weight > 0


def read_structure(graph: TileGraph, ix: int, iy: int, columns: int, rows: int) -> Structure:
    from terrain_recon.map.unpacking import unpack_points  # numba is slow to import

    size, parts = graph.resolution, []
    for tx, ty, _, (from_y, from_x) in _overlaps(ix, iy, columns, rows):
        if (tile := graph.read((tx, ty))) is not None and len(points := tile.structure):
            if (from_x, from_y) != (slice(0, TILE_SIZE),) * 2:
                x, y = (np.minimum(points[axis] / size, TILE_MASK) for axis in "xy")
                points = points.compress(
                    (x >= from_x.start) & (x < from_x.stop) & (y >= from_y.start) & (y < from_y.stop)
                )
            if (tx * TILE_SIZE, ty * TILE_SIZE) != (ix, iy):
                points = copy_records(points)
                points["x"] += (tx * TILE_SIZE - ix) * size
                points["y"] += (ty * TILE_SIZE - iy) * size
            parts.append(points.view(np.uint32))
    found = np.concatenate([np.zeros(0, np.uint32), *parts]).view(STRUCTURE)
    return Structure((ix * size, iy * size), *unpack_points(found, _INTENSITIES))


def read_cells(graph: TileGraph, ix: int, iy: int, columns: int, rows: int, layer: str) -> NDArray[Any]:
    """One layer's records for the given cells."""
    numbers, index = np.empty((rows, columns), np.complex128), LAYERS.index(layer)  # they copy far faster than records
    for tx, ty, into, part in _overlaps(ix, iy, columns, rows):
        tile = graph.read((tx, ty))
        numbers[into] = UNKNOWN_CELL if tile is None else tile.cells.view(np.complex128)[index, part[0], part[1]]
    return numbers.view(CELL)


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
            heights[usable[group]] = tile.cells[LAYERS.index(layer), iy[group] & TILE_MASK, ix[group] & TILE_MASK][
                "height"
            ]
    return heights.reshape(xy.shape[:-1])


def occupied_blocks(graph: TileGraph, tiles_a_side: int = 8) -> Iterator[tuple[int, int, int, int]]:
    """Squares of tiles that cover the map, as ix, iy, columns, rows, for work that must stream."""
    side = tiles_a_side * TILE_SIZE
    for by, bx in sorted({(ty // tiles_a_side, tx // tiles_a_side) for tx, ty in graph.keys()}):  # noqa: SIM118
        yield bx * side, by * side, side, side


def _overlaps(ix: int, iy: int, columns: int, rows: int) -> Iterator[tuple[int, int, Slices, Slices]]:
    """Each tile under the given cells, and where they meet: within the cells, and within the tile."""
    across = [
        (tx, *_overlap(tx, ix, columns)) for tx in range(ix >> TILE_SHIFT, ((ix + columns - 1) >> TILE_SHIFT) + 1)
    ]
    for ty in range(iy >> TILE_SHIFT, ((iy + rows - 1) >> TILE_SHIFT) + 1):
        into_y, from_y = _overlap(ty, iy, rows)
        for tx, into_x, from_x in across:
            yield tx, ty, (into_y, into_x), (from_y, from_x)


def _overlap(tile: int, first: int, count: int) -> tuple[slice, slice]:
    """Along one axis, where a tile meets a run of cells: within the run, and within the tile."""
    start = tile * TILE_SIZE
    low, high = max(start, first), min(start + TILE_SIZE, first + count)
    return slice(low - first, high - first), slice(low - start, high - start)
