"""Meshes a rectangle of a map, and textures its ground and its structure together."""

from dataclasses import dataclass

import numpy as np

from terrain_recon.map.album import Album
from terrain_recon.mesh.export_pieces import CellRectangle, Mesher, Piece
from terrain_recon.mesh.structure.meshing import StructureMesh, joined
from terrain_recon.mesh.texturing.texturer import ColoredMesh, TextureDetail, TexturedMesh, texture_meshes

PHOTOS_KEPT = 48  # in memory, from one piece to the next


@dataclass(frozen=True)
class TexturedPiece:
    """The two meshes of a rectangle, either of which may be empty, and their textures."""

    cells: Piece | None  # The ground with one texel for each cell, which colours what no photo shows of it.
    ground: ColoredMesh
    structure: ColoredMesh
    ground_textures: TexturedMesh
    structure_textures: TexturedMesh


def textured_piece(mesher: Mesher, window: CellRectangle, album: Album, detail: TextureDetail) -> TexturedPiece:
    """Mesh a rectangle and texture it. With an empty album, all faces come out as unseen."""
    cells = mesher.piece(window)
    corner = (window.west * mesher.graph.resolution, window.south * mesher.graph.resolution)
    meshes = (colored_ground(cells), colored_structure(joined(list(mesher.structure(window)), corner)))
    return TexturedPiece(cells, *meshes, *texture_meshes(album, meshes, detail))


def colored_ground(cells: Piece | None) -> ColoredMesh:
    """Return the ground with the colour of each vertex's cell."""
    if cells is None:
        return colored_structure(joined([], (0.0, 0.0)))
    last = np.array(cells.colors.shape[1::-1]) - 1
    column, row = np.clip(cells.uv * (last + 1), 0, last).astype(int).T
    return ColoredMesh(cells.vertices, cells.faces, cells.normals, cells.colors[row, column])


def colored_structure(mesh: StructureMesh) -> ColoredMesh:
    """Return the structure with its vertices in the map frame."""
    return ColoredMesh(mesh.vertices + np.array([*mesh.origin, 0.0]), mesh.triangles, mesh.normals, mesh.colors)
