"""Makes a piece of a game's level: its meshes and their collision shapes, named as the engine's importer expects."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from terrain_recon.export.meshes import collision
from terrain_recon.export.meshes.map_nodes import piece_nodes
from terrain_recon.export.meshes.scene import Floats, Material, Node, Surface
from terrain_recon.map.album import Album
from terrain_recon.mesh.export_pieces import CellRectangle, Mesher
from terrain_recon.mesh.structure.meshing import COARSEST, joined
from terrain_recon.mesh.textured_pieces import colored_structure, textured_piece
from terrain_recon.mesh.texturing.texturer import TextureDetail, vertex_normals

_LEVELS_OF_DETAIL = 3  # Each has about a quarter of the triangles and the texels of the one before.
_COLLISION_COARSENESS = 3  # of the structure, as `Mesher` counts it
_HULL_CELLS = 24  # along each side of the cubes within which the structure is wrapped in convex hulls
_COLLISION = Material("collision")


def level_nodes(
    mesher: Mesher, window: CellRectangle, album: Album, detail: TextureDetail, label: str, shift: Floats
) -> Iterator[Node]:
    """Yield a rectangle's nodes for the engine that the mesher's options name.

    Godot makes its own levels of detail as it imports a mesh, and turns a node whose name ends in `-colonly` into a
    static body. Unreal is given the levels, and takes each `UCX_NAME_number` as a convex collision shape of NAME.
    """
    nodes = collision.ground_nodes(mesher.graph, window, mesher.crop)
    coarse = dataclasses.replace(mesher, coarseness=max(mesher.coarseness, _COLLISION_COARSENESS), is_textured=True)
    corner = (window.west * mesher.graph.resolution, window.south * mesher.graph.resolution)
    structure = colored_structure(joined(list(coarse.structure(window)), corner))
    if mesher.options.engine == "godot":
        yield from piece_nodes(textured_piece(mesher, window, album, detail), label, shift, power_of_two=True)
        shapes = {"terrain": collision.ground_triangles(nodes), "structure": (structure.vertices, structure.faces)}
        for name, shape in shapes.items():
            if len(shape[1]):
                yield _collision_node(f"{name}{label}_collision-colonly", shape, shift)
        return
    names = []
    for level in range(_LEVELS_OF_DETAIL):
        coarser = dataclasses.replace(mesher, coarseness=min(mesher.coarseness + 2 * level, COARSEST))
        piece = textured_piece(coarser, window, album, detail.scaled(0.5**level))
        for node in piece_nodes(piece, f"{label}_LOD{level}", shift, power_of_two=True):
            names.append(node.name)
            yield node
    if not names:
        return
    side = _HULL_CELLS * mesher.graph.resolution
    hulls = [*collision.ground_hulls(nodes), *collision.structure_hulls(structure.vertices, structure.faces, side)]
    for number, hull in enumerate(hulls):
        yield _collision_node(f"UCX_{names[0]}_{number:02}", hull, shift)


def _collision_node(name: str, shape: collision.Triangles, shift: Floats) -> Node:
    vertices = shape[0] - shift
    faces = shape[1].astype(np.int32)
    return Node(name, (Surface(vertices, faces, vertex_normals(vertices, faces), _COLLISION),))
