"""Presses a surface flat where its samples lie in a plane, so that a wall is one thin sheet and takes few triangles.

This is a moving least squares projection (Alexa and others, "Point Set Surfaces", 2001), with the planes fitted once
for each cell of a coarse grid, and blended between the cells.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.structure.lattice import AXES, Keys, around, keys_of, merged, middles_of, sums_around
from terrain_recon.runtime.jit import kernel

Floats = NDArray[np.float64]

_FLAT = 0.4  # of the surface's cell. Samples whose RMS distance from their plane is less than this are flat,
_ROUGH = 0.8  # and those with more than this are left as they are.
_LEAST_WIDTH = 0.4  # of a coarse cell, as a standard deviation. A post lies in many planes, but is narrower.
_FEWEST_SAMPLES = 12
_FARTHEST = 2.0  # cells of the surface from a plane, within which a vertex belongs to it
_HALF_THICKNESS = 0.012  # m between a plane and each face of its sheet
_WALL_THICKNESS = 0.27  # of a coarse cell, as an RMS. A facade with windows and ledges is a wall too.
_PAIRS = np.triu_indices(3)


class Planes(NamedTuple):
    """The plane through the samples in and around each occupied cell of a grid."""

    size: float  # m, of the grid's cells
    keys: Keys
    equations: Floats  # The normal, and its product with any point of the plane.
    thickness: Floats  # The samples' RMS distance from the plane in metres, or infinity if they define none.


def fit_planes(points: Floats, size: float) -> Planes:
    """Fit planes by principal components to points, on a grid of cells of side `size`."""
    moments = np.column_stack([np.ones(len(points)), points, points[:, _PAIRS[0]] * points[:, _PAIRS[1]]])
    keys, sums, _ = merged(keys_of(points, size), moments)
    near = around(keys, keys)
    sums = np.column_stack([sums_around(np.ascontiguousarray(column), near) for column in sums.T])
    means = sums[:, 1:4] / sums[:, :1]
    covariances = np.zeros((len(keys), 3, 3))
    covariances[:, _PAIRS[0], _PAIRS[1]] = sums[:, 4:] / sums[:, :1] - means[:, _PAIRS[0]] * means[:, _PAIRS[1]]
    variances, axes = np.linalg.eigh(covariances, UPLO="U")
    thickness, width, _ = np.sqrt(np.maximum(variances, 0)).T
    thickness[(width < _LEAST_WIDTH * size) | (sums[:, 0] < _FEWEST_SAMPLES)] = np.inf
    normals = axes[:, :, 0]
    equations = np.column_stack([normals, np.einsum("ij,ij->i", normals, means)])
    return Planes(size, keys, equations, thickness)


def is_on_wall(planes: Planes, points: Floats, most_tilt: float = 1.0) -> NDArray[np.bool_]:
    """Mark the points around which the samples lie near a plane whose tilt from the vertical has at most this sine."""
    keys = keys_of(points, planes.size)
    cells = np.minimum(np.searchsorted(planes.keys, keys), len(planes.keys) - 1)
    is_wall = (planes.thickness < _WALL_THICKNESS * planes.size) & (np.abs(planes.equations[:, 2]) <= most_tilt)
    return (planes.keys[cells] == keys) & is_wall[cells]


def press_flat(vertices: Floats, normals: Floats, planes: Planes, cell_size: float) -> None:
    """Move the vertices near planes onto them, and turn their unit normals with them, in place.

    `cell_size` is that of the surface. Sparser samples, such as stereo's, are noisier too, so more counts as flat.
    """
    flatness = np.interp(planes.thickness / cell_size, (_FLAT, _ROUGH), (1, 0))
    lowest = keys_of(vertices - planes.size / 2, planes.size)  # of the eight cells whose centres lie around each
    fractions = (vertices - middles_of(lowest, planes.size)) / planes.size
    _press(vertices, normals, lowest, fractions, planes, flatness, _FARTHEST * cell_size)


@kernel
def _press(
    vertices: Floats,
    normals: Floats,
    lowest: Keys,
    fractions: Floats,
    planes: Planes,
    flatness: Floats,
    farthest: float,
) -> None:
    move = np.empty(3)
    turn = np.empty(3)
    cells = np.empty(8, np.int64)
    for vertex in range(len(vertices)):
        if vertex == 0 or lowest[vertex] != lowest[vertex - 1]:
            for corner in range(8):
                key = lowest[vertex] + (corner & 1) * AXES[0] + (corner >> 1 & 1) * AXES[1] + (corner >> 2) * AXES[2]
                cell = min(np.searchsorted(planes.keys, key), len(planes.keys) - 1)
                cells[corner] = cell if planes.keys[cell] == key else -1
        move[:] = 0.0
        turn[:] = 0.0
        total = 1e-9
        for corner in range(8):
            cell = cells[corner]
            if cell < 0:
                continue
            weight = 1.0
            distance = -planes.equations[cell, 3]
            facing = 0.0
            for axis in range(3):
                weight *= fractions[vertex, axis] if corner >> axis & 1 else 1 - fractions[vertex, axis]
                distance += planes.equations[cell, axis] * vertices[vertex, axis]
                facing += planes.equations[cell, axis] * normals[vertex, axis]
            total += weight
            weight *= flatness[cell] * min(max(2 - 2 * abs(distance) / farthest, 0.0), 1.0)
            side = min(max(3 * facing, -1.0), 1.0)  # It passes through zero at the sheet's rim.
            for axis in range(3):
                move[axis] += weight * (side * _HALF_THICKNESS - distance) * planes.equations[cell, axis]
                turn[axis] += weight * abs(side) * (side * planes.equations[cell, axis] - normals[vertex, axis])
        for axis in range(3):
            vertices[vertex, axis] += move[axis] / total
            normals[vertex, axis] += turn[axis] / total
