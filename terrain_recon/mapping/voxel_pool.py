"""Holds the voxels of all active submaps in one array, so that each step of fusing a scan is one call of a kernel."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.atlas import Active, Atlas
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.channels import ExtraChannel, extra_channels, type_with_channels, with_channels
from terrain_recon.map.submap import VOXEL, voxel_height
from terrain_recon.mapping.voxel_table import SLAB, fill_table

_SMALLEST_SLAB = 1024  # Voxels.
_FIRST_SIZE = 2**22  # Voxels. The system commits memory only when it is first written.
_PHASES = 12


class VoxelPool:
    """Each active submap has a slab of `voxels`, and its own `voxels` are a view of that.

    Its hash table lies in `tables`, at twice the slab's start and size. Call `report_changes` after kernels
    have changed voxels.
    """

    def __init__(self, atlas: Atlas) -> None:
        self.voxels = np.empty(_FIRST_SIZE, VOXEL)
        self.tables = np.empty(2 * _FIRST_SIZE, np.int32)
        self.slabs = np.zeros(0, SLAB)
        self.resolution = atlas.resolution
        self.sizes = np.array((atlas.resolution, voxel_height(atlas.resolution)), np.float32)  # Of a voxel.
        self._atlas = atlas
        self._actives: list[Active] = []  # The submap of each slab.
        self._indices: dict[TileKey, int] = {}  # The slab of each submap.
        self._generation = -1  # The atlas's generation that the slabs match.
        self._end = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # The starts of unused slabs, by their size.

    def corners_from(self, viewpoint: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the corner of each slab's submap, relative to a viewpoint, so that kernels can work in float32."""
        self._follow_atlas()
        return (self.slabs["corner"] - viewpoint).astype(np.float32)

    def make_room(self, keys: Sequence[TileKey], more: NDArray[np.int32], ground_altitude: float) -> NDArray[np.int64]:
        """Give each of these tiles an active submap with room for so many more voxels, and return their slabs."""
        for key in keys:
            if key not in self._atlas.active:
                self._atlas.activate(key, ground_altitude)
        self._follow_atlas()
        indices = np.array([self._indices[key] for key in keys], np.int64)
        needed = self.slabs["count"][indices] + more
        for at in np.flatnonzero(needed > self.slabs["size"][indices]).tolist():
            self._allot(int(indices[at]), int(needed[at]))
        return indices

    def add_channels(self, channels: Iterable[ExtraChannel]) -> None:
        """Give all voxels those of these channels that they lack."""
        present = extra_channels(self.voxels.dtype)
        if missing := tuple(channel for channel in channels if channel not in present):
            self._atlas.add_channels(missing)
            self._reallocate(len(self.voxels), present + missing)

    def report_changes(self) -> None:
        """Tell the submaps and the atlas what the kernels changed."""
        changed = np.flatnonzero(self.slabs["changes"] >= 0)
        starts, counts, changes = (self.slabs[name][changed].tolist() for name in ("start", "count", "changes"))
        submaps = [self._actives[index].submap for index in changed.tolist()]
        for submap, start, count in zip(submaps, starts, counts, strict=True):
            submap.voxels = self.voxels[start : start + count]
        self._atlas.touch(dict(zip((submap.key for submap in submaps), changes, strict=True)))
        self.slabs["changes"] = -1

    def _follow_atlas(self) -> None:
        """Free the slabs of submaps that are no longer active, and give slabs to the new ones."""
        atlas = self._atlas
        if self._generation == atlas.generation:
            return
        stays = np.array([atlas.active.get(active.submap.key) is active for active in self._actives], bool)
        for start, size in self.slabs[~stays][["start", "size"]].tolist():
            self._free[size].append(start)
        kept = [active for active, is_kept in zip(self._actives, stays, strict=True) if is_kept]
        kept_keys = {active.submap.key for active in kept}
        self._actives = kept + [active for key, active in atlas.active.items() if key not in kept_keys]
        slabs = np.zeros(len(self._actives), SLAB)
        slabs[: len(kept)] = self.slabs[stays]
        self.slabs = slabs
        side = TILE_SIZE * atlas.resolution
        for index in range(len(kept), len(self._actives)):
            submap = self._actives[index].submap
            x, y = submap.key
            slabs[index] = (x * side, y * side, submap.base), 0, 0, len(submap.voxels), -1, (x + y) % _PHASES
            self.add_channels(extra_channels(submap.voxels.dtype))
            self._allot(index, len(submap.voxels))
        self._indices = {active.submap.key: index for index, active in enumerate(self._actives)}
        self._generation = atlas.generation

    def _allot(self, index: int, least: int) -> None:
        """Move a submap's voxels to a slab with room for at least so many."""
        slab = self.slabs[index]
        submap = self._actives[index].submap
        size = 1 << (max(least, _SMALLEST_SLAB) - 1).bit_length()
        start = self._free[size].pop() if self._free[size] else self._append(size)
        if slab["size"]:
            self._free[int(slab["size"])].append(int(slab["start"]))
        self._move_voxels(index, start)
        fill_table(submap.voxels, self.tables[2 * start : 2 * (start + size)])
        slab["start"] = start
        slab["size"] = size

    def _append(self, size: int) -> int:
        """Return the start of a new slab at the end of the pool, which grows if need be."""
        start = self._end
        self._end += size
        if self._end > len(self.voxels):
            self._reallocate(2 * self._end, extra_channels(self.voxels.dtype))
        return start

    def _reallocate(self, size: int, channels: tuple[ExtraChannel, ...]) -> None:
        """Move all slabs to the same places in new arrays."""
        old_tables = self.tables
        self.voxels = np.empty(size, type_with_channels(VOXEL, channels))
        self.tables = np.empty(2 * size, np.int32)
        for index, (start, room) in enumerate(self.slabs[["start", "size"]].tolist()):
            if room:
                self._move_voxels(index, start)
                self.tables[2 * start : 2 * (start + room)] = old_tables[2 * start : 2 * (start + room)]

    def _move_voxels(self, index: int, start: int) -> None:
        submap = self._actives[index].submap
        voxels = self.voxels[start : start + len(submap.voxels)]
        voxels.view(np.uint32)[:] = with_channels(submap.voxels, extra_channels(voxels.dtype)).view(np.uint32)
        submap.voxels = voxels
