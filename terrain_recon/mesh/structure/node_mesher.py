"""Meshes the structure of one quadtree node at a time, for the live mesh."""

import dataclasses
import itertools
import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.cells import GROUND, STRUCTURE, TILE_SIZE, TileKey, tile_bounds
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_structure
from terrain_recon.mesh.change_detection import densities, structure_differs
from terrain_recon.mesh.ground_mesher import LevelSteps
from terrain_recon.mesh.pyramid import OutOfTimeError
from terrain_recon.mesh.quadtree import QuadNode
from terrain_recon.mesh.shading import lit
from terrain_recon.mesh.structure.meshing import Detail, joined, mesh_samples
from terrain_recon.mesh.structure.sample_rows import COLUMNS, Samples
from terrain_recon.mesh.structure.samples import samples_of, shifted_within
from terrain_recon.mesh.triangulation import Mesh

_HIGHEST_LEVEL = 3  # Larger nodes are too far off to show more than the ground.
_TILES_KEPT = (300, 1000, 3000, 6000)  # at each level
_REACH = 3  # cells beyond a node that are meshed with it. That is too few for exact seams, but an overlap hides them.
_MOST_TRIANGLES = 32_000  # of one node, whose marker must fit in a message of 4 MB
_TOLERANCE = 1.6  # times the ground's
_COLOR_TOLERANCE = 0.7  # times the ground's, which is a bound where this is an RMS


class StructureMesher:
    """The `NodeMesher` for the structure. It keeps each tile's samples, which the tile's neighbours need too."""

    namespace: ClassVar[str] = "structure"
    least_coarseness: ClassVar[int] = 1  # A node costs several times the ground's, so full detail reaches less far.
    has_seams: ClassVar[bool] = False

    def __init__(self, tiles: TileGraph) -> None:
        self._tiles = tiles
        self._coloring = ""
        self._samples: list[OrderedDict[TileKey, Samples]] = [OrderedDict() for _ in _TILES_KEPT]

    def mesh(self, node: QuadNode, steps: LevelSteps, settings: MeshSettings, deadline: float) -> Mesh:
        """Mesh a node so that it overlaps its neighbours a little, whatever their levels."""
        level = node.level
        resolution = self._tiles.resolution
        first_x, first_y = node.first_tile
        west, south, _, _ = tile_bounds(node.first_tile, resolution)
        if level > _HIGHEST_LEVEL:
            return joined([], (west, south))
        if settings.color != self._coloring:
            self._coloring = settings.color
            self._samples = [OrderedDict() for _ in _TILES_KEPT]
        tiles = 1 << level
        tolerance = _TOLERANCE * settings.tolerance * tiles
        color_tolerance = _COLOR_TOLERANCE * settings.color_tolerance * (1 + level / 4)
        detail = Detail(level + 1, 2 if level < 2 else 1, tolerance, color_tolerance, reach=_REACH)
        side = TILE_SIZE * resolution
        margin = _REACH * detail.largest * resolution

        def read(offsets: Iterable[tuple[int, ...]]) -> list[Samples]:
            """Return the samples of the tiles at these offsets from the node's first, measured from its corner."""
            parts = []
            for dx, dy in offsets:
                key = (first_x + dx, first_y + dy)
                if key in self._tiles and len(samples := self._read(key, level, deadline)):
                    parts.append(shifted_within(samples, dx * side, dy * side, -margin, tiles * side + margin))
            return parts

        inner = set(itertools.product(range(tiles), repeat=2))
        if not (own := read(inner)):
            return joined([], (west, south))
        samples = np.concatenate(own + read(set(itertools.product(range(-1, tiles + 1), repeat=2)) - inner))
        overlap = resolution * tiles
        bounds = (-overlap, -overlap, tiles * side + overlap, tiles * side + overlap)
        mesh = mesh_samples(samples, (west, south), bounds, resolution, detail)
        while len(mesh.triangles) > _MOST_TRIANGLES:
            detail = dataclasses.replace(detail, level=detail.level + 1, tolerance=2 * detail.tolerance)
            mesh = mesh_samples(samples, (west, south), bounds, resolution, detail)
        return Mesh(mesh.origin, mesh.vertices, lit(mesh.colors, mesh.normals, mesh.seen), mesh.triangles)

    def invalidate(self, keys: set[TileKey]) -> None:
        """Forget the samples of these tiles."""
        for kept in self._samples:
            for key in kept.keys() & keys:
                del kept[key]

    def summarize(self, key: TileKey) -> NDArray[Any]:
        """Return a coarse grid that counts a tile's voxels."""
        tile = self._tiles.read(key)
        return densities(tile.structure if tile else np.zeros(0, STRUCTURE), self._tiles.resolution)

    def differs(self, before: NDArray[Any], after: NDArray[Any], settings: MeshSettings) -> bool:
        """Return whether an obstacle has appeared or gone."""
        return structure_differs(before, after)

    def _read(self, key: TileKey, level: int, deadline: float) -> Samples:
        kept = self._samples[level]
        if key not in kept:
            if time.thread_time() > deadline:
                raise OutOfTimeError
            kept[key] = self._samples_of(key, self._tiles.resolution * (2 << level))
            if len(kept) > _TILES_KEPT[level]:
                kept.popitem(last=False)
        kept.move_to_end(key)
        return kept[key]

    def _samples_of(self, key: TileKey, size: float) -> Samples:
        """Sample a tile's structure. The gaps in its ground are not filled, as that would take eight more tiles."""
        tile = self._tiles.read(key)
        if tile is None or not len(tile.structure):
            return np.empty((0, COLUMNS))
        structure = read_structure(self._tiles, key[0] * TILE_SIZE, key[1] * TILE_SIZE, TILE_SIZE, TILE_SIZE)
        return samples_of(structure, tile.cells[GROUND]["height"], self._tiles.resolution, size, self._coloring)
