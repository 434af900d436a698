"""The part of a map that an export covers, read block by block so that a long route is never one array."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.errors import InputError
from terrain_recon.export.reprojection import Reprojection
from terrain_recon.map.cells import TILE_SIZE, Bounds, cell_span
from terrain_recon.map.terrain_map import StoredMap

MAX_SIDE = 2**21  # cells in one file: 210 km at 0.1 m
_SAMPLED_SIDE = 256  # cells
_SAMPLED_BLOCKS = 32  # of that side, that hold data
_STRIP_CELLS = 768

Progress = Callable[[float], None]
Cells = tuple[int, int, int, int]  # ix, iy, columns, rows
Read = Callable[[Cells], NDArray[Any]]  # floats with NaN for no data, or RGBA; row 0 is the southern one


@dataclass(frozen=True)
class ImageBlock:
    """A rectangle of the map's cells, with its place in an image whose row 0 is the northern one."""

    cells: Cells
    top: int
    left: int

    @property
    def window(self) -> tuple[slice, slice]:
        """The block's rows and columns in the image."""
        return slice(self.top, self.top + self.cells[3]), slice(self.left, self.left + self.cells[2])


@dataclass(frozen=True)
class Cutout:
    """The tiles of a map that an export covers, and the rectangle of cells around them."""

    terrain: StoredMap
    crop: BaseGeometry | None
    tiles: NDArray[np.int64]  # (n, 2) keys
    ix: int
    iy: int
    columns: int
    rows: int
    reprojection: Reprojection | None = None  # to the CRS that the user wants in place of the map's

    @staticmethod
    def of(terrain: StoredMap, crop: BaseGeometry | None = None, crs: str | None = None) -> "Cutout":
        """Cut out the whole map, or the cells whose centres lie in `crop`, for an export in this CRS."""
        bounds = terrain.bounds
        tiles = np.array(terrain.graph.keys())
        if crop is not None:
            side = TILE_SIZE * terrain.resolution
            shapely.prepare(crop)
            tiles = tiles[shapely.intersects(crop, shapely.box(*(tiles * side).T, *((tiles + 1) * side).T))]
            common = crop.intersection(shapely.box(*bounds))
            if not len(tiles) or common.area == 0:
                raise InputError(
                    "The crop polygon holds no terrain; the map spans {:.1f},{:.1f} to {:.1f},{:.1f}.".format(*bounds)
                )
            bounds = common.bounds
        reprojection = None if crs is None else Reprojection(terrain, crs)
        return Cutout(terrain, crop, tiles, *cell_span(bounds, terrain.resolution), reprojection)

    @property
    def bounds(self) -> Bounds:
        """The west, south, east and north edges, in metres."""
        west, south, east, north = (
            round(index * self.terrain.resolution, 9)
            for index in (self.ix, self.iy, self.ix + self.columns, self.iy + self.rows)
        )
        return west, south, east, north

    @property
    def crs(self) -> str | None:
        """The CRS in which the export is written."""
        return self.reprojection.crs.to_string() if self.reprojection else self.terrain.crs

    @property
    def crs_note(self) -> str:
        """Words for the user that name the CRS, if it is not the map's own."""
        return f", in {self.reprojection.description}" if self.reprojection else ""

    def placed(self, points: NDArray[Any]) -> NDArray[Any]:
        """Take rows of x and y from the map's frame to the export's CRS."""
        return self.reprojection.forward(points) if self.reprojection else points

    def check_size(self, most_cells: float = np.inf) -> None:
        """Raise an InputError if the cutout is too large for one file."""
        if max(self.columns, self.rows) > MAX_SIDE or self.columns * self.rows > most_cells:
            limit = f"{most_cells:,} cells" if self.columns * self.rows > most_cells else f"{MAX_SIDE:,} along a side"
            raise InputError(
                f"{self.columns} by {self.rows} cells are too many for one file of this kind, whose limit is {limit}; "
                "take a part with --crop, or pieces with `export --split 200`."
            )

    def blocks(self, side: int, progress: Progress = lambda _: None) -> Iterator[ImageBlock]:
        """Yield the squares of `side` cells that hold terrain, in narrow strips that run from north to south.

        Neighbouring squares share tiles, and those of a strip's last rows are still in the map's cache.
        """
        squares = sorted(self._squares(side), key=lambda square: (square[1] * side // _STRIP_CELLS, square))
        for done, (row, column) in enumerate(squares):
            progress(done / len(squares))
            yield self._block(row, column, side)

    def pieces(self, side: int) -> dict[tuple[int, int], "Cutout"]:
        """Return a cutout for each square that holds terrain, by its row and column from the north-west."""
        pieces = {}
        for square, tiles in sorted(self._squares(side).items()):
            ix, iy, columns, rows = self._block(*square, side).cells
            pieces[square] = dataclasses.replace(
                self, tiles=self.tiles[tiles], ix=ix, iy=iy, columns=columns, rows=rows
            )
        return pieces

    def within(self, cells: Cells) -> NDArray[np.bool_]:
        """Tell which cells have their centre in the crop."""
        ix, iy, columns, rows = cells
        if self.crop is None:
            return np.ones((rows, columns), bool)
        size = self.terrain.resolution
        x = (ix + 0.5 + np.arange(columns)) * size
        y = (iy + 0.5 + np.arange(rows)) * size
        return shapely.intersects_xy(self.crop, x[None, :], y[:, None])

    def image(self, block: ImageBlock, read: Read) -> NDArray[Any]:
        """Read a block's values and crop them. The northern row comes first."""
        return self.cropped(block.cells, read)[::-1]

    def cropped(self, cells: Cells, read: Read) -> NDArray[Any]:
        """Read the values of some cells, with no data outside the crop."""
        values = read(cells)
        within = self.within(cells)
        if values.ndim == 2:
            return np.where(within, values, np.float32(np.nan))
        return np.where(within[..., None], values, np.uint8(0))

    def sample(self, read: Read) -> NDArray[np.float32]:
        """Return some known values from all over the cutout, to choose a colour scale by."""
        blocks = list(self.blocks(_SAMPLED_SIDE))
        random.Random(0).shuffle(blocks)
        images = (self.image(block, read) for block in blocks)
        known = filter(len, (image[~np.isnan(image)] for image in images))
        values = np.concatenate([np.zeros(0, np.float32), *itertools.islice(known, _SAMPLED_BLOCKS)])
        if not len(values):
            raise InputError("There is no measured ground to export there; choose another area.")
        return values

    def _block(self, row: int, column: int, side: int) -> ImageBlock:
        top = row * side
        left = column * side
        columns = min(side, self.columns - left)
        rows = min(side, self.rows - top)
        return ImageBlock((self.ix + left, self.iy + self.rows - top - rows, columns, rows), top, left)

    def _squares(self, side: int) -> dict[tuple[int, int], list[int]]:
        """Return, by each square's row and column, the indices of the tiles that reach into it."""
        squares: dict[tuple[int, int], list[int]] = {}
        for index, (tx, ty) in enumerate(self.tiles.tolist()):
            for row in _reached(self.iy + self.rows - (ty + 1) * TILE_SIZE, self.rows, side):
                for column in _reached(tx * TILE_SIZE - self.ix, self.columns, side):
                    squares.setdefault((row, column), []).append(index)
        return squares


def _reached(start: int, length: int, side: int) -> range:
    """Return the squares, along one axis of `length` cells, that a tile which begins at `start` reaches into."""
    first = max(start, 0)
    last = min(start + TILE_SIZE, length) - 1
    return range(first // side, last // side + 1) if first <= last else range(0)
