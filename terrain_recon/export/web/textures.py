"""Textures the page's ground and structure from the map's photos, as finely as the room in the page allows.

The page measures on the ground's samples, and draws them too. Only where photos show the ground does it draw a textured
mesh in their place.
"""

import base64
import io
import random
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from terrain_recon.export.rasters.cutout import Progress
from terrain_recon.export.web.ground import PageGround
from terrain_recon.export.web.layers import UNSEEN_BY_CAMERAS
from terrain_recon.export.web.meshes import PageMesh, PagePart, packed_size
from terrain_recon.map.album import Album
from terrain_recon.map.region import Region
from terrain_recon.mesh.export_pieces import cell_normals
from terrain_recon.mesh.faces import renumbered
from terrain_recon.mesh.texturing.raster import draw_faces
from terrain_recon.mesh.texturing.texturer import (
    ColoredMesh,
    TextureDetail,
    TexturedMesh,
    TexturedPart,
    texture_meshes,
)
from terrain_recon.mesh.triangulation import triangulate

_SQUARE = 512  # cells along the side of what is textured at once
_LEAST_SQUARE = 32  # samples
_MOST_TEXELS = 40_000_000  # that a phone's memory holds
_DETAIL = TextureDetail(sharpness=1.0, finest_texel=0.012)
_LEAST_SHARPNESS = 0.08
_OVERDRAFT = 1.3  # A square may take so many times its share of the room, since the later ones make up for it.
_LAST_SHARE = 0.8  # The last one must leave room for the vertices of its ground.
_WEBP_QUALITY = 78
_TOLERANCE = 0.4  # of the samples' spacing, by which the ground's mesh may differ from them in height
_WIDEST = 16  # samples between the vertices of that mesh
_NEAR = 15.0  # m. The photos that are taken so near a square decide its share of the room.
_NO_FACES = np.zeros((0, 3), np.int32)

Square = tuple[int, int]


@dataclass
class _Allowance:
    """The bytes and the texels that textures may still take, and how sharp they can therefore be."""

    size: float
    texels: float
    weight: float  # of the squares that are still to be textured
    detail: TextureDetail = _DETAIL

    def excess(self, parts: list[PagePart], weight: float) -> float:
        """Return how many times its share of the allowance a square of this weight takes."""
        size = sum(part.size for part in parts) / max(self.size, 1)
        texels = sum(part.texels for part in parts) / max(self.texels, 1)
        return max(size, texels) * self.weight / weight

    def adapt(self, excess: float) -> None:
        """Change the sharpness from here on. The finest texel stays, so what lies near the path stays legible."""
        sharpness = np.clip(self.detail.sharpness / np.clip(excess, 0.6, 9) ** 0.5, _LEAST_SHARPNESS, _DETAIL.sharpness)
        self.detail = replace(self.detail, sharpness=float(sharpness))

    def spend(self, parts: list[PagePart], more: int, weight: float) -> bool:
        """Take a square's parts and `more` bytes out of the allowance, if they fit in it. Return whether they did."""
        size = more + sum(part.size for part in parts)
        texels = sum(part.texels for part in parts)
        self.weight -= weight
        if size > self.size or texels > self.texels:
            return False
        self.size -= size
        self.texels -= texels
        return True


@dataclass
class PageTextures:
    """The result of texturing. The structure's own mesh is changed in place."""

    ground: PageMesh = field(default_factory=PageMesh)  # only what photos show of it
    is_thinned: bool = False


def texture_page(
    album: Album, ground: PageGround, structure: PageMesh, resolution: float, room: int, progress: Progress
) -> PageTextures:
    """Texture square after square, within about `room` bytes. The samples under the result are marked `textured`."""
    side = max(_SQUARE // ground.stride, _LEAST_SQUARE)
    spacing = ground.stride * resolution
    width = side * spacing
    untextured = _faces_by_square(structure, width)
    weights = {}
    for x, y in sorted({*untextured, *ground.squares(side)}):
        bounds = (x * width, y * width, (x + 1) * width, (y + 1) * width)
        if album.facing(bounds, 2 * _NEAR):
            weights[x, y] = 1.0 + len(album.facing(bounds, _NEAR))
    order = list(weights)
    random.Random(0).shuffle(order)  # so that the first few stand for all
    allowance = _Allowance(room, _MOST_TEXELS, sum(weights.values()))
    result = PageTextures()
    for done, (x, y) in enumerate(order):
        progress(done / len(order))
        used, own_faces = renumbered(untextured.get((x, y), _NO_FACES), len(structure.vertices))
        meshes = (
            _ground_mesh(ground, x * side, y * side, side, spacing),
            ColoredMesh(structure.vertices[used], own_faces, structure.normals[used], structure.colors[used]),
        )
        textured, (of_ground, of_structure) = _within_share(album, meshes, allowance, weights[x, y])
        of_vertices = sum(packed_size(meshes[0].vertices[part.originals]) for part in of_ground)
        is_kept = allowance.spend([*of_ground, *of_structure], of_vertices, weights[x, y])
        result.is_thinned |= not is_kept or allowance.detail.sharpness < _DETAIL.sharpness / 2
        if not is_kept:
            continue
        result.ground.add_textured(meshes[0].vertices, of_ground)
        ground.put(
            "textured", x * side, y * side, _covered(meshes[0], textured[0], (x * width, y * width), side, spacing)
        )
        structure.parts += [replace(part, originals=used[part.originals]) for part in of_structure]
        untextured[x, y] = used[textured[1].unseen].astype(np.int32)
    structure.faces = np.concatenate([_NO_FACES, *untextured.values()])
    return result


def _within_share(
    album: Album, meshes: tuple[ColoredMesh, ColoredMesh], allowance: _Allowance, weight: float
) -> tuple[list[TexturedMesh], list[list[PagePart]]]:
    """Texture the meshes of a square, and again more coarsely if they take far more than its share."""
    while True:
        detail = allowance.detail
        textured = texture_meshes(album, meshes, detail)
        parts = [[_page_part(part) for part in each.parts] for each in textured]
        excess = allowance.excess([*parts[0], *parts[1]], weight)
        allowance.adapt(excess)
        is_last = allowance.weight * _LAST_SHARE <= weight * _OVERDRAFT
        if excess <= (_LAST_SHARE if is_last else _OVERDRAFT) or detail.sharpness <= _LEAST_SHARPNESS:
            return textured, parts
        allowance.adapt(_OVERDRAFT / _LAST_SHARE)


def _page_part(part: TexturedPart) -> PagePart:
    """Cut a texture down to the rows that are used, and compress it."""
    rows, columns = part.texture.shape[:2]
    texels = np.column_stack([part.uv[:, 0] * columns, (1 - part.uv[:, 1]) * rows])
    pixels = part.texture[: int(texels[:, 1].max()) + 4, : int(texels[:, 0].max()) + 4]
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "WEBP", quality=_WEBP_QUALITY, method=2)
    image = base64.b64encode(file.getvalue()).decode()
    return PagePart(image, pixels.shape[1], pixels.shape[0], part.originals, part.faces, texels)


def _faces_by_square(mesh: PageMesh, width: float) -> dict[Square, NDArray[np.int32]]:
    """Return the faces whose first corner lies in each square."""
    keys = np.floor(mesh.vertices[mesh.faces[:, 0], :2] / width).astype(int)
    order = np.lexsort(keys.T)  # It is stable, so the faces of a square keep the order in which they pack well.
    groups = np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)
    return {tuple(keys[group[0]].tolist()): mesh.faces[group] for group in groups if len(group)}


def _ground_mesh(ground: PageGround, x: int, y: int, side: int, spacing: float) -> ColoredMesh:
    """Mesh a square of samples. It takes a row and a column of its neighbours, so that the meshes join."""
    heights = ground.window("height", x, y, side + 1)
    photo = np.dstack([ground.window(name, x, y, side + 1) for name in ("red", "green", "blue")])
    colors = np.where(np.isnan(photo), UNSEEN_BY_CAMERAS, photo).astype(np.uint8)
    known = np.isfinite(heights)
    region = Region(x, y, spacing, heights, heights, colors, known, known, heights)
    mesh = triangulate(region, _TOLERANCE * spacing, colors, widest=_WIDEST)
    vertices = mesh.vertices + np.array([*mesh.origin, 0.0])
    column, row = (mesh.vertices[:, :2] / spacing).astype(int).T
    return ColoredMesh(vertices, mesh.triangles, cell_normals(region, row, column), mesh.colors)


def _covered(
    mesh: ColoredMesh, textured: TexturedMesh, corner: tuple[float, float], side: int, spacing: float
) -> NDArray[np.float32]:
    """Return 1 for the samples of a square that lie well within the textured faces, and 0 for the others."""
    points = np.ones((len(mesh.vertices), 3), np.float32)
    points[:, :2] = (mesh.vertices[:, :2] - corner) / spacing - 0.5
    shown = np.full((side, side), -1, np.int32)
    for part in textured.parts:
        draw_faces(points, part.originals[part.faces], np.zeros((side, side), np.float32), shown)
    return np.asarray(cv2.erode((shown >= 0).astype(np.uint8), np.ones((3, 3), np.uint8)), np.float32)
