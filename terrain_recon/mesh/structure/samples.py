"""The map's voxel centroids as coloured samples for the skin, with feet that join them to the ground."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Structure, read_region, read_structure
from terrain_recon.mesh.shading import point_colors
from terrain_recon.mesh.structure.lattice import keys_of, merged
from terrain_recon.mesh.structure.shell import COLUMNS, COUNT, PAINT, SEEN, Samples
from terrain_recon.runtime.jit import kernel, plain

Cells = tuple[int, int, int, int]  # ix, iy, columns, rows

_STANDING = 0.3  # m; what comes this near to the ground stands on it
_FOOT_DEPTH = 0.8  # of a cell of the skin, whose rim draws back from the last samples
_UNSEEN_PAINT = 0.0002  # so that a voxel which the camera just missed makes no speck


def read_samples(graph: TileGraph, cells: Cells, size: float, coloring: str) -> Samples:
    """One for each cube of side `size`, with x and y from the rectangle's corner."""
    structure = read_structure(graph, *cells)
    if not len(structure.points):
        return np.empty((0, COLUMNS))
    ground = read_region(graph, *cells, fill=True, layer="ground").height
    return samples_of(structure, ground, graph.resolution, size, coloring)


def samples_of(
    structure: Structure, ground: NDArray[np.float32], resolution: float, size: float, coloring: str
) -> Samples:
    """As `read_samples`, of what stands on a rectangle whose `ground` has these heights."""
    points, seen = structure.points, structure.color_weight / 255 * (coloring == "camera")
    colors, beneath = point_colors(structure, coloring), _beneath(points, plain(ground, np.float32), resolution)
    places, samples = _with_feet(points, colors, seen, beneath, np.float32(_FOOT_DEPTH * size))
    return merged(keys_of(places, size), samples)[1]


@kernel
def _beneath(points: NDArray[np.float32], ground: NDArray[np.float32], resolution: float) -> NDArray[np.float32]:
    heights, (rows, columns) = np.empty(len(points), np.float32), ground.shape
    for index in range(len(points)):
        column, row = int(points[index, 0] / resolution), int(points[index, 1] / resolution)
        heights[index] = ground[min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)]
    return heights


@kernel
def _with_feet(
    points: NDArray[np.float32],
    colors: NDArray[np.uint8],
    seen: NDArray[np.float64],
    ground: NDArray[np.float32],
    depth: np.float32,
) -> tuple[NDArray[np.float64], Samples]:
    """The points, then an ankle for each low one, then its foot. Their places are also given alone."""
    count, low = len(points), 0
    for index in range(count):
        low += points[index, 2] - ground[index] < np.float32(_STANDING)
    places, samples, ankle = np.empty((count + 2 * low, 3)), np.empty((count + 2 * low, COLUMNS)), count
    for index in range(count):
        paint = max(seen[index], _UNSEEN_PAINT)
        samples[index, COUNT], samples[index, SEEN], samples[index, PAINT] = 1.0, seen[index], paint
        for axis in range(3):
            samples[index, axis], samples[index, COUNT + 1 + axis] = points[index, axis], colors[index, axis] * paint
        if points[index, 2] - ground[index] < np.float32(_STANDING):
            for column in range(COLUMNS):
                samples[ankle, column] = samples[ankle + low, column] = samples[index, column]
            samples[ankle, 2], samples[ankle + low, 2] = (samples[index, 2] + ground[index]) / 2, ground[index] - depth
            ankle += 1
    for index in range(len(samples)):
        for axis in range(3):
            places[index, axis] = samples[index, axis]
    return places, samples


@kernel
def shifted_within(samples: Samples, east: float, north: float, low: float, high: float) -> Samples:
    """Only those whose x and y then lie between `low` and `high`."""
    moved, count = np.empty_like(samples), 0
    for row in range(len(samples)):
        weight = samples[row, COUNT]
        x, y = samples[row, 0] + east * weight, samples[row, 1] + north * weight
        if low * weight < min(x, y) and max(x, y) < high * weight:
            moved[count, 0], moved[count, 1] = x, y
            for column in range(2, COLUMNS):
                moved[count, column] = samples[row, column]
            count += 1
    return moved[:count]
