"""Textures the scenery of a render from the map's photos."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.album import Album
from terrain_recon.mesh.faces import renumbered
from terrain_recon.mesh.texturing.texturer import ColoredMesh, TextureDetail, TexturedPart, texture_meshes


class FaceTextures(NamedTuple):
    """The textured parts of one mesh. Their `originals` and `sources` count in that mesh."""

    parts: list[TexturedPart]
    is_unseen: NDArray[np.bool_]  # Marks the faces of the mesh that are in no photo.


def texture_scenery(
    album: Album, meshes: Sequence[ColoredMesh], side: float, detail: TextureDetail
) -> list[FaceTextures]:
    """Texture meshes of any extent, in squares of `side` metres. With an infinite side, all is one square."""
    results = [FaceTextures([], np.ones(len(mesh.faces), bool)) for mesh in meshes]
    squares = [np.floor(mesh.vertices[mesh.faces[:, 0], :2] / side) @ (1, 1j) for mesh in meshes]
    for square in np.unique(np.concatenate(squares)) if len(album) else ():
        chosen = [np.flatnonzero(own == square).astype(np.int32) for own in squares]
        cuts = [_cut(mesh, faces) for mesh, faces in zip(meshes, chosen, strict=True)]
        textured = texture_meshes(album, [mesh for mesh, _ in cuts], detail)
        for own, faces, (_, used), result in zip(results, chosen, cuts, textured, strict=True):
            for part in result.parts:
                sources = faces[part.sources]
                own.parts.append(dataclasses.replace(part, originals=used[part.originals], sources=sources))
                own.is_unseen[sources] = False
    return results


def _cut(mesh: ColoredMesh, chosen: NDArray[np.int32]) -> tuple[ColoredMesh, NDArray[Any]]:
    """Return a mesh of some faces alone, and the indices that its vertices had."""
    used, faces = renumbered(mesh.faces[chosen].astype(np.int32), len(mesh.vertices))
    return ColoredMesh(mesh.vertices[used], faces, mesh.normals[used], mesh.colors[used]), used
