"""Reads rectangles of the map as plain arrays."""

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
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.submap import copy_records

Slices = tuple[slice, slice]

MAX_GAP = 0.6  # m. Wider gaps between measured cells stay holes.
_MAX_GAP_CELLS = 16
_INTENSITIES = np.r_[np.nan, np.linspace(0, 1, 255)].astype(np.float32)


@dataclass(frozen=True)
class Region:
    """A rectangle of one layer. Its arrays are indexed [y, x], so row 0 is the southern one."""

    ix: int  # The index of the cell in column 0.
    iy: int  # The index of the cell in row 0.
    resolution: float
    height: NDArray[np.float32]  # NaN where it is unknown.
    variance: NDArray[np.float32]  # NaN where it is unknown, or was filled in by `fill`.
    color: NDArray[np.uint8]  # Indexed [y, x, RGB].
    has_color: NDArray[np.bool_]
    measured: NDArray[np.bool_]  # False where the height is unknown or was filled in.
    intensity: NDArray[np.float32]  # The laser's, from 0 to 1, or NaN where there is none.

    @property
    def bounds(self) -> Bounds:
        """The western, southern, eastern and northern edges."""
        rows, columns = self.height.shape
        size = self.resolution
        return self.ix * size, self.iy * size, (self.ix + columns) * size, (self.iy + rows) * size

    def centers(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the x of each column's centre, and the y of each row's."""
        rows, columns = self.height.shape
        size = self.resolution
        return (self.ix + 0.5 + np.arange(columns)) * size, (self.iy + 0.5 + np.arange(rows)) * size

    def trimmed(self, margin: int) -> "Region":
        """Return the region without `margin` cells on each side."""
        if not margin:
            return self
        rows, columns = self.height.shape
        inner = np.s_[margin : rows - margin, margin : columns - margin]
        arrays = (self.height, self.variance, self.color, self.has_color, self.measured, self.intensity)
        views: list[Any] = [array[inner] for array in arrays]
        return Region(self.ix + margin, self.iy + margin, self.resolution, *views)


def gap_reach(resolution: float) -> int:
    """Return the widest gap that is filled, in cells."""
    return min(max(cell_index(MAX_GAP, resolution), 1), _MAX_GAP_CELLS)


def read_region(
    graph: TileGraph, ix: int, iy: int, columns: int, rows: int, fill: bool = False, layer: str = "height"
) -> Region:
    """Read the given cells of one layer. `fill` fills small gaps, in the same way whatever rectangle is read."""
    reach = gap_reach(graph.resolution) if fill else 0
    region = as_region(
        read_cells(graph, ix - reach, iy - reach, columns + 2 * reach, rows + 2 * reach, layer),
        ix - reach,
        iy - reach,
        graph.resolution,
    )
    if fill and np.isnan(region.height[reach:-reach, reach:-reach]).any():
        from terrain_recon.map.gaps import fill_gaps  # Numba is slow to import.

        fill_gaps(region.height, region.color, region.has_color, region.intensity, reach, graph.resolution)
    return region.trimmed(reach)


def as_region(cells: NDArray[Any], ix: int, iy: int, resolution: float) -> Region:
    """Return CELL records as a region that begins at the cell (ix, iy)."""
    from terrain_recon.map.unpacking import unpack  # Numba is slow to import.

    return Region(ix, iy, resolution, *unpack(cells, _INTENSITIES))


@dataclass(frozen=True)
class Structure:
    """All that stands on the ground or hangs over it, as the centroids of voxels."""

    origin: tuple[float, float]
    points: NDArray[np.float32]  # An (n, 3) array, whose x and y count from `origin`.
    colors: NDArray[np.uint8]
    color_weight: NDArray[np.uint8]  # How well cameras saw each point.
    intensity: NDArray[np.float32]  # From 0 to 1, or NaN where there is none.

    @property
    def has_color(self) -> NDArray[np.bool_]:
        return self.color_weight > 0


def read_structure(graph: TileGraph, ix: int, iy: int, columns: int, rows: int) -> Structure:
    """Read the structure over the given cells."""
    from terrain_recon.map.unpacking import unpack_points  # Numba is slow to import.

    size = graph.resolution
    parts = []
    for tx, ty, _, (from_y, from_x) in _overlaps(ix, iy, columns, rows):
        if (tile := graph.read((tx, ty))) is not None and len(points := tile.structure):
            if (from_x, from_y) != (slice(0, TILE_SIZE),) * 2:
                points = points.compress(_is_over(points, (from_y, from_x), size))
            if (tx * TILE_SIZE, ty * TILE_SIZE) != (ix, iy):
                points = copy_records(points)
                points["x"] += (tx * TILE_SIZE - ix) * size
                points["y"] += (ty * TILE_SIZE - iy) * size
            parts.append(points.view(np.uint32))
    found = np.concatenate([np.zeros(0, np.uint32), *parts]).view(STRUCTURE)
    return Structure((ix * size, iy * size), *unpack_points(found, _INTENSITIES))


def read_cells(graph: TileGraph, ix: int, iy: int, columns: int, rows: int, layer: str) -> NDArray[Any]:
    """Read the CELL records of one layer for the given cells."""
    numbers = np.empty((rows, columns), np.complex128)  # Numbers of a cell's size copy far faster than records.
    index = LAYERS.index(layer)
    for tx, ty, into, part in _overlaps(ix, iy, columns, rows):
        tile = graph.read((tx, ty))
        numbers[into] = UNKNOWN_CELL if tile is None else tile.cells.view(np.complex128)[index, part[0], part[1]]
    return numbers.view(CELL)


def read_channel(
    graph: TileGraph, channel: ExtraChannel, ix: int, iy: int, columns: int, rows: int, layer: str = "height"
) -> NDArray[Any]:
    """Return an extra channel's values on one layer of the given cells, with NaN where there is none."""
    values = np.full((rows, columns), np.nan, channel.no_measurements.dtype)
    for tx, ty, into, part in _overlaps(ix, iy, columns, rows):
        if (tile := graph.read((tx, ty))) is not None and channel in tile.channels:
            values[into] = tile.channels[channel].cells[LAYERS.index(layer), part[0], part[1]]
    return values


def read_filled_channel(
    graph: TileGraph, channel: ExtraChannel, ix: int, iy: int, columns: int, rows: int
) -> NDArray[Any]:
    """Do as `read_channel`, but a cell of a narrow gap has the value of the nearest ground."""
    values = read_channel(graph, channel, ix, iy, columns, rows)
    return np.where(np.isnan(values), read_channel(graph, channel, ix, iy, columns, rows, "ground"), values)


def read_channel_points(
    graph: TileGraph, channel: ExtraChannel, ix: int, iy: int, columns: int, rows: int
) -> NDArray[Any]:
    """Return an extra channel's value at each point that `read_structure` gives for the same cells, or NaN."""
    parts = [channel.no_measurements]
    for tx, ty, _, part in _overlaps(ix, iy, columns, rows):
        if (tile := graph.read((tx, ty))) is not None:
            found = tile.channels.get(channel)
            values = found.structure if found else np.full(len(tile.structure), np.nan, parts[0].dtype)
            parts.append(values[_is_over(tile.structure, part, graph.resolution)])
    return np.concatenate(parts)


def heights_at(graph: TileGraph, points: ArrayLike, layer: str = "height") -> NDArray[np.float32]:
    """Return the height at each (x, y) of an array of shape (..., 2), or NaN where there is none."""
    xy = np.asarray(points, float)
    if xy.ndim == 0 or xy.shape[-1] not in (2, 3):
        raise ValueError(f"points must have the shape (..., 2), not {xy.shape}")
    cells = np.floor(xy[..., :2].reshape(-1, 2) / graph.resolution + 1e-6)
    heights = np.full(len(cells), np.nan, np.float32)
    usable = np.flatnonzero((np.abs(cells) < 2.0**52).all(axis=1))
    ix, iy = cells[usable].astype(np.int64).T
    tx = ix >> TILE_SHIFT
    ty = iy >> TILE_SHIFT
    order = np.lexsort((tx, ty))
    starts = np.flatnonzero(np.diff(tx[order]) | np.diff(ty[order])) + 1
    for group in np.split(order, starts) if len(order) else ():
        tile = graph.read((int(tx[group[0]]), int(ty[group[0]])))
        if tile is not None:
            cells_hit = tile.cells[LAYERS.index(layer), iy[group] & TILE_MASK, ix[group] & TILE_MASK]
            heights[usable[group]] = cells_hit["height"]
    return heights.reshape(xy.shape[:-1])


def has_tiles(graph: TileGraph, ix: int, iy: int, columns: int, rows: int) -> bool:
    """Tell whether any tile lies under the given cells, without composing one."""
    return any((tx, ty) in graph for tx, ty, _, _ in _overlaps(ix, iy, columns, rows))


def has_levels(graph: TileGraph, ix: int, iy: int, columns: int, rows: int) -> bool:
    """Tell whether one road lies over another in any tile under the given cells."""
    return any(graph.has_levels((tx, ty)) for tx, ty, _, _ in _overlaps(ix, iy, columns, rows))


def occupied_blocks(graph: TileGraph, tiles_a_side: int = 8) -> Iterator[tuple[int, int, int, int]]:
    """Yield squares of tiles that cover the map, each as ix, iy, columns and rows, for work that must stream."""
    side = tiles_a_side * TILE_SIZE
    for by, bx in sorted({(ty // tiles_a_side, tx // tiles_a_side) for tx, ty in graph.keys()}):  # noqa: SIM118
        yield bx * side, by * side, side, side


def _is_over(points: NDArray[Any], part: Slices, resolution: float) -> NDArray[np.bool_]:
    """Tell which of a tile's STRUCTURE records lie over these rows and columns of it."""
    x, y = (np.clip(points[axis] / resolution, 0, TILE_MASK) for axis in "xy")
    rows, columns = part
    return (x >= columns.start) & (x < columns.stop) & (y >= rows.start) & (y < rows.stop)


def _overlaps(ix: int, iy: int, columns: int, rows: int) -> Iterator[tuple[int, int, Slices, Slices]]:
    """Yield each tile under the given cells, and the slices where they meet: within the cells, and within the tile."""
    across = [
        (tx, *_overlap(tx, ix, columns)) for tx in range(ix >> TILE_SHIFT, ((ix + columns - 1) >> TILE_SHIFT) + 1)
    ]
    for ty in range(iy >> TILE_SHIFT, ((iy + rows - 1) >> TILE_SHIFT) + 1):
        into_y, from_y = _overlap(ty, iy, rows)
        for tx, into_x, from_x in across:
            yield tx, ty, (into_y, into_x), (from_y, from_x)


def _overlap(tile: int, first: int, count: int) -> tuple[slice, slice]:
    """Return where a tile meets a run of cells along one axis, as a slice of the run and a slice of the tile."""
    start = tile * TILE_SIZE
    low = max(start, first)
    high = min(start + TILE_SIZE, first + count)
    return slice(low - first, high - first), slice(low - start, high - start)
