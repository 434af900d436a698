"""Prepares photos as sources of texture: what each sees of the meshes, and how far each of its pixels is trusted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.photo import DEPTH_OF_CODE, DEPTH_STEP, SKY, Photo, PhotoCamera
from terrain_recon.mesh.texturing.raster import (
    NEAREST_DEPTH,
    Floats,
    Indices,
    draw_faces,
    project,
    project_point,
    vertices_of,
)
from terrain_recon.runtime.jit import inlined, lean_kernel
from terrain_recon.sensors.cameras.lens import downsampled

f32 = np.float32

REACH = 50.0  # m. A photo textures nothing that is farther away.
SCORE_STEPS = 4.0  # A score rises by so much when the weight doubles.
_SCORE_OF_ONE = 130.0  # The score of a weight of one.
_FULL_WEIGHT_PIXEL = 0.02  # m. A view has the weight one where its pixels are so wide, if it looks straight on.
WEIGHT_OF_SCORE = (2 ** ((np.arange(256) - _SCORE_OF_ONE) / SCORE_STEPS)).astype(f32)
_BACK_FACING = 0.2  # A cosine. Normals are not exact, so a surface may face away by so much and still be seen.
_HIDDEN = (1.01, 0.15)  # A surface is hidden if it lies so many times as far as the nearest, plus so many metres.
_LASER_IN_FRONT = (0.92, 0.35)  # What was measured nearer than this share of the mesh, less so many metres, is foreign.
_STEREO_IN_FRONT = (0.75, 1.0)
_OUTLINE = 0.8  # A mesh that is nearer than this share of a neighbouring pixel's depth has an outline there.
_BESIDE_OUTLINE = 0.1  # The trust in the pixels just behind an outline, which the real object may cover.
_OUTLINE_WINDOW = (9, 5)  # rows and columns of the depth images. A thing's top may lie anywhere between two beams.
_FOREIGN_MARGIN = 1.5  # pixels of the depth images by which something foreign may have moved since it was measured
_FEATHER = 5.0  # pixels beyond that, over which trust rises
_SHADOW_STEP = 2  # Shadows are looked for at every so many pixels of the depth images,
_SHADOW_MARGIN = 2.5  # and are taken to reach so many steps farther.
_SHADOW = 0.65  # A shadow has less than this share of the brightness that other photos show at its place.
_LEVEL_COSINE = 0.9
_BORDER_FEATHER = 12.0  # the same, at the picture's border


class Surfaces(NamedTuple):
    """Triangles as the kernels take them."""

    vertices: Floats
    faces: Indices
    normals: Floats
    colors: NDArray[np.uint8]  # of the vertices, for what no photo shows


class Sources(NamedTuple):
    """Photos as the kernels take them. Those of a smaller size fill only a corner of their images."""

    projections: Floats  # (photos, 3, 4)
    eyes: Floats  # (photos, 4): each camera's position, and its focal length in pixels
    pixels: NDArray[np.uint8]  # (photos, rows, columns, RGB)
    farthest: Floats  # (photos, rows, columns) of the depth images: the depth beyond which a surface is hidden
    trust: NDArray[np.uint8]  # likewise, from 0 to 255
    darkest: NDArray[np.uint8]  # likewise: the least brightness around each pixel


def prepare_sources(
    photos: Sequence[tuple[PhotoCamera, Photo]], surfaces: Surfaces, origin: NDArray[np.float64]
) -> tuple[Sources, NDArray[np.uint8]]:
    """Return the photos as sources for surfaces that count from `origin`, and each photo's score for each face.

    The scores are indexed [face, photo]. They are zero where a photo does not show a face.
    """
    width, height = np.max([camera.size for camera, _ in photos], axis=0).tolist()
    coarse = (len(photos), height // DEPTH_STEP + 1, width // DEPTH_STEP + 1)
    sources = Sources(
        np.array([camera.projection(origin) for camera, _ in photos], f32),
        np.array([[*(camera.pose.translation - origin), camera.pinhole[0]] for camera, _ in photos], f32),
        np.zeros((len(photos), height, width, 3), np.uint8),
        np.zeros(coarse, f32),
        np.zeros(coarse, np.uint8),
        np.zeros(coarse, np.uint8),
    )
    scores = np.zeros((len(surfaces.faces), len(photos)), np.uint8)
    drawn: dict[int, list[Any]] = {}
    for index, (camera, photo) in enumerate(photos):
        rows, columns = photo.obstacles.shape
        nearness = np.zeros((rows, columns), f32)
        points = project(surfaces.vertices, camera.for_depths().projection(origin).astype(f32))
        shown = np.full((rows, columns), -1, np.int32)
        in_view = draw_faces(points, surfaces.faces, nearness, shown)
        if len(in_view):
            depths = 1 / np.maximum(nearness, f32(1e-6))
            sources.pixels[index, : camera.size[1], : camera.size[0]] = photo.pixels
            # The opening closes pinholes, as at the foot of a wall. The ground behind would get the wall's colour.
            window = np.ones((3, 3), np.uint8)
            farthest = cv2.dilate(cv2.morphologyEx(depths, cv2.MORPH_OPEN, window), window)
            sources.farthest[index, :rows, :columns] = farthest * _HIDDEN[0] + _HIDDEN[1]
            sources.trust[index, :rows, :columns] = _trust(photo, depths)
            _score_faces(surfaces, in_view, sources, index, scores)
            gray = downsampled(cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY), DEPTH_STEP)
            sources.darkest[index, :rows, :columns] = cv2.erode(gray, np.ones((3, 3), np.uint8))
            drawn[index] = [image[::_SHADOW_STEP, ::_SHADOW_STEP].copy() for image in (shown, depths, gray)]
    for index, (shown, depths, gray) in drawn.items():
        rays = photos[index][0].for_depths().rays(_SHADOW_STEP)
        is_shadow = np.zeros(shown.shape, np.uint8)
        _mark_passing_shadows(surfaces, sources, scores, index, shown, rays, depths, gray, is_shadow)
        _distrust(sources.trust[index], is_shadow)
    return sources, scores


def _distrust(trust: NDArray[np.uint8], is_shadow: NDArray[np.uint8]) -> None:
    """Lower in place the trust in the pixels around the shadows, which are marked at every _SHADOW_STEP-th pixel."""
    if is_shadow.any():
        is_wide = cv2.morphologyEx(is_shadow, cv2.MORPH_OPEN, np.ones((1, 3), np.uint8)) > 0
        distances = cv2.resize(np.minimum(_distances_from(is_wide), 100), None, fx=_SHADOW_STEP, fy=_SHADOW_STEP)[
            : len(trust)
        ]
        factors = np.clip((distances[:, : trust.shape[1]] - _SHADOW_MARGIN) * _SHADOW_STEP / _FEATHER, 0.02, 1)
        part = trust[: factors.shape[0], : factors.shape[1]]
        part[:] = part * factors


def _trust(photo: Photo, depths: NDArray[Any]) -> NDArray[Any]:
    """Return how surely each pixel shows the mesh, whose depths are given, from 0 to 255.

    A pixel shows something foreign if the sensors measured something in front of the mesh. That is passing traffic,
    what has been cleared, or a part of the map that is not in these meshes. The sky is foreign too.
    """
    has_mesh = depths < 2 * REACH
    obstacles = cv2.LUT(photo.obstacles, DEPTH_OF_CODE)
    is_foreign = obstacles < depths * _LASER_IN_FRONT[0] - _LASER_IN_FRONT[1]
    is_foreign |= cv2.LUT(photo.stereo, DEPTH_OF_CODE) < depths * _STEREO_IN_FRONT[0] - _STEREO_IN_FRONT[1]
    trust = np.clip((_distances_from(is_foreign & has_mesh) - _FOREIGN_MARGIN) / _FEATHER, 0, 1)
    trust[cv2.dilate((photo.obstacles == SKY).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0] = 0
    is_behind_outline = cv2.erode(np.fmin(depths, obstacles), np.ones(_OUTLINE_WINDOW, np.uint8)) < _OUTLINE * depths
    trust *= 1 - (1 - _BESIDE_OUTLINE) * cv2.blur((is_behind_outline & has_mesh).astype(f32), (3, 3))
    for axis, count in enumerate(trust.shape):
        steps = np.arange(count, dtype=f32)
        trust *= np.expand_dims(np.minimum(np.minimum(steps, steps[::-1]) / _BORDER_FEATHER, 1), 1 - axis)
    return trust * 255


def _distances_from(mask: NDArray[np.bool_]) -> NDArray[Any]:
    """Return each pixel's distance from the nearest one that is marked."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3)


@inlined
def look_up(sources: Sources, photo: Any, point: Any, normal: Any) -> tuple[Any, Any, Any, Any]:
    """Return a point's column and row in a photo, the trust in that pixel from 0 to 1, and the weight of the view.

    The weight grows steeply with the photo's resolution on the surface, so that the few best views make its colour.
    """
    x, y, z = point
    photo = np.uint32(photo)
    column, row, depth = project_point(sources.projections[photo], x, y, z)
    trust = f32(0)
    weight = f32(0)
    is_inside = 0 <= column < sources.pixels.shape[2] - 1 and 0 <= row < sources.pixels.shape[1] - 1
    if is_inside and NEAREST_DEPTH < depth < REACH:
        coarse_row = np.uint32((row + f32(0.5)) / f32(DEPTH_STEP))
        coarse_column = np.uint32((column + f32(0.5)) / f32(DEPTH_STEP))
        if depth < sources.farthest[photo, coarse_row, coarse_column]:
            dx = sources.eyes[photo, 0] - x
            dy = sources.eyes[photo, 1] - y
            dz = sources.eyes[photo, 2] - z
            facing = (dx * normal[0] + dy * normal[1] + dz * normal[2]) / np.sqrt(dx * dx + dy * dy + dz * dz)
            if facing > -_BACK_FACING:
                trust = f32(sources.trust[photo, coarse_row, coarse_column]) * f32(1 / 255)
                sharpness = f32(_FULL_WEIGHT_PIXEL) * sources.eyes[photo, 3] / depth
                weight = trust * trust * sharpness**4 * (facing + f32(_BACK_FACING))
    return column, row, trust, weight


@inlined
def interpolated(values: NDArray[Any], a: int, b: int, c: int, shares: Any) -> tuple[Any, Any, Any]:
    """Return the mean of three rows of an (n, 3) array, with these three weights."""
    first, second, third = shares
    return (
        first * f32(values[a, 0]) + second * f32(values[b, 0]) + third * f32(values[c, 0]),
        first * f32(values[a, 1]) + second * f32(values[b, 1]) + third * f32(values[c, 1]),
        first * f32(values[a, 2]) + second * f32(values[b, 2]) + third * f32(values[c, 2]),
    )


@lean_kernel
def _mark_passing_shadows(
    surfaces: Surfaces,
    sources: Sources,
    scores: NDArray[np.uint8],
    photo: int,
    shown: Indices,
    rays: Floats,
    depths: Floats,
    gray: NDArray[np.uint8],
    is_shadow: NDArray[np.uint8],
) -> None:
    """Mark the pixels of level surfaces that are much darker in one photo than in most others that show them.

    Those are the shadows of passing traffic, which no range sensor measures. `shown` has the face at each pixel.
    """
    up = (f32(0), f32(0), f32(1))
    for row in range(shown.shape[0]):
        for column in range(shown.shape[1]):
            face = shown[row, column]
            if face < 0 or surfaces.normals[surfaces.faces[face, 0], 2] < _LEVEL_COSINE:
                continue
            point = (
                sources.eyes[photo, 0] + rays[row, column, 0] * depths[row, column],
                sources.eyes[photo, 1] + rays[row, column, 1] * depths[row, column],
                sources.eyes[photo, 2] + rays[row, column, 2] * depths[row, column],
            )
            lead = 0  # of the photos in which the place is much brighter, over the rest
            least = max(scores[face, photo] - int(8 * SCORE_STEPS), 0)
            for other in range(len(sources.eyes)):
                if scores[np.uint32(face), other] > least and other != photo:
                    u, v, trust, _ = look_up(sources, other, point, up)
                    if trust > 0.5:
                        darkest = sources.darkest[other, int(v) // DEPTH_STEP, int(u) // DEPTH_STEP]
                        lead += 1 if gray[row, column] < _SHADOW * darkest else -1
                    if abs(lead) > 2:
                        break
            is_shadow[row, column] = lead > 1


@lean_kernel
def _score_faces(surfaces: Surfaces, in_view: Indices, sources: Sources, photo: int, scores: NDArray[np.uint8]) -> None:
    """Score a photo for the faces in its view: the logarithm of its greatest weight at a point near each corner."""
    vertices, faces, normals, _ = surfaces
    near = f32(0.8)
    far = f32(0.1)
    for face in in_view:
        a, b, c = vertices_of(faces, face)
        best = f32(0)
        for shares in ((near, far, far), (far, near, far), (far, far, near)):
            point = interpolated(vertices, a, b, c, shares)
            best = max(best, look_up(sources, photo, point, interpolated(normals, a, b, c, shares))[3])
        if best > 0:
            scores[face, photo] = min(max(np.log2(best) * SCORE_STEPS + _SCORE_OF_ONE, 1), 255)
