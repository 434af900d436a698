"""Merges the structure's voxels into cubes that are few enough to be held in memory, whatever the size of the map."""

import itertools
from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from terrain_recon.export.rasters.cutout import Cutout
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_structure
from terrain_recon.mesh.stereo_structure import with_stereo
from terrain_recon.mesh.structure.lattice import distinct, keys_of, merged
from terrain_recon.mesh.structure.meshing import COARSEST
from terrain_recon.mesh.structure.sample_rows import COLUMNS, Samples
from terrain_recon.mesh.structure.samples import read_samples, shifted_within
from terrain_recon.mesh.textured_pieces import PHOTOS_KEPT

BLOCK = 256  # cells along the side of what is added at once
MOST_TRIANGLES = 1_200_000  # that a phone still turns smoothly
_TRIANGLES_A_CUBE = 0.5  # the fewest that a mesh is known to have
_PROBED_TILES = 60
_NEIGHBOURS = 4


def finest_level(cutout: Cutout) -> int:
    """Return the least level whose cubes would not give too many triangles, judging by tiles from all over."""
    graph = cutout.terrain.graph
    levels = range(COARSEST // 2 + 1)
    counts = []
    for ix, iy in (cutout.tiles[:: len(cutout.tiles) // _PROBED_TILES + 1] * TILE_SIZE).tolist():
        points = read_structure(graph, ix, iy, TILE_SIZE, TILE_SIZE).points.astype(float)
        counts.append([len(distinct(keys_of(points, graph.resolution * 2**level))) for level in levels])
    triangles = np.mean(counts, axis=0) * len(cutout.tiles) * _TRIANGLES_A_CUBE
    return int(np.count_nonzero(triangles[:-1] > MOST_TRIANGLES))


class PageVoxels:
    """The structure of the web page, as cubes whose side is 2**`level` cells."""

    def __init__(self, cutout: Cutout, level: int) -> None:
        self.cutout = cutout
        self.level = level
        self.album = cutout.terrain.album.levelled(PHOTOS_KEPT)
        self._with_stereo = with_stereo(cutout.terrain.graph, self.album, cutout.terrain.clearance)
        self._samples: dict[tuple[int, int], NDArray[np.float32]] = {}  # by each block's first cell, and relative to it
        self._returns: list[NDArray[np.float32]] = [np.empty((0, 4), np.float32)]  # x, y, z and intensity
        self._corner = np.array([*cutout.bounds[:2], 0.0])  # the origin of `_returns`

    def add(self, ix: int, iy: int) -> None:
        """Read and merge the voxels of the block that begins at this cell."""
        graph = self.cutout.terrain.graph
        cells = (ix, iy, BLOCK, BLOCK)
        size = graph.resolution * 2**self.level
        if not len(samples := read_samples(self._with_stereo, cells, size, "camera")):
            return
        self._samples[ix, iy] = samples.astype(np.float32)
        structure = read_structure(graph, *cells)
        rows = np.column_stack([structure.points, structure.intensity, np.ones(len(structure.points))])
        rows = rows[~np.isnan(structure.intensity)]
        sums = merged(keys_of(rows[:, :3], size), rows)[1]
        shift = np.r_[np.r_[structure.origin, 0] - self._corner, 0]
        self._returns.append((sums[:, :4] / sums[:, 4:] + shift).astype(np.float32))

    def shares(self, side: int) -> dict[tuple[int, int], float]:
        """Return each square that the surface may reach into, by its first cell, with its share of the cubes."""
        counts: Counter[tuple[int, int]] = Counter()
        for (ix, iy), samples in self._samples.items():
            for dx, dy in itertools.product((0, -BLOCK, BLOCK), repeat=2):
                counts[(ix + dx) // side * side, (iy + dy) // side * side] += 0 if dx or dy else len(samples)
        total = counts.total()
        return {square: count / total for square, count in counts.items()}

    def samples(self, ix: int, iy: int, side: int, margin: int) -> Samples:
        """Return the cubes within `margin` cells of a square, with x and y from the square's corner."""
        resolution = self.cutout.terrain.resolution
        parts = [np.empty((0, COLUMNS))]
        low = -margin * resolution
        high = (side + margin) * resolution
        for dx, dy in itertools.product(range(-margin // BLOCK * BLOCK, side + margin, BLOCK), repeat=2):
            if (block := self._samples.get((ix + dx, iy + dy))) is not None:
                parts.append(shifted_within(block.astype(float), dx * resolution, dy * resolution, low, high))
        return np.concatenate(parts)

    def intensities(self, places: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the mean intensity of the cubes nearest to each place, or NaN if they are over a block away."""
        returns = np.concatenate(self._returns)
        if len(returns) < _NEIGHBOURS:
            return np.full(len(places), np.nan, np.float32)
        tree = cKDTree(returns[:, :3], balanced_tree=False)
        reach = BLOCK * self.cutout.terrain.resolution
        nearest = tree.query(places - self._corner, _NEIGHBOURS, distance_upper_bound=reach)[1]
        return np.append(returns[:, 3], np.float32(np.nan))[nearest].mean(axis=1)
