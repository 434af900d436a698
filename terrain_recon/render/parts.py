"""Turns the scenery and the models into lit parts that can be drawn."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.meshes.scene import Floats, Surface, decode_texture, unit_vectors
from terrain_recon.mesh.export_pieces import Piece
from terrain_recon.render.lighting import light, lit_colors, lit_structure
from terrain_recon.render.raster import Part
from terrain_recon.render.scenery import Scenery
from terrain_recon.render.shadows import ShadowMap

_WALL = 0.35, 0.7  # upward parts of a normal, between which a face turns from wall to ground
_WALL_LIGHT = 0.7  # The share of a wall's light that goes by its own normal.

_texture = functools.lru_cache(64)(decode_texture)


def scenery_parts(scenery: Scenery, relights_walls: bool = True) -> list[Part]:
    """Return the scenery's parts. What no photo shows is lit by the sun and the sky, while a photo has its own light.

    Without `relights_walls`, no part has both a texture and tints.
    """
    ground = scenery.ground
    structure = scenery.structure_vertices
    texel = ground.region.resolution
    shadows = ShadowMap.of(structure, scenery.structure.triangles, texel) if len(structure) else None
    lit = lit_colors(ground, ShadowMap.of(ground.vertices, ground.faces, texel), shadows)
    faces = ground.faces[scenery.ground_textures.is_unseen]
    normals = _face_normals(ground.vertices[faces])
    is_wall = (normals[:, 2] < _WALL[1]) & relights_walls
    parts = [
        Part(ground.vertices, faces[~is_wall], lit[::-1], ground.uv),
        _walls(ground, faces[is_wall], normals[is_wall], lit),
    ]
    if shadows:
        faces = scenery.structure.triangles[scenery.structure_textures.is_unseen]
        parts.append(Part(structure, faces, tints=lit_structure(scenery, shadows) / 255))
    for vertices, textures in ((ground.vertices, scenery.ground_textures), (structure, scenery.structure_textures)):
        parts += [Part(vertices[part.originals], part.faces, part.texture, part.uv) for part in textures.parts]
    return [part for part in parts if len(part.faces)]


def model_part(surface: Surface, eye: Floats) -> Part:
    """Light a model's surface, each face on the side that is seen from `eye`."""
    corners = surface.faces.ravel()
    triangles = surface.vertices[surface.faces]
    is_from_behind = np.einsum("nd,nd->n", _face_normals(triangles), triangles[:, 0] - eye) > 0
    tints = light(unit_vectors(surface.normals[corners]) * np.where(is_from_behind, -1, 1).repeat(3)[:, None])
    vertices, faces = _separate(triangles)
    if surface.material.texture and surface.uv is not None:
        return Part(vertices, faces, _texture(surface.material.texture), surface.uv[corners], tints)
    return Part(vertices, faces, tints=tints * surface.vertex_colors()[corners] / 255)


def _walls(ground: Piece, faces: NDArray[np.integer[Any]], normals: Floats, lit: NDArray[np.uint8]) -> Part:
    """Light steep faces of the ground anew. They are one cell wide, so the cells' light would streak down them."""
    uv = ground.uv[faces.ravel()]
    column, row = (uv * lit.shape[1::-1]).astype(int).T
    baked = (lit[row, column] + 0.5) / (ground.colors[row, column] + 0.5)
    normals = normals.repeat(3, axis=0)
    share = _WALL_LIGHT * np.clip((_WALL[1] - normals[:, 2:]) / (_WALL[1] - _WALL[0]), 0, 1)
    return Part(*_separate(ground.vertices[faces]), ground.colors[::-1], uv, baked + share * (light(normals) - baked))


def _face_normals(triangles: Floats) -> Floats:
    return unit_vectors(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]))


def _separate(triangles: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return the vertices and the faces of (n, 3, 3) triangles that share no vertex."""
    return triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3)
