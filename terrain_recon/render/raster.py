"""Draws textured triangles into a picture on the CPU, with a depth buffer and deferred shading."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.photo import PhotoCamera
from terrain_recon.mesh.texturing.raster import NEAREST_DEPTH, Floats, Indices, draw_faces, project, vertices_of
from terrain_recon.mesh.texturing.sources import interpolated
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel, plain

f32 = np.float32
Bytes = NDArray[np.uint8]
Vector = tuple[Any, Any, Any]

_WHITE = np.full((1, 1, 3), 255, np.uint8)
_CUT_DEPTH = 1.01 * NEAREST_DEPTH  # m. The margin keeps rounding from putting a cut edge too near to be drawn.


class Part(NamedTuple):
    """Triangles in the map frame. Their colour is that of a texture times a tint, and either may be absent."""

    vertices: NDArray[np.floating[Any]]
    faces: NDArray[np.integer[Any]]
    texture: Bytes | None = None  # RGB, with row 0 at the top. It repeats.
    uv: NDArray[np.floating[Any]] | None = None  # (0, 0) is the texture's lower left corner.
    tints: NDArray[np.floating[Any]] | None = None  # The factors of red, green and blue at each vertex.


class Batch(NamedTuple):
    """Parts that were joined, so that one kernel draws them all."""

    origin: NDArray[np.float64]  # The vertices count from here, since they have only 32 bits.
    vertices: Floats
    faces: Indices
    places: Floats  # Each vertex's column and row in its texture, and the number of that texture.
    tints: Floats
    textures: NDArray[np.int64]  # Each texture's first row of `texels`, its width and its height.
    texels: Bytes

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Batch":
        """Join some parts, of which the first must have a vertex."""
        origin = parts[0].vertices[0].astype(float)
        images = [_WHITE if part.texture is None else part.texture for part in parts]
        firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
        vertices, places, tints = np.zeros((3, firsts[-1], 3), f32)
        for number, (part, image) in enumerate(zip(parts, images, strict=True)):
            own = np.s_[firsts[number] : firsts[number + 1]]
            vertices[own] = part.vertices - origin
            tints[own] = 1 if part.tints is None else part.tints
            places[own, 2] = number
            if part.uv is not None:
                places[own, 0] = part.uv[:, 0] * image.shape[1] - 0.5
                places[own, 1] = (1 - part.uv[:, 1]) * image.shape[0] - 0.5
        faces = [part.faces.astype(np.int32) + int(first) for part, first in zip(parts, firsts, strict=False)]
        heights, widths = np.array([image.shape[:2] for image in images]).T
        textures = np.column_stack([np.cumsum(widths * heights) - widths * heights, widths, heights])
        texels = np.concatenate([image.reshape(-1, 3) for image in images])
        return cls(origin, vertices, np.concatenate(faces), places, tints, textures, texels)


class Canvas:
    """A camera's picture and its depth buffer."""

    def __init__(self, camera: PhotoCamera) -> None:
        self.camera = camera
        self.colors = np.zeros((*camera.size[::-1], 3), np.uint8)
        self.nearness = np.zeros(camera.size[::-1], f32)  # These are inverse depths, and zero where nothing is drawn.
        self.ray_matrix = plain(np.linalg.inv(camera.projection()[:, :3]), float)  # `ray_through` takes it.

    def draw(self, batch: Batch) -> None:
        """Draw what is nearer than all that the canvas shows so far."""
        projection = self.camera.projection(batch.origin).astype(f32)
        points = project(batch.vertices, projection)
        corners, cut_from = _cut_at_near_plane(batch.vertices, batch.faces, points)
        points = np.concatenate([points, project(corners, projection)])
        cut_faces = np.arange(len(batch.vertices), len(points), dtype=np.int32).reshape(-1, 3)
        shown = np.full(self.nearness.shape, -1, np.int32)
        draw_faces(points, np.concatenate([batch.faces, cut_faces]), self.nearness, shown)
        _shade(batch, shown, cut_from, self.camera.pose.translation - batch.origin, self.ray_matrix, self.colors)


@inlined
def ray_through(matrix: NDArray[np.float64], column: int, row: int) -> Vector:
    """Return the offset from the camera to what a pixel shows at a depth of one metre."""
    return (
        matrix[0, 0] * column + matrix[0, 1] * row + matrix[0, 2],
        matrix[1, 0] * column + matrix[1, 1] * row + matrix[1, 2],
        matrix[2, 0] * column + matrix[2, 1] * row + matrix[2, 2],
    )


@kernel
def _cut_at_near_plane(vertices: Floats, faces: Indices, points: Floats) -> tuple[Floats, Indices]:
    """Clip the faces that lie only partly beyond NEAREST_DEPTH (Sutherland and Hodgman, 1974).

    Returns the three corners of each triangle that is left, and the face that it is a part of.
    """
    corners = []
    cut_from = []
    polygon = np.empty((4, 3), f32)
    for face in range(len(faces)):
        depths = points[faces[face, 0], 2], points[faces[face, 1], 2], points[faces[face, 2], 2]
        if not min(depths) < NEAREST_DEPTH < _CUT_DEPTH < max(depths):
            continue
        count = 0
        for corner in range(3):
            following = (corner + 1) % 3
            is_ahead = depths[corner] > _CUT_DEPTH
            crosses = is_ahead != (depths[following] > _CUT_DEPTH)
            share = (_CUT_DEPTH - depths[corner]) / (depths[following] - depths[corner])
            for axis in range(3):
                start = vertices[faces[face, corner], axis]
                if is_ahead:
                    polygon[count, axis] = start
                if crosses:
                    polygon[count + is_ahead, axis] = start + share * (vertices[faces[face, following], axis] - start)
            count += is_ahead + crosses
        for last in range(2, count):
            cut_from.append(np.int32(face))
            for corner in (0, last - 1, last):
                for axis in range(3):
                    corners.append(polygon[corner, axis])
    return np.array(corners, f32).reshape(-1, 3), np.array(cut_from, np.int32)


@lean_kernel
def _shade(
    batch: Batch,
    shown: Indices,
    cut_from: Indices,
    eye: NDArray[np.float64],
    ray_matrix: NDArray[np.float64],
    colors: Bytes,
) -> None:
    """Colour each pixel that shows a face. The numbers past the batch's own faces stand for those in `cut_from`."""
    _, vertices, faces, places, tints, textures, texels = batch
    for row in range(shown.shape[0]):
        for column in range(shown.shape[1]):
            face = shown[row, column]
            if face < 0:
                continue
            if face >= len(faces):
                face = cut_from[face - len(faces)]
            a, b, c = vertices_of(faces, face)
            corners = _seen_from(eye, vertices, a), _seen_from(eye, vertices, b), _seen_from(eye, vertices, c)
            shares = _barycentric_of_ray(ray_through(ray_matrix, column, row), corners)
            across, down, _ = interpolated(places, a, b, c, shares)
            color = _sampled(textures, texels, np.uint32(places[a, 2]), across, down)
            tint = interpolated(tints, a, b, c, shares)
            for channel in range(3):
                colors[row, column, channel] = min(color[channel] * tint[channel] + f32(0.5), f32(255))


@inlined
def _seen_from(eye: NDArray[np.float64], vertices: Floats, vertex: int) -> Vector:
    return vertices[vertex, 0] - eye[0], vertices[vertex, 1] - eye[1], vertices[vertex, 2] - eye[2]


@inlined
def _barycentric_of_ray(ray: Vector, corners: tuple[Vector, Vector, Vector]) -> Vector:
    """Return the barycentric coordinates of where a ray from the origin meets a triangle, kept within the triangle."""
    a, b, c = corners
    first = abs(_triple_product(ray, b, c)) + 1e-30
    second = abs(_triple_product(ray, c, a))
    third = abs(_triple_product(ray, a, b))
    scale = 1 / (first + second + third)
    return f32(first * scale), f32(second * scale), f32(third * scale)


@inlined
def _triple_product(a: Vector, b: Vector, c: Vector) -> Any:
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])


@inlined
def _sampled(textures: NDArray[np.int64], texels: Bytes, texture: Any, column: Any, row: Any) -> Vector:
    """Interpolate a repeating texture bilinearly."""
    first = textures[texture, 0]
    width = textures[texture, 1]
    red = green = blue = f32(255)
    if width * textures[texture, 2] == 1:
        red, green, blue = f32(texels[first, 0]), f32(texels[first, 1]), f32(texels[first, 2])
    else:
        left, right, across = _texels_around(column, width)
        top, bottom, down = _texels_around(row, textures[texture, 2])
        red = green = blue = f32(0)
        for start, weight in ((first + top * width, f32(1) - down), (first + bottom * width, down)):
            for texel, share in ((np.uint64(start + left), f32(1) - across), (np.uint64(start + right), across)):
                red += weight * share * f32(texels[texel, 0])
                green += weight * share * f32(texels[texel, 1])
                blue += weight * share * f32(texels[texel, 2])
    return red, green, blue


@inlined
def _texels_around(place: Any, count: int) -> tuple[int, int, Any]:
    """Return the texels on both sides of a place along one axis, and the weight of the second."""
    whole = np.floor(place)
    before = int(whole)
    if not 0 <= before < count:
        before %= count
    return before, before + 1 if before + 1 < count else 0, place - whole
