"""The map's voxel centroids as coloured samples for the skin, with feet that join them to the ground."""

import numpy as np

from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region, read_structure
from terrain_recon.mesh.shading import point_colors
from terrain_recon.mesh.structure.lattice import keys_of, merged
from terrain_recon.mesh.structure.shell import COLOR, COLUMNS, COUNT, PAINT, POSITION, SEEN, Samples

Cells = tuple[int, int, int, int]  # ix, iy, columns, rows

_STANDING = 0.3  # m; what comes this near to the ground stands on it
_FOOT_DEPTH = 0.8  # of a cell of the skin, whose rim draws back from the last samples
_UNSEEN_PAINT = 0.0002  # so that a voxel which the camera just missed makes no speck


def read_samples(graph: TileGraph, cells: Cells, size: float, coloring: str) -> Samples:
    """One for each cube of side `size`, with x and y from the rectangle's corner."""
    structure = read_structure(graph, *cells)
    points = structure.points
    if not len(points):
        return np.empty((0, COLUMNS))
    seen = structure.color_weight / 255 * (coloring == "camera")
    samples = np.ones((len(points), COLUMNS))
    samples[:, POSITION], samples[:, SEEN], samples[:, PAINT] = points, seen, np.maximum(seen, _UNSEEN_PAINT)
    samples[:, COLOR] = point_colors(structure, coloring) * samples[:, PAINT, None]

    column, row = (points[:, :2] / graph.resolution).astype(int).clip(0, np.array(cells[2:]) - 1).T
    ground = read_region(graph, *cells, fill=True, layer="ground").height[row, column]
    is_low = points[:, 2] - ground < _STANDING
    ankles, feet = samples[is_low], samples[is_low]
    ankles[:, 2], feet[:, 2] = (ankles[:, 2] + ground[is_low]) / 2, ground[is_low] - _FOOT_DEPTH * size
    samples = np.concatenate([samples, ankles, feet])
    return merged(keys_of(np.ascontiguousarray(samples[:, POSITION]), size), samples)[1]


def shifted(samples: Samples, east: float, north: float) -> Samples:
    moved = samples.copy()
    moved[:, 0] += east * samples[:, COUNT]
    moved[:, 1] += north * samples[:, COUNT]
    return moved
