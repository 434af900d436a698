"""Colours voxels from a camera's image, minding what stands between the two."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.voxel_table import Corner, centroid, corner_from
from terrain_recon.fusion.voxel_update import add_color
from terrain_recon.jit import inlined, kernel, lean_kernel
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.patch import Records
from terrain_recon.sensors.cameras.lens import Lens, View, pixel_at
from terrain_recon.sensors.points.ground import GROUND, REFLECTION
from terrain_recon.sensors.points.range_image import (
    Floats,
    RangeImage,
    bracketed,
    least_ranges,
    range_towards,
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

    def paint(self, views: Iterable[View], scan: Scan, atlas: Atlas) -> None:
        """Colours all voxels in view, as a scan hits most only after they have left the picture."""
        began, side, reach = time.perf_counter(), TILE_SIZE * atlas.resolution, scan.frame.model.max_range
        for view in views:
            camera, axes = view.pose.translation, np.ascontiguousarray(view.pose.rotation, f32)
            changes: dict[TileKey, int] = {}
            nearest, (east, north, up) = _occluders(view, scan), axes[:, 2].tolist()
            for key, active in atlas.active.items():
                corner = corner_from(camera, active.patch, atlas.resolution)
                x, y = (corner[:2] + side / 2).tolist()
                # A camera that looks nearly level sees nothing behind it.
                if east * x + north * y > -side or abs(up) > 0.5:
                    painted = _paint(active.patch.voxels, corner, axes, view.lens, view.pixels, *nearest, reach)
                    changes |= {key: painted // _COLOR_SHARE} if painted else {}
            atlas.touch(changes)
        self.seconds += time.perf_counter() - began


def colors_of(view: View, scan: Scan) -> Pixels:
    """The colour of each of the scan's own points; black where the camera does not see it."""
    xyz = scan.xyz + (scan.viewpoint - view.pose.translation).astype(f32)[:, None]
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
def _is_hidden(nearest: Floats, first_row: int, x: Any, y: Any, z: Any, distance: Any) -> bool:
    screen = range_towards(nearest, first_row, x, y, z, f32(np.inf))
    return screen < distance * f32(1 - _HIDDEN_GROWTH) - f32(_HIDDEN_BY)


@lean_kernel
def _paint(
    voxels: Records,
    corner: Corner,
    axes: Floats,
    lens: Lens,
    pixels: Pixels,
    nearest: Floats,
    first_row: int,
    reach: float,
) -> int:
    painted = 0
    for voxel in voxels:
        x, y, z = centroid(voxel, corner)
        row, column = pixel_at(x, y, z, axes, lens, pixels)
        if row >= 0:
            distance = np.sqrt(x * x + y * y + z * z)
            if distance < reach and not _is_hidden(nearest, first_row, x, y, z, distance):
                pixel = pixels[np.uint32(row), np.uint32(column)]
                add_color(voxel, f32(pixel[0]), f32(pixel[1]), f32(pixel[2]), distance)
                painted += 1
    return painted


@kernel
def _look_up(xyz: Floats, axes: Floats, lens: Lens, pixels: Pixels, nearest: Floats, first_row: int) -> Pixels:
    colors = np.zeros((xyz.shape[1], 3), np.uint8)
    for point in range(len(colors)):
        x, y, z = xyz[0, point], xyz[1, point], xyz[2, point]
        row, column = pixel_at(x, y, z, axes, lens, pixels)
        if row >= 0 and not _is_hidden(nearest, first_row, x, y, z, np.sqrt(x * x + y * y + z * z)):
            for channel in range(3):
                colors[point, channel] = max(pixels[row, column, channel], 1)
    return colors
