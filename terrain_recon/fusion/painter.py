"""Colours voxels from a camera's image, minding what stands between the two."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.voxel_pool import VoxelPool
from terrain_recon.fusion.voxel_table import BATCH, place_voxels
from terrain_recon.fusion.voxel_update import add_color
from terrain_recon.jit import inlined, kernel
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.patch import GROUND_VOTE, Records
from terrain_recon.sensors.cameras.lens import Lens, View, pixel_at
from terrain_recon.sensors.points.labels import GROUND, REFLECTION
from terrain_recon.sensors.points.range_image import (
    Floats,
    RangeImage,
    bracketed,
    least_ranges,
    ranges_towards,
    sort_into_pixels,
)
from terrain_recon.sensors.points.scan import Scan

f32 = np.float32
Pixels = NDArray[np.uint8]

_HIDDEN_BY, _HIDDEN_GROWTH = 0.3, 0.06  # m, and more for each metre of range, by which a nearer return hides a place
_GRAZING = 1.6  # the ground hides only what is this many times as far, since each ray grazes it
_MOST_OCCLUDERS = 60_000
_COLOR_SHARE = 16  # a colour matters less to a viewer than a height


class Painter:
    """The scan that was just fused tells what stands between the camera and each voxel, traffic included."""

    def __init__(self) -> None:
        self.seconds = 0.0  # spent so far

    def paint(self, views: Iterable[View], scan: Scan, pool: VoxelPool) -> None:
        """Colours all voxels in view, as a scan hits most only after they have left the picture."""
        began = time.perf_counter()
        for view in views:
            corners, axes = pool.corners_from(view.pose.translation), np.ascontiguousarray(view.pose.rotation, f32)
            sight = axes, view.lens, view.pixels, *_occluders(view, scan)
            _paint(pool.voxels, pool.extents, corners, pool.sizes, *sight, scan.frame.model.max_range)
        self.seconds += time.perf_counter() - began


def colors_of(view: View, scan: Scan) -> Pixels:
    """The colour of each of the scan's own points; black where the camera does not see it."""
    xyz = np.nan_to_num(scan.xyz + (scan.viewpoint - view.pose.translation).astype(f32)[:, None])
    axes = np.ascontiguousarray(view.pose.rotation, f32)
    return _look_up(xyz, axes, view.lens, view.pixels, *_occluders(view, scan))


def _occluders(view: View, scan: Scan) -> RangeImage:
    shift, forward = (scan.viewpoint - view.pose.translation).astype(f32), view.pose.rotation[:, 2].astype(f32)
    returns = sort_into_pixels(_ahead(scan.xyz, scan.labels, shift, forward))
    return RangeImage(
        bracketed(least_ranges(returns, np.ones(len(returns.pixels), np.bool_)), False), returns.first_row
    )


@kernel
def _ahead(xyz: Floats, labels: Pixels, shift: Floats, forward: Floats) -> Floats:
    """The returns in front of the camera, as seen from it."""
    found, count = np.empty((3, len(labels)), np.float32), 0
    for point in range(0, len(labels), len(labels) // (2 * _MOST_OCCLUDERS) | 1):
        x, y, z = xyz[0, point] + shift[0], xyz[1, point] + shift[1], xyz[2, point] + shift[2]
        scale = f32(_GRAZING if labels[point] == GROUND else 1)
        found[0, count], found[1, count], found[2, count] = x * scale, y * scale, z * scale
        count += (x * forward[0] + y * forward[1] + z * forward[2] > 0) & (labels[point] != REFLECTION)
    return found[:, :count].copy()


@inlined
def _is_hidden(screen: Any, distance: Any) -> bool:
    return screen < distance * f32(1 - _HIDDEN_GROWTH) - f32(_HIDDEN_BY)


@kernel
def _paint(
    pool: Records,
    extents: Records,
    corners: Floats,
    sizes: Floats,
    axes: Floats,
    lens: Lens,
    pixels: Pixels,
    nearest: Floats,
    first_row: int,
    reach: float,
) -> None:
    xs, ys, zs, screens = np.empty(BATCH, f32), np.empty(BATCH, f32), np.empty(BATCH, f32), np.empty(BATCH, f32)
    side, no_shift = TILE_SIZE * sizes[0], np.zeros(3, np.float32)
    for at in range(len(extents)):
        extent, corner, painted = extents[at], corners[at], 0
        # A camera that looks nearly level sees nothing behind it.
        if axes[0, 2] * (corner[0] + side / 2) + axes[1, 2] * (corner[1] + side / 2) < -side and abs(axes[2, 2]) < 0.5:
            continue
        for first in range(extent.start, extent.start + extent.count, BATCH):
            batch = pool[first : min(first + BATCH, extent.start + extent.count)]
            place_voxels(batch, corner, sizes, xs, ys, zs)
            ranges_towards(nearest, first_row, xs[: len(batch)], ys, zs, no_shift, np.inf, screens)
            for index in range(len(batch)):
                x, y, z, voxel = xs[index], ys[index], zs[index], batch[index]
                if voxel.vote >= GROUND_VOTE:  # it will stand for its whole cell
                    x, y = (
                        x + (f32(128) - voxel.x) * sizes[0] / f32(256),
                        y + (f32(128) - voxel.y) * sizes[0] / f32(256),
                    )
                distance = np.sqrt(x * x + y * y + z * z)
                if distance < reach and not _is_hidden(screens[index], distance):
                    row, column = pixel_at(x, y, z, axes, lens, pixels)
                    if row >= 0:
                        red, green, blue = pixels[row, column, 0], pixels[row, column, 1], pixels[row, column, 2]
                        add_color(voxel, f32(red), f32(green), f32(blue), distance)
                        painted += 1
        if painted:
            extent.changes = max(extent.changes, 0) + painted // _COLOR_SHARE


@kernel
def _look_up(xyz: Floats, axes: Floats, lens: Lens, pixels: Pixels, nearest: Floats, first_row: int) -> Pixels:
    colors, screens = np.zeros((xyz.shape[1], 3), np.uint8), np.empty(xyz.shape[1], np.float32)
    ranges_towards(nearest, first_row, xyz[0], xyz[1], xyz[2], np.zeros(3, np.float32), np.inf, screens)
    for point in range(len(colors)):
        x, y, z = xyz[0, point], xyz[1, point], xyz[2, point]
        row, column = pixel_at(x, y, z, axes, lens, pixels)
        if row >= 0 and not _is_hidden(screens[point], np.sqrt(x * x + y * y + z * z)):
            for channel in range(3):
                colors[point, channel] = max(pixels[row, column, channel], 1)
    return colors
