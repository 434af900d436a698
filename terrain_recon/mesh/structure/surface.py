"""Chooses the size of the cells in which each part of the structure is meshed, and has `surface_net` wrap them.

Where the samples are too sparse for one size of cell, the next size takes over.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.structure.lattice import (
    ABOVE,
    AROUND,
    Keys,
    around,
    keys_of,
    merged,
    middles_of,
    parents_of,
    sums_around,
)
from terrain_recon.mesh.structure.planes import Planes, is_on_wall
from terrain_recon.mesh.structure.sample_rows import (
    COLUMNS,
    COUNT,
    POSITION,
    Samples,
    mean_position,
    present_neighbors,
)
from terrain_recon.mesh.structure.surface_net import StructureSurface, surface_net
from terrain_recon.runtime.jit import kernel

REACH = 6  # of the largest cells: how far off a sample may bear on a vertex

_DENSE = 2.5  # occupied eighths of a cell, on average around it. A full wall has four
_STACKED = 0.55  # of the cells, with another right above
_LEAST_SPARSE = 0.7  # of the samples around a larger cell. Fewer are strays beside a dense surface.
_FEWEST_CELLS = 3  # among 27 of the largest; fewer would be a speck
_THINNING_SPREAD = 1.5  # cells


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
            surfaces.append(surface_net(keys, _thinned(sums, near, size), solid & is_near, size, roughness, walls))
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
        place = mean_position(means, cells, count, means[cell, 0], means[cell, 1], means[cell, 2], spread)
        thinned[cell, 0], thinned[cell, 1], thinned[cell, 2] = place
    return thinned
