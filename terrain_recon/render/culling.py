"""Leaves out the tiles that a camera cannot see, so that a still need not mesh them."""

import numpy as np

from terrain_recon.map.cells import TILE_SIZE, Tile, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.tile_view import TileView
from terrain_recon.render.camera import Camera

_RAYS = 48  # along the picture's longer side
_SHADOW_REACH = 4.0  # m beside the view, from within which things may cast shadows into it


class TilesInView(TileView):
    """Has only the tiles that lie near the rays of a picture, as seen from above, and within the camera's fog."""

    def __init__(self, source: TileGraph, camera: Camera, size: tuple[int, int]) -> None:
        super().__init__(source)
        side = TILE_SIZE * source.resolution
        margin = side / np.sqrt(2) + _SHADOW_REACH + camera.fog_end / _RAYS
        columns, rows = (max(_RAYS * each // max(size), 2) for each in size)
        rays = camera.directions((columns, rows))[:, :2]
        rays = rays / np.maximum(np.linalg.norm(rays, axis=1, keepdims=True), 1e-9)
        keys = np.array(source.keys(), int).reshape(-1, 2)
        offsets = (keys + 0.5) * side - camera.pose.translation[:2]
        distances = np.linalg.norm(offsets, axis=1)
        near = np.flatnonzero(distances < camera.fog_end + side)
        along = np.array([(rays @ offset).max(initial=0) for offset in offsets[near]])
        is_seen = distances[near] ** 2 - along**2 < margin**2
        self._keys = dict.fromkeys(map(tuple, keys[near[is_seen]].tolist()))

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: TileKey) -> bool:
        return key in self._keys

    def keys(self) -> list[TileKey]:
        return list(self._keys)

    def read(self, key: TileKey) -> Tile | None:
        return self.source.read(key) if key in self._keys else None
