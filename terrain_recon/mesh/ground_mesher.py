"""Meshes the ground of one quadtree node at a time, so that it still meets its neighbours with no crack.

Each side of a node follows a polyline that depends only on the samples along that side, at the coarser of the two
levels that meet there. Both neighbours work out the same polyline, and every vertex on the side lies on it.
"""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_cells
from terrain_recon.mesh.change_detection import ground_differs
from terrain_recon.mesh.pyramid import Pyramid
from terrain_recon.mesh.quadtree import QuadNode, TileQuadtree, with_neighbors
from terrain_recon.mesh.rtin import connect, gather, refine
from terrain_recon.mesh.triangulation import Mesh
from terrain_recon.runtime.jit import kernel

MAX_LEVEL_STEP = 2  # Neighbouring nodes differ by at most so many levels.
SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_SIDE_INDEX: tuple[Any, ...] = (np.s_[:, 0], np.s_[:, -1], np.s_[0, :], np.s_[-1, :])
_SPAN = TILE_SIZE >> MAX_LEVEL_STEP  # A polyline has a vertex this often, and so at each corner of a finer neighbour.

LevelSteps = tuple[int, ...]  # For each of SIDES, by how many levels the neighbour there is coarser.


class GroundMesher:
    """The `NodeMesher` for the ground."""

    namespace: ClassVar[str] = "terrain"
    least_coarseness: ClassVar[int] = 0
    has_seams: ClassVar[bool] = True

    def __init__(self, tiles: TileGraph, quadtree: TileQuadtree, vehicle: VehicleSettings) -> None:
        self._tiles = tiles
        self._pyramid = Pyramid(tiles, quadtree, vehicle)

    def mesh(self, node: QuadNode, steps: LevelSteps, settings: MeshSettings, deadline: float) -> Mesh:
        """Mesh a node. The height tolerance doubles with each level, and the colour tolerance grows by a quarter."""
        level = node.level
        resolution = self._tiles.resolution
        ix = node.x * TILE_SIZE
        iy = node.y * TILE_SIZE
        self._pyramid.recolor(settings.color)
        heights, colors = self._pyramid.grid_of(node, deadline)
        truth = heights.copy()
        surface = heights.copy()
        used = np.zeros(heights.shape, np.bool_)
        for (dx, dy), side, step in zip(SIDES, _SIDE_INDEX, steps, strict=True):
            guide = truth[side]
            if step:
                first_x = ix + TILE_SIZE if dx > 0 else ix
                first_y = iy + TILE_SIZE if dy > 0 else iy
                length = (TILE_SIZE >> step) + 1
                shape = (1, length) if dx else (length, 1)
                guide, _ = self._pyramid.samples(level + step, first_x >> step, first_y >> step, *shape, deadline)
            line_tolerance = settings.tolerance * 2 ** (level + step) / 2
            surface[side], used[side] = _follow(guide.flatten(), truth[side].copy(), line_tolerance)
            if step:
                truth[side] = surface[side]
        refine(surface, truth, colors, used, settings.tolerance * 2**level, settings.color_tolerance * (1 + level / 4))
        triangles = connect(surface, used)
        vertices, vertex_colors = gather(surface, colors, triangles, resolution * 2**level, resolution / 2)
        return Mesh(((ix << level) * resolution, (iy << level) * resolution), vertices, vertex_colors, triangles)

    def invalidate(self, keys: set[TileKey]) -> None:
        """Forget the samples of these tiles, and those of their neighbours, whose shading and filled gaps use them."""
        self._pyramid.invalidate(with_neighbors(keys))

    def summarize(self, key: TileKey) -> NDArray[Any]:
        """Return a tile's ground cells, with the first cells of the next tiles, up to which its mesh reaches."""
        return read_cells(self._tiles, key[0] * TILE_SIZE, key[1] * TILE_SIZE, TILE_SIZE + 1, TILE_SIZE + 1, "ground")

    def differs(self, before: NDArray[Any], after: NDArray[Any], settings: MeshSettings) -> bool:
        """Return whether ground, a photo's colours or a bump has appeared or gone."""
        return ground_differs(before, after, settings.tolerance)


@kernel
def _follow(
    guide: NDArray[np.float32], side: NDArray[np.float32], tolerance: float
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Move the known heights of `side` onto a simplified polyline through `guide`, and mark that line's vertices."""
    stride = (len(side) - 1) // (len(guide) - 1)
    bends = np.zeros(len(side), np.bool_)
    start = 0
    length = _SPAN
    while start < len(guide) - 1:
        low = guide[start]
        rise = guide[start + length] - low
        fits = True
        for offset in range(1, length + 1):
            sample = guide[start + offset]
            fits &= math.isnan(sample) if math.isnan(low) else abs(low + rise * offset / length - sample) <= tolerance
        if not fits and length > 1:
            length //= 2
            continue
        if not math.isnan(rise):
            bends[start * stride] = True
            bends[(start + length) * stride] = True
            for offset in range(1, length * stride):
                if not math.isnan(side[start * stride + offset]):
                    side[start * stride + offset] = low + rise * offset / (length * stride)
        start += length
        length = min(start & -start, _SPAN)
    return side, bends
