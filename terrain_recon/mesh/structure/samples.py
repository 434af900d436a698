"""Turns the map's voxel centroids into coloured samples for meshing."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Structure, read_region, read_structure
from terrain_recon.mesh.shading import point_colors
from terrain_recon.mesh.structure.lattice import around, connected_components, distinct, index_in, keys_of, merged
from terrain_recon.mesh.structure.sample_rows import COLOR, COLUMNS, COUNT, FLOOR, PAINT, POSITION, SEEN, Samples
from terrain_recon.runtime.jit import kernel, plain

Cells = tuple[int, int, int, int]  # ix, iy, columns, rows

_UNKNOWN_FLOOR = 100.0  # m. Where the ground is unknown, it is taken to lie so far below.
_CRUMB_GAP = 4  # cells along each side of the cubes that make one clump if they touch
_CRUMB_CELLS = 8  # such cubes, at most, in a crumb
_AFLOAT = 1.0  # m above the ground
_UNSEEN_PAINT = 0.0002  # so that a voxel which the camera just missed makes no speck


def read_samples(graph: TileGraph, cells: Cells, size: float, coloring: str) -> Samples:
    """Return a sample for each occupied cube of side `size`, with x and y from the rectangle's corner."""
    structure = read_structure(graph, *cells)
    if not len(structure.points):
        return np.empty((0, COLUMNS))
    ground = read_region(graph, *cells, fill=True, layer="ground").height
    return samples_of(_without_crumbs(structure, ground, graph.resolution), ground, graph.resolution, size, coloring)


def _without_crumbs(structure: Structure, ground: NDArray[np.float32], resolution: float) -> Structure:
    """Leave out the small clumps that hang in the air, such as stray returns and stray matches of stereo.

    A clump at the rectangle's edge stays, since it may be part of something larger.
    """
    points = structure.points
    key_of_point = keys_of(points.astype(float), _CRUMB_GAP * resolution)
    keys = distinct(key_of_point)
    clumps = connected_components(around(keys, keys))
    clump_of_point = clumps[index_in(keys, key_of_point)]
    extent = np.array(ground.shape[::-1]) * resolution
    x, y, z = points.T
    is_held = np.minimum(np.minimum(x, extent[0] - x), np.minimum(y, extent[1] - y)) < _CRUMB_GAP * resolution
    beneath = _beneath(points, plain(ground, np.float32), resolution)
    highest = ground[np.isfinite(ground)].max(initial=-np.inf)  # It stands in where the ground is unknown.
    is_held |= (z < np.where(np.isnan(beneath), highest, beneath) + _AFLOAT) | np.isinf(highest)
    is_kept = (np.bincount(clumps) > _CRUMB_CELLS) | (np.bincount(clump_of_point, is_held) > 0)
    kept = is_kept[clump_of_point]
    arrays: dict[str, Any] = {
        name: value.compress(kept, 0) for name, value in vars(structure).items() if isinstance(value, np.ndarray)
    }
    return dataclasses.replace(structure, **arrays)


def samples_of(
    structure: Structure, ground: NDArray[np.float32], resolution: float, size: float, coloring: str
) -> Samples:
    """Return samples as `read_samples` does, for the structure on a rectangle whose `ground` has these heights."""
    points = structure.points
    seen = structure.color_weight / 255 if coloring == "camera" else np.zeros(len(structure.points))
    paint = np.maximum(seen, _UNSEEN_PAINT)
    beneath = _beneath(points, plain(ground, np.float32), resolution)
    samples = np.empty((len(points), COLUMNS))
    samples[:, POSITION] = points
    samples[:, COUNT] = 1
    samples[:, COLOR] = point_colors(structure, coloring) * paint[:, None]
    samples[:, SEEN] = seen
    samples[:, PAINT] = paint
    samples[:, FLOOR] = np.where(np.isnan(beneath), points[:, 2] - _UNKNOWN_FLOOR, beneath)
    return merged(keys_of(points.astype(float), size), samples)[1]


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
