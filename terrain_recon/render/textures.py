"""Textures the scenery of a render from the map's photos, and looks up the colours that rays meet on it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.album import Album
from terrain_recon.mesh.faces import renumbered
from terrain_recon.mesh.texturing.texturer import ColoredMesh, TextureDetail, TexturedPart, texture_meshes
from terrain_recon.render.rays import Hits

_REMAP_WIDTH = 1024  # OpenCV samples an image only at a grid of places, whose sides are limited.


class FaceTextures:
    """The textured parts of one mesh. Their `originals` and `sources` count in that mesh."""

    def __init__(self, parts: list[TexturedPart], face_count: int) -> None:
        self.parts = parts
        self._part_of_face = np.full(face_count, -1, np.int32)
        self._row_of_face = np.zeros(face_count, np.int32)
        for number, part in enumerate(parts):
            self._part_of_face[part.sources] = number
            self._row_of_face[part.sources] = np.arange(len(part.sources))

    @property
    def is_unseen(self) -> NDArray[np.bool_]:
        """Whether each face of the mesh is in no photo."""
        return self._part_of_face < 0

    def paint(self, hits: Hits, rays: NDArray[np.intp], colors: NDArray[np.float32]) -> None:
        """Replace in place the colours of those of the `rays` that hit a textured face. A photo has its own light."""
        if not self.parts:
            return
        numbers = self._part_of_face[hits.face[rays]]
        for number in np.flatnonzero(np.bincount(numbers + 1)[1:]):
            part = self.parts[number]
            chosen = rays[numbers == number]
            a, b, c = (part.uv[corner] for corner in part.faces[self._row_of_face[hits.face[chosen]]].T)
            uv = a + hits.weights[chosen, :1] * (b - a) + hits.weights[chosen, 1:] * (c - a)
            colors[chosen] = _sampled(part.texture, uv)


def texture_scenery(
    album: Album, meshes: Sequence[ColoredMesh], side: float, detail: TextureDetail
) -> list[FaceTextures]:
    """Texture meshes of any extent, in squares of `side` metres."""
    parts: list[list[TexturedPart]] = [[] for _ in meshes]
    squares = [np.floor(mesh.vertices[mesh.faces[:, 0], :2] / side) @ (1, 1j) for mesh in meshes]
    for square in np.unique(np.concatenate(squares)) if len(album) else ():
        chosen = [np.flatnonzero(own == square).astype(np.int32) for own in squares]
        cuts = [_cut(mesh, faces) for mesh, faces in zip(meshes, chosen, strict=True)]
        textured = texture_meshes(album, [mesh for mesh, _ in cuts], detail)
        for own, faces, (_, used), result in zip(parts, chosen, cuts, textured, strict=True):
            for part in result.parts:
                own.append(dataclasses.replace(part, originals=used[part.originals], sources=faces[part.sources]))
    return [FaceTextures(own, len(mesh.faces)) for own, mesh in zip(parts, meshes, strict=True)]


def _cut(mesh: ColoredMesh, chosen: NDArray[np.int32]) -> tuple[ColoredMesh, NDArray[Any]]:
    """Return a mesh of some faces alone, and the indices that its vertices had."""
    used, faces = renumbered(mesh.faces[chosen].astype(np.int32), len(mesh.vertices))
    return ColoredMesh(mesh.vertices[used], faces, mesh.normals[used], mesh.colors[used]), used


def _sampled(texture: NDArray[np.uint8], uv: NDArray[np.float32]) -> NDArray[Any]:
    """Interpolate a texture bilinearly at these texture coordinates."""
    height, width = texture.shape[:2]
    places = (uv * (width, -height) + (-0.5, height - 0.5)).astype(np.float32)
    grid = np.pad(places, ((0, -len(uv) % _REMAP_WIDTH), (0, 0))).reshape(-1, _REMAP_WIDTH, 2)
    return cv2.remap(texture, grid[..., 0], grid[..., 1], cv2.INTER_LINEAR).reshape(-1, 3)[: len(uv)]
