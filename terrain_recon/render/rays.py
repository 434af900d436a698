"""Casts rays at triangles with Open3D, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.meshes.scene import Floats
from terrain_recon.render.engine import load_open3d


@dataclass(frozen=True)
class Hits:
    """What the rays hit. Each array has a row for each ray."""

    distance: NDArray[np.float32]  # infinite for a miss
    mesh: NDArray[np.uint32]
    face: NDArray[np.uint32]
    weights: NDArray[np.float32]  # of the face's second and third corners
    normal: NDArray[np.float32]  # of the face


class Target:
    """Meshes that rays can hit, in the map frame. They are stored about their middle, as Open3D works in 32 bits."""

    def __init__(self, meshes: Sequence[tuple[Floats, NDArray[Any]]]) -> None:
        open3d = load_open3d()
        self._tensor = open3d.core.Tensor.from_numpy
        self._scene = open3d.t.geometry.RaycastingScene()
        corners = np.array([end(vertices, axis=0) for vertices, _ in meshes for end in (np.min, np.max)])
        self.middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
        self.radius = float(np.linalg.norm(np.ptp(corners, axis=0))) / 2
        for vertices, faces in meshes:
            arrays = np.ascontiguousarray(vertices - self.middle, np.float32), np.ascontiguousarray(faces, np.uint32)
            self._scene.add_triangles(*map(self._tensor, arrays))

    def cast(self, origin: Floats, directions: Floats) -> Hits:
        """Find the first hit of each ray from one origin."""
        rays = self._rays(origin, directions)
        found = self._scene.cast_rays(self._tensor(rays))
        names = ("t_hit", "geometry_ids", "primitive_ids", "primitive_uvs", "primitive_normals")
        return Hits(*(found[name].numpy() for name in names))

    def blocks(self, origins: Floats, direction: Floats) -> NDArray[np.bool_]:
        """Return whether the ray from each origin in one direction hits anything."""
        if not len(origins):
            return np.zeros(0, bool)
        rays = self._rays(origins, direction)
        return self._scene.test_occlusions(self._tensor(rays)).numpy()

    def is_near(self, origin: Floats, directions: Floats, reach: float) -> NDArray[np.bool_]:
        """Return whether each ray passes within about `reach` of the middle. This cheap test culls most rays."""
        offset = (self.middle - origin).astype(np.float32)
        beyond = float(offset @ offset) - 1.1 * reach**2
        return directions @ offset >= (beyond**0.5 if beyond > 0 else -np.inf)

    def _rays(self, origins: Floats, directions: Floats) -> NDArray[np.float32]:
        rays = np.empty((max(origins.size, directions.size) // 3, 6), np.float32)
        rays[:, :3] = origins - self.middle
        rays[:, 3:] = directions
        return rays
