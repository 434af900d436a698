"""Makes ground textures with texels finer than the cells, from the photos that coloured the map.

A photo gives only the fine detail, and only where it agrees with the map's own colour. That keeps out traffic and
whatever hid the ground, and leaves no seams of exposure.
"""

import itertools
import math
import tempfile
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region
from terrain_recon.mesh.export_pieces import Piece
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.cameras.lookup import colors_towards

_REACH = 16.0  # m; farther off, a pixel covers more ground than a cell
_LEAST_MOVE = 0.3  # m between photos that are used, or as much at the far end of a metre-long arm
_MARGIN = 8  # cells
_BLUR = 2.5  # cells; what is broader than this comes from the map
_AGREEMENT = 28.0  # of 255


class PhotoTexture:
    """The texels of a whole map, each from the nearest photo. They lie in a scratch file, to bound memory."""

    def __init__(self, graph: TileGraph, texels_a_cell: int, views: Iterable[View]) -> None:
        self._graph = graph
        self._factor = texels_a_cell
        self._slots: dict[TileKey, int] = {}
        side = TILE_SIZE * texels_a_cell
        # RGB, and how near the photo was taken; 0 for none.
        with tempfile.TemporaryFile() as scratch:
            self._texels = np.memmap(scratch, np.uint8, "w+", shape=(len(graph), side, side, 4))
        used: list[NDArray[np.float64]] = []
        for view in views:
            place = np.r_[view.pose.translation, view.pose.rotation[:, 2]]
            if all(np.linalg.norm(place - other) > _LEAST_MOVE for other in used):
                used = [*used[-7:], place]
                for key in self._tiles_before(view):
                    self._add(view, key)

    def of(self, piece: Piece) -> NDArray[np.uint8]:
        """Return a finer texture to use in place of a piece's own colours."""
        region = piece.region
        side = TILE_SIZE * self._factor
        texture = self._finer(piece.colors)
        rows, columns = region.height.shape
        across = range(region.ix >> TILE_SHIFT, ((region.ix + columns - 1) >> TILE_SHIFT) + 1)
        up = range(region.iy >> TILE_SHIFT, ((region.iy + rows - 1) >> TILE_SHIFT) + 1)
        for key in self._slots.keys() & itertools.product(across, up):
            west = key[0] * side - region.ix * self._factor
            south = key[1] * side - region.iy * self._factor
            into = texture[max(south, 0) : south + side, max(west, 0) : west + side]
            texels = self._texels[self._slots[key], max(-south, 0) :, max(-west, 0) :][: len(into), : into.shape[1]]
            np.copyto(into, texels[..., :3], where=texels[..., 3:] > 0)
        return texture

    def _tiles_before(self, view: View) -> list[TileKey]:
        """Return the tiles that lie in front of a camera and within its reach."""
        side = TILE_SIZE * self._graph.resolution
        eye = view.pose.translation[:2]
        *ahead, up = view.pose.rotation[:, 2]
        spans = (range(math.floor((at - _REACH) / side), math.floor((at + _REACH) / side) + 1) for at in eye)
        keys = [(x, y) for x, y in itertools.product(*spans) if (x, y) in self._graph]
        return [key for key in keys if abs(up) > 0.5 or (np.add(key, 0.5) * side - eye) @ ahead > -side / 2]

    def _add(self, view: View, key: TileKey) -> None:
        """Project a photo onto a tile, and keep the texels for which it is the nearest photo so far."""
        side = TILE_SIZE + 2 * _MARGIN
        factor = self._factor
        ix, iy = (index * TILE_SIZE - _MARGIN for index in key)
        region = read_region(self._graph, ix, iy, side, side, fill=True, layer="ground")
        steps = (np.arange(side * factor) + 0.5) * region.resolution / factor
        rays = np.empty((len(steps), len(steps), 3), np.float32)
        east, north, up = view.pose.translation - (*region.bounds[:2], 0)
        rays[..., 0] = steps - east
        rays[..., 1] = steps[:, None] - north
        rays[..., 2] = self._finer(region.height) - up
        photo = colors_towards(view, rays)
        cells = cv2.resize(photo, (side, side), interpolation=cv2.INTER_AREA)
        is_shared = region.has_color & (cells[..., 3] == 255)
        if not is_shared.any():
            return
        gap = (region.color - cells[..., :3].astype(np.float32)) * is_shared[..., None]
        weight = np.maximum(_blurred(is_shared.astype(np.float32)), 1e-3)
        offset = _blurred(gap) / weight[..., None]
        misfit = _blurred(np.abs(gap).max(axis=-1)) / weight
        agrees = np.kron(is_shared & (misfit < _AGREEMENT), np.ones((factor, factor), bool))
        nearness = 255 * (1 - np.hypot(rays[..., 0], rays[..., 1]) / _REACH) * agrees
        fine = np.dstack([photo[..., :3] + self._finer(offset) + 0.5, nearness]).clip(0, 255).astype(np.uint8)
        fine = fine[_MARGIN * factor : -_MARGIN * factor, _MARGIN * factor : -_MARGIN * factor]
        texels = self._texels[self._slots.setdefault(key, len(self._slots))]
        np.copyto(texels, fine, where=fine[..., 3:] > texels[..., 3:])

    def _finer(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Interpolate a grid of cells to the size of the texels."""
        return cv2.resize(np.ascontiguousarray(cells), None, fx=self._factor, fy=self._factor)


def _blurred(cells: NDArray[Any]) -> NDArray[Any]:
    return cv2.GaussianBlur(cells, (0, 0), _BLUR)
