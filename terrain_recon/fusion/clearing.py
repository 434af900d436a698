"""Evidence against things: rays that passed through the place where they are, after them or before."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.voxel_table import Corner, Table, centroid, slot_of
from terrain_recon.jit import inlined, lean_kernel
from terrain_recon.map.patch import FIRM_EVIDENCE, GROUND_VOTE, Records
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.points.ground import OTHER
from terrain_recon.sensors.points.range_image import Floats, RangeImage, range_towards
from terrain_recon.sensors.points.scan import Scan

f32 = np.float32

SEEN_THROUGH = 2  # the evidence that a voxel loses to a scan which shows it gone
_MARGIN, _MARGIN_SIGMAS = 0.25, 3.0  # m, and sigmas of range, by which a ray must reach past a voxel
_STUMP = 0.35  # m; rays cannot pass under what is left this low, so it goes with what stood on it
_TALLEST = 4.0  # m; nor do they come back from the sky behind a lorry's top
_REMEMBERED, _REMEMBER_EVERY = 4, 2 * SECOND // 5  # range images


@inlined
def _margin(noise: Floats, squared: Any) -> Any:
    return f32(_MARGIN) + f32(_MARGIN_SIGMAS) * (noise[0] + noise[1] * squared)


@lean_kernel
def _take_along(voxels: Records, table: Table, key: Any, way: int, levels: int, firmest: int) -> None:
    """Take the evidence of the voxels that go on from `key` in its column, up to a gap or a firmer one."""
    gaps = 0
    for step in range(1, levels + 1):
        index = table[slot_of(key + way * step, voxels, table)]
        if index < 0:
            gaps += 1
            if gaps > 2:
                return
        elif voxels[index].vote >= GROUND_VOTE or voxels[index].evidence > firmest:
            return
        else:
            voxels[index].evidence, gaps = min(voxels[index].evidence, -1), 0


@lean_kernel
def clear(
    voxels: Records, table: Table, corner: Corner, free: Floats, first_row: int, noise: Floats, reach: float, least: int
) -> int:
    """Weaken the voxels that the scan saw through, to no less than `least`. Returns how many ceased to show."""
    gone = 0
    for voxel in voxels:
        if voxel.evidence <= least:
            continue
        x, y, z = centroid(voxel, corner)
        squared = x * x + y * y + z * z
        beyond = range_towards(free, first_row, x, y, z, f32(0)) - _margin(noise, squared)
        if beyond > 0 and squared < beyond * beyond and squared < reach * reach:
            before = voxel.evidence
            voxel.evidence = max(before - SEEN_THROUGH, least)
            if voxel.evidence <= 0:
                gone += before > 0
                if before > 0:
                    _take_along(voxels, table, np.int64(voxel.key), -1, int(_STUMP / corner[4]), 127)
                if z > -_STUMP:
                    _take_along(voxels, table, np.int64(voxel.key), 1, int(_TALLEST / corner[4]), FIRM_EVIDENCE - 1)
    return gone


@lean_kernel
def _doubt(
    xyz: Floats, others: Table, shift: Floats, free: Floats, first_row: int, noise: Floats, least: int, doubts: Any
) -> None:
    for signed in others:
        point = np.uint32(signed)
        x, y, z = xyz[0, point] + shift[0], xyz[1, point] + shift[1], xyz[2, point] + shift[2]
        squared = x * x + y * y + z * z
        own = xyz[0, point] ** 2 + xyz[1, point] ** 2
        beyond = range_towards(free, first_row, x, y, z, f32(0)) - _margin(noise, max(squared, own))
        if beyond > 0 and squared < beyond * beyond:
            doubts[point] = max(doubts[point] - SEEN_THROUGH, least)


@dataclass(frozen=True)
class _Earlier:
    stamp: int
    viewpoint: NDArray[np.float64]
    free: RangeImage


class FreeSpaceMemory:
    """One sensor's last few range images. A follower hides its own trail, but it drives where they saw nothing."""

    def __init__(self) -> None:
        self._images: deque[_Earlier] = deque(maxlen=_REMEMBERED)

    def doubts(self, scan: Scan, noise: Floats, least: int) -> NDArray[np.int8]:
        """For each point, the evidence against a voxel that it makes: zero, down to `least`."""
        doubts, others = np.zeros(len(scan.labels), np.int8), np.flatnonzero(scan.labels == OTHER).astype(np.int32)
        for image in self._images:
            _doubt(scan.xyz, others, (scan.viewpoint - image.viewpoint).astype(f32), *image.free, noise, least, doubts)
        return doubts

    def add(self, stamp: int, scan: Scan) -> None:
        if scan.free and not (self._images and 0 <= stamp - self._images[-1].stamp < _REMEMBER_EVERY):
            self._images.append(_Earlier(stamp, scan.viewpoint, scan.free))

    def state(self) -> list[dict[str, Any]]:
        return [
            {
                "stamp": i.stamp,
                "viewpoint": i.viewpoint.tolist(),
                "ranges": i.free.ranges,
                "first_row": i.free.first_row,
            }
            for i in self._images
        ]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for image in state:
            free = RangeImage(image["ranges"], image["first_row"])
            self._images.append(_Earlier(image["stamp"], np.array(image["viewpoint"]), free))
