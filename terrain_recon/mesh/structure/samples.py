"""Turns the map's voxel centroids into coloured samples for meshing, with a skirt that joins them to the ground."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Structure, read_region, read_structure
from terrain_recon.mesh.shading import point_colors
from terrain_recon.mesh.structure.lattice import keys_of, merged
from terrain_recon.mesh.structure.surface import COLUMNS, COUNT, PAINT, SEEN, Samples
from terrain_recon.runtime.jit import kernel, plain

Cells = tuple[int, int, int, int]  # ix, iy, columns, rows

_STANDING = 0.3  # m; what comes this near to the ground stands on it
_SKIRT_DEPTH = 0.8  # of a cell of the surface, whose rim draws back from the last samples
_UNSEEN_PAINT = 0.0002  # so that a voxel which the camera just missed makes no speck


def read_samples(graph: TileGraph, cells: Cells, size: float, coloring: str) -> Samples:
    """Return a sample for each occupied cube of side `size`, with x and y from the rectangle's corner."""
    structure = read_structure(graph, *cells)
    if not len(structure.points):
        return np.empty((0, COLUMNS))
    ground = read_region(graph, *cells, fill=True, layer="ground").height
    return samples_of(structure, ground, graph.resolution, size, coloring)


def samples_of(
    structure: Structure, ground: NDArray[np.float32], resolution: float, size: float, coloring: str
) -> Samples:
    """Return samples as `read_samples` does, for the structure on a rectangle whose `ground` has these heights."""
    points = structure.points
    seen = structure.color_weight / 255 if coloring == "camera" else np.zeros(len(structure.points))
    colors = point_colors(structure, coloring)
    beneath = _beneath(points, plain(ground, np.float32), resolution)
    places, samples = _with_skirt(points, colors, seen, beneath, np.float32(_SKIRT_DEPTH * size))
    return merged(keys_of(places, size), samples)[1]


@kernel
def _beneath(points: NDArray[np.float32], ground: NDArray[np.float32], resolution: float) -> NDArray[np.float32]:
    """Return the height of the ground under each point."""
    heights = np.empty(len(points), np.float32)
    rows, columns = ground.shape
    for index in range(len(points)):
        column = int(points[index, 0] / resolution)
        row = int(points[index, 1] / resolution)
        heights[index] = ground[min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)]
    return heights


@kernel
def _with_skirt(
    points: NDArray[np.float32],
    colors: NDArray[np.uint8],
    seen: NDArray[np.float64],
    ground: NDArray[np.float32],
    depth: np.float32,
) -> tuple[NDArray[np.float64], Samples]:
    """Return the positions and the samples of the points, followed by those of the skirt.

    Each point near the ground adds two samples to the skirt: one halfway down, and one `depth` below the ground.
    """
    count = len(points)
    low = 0
    for index in range(count):
        low += points[index, 2] - ground[index] < np.float32(_STANDING)
    places = np.empty((count + 2 * low, 3))
    samples = np.empty((count + 2 * low, COLUMNS))
    skirt = count
    for index in range(count):
        paint = max(seen[index], _UNSEEN_PAINT)
        samples[index, COUNT] = 1.0
        samples[index, SEEN] = seen[index]
        samples[index, PAINT] = paint
        for axis in range(3):
            samples[index, axis] = points[index, axis]
            samples[index, COUNT + 1 + axis] = colors[index, axis] * paint
        if points[index, 2] - ground[index] < np.float32(_STANDING):
            for column in range(COLUMNS):
                samples[skirt, column] = samples[skirt + low, column] = samples[index, column]
            samples[skirt, 2] = (samples[index, 2] + ground[index]) / 2
            samples[skirt + low, 2] = ground[index] - depth
            skirt += 1
    for index in range(len(samples)):
        for axis in range(3):
            places[index, axis] = samples[index, axis]
    return places, samples


@kernel
def shifted_within(samples: Samples, east: float, north: float, low: float, high: float) -> Samples:
    """Translate samples, and return those whose x and y then lie between `low` and `high`."""
    moved = np.empty_like(samples)
    count = 0
    for row in range(len(samples)):
        weight = samples[row, COUNT]
        x = samples[row, 0] + east * weight
        y = samples[row, 1] + north * weight
        if low * weight < min(x, y) and max(x, y) < high * weight:
            moved[count, 0] = x
            moved[count, 1] = y
            for column in range(2, COLUMNS):
                moved[count, column] = samples[row, column]
            count += 1
    return moved[:count]
