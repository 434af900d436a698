"""Wraps samples of surfaces in a thin, closed skin.

The skin starts as the boundary of the occupied cells, grown by half a cell, which bridges small gaps. Each vertex
then moves to a weighted mean of the samples near it. A mean lies in a wall's plane and on a post's axis, so
neither needs to be recognised. Where the samples are too sparse for one size of cell, the next size takes over.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel
from terrain_recon.mesh.structure.lattice import (
    AROUND,
    AXES,
    CORNERS,
    Keys,
    distinct,
    find,
    indices_of,
    keys_of,
    merged,
    parents_of,
)

# A sample is a row of sums, so that samples merge by adding. Colours are weighted by PAINT.
POSITION, COUNT, COLOR, SEEN, PAINT = slice(0, 3), 3, slice(4, 7), 7, 8
COLUMNS = 9
REACH = 6  # of the largest cells: how far off a sample may bear on a vertex

_DENSE = 2.5  # occupied eighths of a cell, on average around it. A full wall has four
_STACKED = 0.55  # of the cells, with another right above
_ABOVE = AROUND.tolist().index(AXES[2])
_FEWEST_CELLS = 3  # among 27 of the largest; fewer would be a speck
_THINNING_SPREAD = 0.8  # cells
_COLOR_SPREAD = 0.35  # cells, around where a vertex ends up
_BLEED, _BLEED_PASSES = 0.1, 4  # how much, and how far, a photo's colour runs into what the camera just missed
_SPREAD = 0.55  # cells; the standard deviation of a vertex's weights
_NORMAL_PASSES, _ROUNDING_PASSES = 3, 2
_FOLIAGE_SWELL = 2.0  # depths
_SWELL = 0.25  # cells by which a vertex goes back out, which leaves the skin a thickness
_MOST_SWELL = 0.04  # m

Samples = NDArray[np.float64]


@dataclass(frozen=True)
class Shell:
    size: float  # of its cells
    vertices: NDArray[np.float64]
    normals: NDArray[np.float64]  # of any length
    paint: NDArray[np.float64]  # red, green and blue, and the share of them that a camera saw
    triangles: NDArray[np.int32]


def wrap(
    samples: Samples, size: float, sizes: int, bounds: tuple[float, float, float, float], reach: int
) -> list[Shell]:
    """The skin within west, south, east and north, and `reach` cells beyond: a shell for each size of cell in use.

    There are `sizes` of them, doubling from `size`. The skin depends only on the samples within REACH.
    """
    keys, sums, _ = merged(keys_of(samples[:, POSITION] / samples[:, COUNT, None], size), samples)
    waiting = np.ones(len(keys), bool)
    shells = []
    for remaining in range(sizes - 1, -1, -1):
        near = find(keys, keys, AROUND)
        if remaining:
            parents, parent_sums, groups = merged(parents_of(keys), sums)
            is_dense = _is_dense(parents, groups, near[:, _ABOVE] >= 0)
            solid = waiting & _count(is_dense, near).astype(bool)
        else:
            solid = waiting & (_count(waiting, near) >= _FEWEST_CELLS)
        middles = (indices_of(keys)[:, :2] + 0.5) * size
        is_near = (np.abs(middles - middles.clip(bounds[:2], bounds[2:])) < reach * size).all(axis=1)
        if (solid & is_near).any():
            is_sparse = remaining < sizes - 1
            depths = _depths(sums, near) if is_sparse else None
            shells.append(_skin(keys, _thinned(sums, near, size), solid & is_near, size, depths))
        if not remaining or not (waiting := waiting & ~solid).any():
            break
        keys, sums, size, waiting = parents, parent_sums, 2 * size, np.bincount(groups, waiting) > 0
    return shells


def _count(flags: NDArray[np.bool_], near: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.append(flags, False)[near].sum(axis=1)


def _is_dense(parents: Keys, groups: Keys, is_stacked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each cell: whether those around its parent fill a surface, or stand on each other as in a post."""
    near = find(parents, parents, AROUND)
    cells, stacked = (np.append(np.bincount(groups, weights), 0)[near].sum(axis=1) for weights in (None, is_stacked))
    return ((cells >= _DENSE * (near >= 0).sum(axis=1)) | (stacked >= _STACKED * cells))[groups]


def _skin(
    keys: Keys, sums: Samples, solid: NDArray[np.bool_], size: float, depths: NDArray[np.float64] | None
) -> Shell:
    """Each lattice edge that leaves the solid corners gives a quad, whose vertices are the four cells around it.

    With `depths`, the skin is rounded off and swells by them, which turns scattered leaves into a crown.
    """
    corners = distinct(keys[solid, None] + CORNERS)
    is_open = find(corners, corners, np.r_[AXES, -AXES]) < 0
    edges = []
    for side in range(6):
        along, u, v = np.roll(AXES, -side)
        steps = np.array([-u - v, -v, 0, -u])
        edges.append((corners[is_open[:, side]], steps if side < 3 else steps[::-1] - along))
    cells = distinct(np.concatenate([(starts[:, None] + steps).ravel() for starts, steps in edges]))
    quads = np.concatenate([find(cells, starts, steps) for starts, steps in edges])
    starts = (indices_of(cells) + 0.5) * size
    near = find(keys, cells, AROUND)
    means, paint = _weighted_means(starts, near, sums, size)
    paint += _BLEED * _smoothed(paint, quads, _BLEED_PASSES)
    outward = _smoothed(starts - means, quads, 2)
    outward /= np.maximum(np.linalg.norm(outward, axis=1, keepdims=True), size / 4)
    vertices = means + min(_SWELL * size, _MOST_SWELL) * outward
    if depths is not None:
        swell = np.append(depths, 0)[near].sum(axis=1) / (near >= 0).sum(axis=1)
        vertices = _smoothed(vertices + _FOLIAGE_SWELL * swell[:, None] * outward, quads, _ROUNDING_PASSES)
    normals = _smoothed(_normals(vertices, quads), quads, _NORMAL_PASSES) + 1e-9 * outward
    return Shell(size, vertices, normals, paint[:, :4] / paint[:, 4:], _triangles(vertices, quads))


@inlined
def _blend(
    sums: Samples,
    cells: NDArray[np.int32],
    center: NDArray[np.float64],
    spread: float,
    first: int,
    mean: NDArray[np.float64],
) -> None:
    """Into `mean`: the cells' columns from `first` on, with Gaussian weights. Each cell counts the same."""
    total = 0.0
    for cell in cells:
        if cell >= 0:
            share, squared = 1 / sums[cell, COUNT], 0.0
            for axis in range(3):
                squared += (sums[cell, axis] * share - center[axis]) ** 2
            weight = math.exp(-squared / (2 * spread**2))
            total += weight
            for column in range(len(mean)):
                mean[column] += weight * share * sums[cell, first + column]
    for column in range(len(mean)):
        mean[column] /= total


@kernel
def _depths(sums: Samples, near: NDArray[np.int32]) -> NDArray[np.float64]:
    """How far the cells around each one scatter from a plane, as an RMS: next to nothing on a wall."""
    depths, first, second, offset = np.zeros(len(sums)), np.empty(3), np.empty((3, 3)), np.empty(3)
    for cell in range(len(sums)):
        first[:], second[:], count = 0.0, 0.0, 0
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
        xx, yy, zz, xy, xz, yz = second[0, 0], second[1, 1], second[2, 2], second[1, 0], second[2, 0], second[2, 1]
        determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        minors = xx * yy + yy * zz + zz * xx - xy * xy - xz * xz - yz * yz
        depths[cell] = math.sqrt(max(determinant, 0.0) / max(minors, 1e-12))  # near the least eigenvalue
    return depths


@kernel
def _thinned(sums: Samples, near: NDArray[np.int32], size: float) -> Samples:
    """Each cell moves towards its neighbours' mean, since noise makes a post or a wall several cells thick."""
    thinned, center, mean = sums.copy(), np.empty(3), np.empty(3)
    for cell in range(len(sums)):
        for axis in range(3):
            center[axis], mean[axis] = sums[cell, axis] / sums[cell, COUNT], 0.0
        _blend(sums, near[cell], center, _THINNING_SPREAD * size, 0, mean)
        for axis in range(3):
            thinned[cell, axis] = mean[axis] * sums[cell, COUNT]
    return thinned


@kernel
def _weighted_means(
    starts: NDArray[np.float64], near: NDArray[np.int32], sums: Samples, size: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each vertex's place, and its columns from COLOR to PAINT."""
    vertices, paint = np.zeros((len(starts), 3)), np.zeros((len(starts), COLUMNS - COUNT - 1))
    for vertex in range(len(starts)):
        _blend(sums, near[vertex], starts[vertex], _SPREAD * size, 0, vertices[vertex])
        _blend(sums, near[vertex], vertices[vertex], _COLOR_SPREAD * size, COUNT + 1, paint[vertex])
    return vertices, paint


@kernel
def _smoothed(vectors: NDArray[np.float64], quads: NDArray[np.int32], passes: int) -> NDArray[np.float64]:
    """Each pass gives a vertex the mean of itself and its neighbours."""
    for _ in range(passes):
        sums, counts = vectors.copy(), np.ones(len(vectors))
        for quad in range(len(quads)):
            for corner in range(4):
                vertex, neighbor = quads[quad, corner], quads[quad, (corner + 1) & 3]
                counts[vertex] += 1
                for axis in range(vectors.shape[1]):
                    sums[vertex, axis] += vectors[neighbor, axis]
        for vertex in range(len(sums)):
            for axis in range(vectors.shape[1]):
                sums[vertex, axis] /= counts[vertex]
        vectors = sums
    return vectors


@kernel
def _normals(vertices: NDArray[np.float64], quads: NDArray[np.int32]) -> NDArray[np.float64]:
    normals = np.zeros(vertices.shape)
    for quad in range(len(quads)):
        a, b, c, d = quads[quad, 0], quads[quad, 1], quads[quad, 2], quads[quad, 3]
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            area = (vertices[c, u] - vertices[a, u]) * (vertices[d, v] - vertices[b, v])
            area -= (vertices[c, v] - vertices[a, v]) * (vertices[d, u] - vertices[b, u])
            for vertex in (a, b, c, d):
                normals[vertex, axis] += area
    return normals


@kernel
def _triangles(vertices: NDArray[np.float64], quads: NDArray[np.int32]) -> NDArray[np.int32]:
    """The shorter diagonal parts each quad."""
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
