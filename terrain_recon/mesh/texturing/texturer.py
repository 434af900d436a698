"""Textures any meshes from a map's photos. Exports, renders, the web page and RViz all get their textures here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.album import Album
from terrain_recon.mesh.texturing.baking import bake_page
from terrain_recon.mesh.texturing.charts import Charts, PageLayout, grow_charts, pack
from terrain_recon.mesh.texturing.sources import REACH, Sources, Surfaces, prepare_sources
from terrain_recon.runtime.jit import plain

_JPEG_QUALITY = 88


@dataclass(frozen=True)
class ColoredMesh:
    """Triangles in the map frame. All arrays but `faces` have a row for each vertex."""

    vertices: NDArray[np.floating[Any]]
    faces: NDArray[np.integer[Any]]
    normals: NDArray[np.floating[Any]]  # of length one
    colors: NDArray[np.uint8]  # They fill in what no photo shows of a face that is textured.


@dataclass(frozen=True)
class TexturedPart:
    """Those faces of a mesh that share one texture."""

    texture: NDArray[np.uint8]  # RGB, with row 0 at the top. Its sides are powers of two, up to 2048.
    originals: NDArray[np.int32]  # For each vertex of this part, the index of the mesh's vertex that it copies.
    faces: NDArray[np.int32]  # among this part's vertices
    sources: NDArray[np.int32]  # For each face of this part, the index of the mesh's face that it stands for.
    uv: NDArray[np.float32]  # (0, 0) is the texture's lower left corner.

    def jpeg(self, quality: int = _JPEG_QUALITY) -> bytes:
        """Return the texture as a JPEG file."""
        blue_first = cv2.cvtColor(self.texture, cv2.COLOR_RGB2BGR)
        return cv2.imencode(".jpg", blue_first, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


@dataclass(frozen=True)
class TexturedMesh:
    """A mesh's faces, divided into those that photos show and the rest."""

    parts: list[TexturedPart]
    unseen: NDArray[np.integer[Any]]  # The faces that no photo shows, as rows of the mesh's own `faces`.


@dataclass(frozen=True)
class TextureDetail:
    """How fine textures are, and how much work and memory they may take."""

    sharpness: float = 1.0  # texels along each pixel of a surface's best photo
    finest_texel: float = 0.008  # m
    most_photos: int = 96  # Each takes up to 3 MB while the meshes are textured.

    def scaled(self, factor: float) -> "TextureDetail":
        """Return a detail with so many times as many texels along each side."""
        return TextureDetail(self.sharpness * factor, self.finest_texel / factor, self.most_photos)


def texture_meshes(album: Album, meshes: Sequence[ColoredMesh], detail: TextureDetail) -> list[TexturedMesh]:
    """Texture meshes that lie together, and so may hide each other from the cameras.

    Give it a piece of the map of some 50 m at a time. Of a larger one, only some of the photos are used. The album
    should come from `Album.levelled`.
    """
    untextured = [TexturedMesh([], mesh.faces) for mesh in meshes]
    if not len(album) or not any(len(mesh.faces) for mesh in meshes):
        return untextured
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    origin = vertices.min(axis=0).astype(float)
    numbers = album.facing((*origin[:2], *vertices.max(axis=0)[:2]), REACH)
    photos = [(album.camera(n), photo) for n in _thinned(numbers, detail.most_photos) if (photo := album.read(n))]
    if not photos:
        return untextured
    each = [_surfaces(mesh, origin) for mesh in meshes]
    sources, scores = prepare_sources(photos, _joined(each), origin)
    own_scores = np.split(scores, np.cumsum([len(mesh.faces) for mesh in meshes])[:-1])
    return [_textured(surfaces, sources, own, detail) for surfaces, own in zip(each, own_scores, strict=True)]


def vertex_normals(vertices: NDArray[Any], faces: NDArray[Any]) -> NDArray[np.float64]:
    """Return each vertex's normal, as the mean over its faces by their areas."""
    a, b, c = vertices[faces.T]
    areas = np.cross(b - a, c - a).repeat(3, axis=0)
    sums = np.column_stack([np.bincount(faces.ravel(), along, len(vertices)) for along in areas.T]) + np.array(
        [0, 0, 1e-12]
    )
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _thinned(numbers: list[int], most: int) -> list[int]:
    """Choose at most so many photos from a list that has the nearest first. The nearer ones are chosen more densely."""
    if len(numbers) <= most:
        return numbers
    steps = np.arange(most)
    return [numbers[index] for index in steps + ((len(numbers) - most) * (steps / most) ** 2).astype(int)]


def _surfaces(mesh: ColoredMesh, origin: NDArray[np.float64]) -> Surfaces:
    vertices = plain(mesh.vertices - origin, np.float32)
    return Surfaces(
        vertices, plain(mesh.faces, np.int32), plain(mesh.normals, np.float32), plain(mesh.colors, np.uint8)
    )


def _joined(parts: list[Surfaces]) -> Surfaces:
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)], dtype=np.int32)
    renumbered = [part._replace(faces=part.faces + first) for part, first in zip(parts, firsts, strict=False)]
    return Surfaces(*map(np.concatenate, zip(*renumbered, strict=True)))


def _textured(surfaces: Surfaces, sources: Sources, scores: NDArray[np.uint8], detail: TextureDetail) -> TexturedMesh:
    charts = grow_charts(surfaces, sources, scores, float(detail.sharpness), float(detail.finest_texel))
    parts = []
    for layout in pack(charts.sizes):
        page = np.zeros((layout.size[1], layout.size[0], 3), np.uint8)
        bake_page(surfaces, sources, scores, charts, layout.charts, layout.corners, page)
        parts.append(_part(charts, layout, page))
    return TexturedMesh(parts, np.delete(surfaces.faces, charts.sources, axis=0))


def _part(charts: Charts, layout: PageLayout, page: NDArray[np.uint8]) -> TexturedPart:
    """Gather the faces and vertices of the charts on one page."""
    vertices, vertex_counts = _members(charts.vertex_starts, layout.charts)
    faces, _ = _members(charts.face_starts, layout.charts)
    numbers = np.zeros(len(charts.originals), np.int32)
    numbers[vertices] = np.arange(len(vertices))
    uv = (charts.points[vertices, :2] + layout.corners.repeat(vertex_counts, axis=0) + 0.5) / layout.size
    uv[:, 1] = 1 - uv[:, 1]
    own_faces = numbers[charts.faces[faces]]
    return TexturedPart(page, charts.originals[vertices], own_faces, charts.sources[faces], uv.astype(np.float32))


def _members(starts: NDArray[np.int32], groups: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Return the indices within some groups of consecutive indices, and how many each group has."""
    counts = starts[groups + 1] - starts[groups]
    return np.arange(counts.sum()) + (starts[groups] - (np.cumsum(counts) - counts)).repeat(counts), counts
