"""Models the sun, the sky and the fog, and lights the terrain with them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.meshes.scene import Floats
from terrain_recon.mesh.export_pieces import Piece, bled, cell_normals
from terrain_recon.render.raster import ray_through
from terrain_recon.render.scenery import Scenery
from terrain_recon.render.shadows import SUN, ShadowMap
from terrain_recon.runtime.jit import lean_kernel

f32 = np.float32

_HORIZON = np.array([214, 224, 232], np.float32)  # The fog has this colour too.
UNKNOWN_GROUND = np.array([138, 150, 160], np.float32)
_ZENITH = np.array([96, 146, 208], np.float32)
_SKY_LIGHT = np.array([0.47, 0.50, 0.57], np.float32)
_SUN_LIGHT = np.array([1.08, 1.00, 0.82], np.float32)
_FOG_START = 0.4  # of the distance at which it hides everything; in between it rises in a straight line
_PLAIN_DEPTH = 0.2  # of that distance
_HOLLOW_REACH = 0.6  # m
_STRUCTURE_SHADOW = 0.6  # of the sunlight
_SURFACE_CLEARANCE = 0.3  # m from a vertex at which its shadow is looked up, clear of its own surface
_BOUNCED = 0.3  # of the sunlight, which reaches walls in the shade
_PHOTO_LIGHT = 0.2  # A photo's colour gets this share of the lighting, since it has its own.


@lean_kernel
def add_air(ray_matrix: NDArray[np.float64], nearness: Floats, fog_end: float, colors: NDArray[np.uint8]) -> None:
    """Blend a canvas's colours with fog. A pixel that shows nothing gets a plain far below, or the sky."""
    for row in range(nearness.shape[0]):
        for column in range(nearness.shape[1]):
            x, y, z = ray_through(ray_matrix, column, row)
            length = np.sqrt(f32(x * x + y * y + z * z))
            rise = f32(z) / length
            is_drawn = nearness[row, column] > 0
            if is_drawn:
                fog = (length / (nearness[row, column] * f32(fog_end)) - f32(_FOG_START)) / f32(1 - _FOG_START)
            else:
                fog = f32(_PLAIN_DEPTH) / max(-rise, f32(_PLAIN_DEPTH))
            if fog <= 0:
                continue
            fog = min(fog, f32(1))
            blue = f32(1) - np.exp(f32(-3.5) * rise) if rise > 0 else f32(0)
            for channel in range(3):
                air = _HORIZON[channel] + blue * (_ZENITH[channel] - _HORIZON[channel])
                color = f32(colors[row, column, channel]) if is_drawn else UNKNOWN_GROUND[channel]
                colors[row, column, channel] = color + fog * (air - color) + f32(0.5)


def light(normals: Floats, sunlit: Any = 1.0, open_sky: Any = 1.0) -> NDArray[np.float32]:
    """Return the RGB factors that light surfaces with these normals. Level ground in the sun comes out near 1."""
    facing = np.maximum(normals @ SUN.astype(np.float32), 0) * sunlit
    return ((0.8 + 0.2 * normals[:, 2]) * open_sky)[:, None] * _SKY_LIGHT + facing[:, None] * _SUN_LIGHT


def lit_colors(piece: Piece, ground: ShadowMap, structure: ShadowMap | None) -> NDArray[np.uint8]:
    """Return a piece's colours with hill shading, cast shadows and ambient occlusion baked in."""
    region = piece.region
    known = np.isfinite(region.height)
    row, column = np.nonzero(known)
    x, y = region.centers()
    z = region.height[known]
    # Starting a little above the cell, a point clears the mesh's own tolerance.
    starts = np.column_stack([x[column], y[row], z + region.resolution])
    sunlit = np.where(ground.covers(starts), 0.0, 1.0)
    if structure:
        unseen = ~region.has_color[known]  # a photo has the shadows of its own day
        sunlit[unseen] *= np.where(structure.covers(starts[unseen]), 1 - _STRUCTURE_SHADOW, 1.0)
    depth = _blurred(z - z.mean(), known, _HOLLOW_REACH / region.resolution) - (z - z.mean())
    open_sky = 1 - 0.35 * np.tanh(np.maximum(depth, 0) / max(_HOLLOW_REACH / 2, region.resolution))
    lit = piece.colors.copy()
    factors = light(cell_normals(region, row, column), _blurred(sunlit, known, 0.9), open_sky)
    lit[known] = np.minimum(lit[known] * factors, 255)
    return bled(lit, known)


def lit_structure(scenery: Scenery, structure: ShadowMap) -> NDArray[np.float32]:
    """Return the lit colours of the structure's vertices."""
    mesh = scenery.structure
    shadowed = structure.covers(scenery.structure_vertices + _SURFACE_CLEARANCE * (mesh.normals + SUN))
    factors = light(mesh.normals, np.where(shadowed, 1 - _STRUCTURE_SHADOW, 1.0) * (1 - _BOUNCED))
    factors += _BOUNCED * (0.5 + 0.25 * (mesh.normals[:, 1:2] + mesh.normals[:, 2:])) * _SUN_LIGHT
    factors += (1 - factors) * (1 - _PHOTO_LIGHT) * mesh.seen[:, None]
    return np.minimum(mesh.colors * factors, 255).astype(np.float32)


def _blurred(values: NDArray[Any], known: NDArray[np.bool_], sigma: float) -> NDArray[np.float32]:
    """Blur the known cells' `values` with a Gaussian that ignores unknown cells."""
    grid = np.zeros(known.shape, np.float32)
    grid[known] = values
    sums, weights = (cv2.GaussianBlur(each, (0, 0), min(sigma, 12)) for each in (grid, known.astype(np.float32)))
    return np.asarray(sums[known] / weights[known], np.float32)
