"""Wraps a set of solid cells in a thin, closed surface.

The topology is that of surface nets (Gibson, "Constrained Elastic Surface Nets", 1998), on the occupied cells dilated
by half a cell, which bridges small gaps. Each vertex then takes one mean-shift step, to a weighted mean of the samples
near it. A mean lies in a wall's plane and on a post's axis, so neither needs to be recognised. The map has no structure
in the lowest layer above the ground, so the underside of what reaches that layer is drawn down into the ground.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.faces import lengths, renumbered
from terrain_recon.mesh.structure.lattice import (
    AROUND,
    AXES,
    Keys,
    around,
    find,
    grown,
    middles_of,
    sums_around,
)
from terrain_recon.mesh.structure.planes import Planes, is_on_wall
from terrain_recon.mesh.structure.sample_rows import (
    COLUMNS,
    COUNT,
    Samples,
    gaussian_weight,
    mean_position,
    present_neighbors,
)
from terrain_recon.runtime.jit import kernel

_COLOR_SPREAD = 0.35  # cells, around where a vertex ends up
_BLEED = 0.1  # A photo's colour runs this strongly into what the camera just missed.
_BLEED_PASSES = 4
_SPREAD = 0.55  # cells; the standard deviation of a vertex's weights
_NORMAL_PASSES = 3
_ROUNDING_PASSES = 2
_FOLIAGE_SWELL = 3.2  # times the roughness
_CORNER_ROUGHNESS = 0.25  # cells; a building's corner scatters from a plane too, and must not swell like a crown
_SWELL = 0.215  # cells by which a vertex goes back out, which leaves the surface a thickness
_MOST_SWELL = 0.04  # m
_STANDING = 0.18  # m. The underside of cells whose centres are this near to the ground is drawn down into it,
_FOOT_DEPTH = 0.5  # by so many cells.
_WALL_STANDING = 0.3  # m. So is that of a wall which comes this near, as sparse beams often miss its foot.
_UPRIGHT = 0.5  # The sine of the greatest tilt of such a wall.
_UNDERSIDE = -0.3  # The upward part of an underside's unit normal is less than this.
_SIDES = np.r_[AXES, -AXES]
# For the edge that leaves a corner on each side, the steps to the four cells around it, anticlockwise from outside.
_QUADS = np.array([(-u - v, -v, 0, -u) for _, u, v in (np.roll(AXES, -axis) for axis in range(3))])
_QUADS = np.r_[_QUADS, _QUADS[:, ::-1] - AXES[:, None]]


@dataclass(frozen=True)
class StructureSurface:
    """The triangles that were extracted from cells of one size."""

    size: float  # of its cells
    vertices: NDArray[np.float64]
    normals: NDArray[np.float64]  # of any length
    paint: NDArray[np.float64]  # red, green and blue, and the share of them that a camera saw
    triangles: NDArray[np.int32]
    is_buried: NDArray[np.bool_]  # Marks the vertices that lie under the ground.


def surface_net(
    keys: Keys,
    means: Samples,
    solid: NDArray[np.bool_],
    size: float,
    roughness: NDArray[np.float64] | None,
    walls: Planes | None,
) -> StructureSurface:
    """Wrap the `solid` cells.

    Given their `roughness`, the surface is rounded and swells, so that leaves form a crown.
    """
    cells, quads = _boundary(keys[solid])
    starts = middles_of(cells, size)
    near = around(keys, cells)
    places, values = _weighted_means(starts, near, means, size)
    paint = values[:, :-1] + _BLEED * _smoothed(values[:, :-1].copy(), quads, _BLEED_PASSES)
    outward = _smoothed(starts - places, quads, 2)
    outward /= np.maximum(lengths(outward), size / 4)
    vertices = places + min(_SWELL * size, _MOST_SWELL) * outward
    if roughness is not None:
        mean_roughness = sums_around(roughness, near) / sums_around(np.ones(len(keys)), near)
        swell = np.maximum(mean_roughness - _CORNER_ROUGHNESS * size, 0)
        vertices = _smoothed(vertices + _FOLIAGE_SWELL * swell[:, None] * outward, quads, _ROUNDING_PASSES)
    floors = values[:, -1]
    clearances = starts[:, 2] + size - floors  # of the centre of the cell above each vertex
    is_buried = (outward[:, 2] < _UNDERSIDE) & (clearances < _WALL_STANDING + size / 2)
    if walls:
        # The cell that holds a wall's foot may hold too little of it to show a plane, so the next one up is asked.
        above = places[is_buried] + (0, 0, walls.size)
        is_buried[is_buried] = (clearances[is_buried] < _STANDING) | is_on_wall(walls, above, _UPRIGHT)
    vertices[is_buried, 2] = floors[is_buried] - _FOOT_DEPTH * size
    normals = _smoothed(_normals(vertices, quads), quads, _NORMAL_PASSES) + 1e-9 * outward
    return StructureSurface(
        size, vertices, normals, paint[:, :4] / paint[:, 4:], _triangles(vertices, quads), is_buried
    )


@kernel
def _boundary(solid: Keys) -> tuple[Keys, NDArray[np.int32]]:
    """Return the cells and quads of the surface net around the solid cells.

    Each lattice edge from a solid corner to an empty one gives a quad, whose vertices are the four cells around it.
    """
    corners = grown(solid, 1)
    cells = grown(corners, -1)
    beyond = find(corners, corners, _SIDES)
    count = 0
    quads = np.empty((np.count_nonzero(beyond < 0), 4), np.int32)
    leaving = np.empty(len(corners) + 1, np.int64)
    for side in range(len(_SIDES)):
        found = 0
        for corner in range(len(corners)):
            leaving[found] = corners[corner]
            found += beyond[corner, side] < 0
        for cell in find(cells, leaving[:found], _QUADS[side]).ravel():
            quads[count >> 2, count & 3] = cell
            count += 1
    kept, quads = renumbered(quads, len(cells))
    return cells[kept], quads


@kernel
def _weighted_means(
    starts: NDArray[np.float64], near: NDArray[np.int32], means: Samples, size: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each vertex's position, and its weighted mean of the samples' columns from COLOR to FLOOR."""
    vertices = np.empty((len(starts), 3))
    paint = np.zeros((len(starts), COLUMNS - COUNT - 1))
    cells = np.empty(AROUND, np.uint32)
    for vertex in range(len(starts)):
        count = present_neighbors(near, vertex, cells)
        total = 0.0
        x, y, z = mean_position(
            means, cells, count, starts[vertex, 0], starts[vertex, 1], starts[vertex, 2], _SPREAD * size
        )
        vertices[vertex, 0] = x
        vertices[vertex, 1] = y
        vertices[vertex, 2] = z
        for index in range(count):
            weight = gaussian_weight(means, cells[index], x, y, z, _COLOR_SPREAD * size)
            total += weight
            for column in range(COLUMNS - COUNT - 1):
                paint[vertex, column] += weight * means[cells[index], COUNT + 1 + column]
        for column in range(COLUMNS - COUNT - 1):
            paint[vertex, column] /= total
    return vertices, paint


@kernel
def _smoothed(vectors: NDArray[np.float64], quads: NDArray[np.int32], passes: int) -> NDArray[np.float64]:
    """Apply Laplacian smoothing: each pass gives a vertex the mean of itself and its neighbours.

    It works on one axis at a time, which stays in the processor's cache.
    """
    corners = quads.view(np.uint32)
    counts = np.ones(len(vectors))
    result = np.empty_like(vectors)
    for vertex in corners.ravel():
        counts[vertex] += 1
    values = np.empty(len(vectors))
    sums = np.empty(len(vectors))
    for axis in range(vectors.shape[1]):
        for row in range(len(vectors)):
            values[row] = sums[row] = vectors[row, axis]
        for _ in range(passes):
            for quad in range(len(quads)):
                a = corners[quad, 0]
                b = corners[quad, 1]
                c = corners[quad, 2]
                d = corners[quad, 3]
                for vertex, value in ((a, values[b]), (b, values[c]), (c, values[d]), (d, values[a])):
                    sums[vertex] += value
            for row in range(len(vectors)):
                values[row] = sums[row] = sums[row] / counts[row]
        for row in range(len(vectors)):
            result[row, axis] = values[row]
    return result


@kernel
def _normals(vertices: NDArray[np.float64], quads: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return each vertex's normal as the sum of its quads' area vectors."""
    normals = np.zeros(vertices.shape)
    for quad in range(len(quads)):
        a = quads[quad, 0]
        b = quads[quad, 1]
        c = quads[quad, 2]
        d = quads[quad, 3]
        for axis in range(3):
            u = (axis + 1) % 3
            v = (axis + 2) % 3
            area = (vertices[c, u] - vertices[a, u]) * (vertices[d, v] - vertices[b, v])
            area -= (vertices[c, v] - vertices[a, v]) * (vertices[d, u] - vertices[b, u])
            for vertex in (a, b, c, d):
                normals[vertex, axis] += area
    return normals


@kernel
def _triangles(vertices: NDArray[np.float64], quads: NDArray[np.int32]) -> NDArray[np.int32]:
    """Split each quad along its shorter diagonal."""
    triangles = np.empty((2 * len(quads), 3), np.int32)
    for quad in range(len(quads)):
        excess = 0.0
        for axis in range(3):
            excess += (vertices[quads[quad, 0], axis] - vertices[quads[quad, 2], axis]) ** 2
            excess -= (vertices[quads[quad, 1], axis] - vertices[quads[quad, 3], axis]) ** 2
        first = int(excess > 0)
        for corner in range(3):
            triangles[2 * quad, corner] = quads[quad, first + corner]
            triangles[2 * quad + 1, corner] = quads[quad, (first + corner + 2) & 3]
    return triangles
