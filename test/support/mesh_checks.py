"""Measures meshes without the code that made them."""

import numpy as np


def rasterize(corners, values, shape):
    """Blend `values` (m, 3, k) over triangles `corners` (m, 3, 2), at whole x and y.

    Returns the lowest and the highest value that any triangle gives each point; NaN where none does.
    """
    low = np.full((*shape, values.shape[2]), np.nan)
    high = low.copy()
    first = np.ceil(corners.min(1) - 1e-3).astype(int)
    extent = (np.floor(corners.max(1) + 1e-3).astype(int) - first).max(1) + 1
    for side in np.unique(extent):
        chosen = np.flatnonzero(extent == side)
        points = first[chosen, None] + np.stack(np.meshgrid(range(side), range(side)), -1).reshape(-1, 2)
        apex = corners[chosen, :1]
        weights = (points - apex) @ np.linalg.inv(corners[chosen, 1:] - apex)
        weights = np.concatenate([1 - weights.sum(-1, keepdims=True), weights], -1)
        inside = (weights > -1e-4).all(-1) & (points >= 0).all(-1) & (points < shape[::-1]).all(-1)
        x, y = points[inside].T
        blended = (weights @ values[chosen])[inside]
        np.fmin.at(low, (y, x), blended)
        np.fmax.at(high, (y, x), blended)
    return low, high


def sample_triangles(points, colors, region):
    """Lowest and highest (z, r, g, b) of triangles `points` (m, 3, 3) over each cell centre of `region`."""
    corners = points[..., :2] / region.resolution - (region.ix + 0.5, region.iy + 0.5)
    return rasterize(corners.round(2), np.concatenate([points[..., 2:], colors], -1), region.height.shape)


def sample_meshes(meshes, region):
    points = np.concatenate([(mesh.vertices + np.array([*mesh.origin, 0]))[mesh.triangles] for mesh in meshes])
    return sample_triangles(points, np.concatenate([mesh.colors[mesh.triangles] for mesh in meshes]), region)
