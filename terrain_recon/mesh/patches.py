"""The mesh of one square of the pyramid, made alone and yet meeting its neighbours with no crack.

Each side follows a line that depends only on the samples along it, at the coarser of the two levels
that meet there. Both neighbours work out the same line, and every vertex on the side lies on it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.mesh.bisection import connect, gather, refine
from terrain_recon.mesh.pyramid import Pyramid, Square
from terrain_recon.mesh.triangulation import Mesh
from terrain_recon.runtime.jit import kernel

MAX_LEVEL_STEP = 2  # between neighbours
SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_SIDE_INDEX: tuple[Any, ...] = (np.s_[:, 0], np.s_[:, -1], np.s_[0, :], np.s_[-1, :])
_SPAN = TILE_SIZE >> MAX_LEVEL_STEP  # a line has a vertex this often, so at each corner of a finer neighbour

Steps = tuple[int, ...]  # for each of SIDES, by how many levels the neighbour is coarser


def mesh_patch(pyramid: Pyramid, square: Square, steps: Steps, settings: MeshSettings, resolution: float) -> Mesh:
    """The height tolerance doubles with each level, and the colour tolerance grows by a quarter."""
    level, x, y = square
    ix, iy = x * TILE_SIZE, y * TILE_SIZE
    heights, colors = pyramid.corners(square)
    truth, surface, used = heights.copy(), heights.copy(), np.zeros(heights.shape, np.bool_)
    for (dx, dy), side, step in zip(SIDES, _SIDE_INDEX, steps, strict=True):
        guide = truth[side]
        if step:
            first_x, first_y, length = ix + TILE_SIZE * (dx > 0), iy + TILE_SIZE * (dy > 0), (TILE_SIZE >> step) + 1
            shape = (1, length) if dx else (length, 1)
            guide = pyramid.samples(level + step, first_x >> step, first_y >> step, *shape)[0]
        line_tolerance = settings.tolerance * 2 ** (level + step) / 2
        surface[side], used[side] = _follow(guide.flatten(), truth[side].copy(), line_tolerance)
        if step:
            truth[side] = surface[side]
    refine(surface, truth, colors, used, settings.tolerance * 2**level, settings.color_tolerance * (1 + level / 4))
    triangles = connect(surface, used)
    vertices, vertex_colors = gather(surface, colors, triangles, resolution * 2**level, resolution / 2)
    return Mesh(((ix << level) * resolution, (iy << level) * resolution), vertices, vertex_colors, triangles)


@kernel
def _follow(
    guide: NDArray[np.float32], side: NDArray[np.float32], tolerance: float
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Move the known heights of `side` onto a simplified line through `guide`; also mark its bends."""
    stride = (len(side) - 1) // (len(guide) - 1)
    bends = np.zeros(len(side), np.bool_)
    start, length = 0, _SPAN
    while start < len(guide) - 1:
        low, rise = guide[start], guide[start + length] - guide[start]
        fits = True
        for offset in range(1, length + 1):
            sample = guide[start + offset]
            fits &= math.isnan(sample) if math.isnan(low) else abs(low + rise * offset / length - sample) <= tolerance
        if not fits and length > 1:
            length //= 2
            continue
        if not math.isnan(rise):
            bends[start * stride] = bends[(start + length) * stride] = True
            for offset in range(1, length * stride):
                if not math.isnan(side[start * stride + offset]):
                    side[start * stride + offset] = low + rise * offset / (length * stride)
        start += length
        length = min(start & -start, _SPAN)
    return side, bends
