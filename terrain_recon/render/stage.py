"""Paints what a camera sees: lit terrain, models and their shadows, fog and sky."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.film import RenderOptions
from terrain_recon.export.meshes.scene import Surface
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.render.camera import Camera
from terrain_recon.render.culling import TilesInView
from terrain_recon.render.lighting import add_air
from terrain_recon.render.parts import model_part, scenery_parts
from terrain_recon.render.raster import Batch, Canvas
from terrain_recon.render.scenery import scenery_within, shown_of
from terrain_recon.render.shadows import ShadowMap

_MODEL_SHADOW_TEXELS = 512  # along a model's longest side


class Surroundings:
    """Meshes only the part of a map that the fog leaves visible, so that a drive of any length fits in memory."""

    def __init__(self, terrain: StoredMap, options: RenderOptions) -> None:
        self._graph, self._album = shown_of(terrain, options)
        self._options = options
        self._landscape: Batch | None = None
        self._loaded_around = np.full(2, np.inf)

    def seen_by(self, camera: Camera) -> Batch | None:
        """Return the landscape around a camera. It is meshed anew when the camera has moved far enough."""
        eye = camera.pose.translation[:2]
        slack = camera.fog_end / 2
        if np.abs(eye - self._loaded_around).max() > slack:
            self._landscape = None
            self._loaded_around = eye
            self._landscape = self._meshed(self._graph, eye, camera.fog_end + slack)
        return self._landscape

    def seen_once_by(self, camera: Camera, size: tuple[int, int]) -> Batch | None:
        """Return only the landscape in front of a camera, which is all that one picture of this size needs."""
        return self._meshed(TilesInView(self._graph, camera, size), camera.pose.translation[:2], camera.fog_end)

    def _meshed(self, graph: TileGraph, eye: np.ndarray, reach: float) -> Batch | None:
        options = self._options
        west, south = eye - reach
        east, north = eye + reach
        scenery = scenery_within(graph, (west, south, east, north), options.color, options.ground_only, self._album)
        return Batch.of(scenery_parts(scenery)) if scenery else None


def paint(
    camera: Camera, size: tuple[int, int], landscape: Batch | None, models: Sequence[Sequence[Surface]] = ()
) -> NDArray[np.uint8]:
    """Return an RGB picture of a landscape and of models. Each model is given as its surfaces, in the map frame."""
    canvas = Canvas(camera.pinhole(size))
    if landscape:
        canvas.draw(landscape)
    batches = [Batch.of([model_part(surface, camera.pose.translation) for surface in model]) for model in models]
    for batch in batches:
        texel = float(np.ptp(batch.vertices, axis=0).max()) / _MODEL_SHADOW_TEXELS
        ShadowMap.of(batch.vertices + batch.origin, batch.faces, texel).darken(canvas)
    for batch in batches:
        canvas.draw(batch)
    add_air(canvas.ray_matrix, canvas.nearness, camera.fog_end, canvas.colors)
    return canvas.colors
