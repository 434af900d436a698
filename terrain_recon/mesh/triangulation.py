"""Triangle meshes of terrain, with few triangles where it is flat and holes where it is unknown."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.region import Region
from terrain_recon.mesh.rtin import ROOT, connect, gather, refine
from terrain_recon.mesh.shading import base_colors


@dataclass(frozen=True)
class Mesh:
    """Coloured triangles. The vertices count from `origin` in x and y, so that float32 is exact enough anywhere."""

    origin: tuple[float, float]
    vertices: NDArray[np.float32]  # (n, 3)
    colors: NDArray[np.uint8]  # (n, 3) RGB
    triangles: NDArray[np.int32]  # (m, 3), anticlockwise from above


def triangulate(
    region: Region,
    tolerance: float,
    colors: NDArray[np.uint8] | None = None,
    color_tolerance: float = math.inf,
    widest: int = ROOT,
) -> Mesh:
    """Return an RTIN mesh through cell centres that passes within `tolerance` metres of every cell that it covers.

    `colors` has a value for each cell and defaults to `base_colors`. Blended across a triangle, the colours stay within
    `color_tolerance` of 255. Every cell on the region's border is a vertex, so regions that share a row or column of
    cells join edge to edge. Vertices are at most `widest` cells apart.
    """
    rows, columns = region.height.shape
    shape = (_whole_roots(rows), _whole_roots(columns))
    height = np.full(shape, np.nan, np.float32)
    height[:rows, :columns] = region.height
    padded_colors = np.zeros((*shape, 3), np.uint8)
    padded_colors[:rows, :columns] = base_colors(region) if colors is None else colors
    used = np.isfinite(height)
    used[1 : rows - 1, 1 : columns - 1] = False
    used[::widest, ::widest] |= np.isfinite(height[::widest, ::widest])
    refine(height, height, padded_colors, used, float(tolerance), float(color_tolerance))
    triangles = connect(height, used)
    vertices, vertex_colors = gather(height, padded_colors, triangles, region.resolution, region.resolution / 2)
    return Mesh(region.bounds[:2], vertices, vertex_colors, triangles)


def _whole_roots(points: int) -> int:
    """Round a number of grid points up to one that RTIN can triangulate."""
    return max(math.ceil((points - 1) / ROOT), 1) * ROOT + 1
