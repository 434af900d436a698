"""Presses a surface flat where its samples lie in a plane, so that a wall is one thin sheet and takes few triangles.

This is a moving least squares projection (Alexa and others, "Point Set Surfaces", 2001), with the planes fitted once
for each cell of a coarse grid, and blended between the cells.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.eigen import eigenvalues, eigenvector
from terrain_recon.mesh.structure.lattice import AXES, Keys, around, find, grown, index_in, keys_of, merged, sums_around
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

Floats = NDArray[np.float64]

_FLAT = 0.4  # of the surface's cell. Samples whose RMS distance from their plane is less than this are flat,
_ROUGH = 0.8  # and those with more than this are left as they are.
_LEAST_WIDTH = 0.4  # of a coarse cell, as a standard deviation. A post lies in many planes, but is narrower.
_FEWEST_SAMPLES = 12
_FARTHEST = 2.0  # cells of the surface from a plane, within which a vertex belongs to it
_HALF_THICKNESS = 0.012  # m between a plane and each face of its sheet
_WALL_THICKNESS = 0.27  # of a coarse cell, as an RMS. A facade with windows and ledges is a wall too.
_CORNERS = np.array([AXES @ (corner & 1, corner >> 1 & 1, corner >> 2) for corner in range(8)])


class Planes(NamedTuple):
    """The plane through the samples in and around each occupied cell of a grid."""

    size: float  # m, of the grid's cells
    keys: Keys
    equations: Floats  # The normal, and its product with any point of the plane.
    thickness: Floats  # The samples' RMS distance from the plane in metres, or infinity if they define none.


def fit_planes(points: Floats, size: float) -> Planes:
    """Fit planes by principal components to points, on a grid of cells of side `size`."""
    keys, sums, _ = merged(keys_of(points, size), _moments(points))
    near = around(keys, keys)
    sums = np.column_stack([sums_around(np.ascontiguousarray(column), near) for column in sums.T])
    return Planes(size, keys, *_planes_of(sums, _LEAST_WIDTH * size))


@kernel
def _moments(points: Floats) -> Floats:
    """Return a row for each point: a one, its coordinates, and their products in pairs."""
    moments = np.empty((len(points), 10))
    for row in range(len(points)):
        x = points[row, 0]
        y = points[row, 1]
        z = points[row, 2]
        for column, moment in enumerate((1.0, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z)):
            moments[row, column] = moment
    return moments


@kernel
def _planes_of(sums: Floats, least_width: float) -> tuple[Floats, Floats]:
    """Return the equations and the thickness of the planes through the points whose moments have these sums."""
    equations = np.zeros((len(sums), 4))
    thickness = np.full(len(sums), np.inf)
    for row in range(len(sums)):
        count, x, y, z, xx, xy, xz, yy, yz, zz = sums[row]
        if count < _FEWEST_SAMPLES:
            continue
        x, y, z = x / count, y / count, z / count
        variances = xx / count - x * x, yy / count - y * y, zz / count - z * z
        covariance = (*variances, xy / count - x * y, xz / count - x * z, yz / count - y * z)
        least, middle, _ = eigenvalues(covariance)
        if middle >= least_width**2:
            thickness[row] = np.sqrt(max(least, 0.0))
            a, b, c = eigenvector(covariance, least)
            for column, term in enumerate((a, b, c, a * x + b * y + c * z)):
                equations[row, column] = term
    return equations, thickness


def is_on_wall(planes: Planes, points: Floats, most_tilt: float = 1.0) -> NDArray[np.bool_]:
    """Mark the points around which the samples lie near a plane whose tilt from the vertical has at most this sine."""
    cells = index_in(planes.keys, keys_of(points, planes.size))
    is_wall = (planes.thickness < _WALL_THICKNESS * planes.size) & (np.abs(planes.equations[:, 2]) <= most_tilt)
    return (cells >= 0) & is_wall[cells]


def press_flat(vertices: Floats, normals: Floats, planes: Planes, cell_size: float) -> None:
    """Move the vertices near planes onto them, and turn their unit normals with them, in place.

    `cell_size` is that of the surface. Sparser samples, such as stereo's, are noisier too, so more counts as flat.
    """
    flatness = np.interp(planes.thickness / cell_size, (_FLAT, _ROUGH), (1, 0))
    # A cube has the centres of eight cells as its corners, and the key of the lowest. Only those at a flat cell matter.
    if len(cubes := grown(planes.keys[flatness > 0], -1)):
        own = index_in(cubes, keys_of(vertices - planes.size / 2, planes.size))
        _press(vertices, normals, own, find(planes.keys, cubes, _CORNERS), planes, flatness, _FARTHEST * cell_size)


@lean_kernel
def _press(
    vertices: Floats,
    normals: Floats,
    cubes: NDArray[np.intp],
    cells: NDArray[np.int32],
    planes: Planes,
    flatness: Floats,
    farthest: float,
) -> None:
    """Press each vertex towards the planes of the `cells` at its cube's corners. A cube of -1 has no flat ones."""
    for vertex in range(len(vertices)):
        cube = cubes[vertex]
        if cube < 0:
            continue
        x, y, z = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
        nx, ny, nz = normals[vertex, 0], normals[vertex, 1], normals[vertex, 2]
        east = _fraction((x - planes.size / 2) / planes.size)
        north = _fraction((y - planes.size / 2) / planes.size)
        up = _fraction((z - planes.size / 2) / planes.size)
        move_x = move_y = move_z = turn_x = turn_y = turn_z = 0.0
        total = 1e-9
        for corner in range(8):
            cell = np.uint32(max(cells[cube, corner], 0))
            weight = (east if corner & 1 else 1 - east) * (north if corner & 2 else 1 - north)
            weight *= (up if corner & 4 else 1 - up) * (cells[cube, corner] >= 0)
            total += weight
            a, b, c = planes.equations[cell, 0], planes.equations[cell, 1], planes.equations[cell, 2]
            distance = a * x + b * y + c * z - planes.equations[cell, 3]
            weight *= flatness[cell] * min(max(2 - 2 * abs(distance) / farthest, 0.0), 1.0)
            side = min(max(3 * (a * nx + b * ny + c * nz), -1.0), 1.0)  # It passes through zero at the sheet's rim.
            move = weight * (side * _HALF_THICKNESS - distance)
            move_x += move * a
            move_y += move * b
            move_z += move * c
            turn_x += weight * abs(side) * (side * a - nx)
            turn_y += weight * abs(side) * (side * b - ny)
            turn_z += weight * abs(side) * (side * c - nz)
        moves = move_x, move_y, move_z
        turns = turn_x, turn_y, turn_z
        for axis in range(3):
            vertices[vertex, axis] += moves[axis] / total
            normals[vertex, axis] += turns[axis] / total


@inlined
def _fraction(value: float) -> float:
    return float(value - np.floor(value))
