"""Puts scans into the atlas: what they hit, and what they saw through."""

import math
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.mapping.clearing import clear, doubt
from terrain_recon.mapping.track import Track
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_update import add_returns, sort_by_tile
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.points.range_image import RangeImage
from terrain_recon.sensors.points.scan import Scan

_QUICK = 4  # scans in `fusion.confirm_time`; a slower sensor has none to spare for taking turns
_HIGHEST_MAST = 4.0  # m; a sensor that is higher over the ground flies
_REMEMBERED, _REMEMBER_EVERY = 4, 2 * SECOND // 5  # range images of each sensor
_FORGOTTEN_AFTER = 5 * SECOND  # of silence, as the world or the local frame may have changed
_NO_INTENSITY, _NO_COLORS = np.zeros(0, np.float32), np.zeros((0, 3), np.uint8)


class _Earlier(NamedTuple):
    stamp: int
    viewpoint: NDArray[np.float64]
    free: RangeImage


class PointFusion:
    """`confirm` is the number of scans that it takes to show a thing where there was none."""

    def __init__(self, atlas: Atlas, vehicle: VehicleSettings) -> None:
        self._track = Track(vehicle, atlas.resolution)
        self.pool = VoxelPool(atlas)
        self._side = TILE_SIZE * atlas.resolution
        self._earlier: defaultdict[str, deque[_Earlier]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))  # by topic
        self._scans: Counter[str] = Counter()

    def clear(self, scan: Scan, body: Transform, topic: str, confirm: int) -> None:
        if scan.free is not None:
            if scan.viewpoint[2] - scan.underfoot < _HIGHEST_MAST and not scan.frame.planar:
                self._track.advance([*body.translation[:2].tolist(), scan.underfoot], self.pool)
            pool, corners = self.pool, self.pool.corners_from(scan.viewpoint)
            self._scans[topic] += 1
            clear(
                pool.voxels, pool.tables, pool.extents, corners, pool.sizes, *scan.free, scan.noise,
                scan.frame.model.max_range, min(1 - confirm, -1), self._scans[topic] * (confirm >= _QUICK),
            )  # fmt: skip

    def add(self, scan: Scan, topic: str, confirm: int) -> None:
        pool, noise, side = self.pool, scan.noise, self._side
        x, y, _ = scan.viewpoint.tolist()
        around = math.ceil(scan.frame.model.max_range / side) + 1
        west, south, tiles = math.floor(x / side) - around, math.floor(y / side) - around, 2 * around + 1
        order, starts = sort_by_tile(scan.xyz, scan.labels, x - west * side, y - south * side, side, tiles)
        used = np.flatnonzero(starts[1:] > starts[:-1])
        spans = np.column_stack([starts[used], starts[used + 1]])
        keys = [(west + tile % tiles, south + tile // tiles) for tile in used.tolist()]
        hit = pool.make_room(keys, spans[:, 1] - spans[:, 0], scan.underfoot)
        corners, counts = pool.corners_from(scan.viewpoint), pool.extents["count"].copy()
        intensity = _NO_INTENSITY if scan.intensity is None else scan.intensity
        colors = _NO_COLORS if scan.colors is None else scan.colors
        add_returns(
            pool.voxels, pool.tables, pool.extents, corners, pool.sizes, hit, spans, order,
            scan.xyz, scan.labels, intensity, colors, noise,
        )  # fmt: skip
        self._track.doubt(pool, counts)
        for earlier in self._earlier[topic] if confirm > 1 else ():
            shift = (scan.viewpoint - earlier.viewpoint).astype(np.float32)
            doubt(
                pool.voxels, pool.extents, counts, corners, pool.sizes, shift, *earlier.free, noise, min(3 - confirm, 0)
            )

    def remember(self, scan: Scan, topic: str, stamp: int) -> None:
        """A follower hides its own trail from later scans, but it drives where earlier ones saw nothing."""
        images = self._earlier[topic]
        if images and abs(stamp - images[-1].stamp) > _FORGOTTEN_AFTER:
            images.clear()
        if scan.free and not (images and 0 <= stamp - images[-1].stamp < _REMEMBER_EVERY):
            images.append(_Earlier(stamp, scan.viewpoint, scan.free))

    def forget(self) -> None:
        self._earlier.clear()

    def state(self) -> dict[str, Any]:
        free = {topic: [_as_state(image) for image in images] for topic, images in self._earlier.items()}
        return {"scans": dict(self._scans), "free": free, "track": list(self._track.places)}

    def restore(self, state: dict[str, Any]) -> None:
        self._scans = Counter(state["scans"])
        self.forget()
        self._track.places.clear()
        self._track.places += state.get("track", ())
        for topic, images in state.get("free", {}).items():
            for image in images:
                free = RangeImage(image["ranges"], image["first_row"])
                self._earlier[topic].append(_Earlier(image["stamp"], np.array(image["viewpoint"]), free))


def _as_state(image: _Earlier) -> dict[str, Any]:
    ranges, first_row = image.free
    return {"stamp": image.stamp, "viewpoint": image.viewpoint.tolist(), "ranges": ranges, "first_row": first_row}
