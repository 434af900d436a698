"""The sun and the sky, and their light on a piece of terrain."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.formats.meshes.scene import Floats
from terrain_recon.mesh.export_pieces import Piece, bled, cell_normals
from terrain_recon.render.rays import Target

SUN = np.array([-0.55, -0.45, 0.70]) / np.linalg.norm([-0.55, -0.45, 0.70])  # towards it
HORIZON = np.array([214, 224, 232], np.float32)  # and the fog
UNKNOWN_GROUND = np.array([112, 120, 128], np.float32)
_ZENITH = np.array([96, 146, 208], np.float32)
_SKY_LIGHT = np.array([0.56, 0.59, 0.66], np.float32)
_SUN_LIGHT = np.array([0.76, 0.71, 0.60], np.float32)
_HOLLOW_REACH = 0.6  # m


def sky(rise: NDArray[np.float32]) -> NDArray[np.float32]:
    """The colour in directions whose upward parts are `rise`."""
    return HORIZON + (1 - np.exp(-3.5 * np.maximum(rise, 0)))[:, None] * (_ZENITH - HORIZON)


def light(normals: Floats, sunlit: Any = 1.0, open_sky: Any = 1.0) -> NDArray[np.float32]:
    """What to multiply each colour by. Level ground in the sun comes out a little over 1."""
    facing = np.maximum(normals @ SUN.astype(np.float32), 0) * sunlit
    return ((0.8 + 0.2 * normals[:, 2]) * open_sky)[:, None] * _SKY_LIGHT + facing[:, None] * _SUN_LIGHT


def lit_colors(piece: Piece, ground: Target) -> NDArray[np.uint8]:
    """The piece's colours with slopes, shadows and the gloom of hollows baked in."""
    region = piece.region
    known = np.isfinite(region.height)
    row, column = np.nonzero(known)
    (x, y), z = region.centers(), region.height[known]
    # Starting a little above the cell, a ray clears the mesh's own tolerance.
    sunlit = ~ground.blocks(np.column_stack([x[column], y[row], z + region.resolution]), SUN)
    depth = _blurred(z - z.mean(), known, _HOLLOW_REACH / region.resolution) - (z - z.mean())
    open_sky = 1 - 0.35 * np.tanh(np.maximum(depth, 0) / max(_HOLLOW_REACH / 2, region.resolution))
    lit = piece.colors.copy()
    factors = light(cell_normals(region, row, column), _blurred(sunlit, known, 0.9), open_sky)
    lit[known] = np.minimum(lit[known] * factors, 255)
    return bled(lit, known)


def _blurred(values: NDArray[Any], known: NDArray[np.bool_], sigma: float) -> NDArray[np.float32]:
    """Among the known cells, which `values` lists."""
    grid = np.zeros(known.shape, np.float32)
    grid[known] = values
    sums, weights = (cv2.GaussianBlur(each, (0, 0), min(sigma, 12)) for each in (grid, known.astype(np.float32)))
    return np.asarray(sums[known] / weights[known], np.float32)
