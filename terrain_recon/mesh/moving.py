"""Moves finished meshes with the map, as when a loop closes."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from terrain_recon.map.cells import tile_at
from terrain_recon.map.graph import Moves
from terrain_recon.mesh.pyramid import Square
from terrain_recon.mesh.triangulation import Mesh

_LEAST_MOVE = 0.2  # m; less is not worth sending a mesh again
_PROBES = 32  # vertices of a mesh that say where it lies


def moved_meshes(
    meshes: Mapping[Square, Mesh], moves: Moves, resolution: float, tolerance: float
) -> dict[Square, Mesh]:
    """Each goes as the tile at its middle did. Those that would hardly move are left out."""
    moved = {}
    for square, mesh in meshes.items():
        if not len(mesh.triangles):
            continue
        origin = np.array([*mesh.origin, 0.0])
        probes = mesh.vertices[:: len(mesh.vertices) // _PROBES + 1] + origin
        middle = probes[np.square(probes - probes.mean(axis=0)).sum(axis=1).argmin()]
        if move := moves.get(tile_at(middle[0], middle[1], resolution)):
            motion = move[1] @ move[0].inverse()
            if np.abs(motion.apply(probes) - probes).max() > max(tolerance * 2 ** square[0], _LEAST_MOVE):
                x, y, z = motion.apply(origin).tolist()
                vertices = (mesh.vertices @ motion.rotation.T + (0, 0, z)).astype(np.float32)
                moved[square] = dataclasses.replace(mesh, origin=(x, y), vertices=vertices)
    return moved
