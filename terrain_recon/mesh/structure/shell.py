"""Wraps samples of surfaces in a thin, closed skin.

The skin starts as the boundary of the occupied cells, grown by half a cell, which bridges small gaps. Each vertex
then moves to a weighted mean of the samples near it. A mean lies in a wall's plane and on a post's axis, so
neither needs to be recognised. Where the samples are too sparse for one size of cell, the next size takes over.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel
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
REACH = 5  # of the largest cells: how far off a sample may bear on a vertex

_DENSE = 2.5  # occupied eighths of a cell, on average around it. A full wall has four
_SPREAD = 0.55  # cells; the standard deviation of a vertex's weights
_NORMAL_PASSES = 3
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


def wrap(samples: Samples, size: float, sizes: int, bounds: tuple[float, float, float, float]) -> list[Shell]:
    """The skin within west, south, east and north, and a little beyond: a shell for each size of cell in use.

    There are `sizes` of them, doubling from `size`. The skin depends only on the samples within REACH.
    """
    keys, sums, _ = merged(keys_of(samples[:, POSITION] / samples[:, COUNT, None], size), samples)
    waiting = np.ones(len(keys), bool)
    shells = []
    for remaining in range(sizes - 1, -1, -1):
        if remaining:
            parents, parent_sums, groups = merged(parents_of(keys), sums)
            near = find(parents, parents, AROUND)
            children = np.append(np.bincount(groups), 0)
            solid = waiting & (children[near].sum(axis=1) >= _DENSE * (near >= 0).sum(axis=1))[groups]
        else:
            solid = waiting & ((find(keys, keys, AROUND) >= 0).sum(axis=1) > 1)  # a lone cell would be a speck
        middles = (indices_of(keys)[:, :2] + 0.5) * size
        is_near = (np.abs(middles - middles.clip(bounds[:2], bounds[2:])) < REACH * size).all(axis=1)
        if (solid & is_near).any():
            shells.append(_skin(keys, sums, solid & is_near, size))
        if not remaining or not (waiting := waiting & ~solid).any():
            break
        keys, sums, size, waiting = parents, parent_sums, 2 * size, np.bincount(groups, waiting) > 0
    return shells


def _skin(keys: Keys, sums: Samples, solid: NDArray[np.bool_], size: float) -> Shell:
    """Each lattice edge that leaves the solid corners gives a quad, whose vertices are the four cells around it."""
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
    means, paint = _weighted_means(starts, find(keys, cells, AROUND), sums, size)
    outward = _smoothed(starts - means, quads, 2)
    outward /= np.maximum(np.linalg.norm(outward, axis=1, keepdims=True), size / 4)
    vertices = _smoothed(means, quads, 1) + min(_SWELL * size, _MOST_SWELL) * outward
    normals = _smoothed(_normals(vertices, quads), quads, _NORMAL_PASSES) + 1e-9 * outward
    return Shell(size, vertices, normals, paint, _triangles(vertices, quads))


@kernel
def _weighted_means(
    starts: NDArray[np.float64], near: NDArray[np.int32], sums: Samples, size: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    vertices, paint = np.empty((len(starts), 3)), np.empty((len(starts), 4))
    total = np.empty(COLUMNS)
    for vertex in range(len(starts)):
        total[:] = 0
        for cell in near[vertex]:
            if cell < 0:
                continue
            share, squared = 1 / sums[cell, COUNT], 0.0
            for axis in range(3):
                squared += (sums[cell, axis] * share - starts[vertex, axis]) ** 2
            weight = share * math.exp(-squared / (2 * (_SPREAD * size) ** 2))
            for column in range(COLUMNS):
                total[column] += weight * sums[cell, column]
        for axis in range(3):
            vertices[vertex, axis] = total[axis] / total[COUNT]
        for channel in range(4):
            paint[vertex, channel] = total[COUNT + 1 + channel] / total[PAINT]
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
                for axis in range(3):
                    sums[vertex, axis] += vectors[neighbor, axis]
        for vertex in range(len(sums)):
            for axis in range(3):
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
