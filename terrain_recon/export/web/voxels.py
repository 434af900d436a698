"""The structure's voxels, merged into cubes few enough to be held in memory whatever the size of the map."""

import itertools
from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from terrain_recon.export.rasters.cutout import Cutout
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_structure
from terrain_recon.mesh.structure.lattice import distinct, keys_of, merged
from terrain_recon.mesh.structure.meshing import COARSEST
from terrain_recon.mesh.structure.samples import read_samples, shifted_within
from terrain_recon.mesh.structure.surface import COLUMNS, Samples

BLOCK = 256  # cells along the side of what is added at once
MOST_TRIANGLES = 1_200_000  # that a phone still turns smoothly
_TRIANGLES_A_CUBE = 0.5  # the fewest that a mesh is known to have
_PROBED_TILES = 60
_NEIGHBOURS = 4


def finest_level(cutout: Cutout) -> int:
    """Smaller cubes would give too many triangles, judging by tiles from all over."""
    graph, levels = cutout.terrain.graph, range(COARSEST // 2 + 1)
    counts = []
    for ix, iy in (cutout.tiles[:: len(cutout.tiles) // _PROBED_TILES + 1] * TILE_SIZE).tolist():
        points = read_structure(graph, ix, iy, TILE_SIZE, TILE_SIZE).points.astype(float)
        counts.append([len(distinct(keys_of(points, graph.resolution * 2**level))) for level in levels])
    triangles = np.mean(counts, axis=0) * len(cutout.tiles) * _TRIANGLES_A_CUBE
    return int((triangles[:-1] > MOST_TRIANGLES).sum())


class Voxels:
    """A cube's side is 2**`level` cells."""

    def __init__(self, cutout: Cutout, level: int) -> None:
        self.cutout, self.level = cutout, level
        self._samples: dict[tuple[int, int], NDArray[np.float32]] = {}  # by each block's first cell, and from there
        self._returns: list[NDArray[np.float32]] = [np.empty((0, 4), np.float32)]  # x, y, z and intensity
        self._corner = np.array([*cutout.bounds[:2], 0.0])  # that those count from

    def add(self, ix: int, iy: int) -> None:
        graph, cells = self.cutout.terrain.graph, (ix, iy, BLOCK, BLOCK)
        size = graph.resolution * 2**self.level
        if not len(samples := read_samples(graph, cells, size, "camera")):
            return
        self._samples[ix, iy] = samples.astype(np.float32)
        structure = read_structure(graph, *cells)
        rows = np.column_stack([structure.points, structure.intensity, np.ones(len(structure.points))])
        rows = rows[~np.isnan(structure.intensity)]
        sums = merged(keys_of(rows[:, :3], size), rows)[1]
        shift = np.r_[np.r_[structure.origin, 0] - self._corner, 0]
        self._returns.append((sums[:, :4] / sums[:, 4:] + shift).astype(np.float32))

    def shares(self, side: int) -> dict[tuple[int, int], float]:
        """The squares that a skin may reach into, by their first cell, with each one's share of the cubes."""
        counts: Counter[tuple[int, int]] = Counter()
        for (ix, iy), samples in self._samples.items():
            for dx, dy in itertools.product((0, -BLOCK, BLOCK), repeat=2):
                counts[(ix + dx) // side * side, (iy + dy) // side * side] += 0 if dx or dy else len(samples)
        total = counts.total()
        return {square: count / total for square, count in counts.items()}

    def samples(self, ix: int, iy: int, side: int, margin: int) -> Samples:
        """Those within `margin` cells of a square, with x and y from its corner."""
        resolution, parts = self.cutout.terrain.resolution, [np.empty((0, COLUMNS))]
        low, high = -margin * resolution, (side + margin) * resolution
        for dx, dy in itertools.product(range(-margin // BLOCK * BLOCK, side + margin, BLOCK), repeat=2):
            if (block := self._samples.get((ix + dx, iy + dy))) is not None:
                parts.append(shifted_within(block.astype(float), dx * resolution, dy * resolution, low, high))
        return np.concatenate(parts)

    def intensities(self, places: NDArray[np.float64]) -> NDArray[np.float32]:
        """The mean of the nearest cubes; NaN where none has an intensity within a block's side."""
        returns = np.concatenate(self._returns)
        if len(returns) < _NEIGHBOURS:
            return np.full(len(places), np.nan, np.float32)
        tree = cKDTree(returns[:, :3], balanced_tree=False)
        reach = BLOCK * self.cutout.terrain.resolution
        nearest = tree.query(places - self._corner, _NEIGHBOURS, distance_upper_bound=reach)[1]
        return np.append(returns[:, 3], np.float32(np.nan))[nearest].mean(axis=1)
