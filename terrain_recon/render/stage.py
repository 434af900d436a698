"""Paints what a camera sees: lit terrain, models and their shadows, fog and sky."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.film import RenderOptions
from terrain_recon.export.meshes.scene import Surface, decode_texture, sample_texture, unit_vectors
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.render.camera import Camera
from terrain_recon.render.culling import TilesInView
from terrain_recon.render.lighting import SUN, add_air, light, lit_colors, lit_structure
from terrain_recon.render.rays import Target
from terrain_recon.render.scenery import Scenery, scenery_within, shown_of

Pixels = NDArray[np.float32]  # It has one row for each ray.

_ROWS_AT_ONCE = 128  # keeps the rays of a large picture in the cache
_SHADE = np.array([0.52, 0.55, 0.63], np.float32)
_WALL = 0.35, 0.7  # upward parts of a normal, between which a face turns from wall to ground

_texture = functools.lru_cache(64)(decode_texture)


class Landscape:
    """Scenery that has been lit, and prepared for ray casting."""

    def __init__(self, scenery: Scenery) -> None:
        piece = scenery.ground
        self._faces = scenery.structure.triangles
        self._region = piece.region
        self._target = Target([(piece.vertices, piece.faces)])
        self._structure = Target([(scenery.structure_vertices, self._faces)]) if len(self._faces) else None
        self._ground_textures = scenery.ground_textures
        self._structure_textures = scenery.structure_textures
        self._plain = piece.colors
        self.ground_colors = lit_colors(piece, self._target, self._structure)
        self.structure_colors = lit_structure(scenery, self._structure) if self._structure else np.empty((0, 3))

    def look(self, eye: np.ndarray, directions: Pixels, width: int) -> tuple[Pixels, Pixels]:
        """Return the distance and the colour along each ray. The rays are a picture's rows, each `width` long."""
        distance, colors = self._look_at_ground(eye, directions, width)
        if self._structure:
            hits = self._structure.cast(eye, directions)
            rays = np.flatnonzero(hits.distance < distance)
            a, b, c = (self.structure_colors[corner] for corner in self._faces[hits.face[rays]].T)
            distance[rays] = hits.distance[rays]
            colors[rays] = a + hits.weights[rays, :1] * (b - a) + hits.weights[rays, 1:] * (c - a)
            self._structure_textures.paint(hits, rays, colors)
        return distance, colors

    def _look_at_ground(self, eye: np.ndarray, directions: Pixels, width: int) -> tuple[Pixels, Pixels]:
        hits = self._target.cast(eye, directions)
        reach = np.where(np.isfinite(hits.distance), hits.distance, 0) / np.float32(self._region.resolution)
        start = ((eye[:2] - self._region.bounds[:2]) / self._region.resolution - 0.5).astype(np.float32)
        column, row = ((start[axis] + reach * directions[:, axis]).reshape(-1, width) for axis in (0, 1))
        lit = cv2.remap(self.ground_colors, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        colors = lit.reshape(-1, 3).astype(np.float32)
        # A wall is one cell wide, so the baked light of its top and its base would streak down it.
        walls = np.flatnonzero((hits.normal[:, 2] < _WALL[1]) & (reach > 0))
        normals = hits.normal[walls]
        share = 0.7 * np.clip((_WALL[1] - normals[:, 2:]) / (_WALL[1] - _WALL[0]), 0, 1)
        plain = self._plain[np.rint(row.ravel()[walls]).astype(int), np.rint(column.ravel()[walls]).astype(int)]
        colors[walls] += share * (plain * light(normals) - colors[walls])
        self._ground_textures.paint(hits, np.flatnonzero(reach > 0), colors)
        return hits.distance, colors


class Surroundings:
    """Meshes only the part of a map that the fog leaves visible, so that a drive of any length fits in memory."""

    def __init__(self, terrain: StoredMap, options: RenderOptions) -> None:
        self._graph, self._album = shown_of(terrain, options)
        self._options = options
        self._landscape: Landscape | None = None
        self._loaded_around = np.full(2, np.inf)

    def seen_by(self, camera: Camera) -> Landscape | None:
        """Return the landscape around a camera. It is meshed anew when the camera has moved far enough."""
        eye = camera.pose.translation[:2]
        slack = camera.fog_end / 2
        if np.abs(eye - self._loaded_around).max() > slack:
            self._landscape = None
            self._loaded_around = eye
            self._landscape = self._meshed(self._graph, eye, camera.fog_end + slack)
        return self._landscape

    def seen_once_by(self, camera: Camera, size: tuple[int, int]) -> Landscape | None:
        """Return only the landscape in front of a camera, which is all that one picture of this size needs."""
        return self._meshed(TilesInView(self._graph, camera, size), camera.pose.translation[:2], camera.fog_end)

    def _meshed(self, graph: TileGraph, eye: np.ndarray, reach: float) -> Landscape | None:
        options = self._options
        west, south = eye - reach
        east, north = eye + reach
        scenery = scenery_within(graph, (west, south, east, north), options.color, options.ground_only, self._album)
        return Landscape(scenery) if scenery else None


def paint(
    camera: Camera, size: tuple[int, int], landscape: Landscape | None, models: Sequence[Sequence[Surface]] = ()
) -> NDArray[np.uint8]:
    """Return an RGB picture of a landscape and of models. Each model is given as its surfaces, in the map frame."""
    width, height = size
    eye = camera.pose.translation
    all_directions = camera.directions(size)
    targets = [Target([(surface.vertices, surface.faces) for surface in model]) for model in models]
    picture = np.empty((height * width, 3), np.uint8)
    for first in range(0, len(picture), _ROWS_AT_ONCE * width):
        band = np.s_[first : first + _ROWS_AT_ONCE * width]
        directions = all_directions[band]
        if landscape:
            distance, colors = landscape.look(eye, directions, width)
        else:
            distance = np.full(len(directions), np.inf, np.float32)
            colors = np.zeros_like(directions)
        for target in targets:
            _cast_shadow(target, eye, directions, distance, colors)
        for target, model in zip(targets, models, strict=True):
            _draw_model(target, model, eye, directions, distance, colors)
        add_air(directions, distance, colors, camera.fog_end, picture[band])
    return picture.reshape(height, width, 3)


def _cast_shadow(target: Target, eye: np.ndarray, directions: Pixels, distance: Pixels, colors: Pixels) -> None:
    """Darken, in place, the colours of the rays that end in a model's shadow."""
    around = 3 * target.radius  # as far as its shadow is looked for
    apart = float(np.linalg.norm(target.middle - eye))
    rays = np.flatnonzero(target.is_near(eye, directions, around) & (np.abs(distance - apart) < around))
    points = eye + directions[rays] * distance[rays, None]
    colors[rays[target.blocks(points, SUN)]] *= _SHADE


def _draw_model(
    target: Target, surfaces: Sequence[Surface], eye: np.ndarray, directions: Pixels, distance: Pixels, colors: Pixels
) -> None:
    """Replace, in place, the distance and the colour of each ray that hits a model first."""
    rays = np.flatnonzero(target.is_near(eye, directions, target.radius))
    if not len(rays):
        return
    hits = target.cast(eye, directions[rays])
    in_front = hits.distance < distance[rays]
    for number in np.unique(hits.mesh[in_front]):
        surface = surfaces[number]
        chosen = in_front & (hits.mesh == number)
        corners = surface.faces[hits.face[chosen]]
        weights = np.column_stack([1 - hits.weights[chosen].sum(axis=1), hits.weights[chosen]])
        blend = functools.partial(np.einsum, "nc,ncd->nd", weights)
        if surface.material.texture and surface.uv is not None:
            own = sample_texture(_texture(surface.material.texture), blend(surface.uv[corners]))
        else:
            own = blend(surface.vertex_colors()[corners])
        from_behind = np.einsum("nd,nd->n", hits.normal[chosen], directions[rays[chosen]]) > 0
        normals = unit_vectors(blend(surface.normals[corners])) * np.where(from_behind, -1, 1)[:, None]
        distance[rays[chosen]] = hits.distance[chosen]
        colors[rays[chosen]] = own * light(normals)
