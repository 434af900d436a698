"""Finds what lies in the shadow of a mesh, by shadow mapping (Williams, 1978)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.bezier_path import frames_facing
from terrain_recon.mesh.texturing.raster import Floats, draw_faces
from terrain_recon.render.raster import Canvas, Vector, ray_through
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel, plain

SUN = np.array([-0.45, -0.72, 0.52])  # It points at a low sun, which brings out the relief.
SUN /= np.linalg.norm(SUN)
_SUN_FROM_MAP = frames_facing(-SUN).T[[1, 2, 0]]  # Its rows are the shadow map's two axes, and the way of the light.
_SUN_DISTANCE = 50.0  # times a mesh's size. From so far, depths and their inverses interpolate alike.
_MOST_TEXELS = 4096  # along a side
_SHADE = np.array([0.52, 0.55, 0.63], np.float32)


class ShadowMap(NamedTuple):
    """A mesh's depth buffer, as the sun sees it."""

    projection: NDArray[np.float64]  # This 3x4 matrix takes a point of the map to its column, row and depth.
    nearness: Floats  # These are inverse depths, and zero where the light passes.

    @classmethod
    def of(cls, vertices: NDArray[np.floating[Any]], faces: NDArray[np.integer[Any]], texel: float) -> "ShadowMap":
        """Draw a mesh in the map frame, with texels that are `texel` metres wide unless that would take too many."""
        points = _SUN_FROM_MAP @ vertices.T
        corner = points.min(axis=1)
        sides = points.max(axis=1) - corner
        texel = max(texel, sides[:2].max() / _MOST_TEXELS, 1e-6)
        corner[2] -= _SUN_DISTANCE * sides.max() + 1
        scales = np.array([[1 / texel], [1 / texel], [1]])
        nearness = np.zeros((sides[1::-1] / texel).astype(int) + 2, np.float32)
        projected = plain(((points - corner[:, None]) * scales).T, np.float32)
        draw_faces(projected, plain(faces, np.int32), nearness, np.empty(nearness.shape, np.int32))
        return cls(np.column_stack([_SUN_FROM_MAP, -corner]) * scales, nearness)

    def covers(self, points: NDArray[np.floating[Any]]) -> NDArray[np.bool_]:
        """Mark the points from which the mesh hides the sun."""
        return _covered(self, plain(points, np.float64))

    def darken(self, canvas: Canvas) -> None:
        """Cast the shadow onto all that a canvas shows so far."""
        _darken(self, plain(canvas.camera.pose.translation, float), canvas.ray_matrix, canvas.nearness, canvas.colors)


@inlined
def _is_covered(shadows: ShadowMap, point: Vector) -> bool:
    matrix, nearness = shadows
    x, y, z = point
    column = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3] + 0.5
    row = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3] + 0.5
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
    is_within = 0 <= column < nearness.shape[1] and 0 <= row < nearness.shape[0]
    return is_within and nearness[int(row), int(column)] * depth > 1


@kernel
def _covered(shadows: ShadowMap, points: NDArray[np.float64]) -> NDArray[np.bool_]:
    covered = np.empty(len(points), np.bool_)
    for index in range(len(points)):
        covered[index] = _is_covered(shadows, (points[index, 0], points[index, 1], points[index, 2]))
    return covered


@lean_kernel
def _darken(
    shadows: ShadowMap,
    eye: NDArray[np.float64],
    ray_matrix: NDArray[np.float64],
    nearness: Floats,
    colors: NDArray[np.uint8],
) -> None:
    for row in range(nearness.shape[0]):
        for column in range(nearness.shape[1]):
            if nearness[row, column]:
                x, y, z = ray_through(ray_matrix, column, row)
                depth = 1 / nearness[row, column]
                if _is_covered(shadows, (eye[0] + x * depth, eye[1] + y * depth, eye[2] + z * depth)):
                    for channel in range(3):
                        colors[row, column, channel] = colors[row, column, channel] * _SHADE[channel] + 0.5
