"""Moves finished meshes rigidly with the map, as when a loop closes.

Meshing a whole map again takes long. Meanwhile, the viewer is sent the old meshes in their new places.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from terrain_recon.map.cells import tile_at
from terrain_recon.map.graph import Moves
from terrain_recon.mesh.quadtree import QuadNode
from terrain_recon.mesh.triangulation import Mesh

_LEAST_MOVE = 0.2  # m; a smaller move is not worth sending a mesh again.
_PROBES = 32  # So many of a mesh's vertices are used to tell where it lies and how far it moves.


def relocated_meshes(
    meshes: Mapping[QuadNode, Mesh], moves: Moves, resolution: float, tolerance: float
) -> dict[QuadNode, Mesh]:
    """Move each mesh as the tile at its middle moved. Meshes that would hardly move are left out of the result."""
    moved = {}
    for node, mesh in meshes.items():
        if not len(mesh.triangles):
            continue
        origin = np.array([*mesh.origin, 0.0])
        probes = mesh.vertices[:: len(mesh.vertices) // _PROBES + 1] + origin
        middle = probes[np.square(probes - probes.mean(axis=0)).sum(axis=1).argmin()]
        if move := moves.get(tile_at(middle[0], middle[1], resolution)):
            before, after = move
            motion = after @ before.inverse()
            if np.abs(motion.apply(probes) - probes).max() > max(tolerance * 2**node.level, _LEAST_MOVE):
                x, y, z = motion.apply(origin).tolist()
                vertices = (mesh.vertices @ motion.rotation.T + (0, 0, z)).astype(np.float32)
                moved[node] = dataclasses.replace(mesh, origin=(x, y), vertices=vertices)
    return moved
