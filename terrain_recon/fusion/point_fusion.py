"""Puts scans into the atlas: what they hit, and what they saw through."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from terrain_recon.fusion.clearing import FreeSpaceMemory, clear
from terrain_recon.fusion.voxel_table import corner_from, make_room
from terrain_recon.fusion.voxel_update import SUMS, gather, sort_by_tile, update
from terrain_recon.jit import plain
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.sensors.points.range_image import Floats
from terrain_recon.sensors.points.scan import Scan

_EVERY_SCAN_WITHIN = 16.0  # m; farther patches take turns at being cleared, as they hold most voxels and matter least
_QUICK = 4  # scans in `fusion.confirm_time`; a slower sensor has none to spare for turns
_NO_INTENSITY, _NO_COLORS = np.zeros(0, np.float32), np.zeros((0, 3), np.uint8)


class PointFusion:
    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        self._memories: defaultdict[str, FreeSpaceMemory] = defaultdict(FreeSpaceMemory)  # by topic
        self._scans: Counter[str] = Counter()
        self._places, self._sums = np.zeros(0, np.int32), np.zeros((0, SUMS), np.float32)

    def clear(self, scan: Scan, topic: str, confirm: int) -> None:
        """`confirm` is the number of scans that it takes to show a thing where there was none."""
        if scan.free is None:
            return
        atlas, reach, noise = self._atlas, scan.frame.model.max_range, _noise_of(scan)
        side, changes = TILE_SIZE * atlas.resolution, {}
        self._scans[topic] += 1
        for key, active in atlas.active.items():
            corner = corner_from(scan.viewpoint, active.patch, atlas.resolution)
            distance = math.hypot(float(corner[0]) + side / 2, float(corner[1]) + side / 2)
            period = 1 + int(distance / _EVERY_SCAN_WITHIN) * (confirm >= _QUICK)
            if distance < reach + side and len(active.patch.voxels) and (self._scans[topic] + sum(key)) % period == 0:
                table = make_room(active, 0)[1]
                changes[key] = clear(active.patch.voxels, table, corner, *scan.free, noise, reach, min(1 - confirm, -1))
        atlas.touch(changes)

    def add(self, scan: Scan, topic: str, confirm: int) -> None:
        atlas, cloud, noise = self._atlas, scan.frame.cloud, _noise_of(scan)
        doubts = self._memories[topic].doubts(scan, noise, min(2 - confirm, -1) if confirm > 1 else 0)
        intensity = _NO_INTENSITY if cloud.intensity is None else plain(cloud.intensity, np.float32)
        colors = _NO_COLORS if cloud.colors is None else plain(cloud.colors, np.uint8)
        changes = {}
        for key, order in self._by_tile(scan).items():
            active = atlas.activate(key, scan.underfoot)
            patch, corner = active.patch, corner_from(scan.viewpoint, active.patch, atlas.resolution)
            voxels, table = make_room(active, len(order))
            if len(voxels) > len(self._places):
                self._places, self._sums = np.full(len(voxels), -1, np.int32), np.empty((len(voxels), SUMS), np.float32)
            count, rows = gather(
                voxels, len(patch.voxels), table, corner, order, scan.xyz, scan.labels, doubts, intensity, colors,
                self._places, self._sums,
            )  # fmt: skip
            patch.voxels = voxels[:count]
            has = len(intensity) > 0, len(colors) > 0
            changes[key] = update(voxels, corner, self._sums[:rows], noise, self._places, *has)
        atlas.touch(changes)

    def remember(self, scan: Scan, topic: str, stamp: int) -> None:
        self._memories[topic].add(stamp, scan)

    def state(self) -> dict[str, Any]:
        return {"scans": dict(self._scans), "free": {topic: memory.state() for topic, memory in self._memories.items()}}

    def restore(self, state: dict[str, Any]) -> None:
        self._scans = Counter(state["scans"])
        self._memories.clear()
        for topic, images in state.get("free", {}).items():
            self._memories[topic].restore(images)

    def _by_tile(self, scan: Scan) -> dict[TileKey, Any]:
        side, (x, y, _) = TILE_SIZE * self._atlas.resolution, scan.viewpoint.tolist()
        around = math.ceil(scan.frame.model.max_range / side) + 1
        west, south, tiles = math.floor(x / side) - around, math.floor(y / side) - around, 2 * around + 1
        order, starts = sort_by_tile(scan.xyz, scan.labels, x - west * side, y - south * side, side, tiles)
        edges = starts.tolist()
        return {
            (west + tile % tiles, south + tile // tiles): order[edges[tile] : edges[tile + 1]]
            for tile in np.flatnonzero(np.diff(starts)).tolist()
        }


def _noise_of(scan: Scan) -> Floats:
    model = scan.frame.model
    return np.array((model.range_sigma, model.range_sigma_growth, model.angle_sigma), np.float32)
