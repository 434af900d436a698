"""The structure of the live mesh's squares."""

import itertools
import time
from collections import OrderedDict
from collections.abc import Iterable

import numpy as np

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.cells import GROUND, TILE_SIZE, TileKey, tile_bounds
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_structure
from terrain_recon.mesh.pyramid import OutOfTimeError, Square
from terrain_recon.mesh.shading import lit
from terrain_recon.mesh.structure.meshing import Detail, joined, mesh_samples
from terrain_recon.mesh.structure.samples import samples_of, shifted_within
from terrain_recon.mesh.structure.shell import COLUMNS, Samples
from terrain_recon.mesh.triangulation import Mesh

_HIGHEST_LEVEL = 3  # larger squares are too far off to show more than the ground
_TILES_KEPT = (300, 1000, 3000, 6000)  # at each level
_REACH = 3  # cells; too few for exact seams, which the overlap hides
_TOLERANCE = 1.6  # times the ground's
_COLOR_TOLERANCE = 0.7  # times the ground's, which is a bound where this is an RMS


class SquareMesher:
    """Keeps each tile's samples, since a tile is read again for each of its neighbours."""

    def __init__(self, graph: TileGraph) -> None:
        self._graph, self._coloring = graph, ""
        self._samples: list[OrderedDict[TileKey, Samples]] = [OrderedDict() for _ in _TILES_KEPT]

    def invalidate(self, keys: Iterable[TileKey]) -> None:
        for key, kept in itertools.product(keys, self._samples):
            kept.pop(key, None)

    def mesh(self, square: Square, settings: MeshSettings, deadline: float) -> Mesh:
        """Raises OutOfTimeError, having kept what it read."""
        level, x, y = square
        west, south, _, _ = tile_bounds((x << level, y << level), self._graph.resolution)
        if level > _HIGHEST_LEVEL:
            return joined([], (west, south))
        if settings.color != self._coloring:
            self._coloring, self._samples = settings.color, [OrderedDict() for _ in _TILES_KEPT]
        resolution, tiles = self._graph.resolution, 1 << level
        tolerances = (
            _TOLERANCE * settings.tolerance * tiles,
            _COLOR_TOLERANCE * settings.color_tolerance * (1 + level / 4),
        )
        detail = Detail(level + 1, 2 if level < 2 else 1, *tolerances, reach=_REACH)
        side, margin = TILE_SIZE * resolution, _REACH * detail.largest * resolution

        def read(places: Iterable[tuple[int, ...]]) -> list[Samples]:
            keyed = ((((x << level) + dx, (y << level) + dy), dx, dy) for dx, dy in places)
            found = ((self._read(key, level, deadline), dx, dy) for key, dx, dy in keyed if key in self._graph)
            within = -margin, tiles * side + margin
            return [shifted_within(samples, dx * side, dy * side, *within) for samples, dx, dy in found if len(samples)]

        inner = set(itertools.product(range(tiles), repeat=2))
        if not (own := read(inner)):
            return joined([], (west, south))
        samples = np.concatenate(own + read(set(itertools.product(range(-1, tiles + 1), repeat=2)) - inner))
        overlap = resolution * tiles  # meets a neighbour of another detail
        bounds = (-overlap, -overlap, tiles * side + overlap, tiles * side + overlap)
        mesh = mesh_samples(samples, (west, south), bounds, resolution, detail)
        return Mesh(mesh.origin, mesh.vertices, lit(mesh.colors, mesh.normals, mesh.seen), mesh.triangles)

    def _read(self, key: TileKey, level: int, deadline: float) -> Samples:
        kept = self._samples[level]
        if key not in kept:
            if level and time.thread_time() > deadline:
                raise OutOfTimeError
            kept[key] = self._samples_of(key, self._graph.resolution * (2 << level))
            if len(kept) > _TILES_KEPT[level]:
                kept.popitem(last=False)
        kept.move_to_end(key)
        return kept[key]

    def _samples_of(self, key: TileKey, size: float) -> Samples:
        """On the tile's ground as it is: to fill its gaps, eight more tiles would have to be composed."""
        graph = self._graph
        if (tile := graph.read(key)) is None or not len(tile.structure):
            return np.empty((0, COLUMNS))
        structure = read_structure(graph, key[0] * TILE_SIZE, key[1] * TILE_SIZE, TILE_SIZE, TILE_SIZE)
        return samples_of(structure, tile.cells[GROUND]["height"], graph.resolution, size, self._coloring)
