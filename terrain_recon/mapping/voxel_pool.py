"""The voxels of all active submaps in one array, so that each step of a scan is one call of a kernel."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.atlas import Active, Atlas
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.submap import VOXEL, voxel_height
from terrain_recon.mapping.voxel_table import EXTENT, fill_table

_FEWEST = 1024  # voxels that a submap has room for
_FIRST_SIZE = 2**22  # voxels; the system commits pages only when they are first written


class VoxelPool:
    """A submap's `voxels` are a view of its extent. Its hash table lies in `tables`, at twice the place and size."""

    def __init__(self, atlas: Atlas) -> None:
        self.voxels, self.tables = np.empty(_FIRST_SIZE, VOXEL), np.empty(2 * _FIRST_SIZE, np.int32)
        self.extents = np.zeros(0, EXTENT)
        self.sizes = np.array((atlas.resolution, voxel_height(atlas.resolution)), np.float32)  # a voxel's
        self._atlas, self.resolution = atlas, atlas.resolution
        self._actives: list[Active] = []  # of each extent
        self._indices: dict[TileKey, int] = {}
        self._generation = -1
        self._end = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # starts, by size

    def corners_from(self, viewpoint: NDArray[np.float64]) -> NDArray[np.float32]:
        """Of each extent: the submap's south-western corner and its base."""
        self._follow_atlas()
        return (self.extents["corner"] - viewpoint).astype(np.float32)

    def make_room(self, keys: Sequence[TileKey], more: NDArray[np.int32], underfoot: float) -> NDArray[np.int64]:
        """The extents of these tiles' submaps, each with room for so many more voxels."""
        for key in keys:
            if key not in self._atlas.active:
                self._atlas.activate(key, underfoot)
        self._follow_atlas()
        indices = np.array([self._indices[key] for key in keys], np.int64)
        needed = self.extents["count"][indices] + more
        for at in np.flatnonzero(needed > self.extents["size"][indices]).tolist():
            self._allot(int(indices[at]), int(needed[at]))
        return indices

    def publish(self) -> None:
        """Tell the submaps and the atlas what the kernels did."""
        changed = np.flatnonzero(self.extents["changes"] >= 0)
        starts, counts, changes = (self.extents[name][changed].tolist() for name in ("start", "count", "changes"))
        submaps = [self._actives[index].submap for index in changed.tolist()]
        for submap, start, count in zip(submaps, starts, counts, strict=True):
            submap.voxels = self.voxels[start : start + count]
        self._atlas.touch(dict(zip((submap.key for submap in submaps), changes, strict=True)))
        self.extents["changes"] = -1

    def _follow_atlas(self) -> None:
        atlas = self._atlas
        if self._generation == atlas.generation:
            return
        stays = np.array([atlas.active.get(active.submap.key) is active for active in self._actives], bool)
        for start, size in self.extents[~stays][["start", "size"]].tolist():
            self._free[size].append(start)
        self._actives = [active for active, kept in zip(self._actives, stays, strict=True) if kept]
        known, first = {active.submap.key for active in self._actives}, len(self._actives)
        self._actives += (active for key, active in atlas.active.items() if key not in known)
        old, self.extents = self.extents[stays], np.zeros(len(self._actives), EXTENT)
        self.extents[:first], side = old, TILE_SIZE * atlas.resolution
        for index, active in enumerate(self._actives[first:], first):
            (x, y), submap = active.submap.key, active.submap
            self.extents[index] = (x * side, y * side, submap.base), 0, 0, len(submap.voxels), -1, (x + y) % 12
            self._allot(index, len(submap.voxels))
        self._indices = {active.submap.key: index for index, active in enumerate(self._actives)}
        self._generation = atlas.generation

    def _allot(self, index: int, least: int) -> None:
        extent, submap = self.extents[index], self._actives[index].submap
        size = 1 << (max(least, _FEWEST) - 1).bit_length()
        start = self._free[size].pop() if self._free[size] else self._append(size)
        if extent["size"]:
            self._free[int(extent["size"])].append(int(extent["start"]))
        voxels = self.voxels[start : start + len(submap.voxels)]
        voxels.view(np.uint32)[:] = submap.voxels.view(np.uint32)
        fill_table(voxels, self.tables[2 * start : 2 * (start + size)])
        extent["start"], extent["size"], submap.voxels = start, size, voxels

    def _append(self, size: int) -> int:
        start, self._end = self._end, self._end + size
        if self._end > len(self.voxels):
            voxels, tables = np.empty(2 * self._end, VOXEL), np.empty(4 * self._end, np.int32)
            for active, (at, room, count) in zip(
                self._actives, self.extents[["start", "size", "count"]].tolist(), strict=True
            ):
                if room:
                    voxels[at : at + count].view(np.uint32)[:] = active.submap.voxels.view(np.uint32)
                    tables[2 * at : 2 * (at + room)] = self.tables[2 * at : 2 * (at + room)]
                    active.submap.voxels = voxels[at : at + count]
            self.voxels, self.tables = voxels, tables
        return start
