"""Meshes a map of any size as textured pieces that join without cracks, each small enough for memory."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.config.film import MeshOptions
from terrain_recon.geometry.bezier import Floats
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, read_region
from terrain_recon.mesh import export_smooth
from terrain_recon.mesh.photo_colors import camera_colors
from terrain_recon.mesh.rtin import ROOT
from terrain_recon.mesh.structure.meshing import Detail, StructureMesh, structure_blocks
from terrain_recon.mesh.triangulation import triangulate

PIECE_SIDE = 2048  # cells
TEXTURED_SIDE = 512  # cells, of a piece that is textured from photos or is part of a game's level
MARGIN = 16  # cells read around a piece, and the most by which filled gaps reach out of a tile
MOST_STRIDE = 16  # cells between the vertices of the coarsest ground
_LEAST_TOLERANCE = 0.02  # m, once a budget calls for less detail
_WIDEST = 8  # cells between vertices at full detail, so that the ground can be cut up and sculpted evenly
_TEXTURED_COLOR_TOLERANCE = 4  # times the usual one
_BLEED = 2  # texels

Paint = Callable[[Region], NDArray[np.uint8]]


class CellRectangle(NamedTuple):
    """A rectangle from one cell's centre to another's. Neighbouring rectangles share a row or column of cells."""

    west: int
    south: int
    east: int
    north: int

    def within(self, other: "CellRectangle") -> "CellRectangle | None":
        """Return the part that lies within another rectangle, or None if there is none."""
        part = CellRectangle(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
        return part if part.west < part.east and part.south < part.north else None


@dataclass(frozen=True)
class Piece:
    """The ground of one rectangle as a mesh, with a texture that has one texel for each cell."""

    region: Region
    colors: NDArray[np.uint8]  # of the region's cells
    vertices: Floats  # in the map frame
    faces: NDArray[np.integer[Any]]
    normals: Floats

    @property
    def uv(self) -> Floats:
        """The texture coordinates of the vertices."""
        west, south, east, north = self.region.bounds
        return (self.vertices[:, :2] - (west, south)) / (east - west, north - south)


def tile_windows(graph: TileGraph) -> list[CellRectangle]:
    """Return a rectangle for each tile, wide enough to hold the gaps that are filled beyond its edges."""
    corners = np.array(graph.keys()).reshape(-1, 2) * TILE_SIZE
    return [CellRectangle(*row) for row in np.c_[corners - MARGIN, corners + TILE_SIZE + MARGIN].tolist()]


def around(windows: list[CellRectangle]) -> CellRectangle:
    """Return the smallest rectangle that holds all the given ones."""
    west, south, east, north = zip(*windows, strict=True)
    return CellRectangle(min(west), min(south), max(east), max(north))


def by_square(
    windows: Iterable[CellRectangle], side: int, corner: tuple[int, int] = (0, 0)
) -> dict[tuple[int, int], list[CellRectangle]]:
    """Cut rectangles along a square grid that has a corner at the given cell. Returns the parts in each square."""
    parts = defaultdict(list)
    for window in windows:
        for row in range((window.south - corner[1]) // side, (window.north - corner[1]) // side + 1):
            for column in range((window.west - corner[0]) // side, (window.east - corner[0]) // side + 1):
                west = corner[0] + column * side
                south = corner[1] + row * side
                if part := window.within(CellRectangle(west, south, west + side, south + side)):
                    parts[column, row].append(part)
    return dict(sorted(parts.items()))


def piece_windows(windows: list[CellRectangle], options: MeshOptions, is_textured: bool) -> list[CellRectangle]:
    """Return a few large rectangles that cover the given ones, or a single one where that is small enough."""
    side = TEXTURED_SIDE if is_textured or options.engine else PIECE_SIDE
    if options.smooth:
        side = min(side, PIECE_SIDE // 2 // options.level * export_smooth.PATCH)
    return [around(parts) for parts in by_square(windows, side, around(windows)[:2]).values()]


@dataclass(frozen=True)
class Mesher:
    """Makes the pieces of one map's ground, and the meshes of its structure."""

    graph: TileGraph
    options: MeshOptions
    crop: Any = None  # a shapely shape; cells whose centre is outside it are left out
    paint: Paint = camera_colors
    color_tolerance: float = math.inf  # of 255, for meshes that are coloured at their vertices
    coloring: str = "camera"  # of the structure
    coarseness: int = 0  # each step gives about half the triangles
    is_textured: bool = False  # Photos will colour the meshes, so their vertices need not follow the colours.

    def structure(self, window: CellRectangle) -> Iterator[StructureMesh]:
        """Yield the meshes of what stands on the ground within a rectangle."""
        if self.options.ground_only:
            return iter(())
        cells = (window.west, window.south, window.east - window.west, window.north - window.south)
        detail = Detail.of(self.coarseness, self.graph.resolution)
        looser = max(self.options.tolerance / MeshOptions.tolerance, 0.01)
        detail = dataclasses.replace(detail, tolerance=detail.tolerance * looser)
        if self.is_textured:
            detail = dataclasses.replace(detail, color_tolerance=_TEXTURED_COLOR_TOLERANCE * detail.color_tolerance)
        keep = None if self.crop is None else functools.partial(shapely.intersects_xy, self.crop)
        return structure_blocks(self.graph, cells, detail, self.coloring, keep)

    def piece(self, window: CellRectangle) -> Piece | None:
        """Mesh a rectangle's ground, or return None if it has none.

        For a smooth mesh, the rectangle's sides must lie on the edges of the Bézier patches.
        """
        columns = window.east - window.west + 1 + 2 * MARGIN
        rows = window.north - window.south + 1 + 2 * MARGIN
        cells = (window.west - MARGIN, window.south - MARGIN, columns, rows)
        return self.piece_of(read_region(self.graph, *cells, fill=True, layer="ground"))

    def piece_of(self, wide: Region) -> Piece | None:
        """Mesh a region's ground but for a border of MARGIN cells, or return None if there is none."""
        region = self._cropped(wide.trimmed(MARGIN))
        known = np.isfinite(region.height)
        if not known.any():
            return None
        colors = self.paint(wide)[MARGIN:-MARGIN, MARGIN:-MARGIN]
        x, y = region.centers()
        if self.options.smooth:
            height = wide.trimmed(MARGIN - export_smooth.MARGIN).height
            vertices, faces, normals = export_smooth.smooth_surface(height, known, wide.resolution, self.options.level)
            vertices += (x[0], y[0], 0)
        else:
            stride = min(1 << max(self.coarseness - 1, 0) // 2, MOST_STRIDE)
            least = _LEAST_TOLERANCE if self.coarseness else 0.0
            tolerance = max(self.options.tolerance, least) * 1.4**self.coarseness
            thinned = dataclasses.replace(region, height=region.height[::stride, ::stride])
            color_tolerance = self.color_tolerance * (1 + self.coarseness / 2)
            widest = ROOT if self.coarseness else _WIDEST
            if self.is_textured:  # A triangle's photos are chosen for all of it.
                widest = min(widest, _WIDEST << self.coarseness // 4)
            mesh = triangulate(thinned, tolerance, colors[::stride, ::stride], color_tolerance, widest)
            column, row = (mesh.vertices[:, :2] / wide.resolution).astype(int).T * stride
            vertices = np.column_stack([x[column], y[row], mesh.vertices[:, 2]])
            faces = mesh.triangles
            normals = cell_normals(wide, row + MARGIN, column + MARGIN)
        return Piece(region, bled(colors, known), vertices, faces, normals) if len(faces) else None

    def _cropped(self, region: Region) -> Region:
        if self.crop is None:
            return region
        x, y = region.centers()
        row, column = np.nonzero(np.isfinite(region.height))
        outside = ~shapely.intersects_xy(self.crop, x[column], y[row])
        height = region.height.copy()
        height[row[outside], column[outside]] = np.nan
        return dataclasses.replace(region, height=height)


def cell_normals(region: Region, row: NDArray[np.intp], column: NDArray[np.intp]) -> Floats:
    """Return the normals of known cells. They favour the gentler slope, so a wall does not shade the ground by it."""
    height = region.height
    normals = np.ones((len(row), 3))
    for axis, (dy, dx) in enumerate(((0, 1), (1, 0))):
        ahead = height[np.minimum(row + dy, len(height) - 1), np.minimum(column + dx, height.shape[1] - 1)]
        behind = height[np.maximum(row - dy, 0), np.maximum(column - dx, 0)]
        rises = np.array([ahead - height[row, column], height[row, column] - behind]) / region.resolution
        weights = np.nan_to_num(1 / (1 + rises**2))
        normals[:, axis] = -np.nansum(weights * rises, axis=0) / np.maximum(weights.sum(axis=0), 1e-12)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def bled(texels: NDArray[np.uint8], known: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Pad a texture's known texels outwards, so that filtering leaves no dark fringe.

    An unknown texel takes a known neighbour's value, or else the mean.
    """
    mask = known.astype(np.uint8)
    background = np.full(texels.shape, cv2.mean(texels, mask)[:3], np.uint8)
    texels = np.asarray(cv2.copyTo(texels, mask, background), np.uint8)
    known = known.copy()
    north = np.s_[1:, :]
    south = np.s_[:-1, :]
    east = np.s_[:, 1:]
    west = np.s_[:, :-1]
    for _ in range(_BLEED):
        for source, target in ((north, south), (south, north), (east, west), (west, east)):
            reached = np.nonzero(known[source] & ~known[target])
            texels[target][reached] = texels[source][reached]
            known[target][reached] = True
    return texels
