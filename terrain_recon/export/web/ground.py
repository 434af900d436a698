"""Holds the ground as square chunks of samples, which the page both draws and measures on."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.export.rasters.cutout import Cells, Cutout
from terrain_recon.export.rasters.layers import with_margin
from terrain_recon.export.rasters.scaling import scaled_down
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_region
from terrain_recon.mesh.photo_colors import PHOTO_MARGIN, closed_photo

CHUNK = 128  # samples a side
_MOST_CHUNKS = 400
_SPARSE = 37  # One of so many samples is enough to find the ground near a place.

Grid = NDArray[np.floating[Any]]  # It is square, has the southern row first, and holds NaN where nothing is known.
Grids = dict[str, Grid]  # by the name of the quantity
Thinning = Callable[[Grid, int], Grid]  # It merges each square of so many samples a side into one.


def lowest(grid: Grid, factor: int) -> Grid:
    """Return the least known value in each square of `factor` samples a side."""
    side = len(grid) // factor
    return np.fmin.reduce(grid.reshape(side, factor, side, factor), axis=(1, 3))


# A quantity that is not named here is averaged.
_THINNINGS: Mapping[str, Thinning] = {"traversability": lowest}


@dataclass(frozen=True)
class PageGround:
    """The ground of the web page, as chunks of 128 by 128 samples. They are keyed by x and y in the map's frame."""

    stride: int  # cells along a sample's side
    chunks: dict[tuple[int, int], Grids] = field(default_factory=dict)

    def add(self, ix: int, iy: int, grids: Grids, stride: int = 1) -> None:
        """Add a square of finer samples, which are `stride` cells apart. Its side must be a power of two."""
        factor = self.stride // stride
        grids = {name: _THINNINGS.get(name, scaled_down)(grid, factor) for name, grid in grids.items()}
        side = min(len(grids["height"]), CHUNK)
        parts = len(grids["height"]) // side
        for row, column in np.ndindex(parts, parts):
            part = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
            if np.isnan(grids["height"][part]).all():
                continue
            x = ix // self.stride + column * side
            y = iy // self.stride + row * side
            chunk = self.chunks.setdefault((x // CHUNK, y // CHUNK), {})
            for name, grid in grids.items():
                if name not in chunk:
                    chunk[name] = np.full((CHUNK, CHUNK), np.nan, np.float32)
                chunk[name][y % CHUNK :, x % CHUNK :][:side, :side] = grid[part]

    def halved(self) -> "PageGround":
        """Return the same ground with half as many samples each way."""
        coarser = PageGround(2 * self.stride)
        side = CHUNK * self.stride
        for (x, y), chunk in self.chunks.items():
            coarser.add(x * side, y * side, chunk, self.stride)
        return coarser

    def known(self) -> NDArray[np.bool_]:
        """Tell which samples have a height, chunk after chunk."""
        return np.concatenate([~np.isnan(chunk["height"].ravel()) for chunk in self.chunks.values()])

    def values(self, name: str) -> NDArray[np.float32]:
        """Return one quantity for each of the samples that have a height."""
        return np.concatenate([chunk.get(name, _zeros())[~np.isnan(chunk["height"])] for chunk in self.chunks.values()])

    def values_at(self, name: str, cells: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return one quantity under each of some places, whose x and y are measured in the map's cells."""
        keys, within = np.divmod(np.floor(cells / self.stride).astype(np.int64), CHUNK)
        values = np.full(len(cells), np.nan, np.float32)
        order = np.lexsort(keys.T)
        for group in np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1):
            if len(group) and (chunk := self.chunks.get(tuple(keys[group[0]].tolist()))):
                values[group] = chunk[name][within[group, 1], within[group, 0]]
        return values

    def heights_near(self, cells: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the height under each of such places or, where that is not known, of some of the nearest ground."""
        heights = self.values_at("height", cells)
        if (is_unknown := np.isnan(heights)).any():
            rows = []
            for (x, y), chunk in self.chunks.items():
                row, column = (indices[::_SPARSE] for indices in np.nonzero(~np.isnan(chunk["height"])))
                rows.append(np.column_stack([x * CHUNK + column, y * CHUNK + row, chunk["height"][row, column]]))
            known = np.concatenate(rows)
            heights[is_unknown] = known[cKDTree(known[:, :2]).query(cells[is_unknown] / self.stride)[1], 2]
        return heights

    def squares(self, side: int) -> set[tuple[int, int]]:
        """Return the keys of the squares of `side` samples that the chunks reach into. It must be a power of two."""
        steps = range(0, CHUNK, side)
        corners = ((x * CHUNK + dx, y * CHUNK + dy) for x, y in self.chunks for dx in steps for dy in steps)
        return {(x // side, y // side) for x, y in corners}

    def window(self, name: str, x: int, y: int, side: int) -> NDArray[np.float32]:
        """Return one quantity for the square that begins at the sample (x, y)."""
        grid = np.full((side, side), np.nan, np.float32)
        for chunk, in_chunk, in_square in self._overlaps(x, y, side):
            grid[in_square] = chunk[name][in_chunk]
        return grid

    def put(self, name: str, x: int, y: int, grid: Grid) -> None:
        """Set a quantity in the square that begins at the sample (x, y). If it is new, it is 0 elsewhere."""
        for chunk, in_chunk, in_square in self._overlaps(x, y, len(grid)):
            chunk.setdefault(name, _zeros())[in_chunk] = grid[in_square]

    def _overlaps(self, x: int, y: int, side: int) -> Iterator[tuple[Grids, Any, Any]]:
        """Yield each chunk under a square, with the slices of the chunk and of the square in which they meet."""
        spans = (range(first // CHUNK, (first + side - 1) // CHUNK + 1) for first in (x, y))
        for column, row in itertools.product(*spans):
            if chunk := self.chunks.get((column, row)):
                left = column * CHUNK - x
                bottom = row * CHUNK - y
                in_chunk = np.s_[max(-bottom, 0) : side - bottom, max(-left, 0) : side - left]
                yield chunk, in_chunk, np.s_[max(bottom, 0) : bottom + CHUNK, max(left, 0) : left + CHUNK]


def _zeros() -> Grid:
    return np.zeros((CHUNK, CHUNK), np.float32)


def finest_stride(cutout: Cutout) -> int:
    """Return the least power of two, in cells between samples, at which a phone's memory holds the chunks."""
    stride = 1
    while len(np.unique(cutout.tiles * TILE_SIZE // (CHUNK * stride), axis=0)) > _MOST_CHUNKS:
        stride *= 2
    return stride


def read_ground(cutout: Cutout, cells: Cells, vehicle: VehicleSettings, layer: str) -> Grids:
    """Read every quantity that the page shows, with one sample for each of the cells."""
    graph = cutout.terrain.graph
    wide = read_region(graph, *with_margin(cells, PHOTO_MARGIN), fill=True, layer=layer)
    region = wide.trimmed(PHOTO_MARGIN)
    driving = read_layers(graph, *cells, vehicle)
    photo = closed_photo(wide, PHOTO_MARGIN)
    has_height = ~np.isnan(region.height)
    has_photo = has_height & (photo[..., 3] > 127)
    grids = {
        "height": region.height,
        "measured": np.where(has_height, region.measured, np.nan),
        "intensity": region.intensity,
        "slope": driving.slope,
        "traversability": np.where(driving.may_drop, 0, driving.traversability),
        "drop": driving.may_drop,
    }
    for channel, name in enumerate(("red", "green", "blue")):
        grids[name] = np.where(has_photo, photo[..., channel], np.nan)
    within = cutout.within(cells)
    return {name: np.where(within, grid, np.nan).astype(np.float32) for name, grid in grids.items()}
