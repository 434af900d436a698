"""Turns a piece of a map into the nodes `terrain` and `structure` of a scene, textured from the map's photos."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from terrain_recon.export.meshes.scene import WHITE, Floats, Material, Node, Surface, encode_png
from terrain_recon.mesh.export_pieces import Piece
from terrain_recon.mesh.faces import renumbered
from terrain_recon.mesh.textured_pieces import TexturedPiece
from terrain_recon.mesh.texturing.texturer import ColoredMesh, TexturedMesh


def piece_nodes(piece: TexturedPiece, label: str, shift: Floats, power_of_two: bool = False) -> Iterator[Node]:
    """Yield a piece's nodes, whose names end in `label` and whose coordinates count from `shift`.

    Each has a surface for each texture from photos, and one for what no photo shows. With `power_of_two`, the texture
    of the ground's cells is stretched to such sides, which those from photos always have.
    """
    if piece.cells is not None:
        name = f"terrain{label}"
        surfaces = _photo_surfaces(piece.ground, piece.ground_textures, name, shift)
        if len(piece.ground_textures.unseen):
            used, faces = renumbered(piece.ground_textures.unseen.astype(np.int32), len(piece.ground.vertices))
            material = Material(name, WHITE, _cell_texture(piece.cells, power_of_two))
            vertices = piece.ground.vertices[used] - shift
            surfaces.append(Surface(vertices, faces, piece.ground.normals[used], material, piece.cells.uv[used]))
        yield Node(name, tuple(surfaces))
    if len((mesh := piece.structure).faces):
        name = f"structure{label}"
        surfaces = _photo_surfaces(mesh, piece.structure_textures, name, shift)
        if len(piece.structure_textures.unseen):
            used, faces = renumbered(piece.structure_textures.unseen.astype(np.int32), len(mesh.vertices))
            vertices = mesh.vertices[used] - shift
            surfaces.append(Surface(vertices, faces, mesh.normals[used], Material(name), colors=mesh.colors[used]))
        yield Node(name, tuple(surfaces))


def _photo_surfaces(mesh: ColoredMesh, textures: TexturedMesh, name: str, shift: Floats) -> list[Surface]:
    return [
        Surface(
            mesh.vertices[part.originals] - shift,
            part.faces,
            mesh.normals[part.originals],
            Material(f"{name}_photos_{number}", WHITE, part.jpeg()),
            part.uv,
        )
        for number, part in enumerate(textures.parts)
    ]


def _cell_texture(cells: Piece, power_of_two: bool) -> bytes:
    image = Image.fromarray(cells.colors[::-1])
    if power_of_two:
        width, height = (1 << round(float(np.log2(side))) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return encode_png(image)
