"""The paper's rival: a preallocated 1025x1025 height field under a full quadtree.

It is compiled like the tile graph and uses the same triangulator, but does less: one weighted mean a
cell, with no checks, drift correction or second hypothesis. It covers 102 m, so a longer drive wraps
around and overwrites old ground, at the same cost a frame.
"""

from collections.abc import Iterator

import numba
import numpy as np

from terrain_recon.config.node import MeshSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import Region
from terrain_recon.mesh.shading import base_colors, shade
from terrain_recon.mesh.triangulation import Mesh, triangulate

SIDE = 1024  # cells
LEAF = 64  # cells along the side of a leaf
RESOLUTION = 0.1  # m


@numba.njit(fastmath={"contract", "arcp"}, error_model="numpy")
def _fuse(
    units: np.ndarray,
    colors: np.ndarray,
    rotation: np.ndarray,
    translation: np.ndarray,
    height: np.ndarray,
    weight: np.ndarray,
    color: np.ndarray,
    lap: np.ndarray,
    dirty: np.ndarray,
) -> None:
    """Add each pixel to its cell's inverse-variance mean. `lap` tells which wrap of the field a cell belongs to."""
    rows, columns = units.shape
    for r in range(rows):
        for c in range(columns):
            if units[r, c] == -0x8000:
                continue
            x = (rows / 2 - r - 0.5) * RESOLUTION
            y = (columns / 2 - c - 0.5) * RESOLUTION
            z = units[r, c] * 0.01
            ix = int(np.floor((rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z + translation[0]) * 10))
            iy = int(np.floor((rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z + translation[1]) * 10))
            top = rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z + translation[2]
            row = iy % SIDE
            column = ix % SIDE
            this_lap = (ix // SIDE * 31 + iy // SIDE) & 0x7F
            if lap[row, column] != this_lap:
                lap[row, column] = this_lap
                weight[row, column] = 0
                height[row, column] = 0
            trust = 1 / (0.005 + 0.00038 * (x * x + y * y)) ** 2
            weight[row, column] += trust
            share = trust / weight[row, column]
            height[row, column] += share * (top - height[row, column])
            for channel in range(3):
                color[row, column, channel] = (1 - share) * color[row, column, channel] + share * colors[r, c, channel]
            dirty[row // LEAF, column // LEAF] = True


class Quadtree:
    """A height field that wraps around, with a mesh for each leaf and one for the whole."""

    def __init__(self) -> None:
        shape = (SIDE + 1, SIDE + 1)
        self.height = np.full(shape, np.nan, np.float32)
        self.weight = np.zeros(shape, np.float32)
        self.color = np.zeros((*shape, 3), np.uint8)
        self.lap = np.full(shape, -1, np.int8)
        self.dirty = np.zeros((SIDE // LEAF,) * 2, bool)
        self.meshes: dict[tuple[int, int], Mesh] = {}

    @property
    def allocated(self) -> int:
        """The bytes that the field takes."""
        return sum(array.nbytes for array in (self.height, self.weight, self.color, self.lap))

    def fuse(self, units: np.ndarray, colors: np.ndarray, pose: Transform) -> None:
        """Add a height map in centimetres, with its colours."""
        _fuse(
            units, colors, pose.rotation, pose.translation, self.height, self.weight, self.color, self.lap, self.dirty
        )

    def mesh_whole(self) -> None:
        """Triangulate the whole field as one mesh."""
        self._mesh(0, 0, SIDE)

    def mesh_changed(self) -> None:
        """Triangulate only the leaves that the last frame touched."""
        for row, column in self._dirty_leaves(0, 0, len(self.dirty)):
            self._mesh(row * LEAF, column * LEAF, LEAF)
        self.dirty[:] = False

    def _dirty_leaves(self, row: int, column: int, size: int) -> Iterator[tuple[int, int]]:
        if not self.dirty[row : row + size, column : column + size].any():
            return
        if size == 1:
            yield row, column
            return
        half = size // 2
        for down, across in ((0, 0), (0, half), (half, 0), (half, half)):
            yield from self._dirty_leaves(row + down, column + across, half)

    def _mesh(self, row: int, column: int, size: int) -> None:
        part = np.s_[row : row + size + 1, column : column + size + 1]
        height = np.ascontiguousarray(self.height[part])
        color = np.ascontiguousarray(self.color[part])
        known = ~np.isnan(height)
        settings = MeshSettings()
        region = Region(column, row, RESOLUTION, height, height, color, known, known, height * np.nan)
        self.meshes[row, column] = triangulate(
            region, settings.tolerance, shade(region, base_colors(region)), settings.color_tolerance
        )
