"""Makes simple shapes for a game's physics: ground without holes, and convex hulls for engines that need them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull

from terrain_recon.export.meshes.scene import Floats
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region
from terrain_recon.mesh.export_pieces import CellRectangle

Triangles = tuple[Floats, NDArray[Any]]  # vertices in the map frame, and faces

STEP = 8  # cells between the nodes of the ground. The sides of all pieces lie on multiples of it.
_REACH = 8  # nodes by which the ground is carried on into holes and past the map's edge
_HULL_NODES = 4  # steps along each side of one convex block of ground
_THICKNESS = 0.5  # m of a block beneath its lowest point, so that nothing fast passes through it
_LEAST_WIDTH = 0.05  # m of any hull


def ground_nodes(graph: TileGraph, window: CellRectangle, crop: Any = None) -> Floats:
    """Return the x, y and z of a coarse grid over a rectangle, indexed [row, column]. z is NaN far from any ground.

    A node has the mean height of the cells around it, or else that of the nearest node with any. It does not depend on
    the rectangle, so the grids of neighbouring pieces join.
    """
    rows = -((window.south - window.north) // STEP) + 1 + 2 * _REACH
    columns = -((window.west - window.east) // STEP) + 1 + 2 * _REACH
    west = window.west - _REACH * STEP
    south = window.south - _REACH * STEP
    cells = (west - STEP // 2, south - STEP // 2, columns * STEP, rows * STEP)
    blocks = read_region(graph, *cells, layer="ground").height.reshape(rows, STEP, columns, STEP)
    counts = np.isfinite(blocks).sum(axis=(1, 3))
    heights = np.nansum(blocks, axis=(1, 3), dtype=float) / np.maximum(counts, 1)
    distances, nearest = ndimage.distance_transform_edt(counts == 0, return_indices=True)
    heights = np.where((distances < _REACH) & counts.any(), heights[tuple(nearest)], np.nan)
    y, x = (np.indices(heights.shape) * STEP + np.array([south, west])[:, None, None] + 0.5) * graph.resolution
    if crop is not None:
        heights[~shapely.intersects_xy(crop.buffer(2 * STEP * graph.resolution), x, y)] = np.nan
    return np.dstack([x, y, heights])[_REACH:-_REACH, _REACH:-_REACH]


def ground_triangles(nodes: Floats) -> Triangles:
    """Return two triangles for each square of the grid whose corners are all known."""
    numbers = np.arange(nodes[..., 2].size).reshape(nodes.shape[:2])
    quads = np.stack([numbers[:-1, :-1], numbers[:-1, 1:], numbers[1:, 1:], numbers[1:, :-1]], axis=-1).reshape(-1, 4)
    vertices = nodes.reshape(-1, 3)
    quads = quads[np.isfinite(vertices[quads, 2]).all(axis=1)]
    used, faces = np.unique(quads[:, [0, 1, 2, 0, 2, 3]], return_inverse=True)
    return vertices[used], faces.reshape(-1, 3)


def ground_hulls(nodes: Floats) -> Iterator[Triangles]:
    """Yield convex blocks that cover the grid. Neighbours share their border's nodes, so there are no gaps."""
    for row in range(0, len(nodes) - 1, _HULL_NODES):
        for column in range(0, nodes.shape[1] - 1, _HULL_NODES):
            top, _ = ground_triangles(nodes[row : row + _HULL_NODES + 1, column : column + _HULL_NODES + 1])
            if len(top):
                bottom = top.copy()
                bottom[:, 2] = top[:, 2].min() - _THICKNESS
                yield _hull(np.concatenate([top, bottom]))


def structure_hulls(vertices: Floats, faces: NDArray[Any], side: float) -> Iterator[Triangles]:
    """Yield the convex hull of each connected part of a mesh within each cube of this side."""
    if not len(faces):
        return
    _, cubes = np.unique(np.floor(vertices[faces].mean(axis=1) / side), axis=0, return_inverse=True)
    # A vertex counts once for each cube whose faces use it, so that no part reaches from one cube into the next.
    keys, corners = np.unique(cubes.reshape(-1, 1) * len(vertices) + faces, return_inverse=True)
    corners = corners.reshape(-1, 3)
    edges = (np.ones(corners.size), (corners.ravel(), np.roll(corners, 1, axis=1).ravel()))
    _, parts = connected_components(sparse.coo_matrix(edges, (len(keys), len(keys))), directed=False)
    order = np.argsort(parts, kind="stable")
    for part in np.split(keys[order] % len(vertices), np.flatnonzero(np.diff(parts[order])) + 1):
        # Each point becomes a small tetrahedron, as a flat part would have no hull.
        yield _hull((vertices[part, None] + _LEAST_WIDTH * (np.eye(4, 3) - 0.25)).reshape(-1, 3))


def _hull(points: Floats) -> Triangles:
    """Return the convex hull of some points, with its faces counter-clockwise from outside."""
    hull = ConvexHull(points - points[0])
    a, b, c = points[hull.simplices.T]
    is_outward = np.einsum("ij,ij->i", np.cross(b - a, c - a), hull.equations[:, :3]) > 0
    used, faces = np.unique(np.where(is_outward[:, None], hull.simplices, hull.simplices[:, ::-1]), return_inverse=True)
    return points[used], faces.reshape(-1, 3)
