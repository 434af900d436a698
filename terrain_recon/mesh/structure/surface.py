"""Wraps samples of structure in a thin, closed surface.

The topology is that of surface nets (Gibson, "Constrained Elastic Surface Nets", 1998), on the occupied cells dilated
by half a cell, which bridges small gaps. Each vertex then takes one mean-shift step, to a weighted mean of the samples
near it. A mean lies in a wall's plane and on a post's axis, so neither needs to be recognised. Where the samples are
too sparse for one size of cell, the next size takes over. The map has no structure in the lowest layer above the
ground, so the underside of what reaches that layer is drawn down into the ground.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.structure.lattice import (
    ABOVE,
    AROUND,
    AXES,
    Keys,
    around,
    find,
    grown,
    keys_of,
    merged,
    middles_of,
    parents_of,
    sums_around,
)
from terrain_recon.mesh.structure.planes import Planes, is_on_wall
from terrain_recon.runtime.jit import inlined, kernel

# A sample is a row of sums, so that samples merge by adding. Colours are weighted by PAINT.
POSITION = slice(0, 3)
COUNT = 3
COLOR = slice(4, 7)
SEEN = 7
PAINT = 8
FLOOR = 9  # The altitude of the ground beneath.
COLUMNS = 10
REACH = 6  # of the largest cells: how far off a sample may bear on a vertex

_DENSE = 2.5  # occupied eighths of a cell, on average around it. A full wall has four
_STACKED = 0.55  # of the cells, with another right above
_LEAST_SPARSE = 0.7  # of the samples around a larger cell. Fewer are strays beside a dense surface.
_FEWEST_CELLS = 3  # among 27 of the largest; fewer would be a speck
_THINNING_SPREAD = 1.5  # cells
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

Samples = NDArray[np.float64]


@dataclass(frozen=True)
class StructureSurface:
    """The triangles that were extracted from cells of one size."""

    size: float  # of its cells
    vertices: NDArray[np.float64]
    normals: NDArray[np.float64]  # of any length
    paint: NDArray[np.float64]  # red, green and blue, and the share of them that a camera saw
    triangles: NDArray[np.int32]
    is_buried: NDArray[np.bool_]  # Marks the vertices that lie under the ground.


def extract_surfaces(
    samples: Samples,
    size: float,
    sizes: int,
    bounds: tuple[float, float, float, float],
    reach: int,
    walls: Planes | None,
) -> list[StructureSurface]:
    """Return a surface for each size of cell in use, within `bounds` and `reach` cells beyond.

    There are `sizes` sizes of cell, doubling from `size`. A surface depends only on the samples within REACH.
    `walls` are planes through the samples. Without them, anything may be a wall, so no sample is a stray.
    """
    keys, sums, _ = merged(keys_of(samples[:, POSITION] / samples[:, COUNT, None], size), samples)
    waiting = np.ones(len(keys), bool)
    near = around(keys, keys)
    surfaces = []
    left_over = sums[:, COUNT]
    for remaining in range(sizes - 1, -1, -1):
        if remaining:
            parents, parent_sums, groups = merged(parents_of(keys), sums)
            parents_near = around(parents, parents)
            solid = waiting & (_count(_is_dense(parents_near, groups, near[:, ABOVE] >= 0), near) > 0)
        else:
            solid = waiting & (_count(waiting, near) >= _FEWEST_CELLS)
        west, south, east, north = bounds
        x, y, _ = middles_of(keys, size).T
        margin = reach * size
        is_near = (x > west - margin) & (x < east + margin) & (y > south - margin) & (y < north + margin)
        if (solid & is_near).any():
            roughness = _roughness(sums, near) if remaining < sizes - 1 else None
            surfaces.append(_surface(keys, _thinned(sums, near, size), solid & is_near, size, roughness, walls))
        if not remaining or not (waiting := waiting & ~solid).any():
            break
        left_over = np.asarray(np.bincount(groups, left_over * waiting), float)
        keys = parents
        sums = parent_sums
        near = parents_near
        size *= 2
        waiting = _sparse_cells(left_over, sums, near, walls) if walls else left_over > 0
    return surfaces


def _count(values: NDArray[Any], near: NDArray[np.int32]) -> NDArray[np.float64]:
    """Sum `values` over each cell's neighbourhood."""
    return sums_around(values.astype(float), near)


def _sparse_cells(
    left_over: NDArray[np.float64], sums: Samples, near: NDArray[np.int32], walls: Planes
) -> NDArray[np.bool_]:
    """Mark the cells to wrap, given how many of each one's samples smaller cells have not wrapped.

    Strays beside a dense surface would make lumps on it, and are left out. In the plane of a wall they are no strays,
    and the wall's cells around them are wrapped too, so that the dense and the sparse part overlap and leave no gap.
    """
    around_each = _count(left_over, near)
    is_sparse = (left_over > 0) & (around_each >= _LEAST_SPARSE * _count(sums[:, COUNT], near))
    is_wall = is_on_wall(walls, sums[:, POSITION] / sums[:, COUNT, None])
    return is_sparse | (is_wall & (around_each > 0))


def _is_dense(near: NDArray[np.int32], groups: Keys, is_stacked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the cells around whose parent the occupied cells fill a surface, or stand on each other as in a post."""
    cells, stacked = (_count(np.bincount(groups, weights), near) for weights in (None, is_stacked))
    return ((cells >= _DENSE * _count(np.ones(len(near)), near)) | (stacked >= _STACKED * cells))[groups]


def _surface(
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
        swell = np.maximum(_count(roughness, near) / _count(np.ones(len(keys)), near) - _CORNER_ROUGHNESS * size, 0)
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


def lengths(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the vectors' lengths as a column. This is several times as fast as numpy's norm."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


@kernel
def renumbered(faces: NDArray[np.int32], vertices: int) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Return the vertices that `faces` use, and the faces numbered among those."""
    numbers = np.zeros(vertices, np.int32)
    corners = faces.flatten()
    for vertex in corners:
        numbers[np.uint32(vertex)] = 1
    used = np.flatnonzero(numbers)
    for number in range(len(used)):
        numbers[used[number]] = number
    for at in range(len(corners)):
        corners[at] = numbers[np.uint32(corners[at])]
    return used, corners.reshape(faces.shape)


@inlined
def present_neighbors(near: NDArray[np.int32], row: int, cells: NDArray[np.uint32]) -> int:
    """List a row's existing neighbours in `cells`, with no branch to mispredict. Returns how many there are."""
    count = 0
    for column in range(AROUND):
        cells[np.uint32(count)] = near[row, column]
        count += near[row, column] >= 0
    return count


@inlined
def gaussian_weight(means: Samples, cell: int, x: float, y: float, z: float, spread: float) -> float:
    """Approximate a Gaussian weight without the cost of `exp`. A cell counts the same however many samples it has."""
    squared = (means[cell, 0] - x) ** 2 + (means[cell, 1] - y) ** 2 + (means[cell, 2] - z) ** 2
    weight = 1 - squared * (0.5 / 256 / spread**2)
    for _ in range(8):
        weight *= weight
    return weight


@inlined
def _mean_position(
    means: Samples, cells: NDArray[np.uint32], count: int, x: float, y: float, z: float, spread: float
) -> tuple[float, float, float]:
    """Return the mean position of the first `count` of `cells`, weighted by their nearness to (x, y, z)."""
    total = sum_x = sum_y = sum_z = 0.0
    for index in range(count):
        cell = cells[index]
        weight = gaussian_weight(means, cell, x, y, z, spread)
        total += weight
        sum_x += weight * means[cell, 0]
        sum_y += weight * means[cell, 1]
        sum_z += weight * means[cell, 2]
    return sum_x / total, sum_y / total, sum_z / total


@kernel
def _roughness(sums: Samples, near: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return the RMS distance of the cells around each cell from their best plane. It is nearly zero on a wall."""
    roughness = np.zeros(len(sums))
    first = np.empty(3)
    second = np.empty((3, 3))
    offset = np.empty(3)
    for cell in range(len(sums)):
        first[:] = 0.0
        second[:] = 0.0
        count = 0
        for other in near[cell]:
            if other >= 0:
                count += 1
                for u in range(3):
                    offset[u] = sums[other, u] / sums[other, COUNT] - sums[cell, u] / sums[cell, COUNT]
                    first[u] += offset[u]
                    for v in range(u + 1):
                        second[u, v] += offset[u] * offset[v]
        for u in range(3):
            for v in range(u + 1):
                second[u, v] = (second[u, v] - first[u] * first[v] / count) / count
        xx = second[0, 0]
        yy = second[1, 1]
        zz = second[2, 2]
        xy = second[1, 0]
        xz = second[2, 0]
        yz = second[2, 1]
        determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        minors = xx * yy + yy * zz + zz * xx - xy * xy - xz * xz - yz * yz
        roughness[cell] = math.sqrt(max(determinant, 0.0) / max(minors, 1e-12))  # near the least eigenvalue
    return roughness


@kernel
def _thinned(sums: Samples, near: NDArray[np.int32], size: float) -> Samples:
    """Return each cell's means, moved towards its neighbours, as noise makes a post or a wall several cells thick."""
    means = np.empty_like(sums)
    cells = np.empty(AROUND, np.uint32)
    for cell in range(len(sums)):
        for column in range(COLUMNS):
            means[cell, column] = sums[cell, column] / sums[cell, COUNT]
    thinned = means.copy()
    for cell in range(len(sums)):
        count = present_neighbors(near, cell, cells)
        spread = _THINNING_SPREAD * size
        place = _mean_position(means, cells, count, means[cell, 0], means[cell, 1], means[cell, 2], spread)
        thinned[cell, 0], thinned[cell, 1], thinned[cell, 2] = place
    return thinned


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
        x, y, z = _mean_position(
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
