"""Colours voxels from a camera's image, minding what stands between the two."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.submap import GROUND_VOTE, Records
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import BATCH, place_voxels
from terrain_recon.mapping.voxel_update import add_color, view_weight
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.cameras.lens import Lens, View, pixel_at
from terrain_recon.sensors.points.labels import GROUND, REFLECTION
from terrain_recon.sensors.points.range_image import (
    Floats,
    RangeImage,
    bracketed,
    greatest_ranges,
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
_GLIMPSE = 1.5  # a view through a gap in something nearer counts as one from so many times as far
_FINEST_PIXEL = 0.003  # rad; finer detail is only noise to a voxel
_FINE_CELL = 0.001  # m; where there is no map, each return has the colour of its own place
_LEVEL = 0.2  # sine; a camera that leans less sees whole submaps or none of them


class _Sight(NamedTuple):
    """A view, and the ranges of the scan's returns as seen from it."""

    shift: Floats  # of the scan's viewpoint
    grid: Floats  # where the camera is within its cell of the map, and the side of that
    axes: Floats
    field: Floats
    lens: Lens
    pixels: Pixels
    nearest: RangeImage  # in and around each direction
    farthest: RangeImage  # in each direction from the scan's own viewpoint


class Painter:
    """The scan that is being fused tells what stands between the camera and each voxel, traffic included."""

    def __init__(self) -> None:
        self.seconds = 0.0  # spent so far

    def paint(self, views: Iterable[View], scan: Scan, pool: VoxelPool) -> Scan:
        """Colours all voxels in view, as a scan hits most only after they have left the picture.

        Returns the scan with the colours of its returns, which are the truest for thin things.
        """
        began = time.perf_counter()
        for view in views:
            corners, sight = pool.corners_from(view.pose.translation), _sight_of(view, scan, pool.resolution)
            _paint(pool.voxels, pool.extents, corners, pool.sizes, sight, scan.frame.model.max_range)
            scan = _colored(scan, sight)
        self.seconds += time.perf_counter() - began
        return scan


def colored(scan: Scan, views: Iterable[View]) -> Scan:
    """Points that no camera sees are black."""
    for view in views:
        scan = _colored(scan, _sight_of(view, scan, _FINE_CELL))
    return scan


def _colored(scan: Scan, sight: _Sight) -> Scan:
    colors = np.zeros((len(scan.labels), 3), np.uint8) if scan.colors is None else scan.colors.copy()
    _look_up(scan.xyz, scan.labels, sight, colors)
    return replace(scan, colors=colors)


def _sight_of(view: View, scan: Scan, resolution: float) -> _Sight:
    shift, axes = (scan.viewpoint - view.pose.translation).astype(f32), np.ascontiguousarray(view.pose.rotation, f32)
    returns = sort_into_pixels(_ahead(scan.xyz, scan.labels, shift, axes[:, 2].copy()))
    least = bracketed(least_ranges(returns, np.ones(len(returns.pixels), np.bool_)), False)
    nearest, farthest = RangeImage(least, returns.first_row), greatest_ranges(scan.returns)
    view = view.no_finer_than(_FINEST_PIXEL)
    grid = np.append(view.pose.translation[:2] % resolution, resolution).astype(f32)
    return _Sight(shift, grid, axes, view.field, view.lens, view.pixels, nearest, farthest)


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


@inlined
def _cell_middle(x: Any, y: Any, grid: Floats) -> tuple[Any, Any]:
    """The ground is coloured there, as it stands for its whole cell."""
    column, row = np.floor((x + grid[0]) / grid[2]), np.floor((y + grid[1]) / grid[2])
    return (column + f32(0.5)) * grid[2] - grid[0], (row + f32(0.5)) * grid[2] - grid[1]


@lean_kernel
def _in_view(xyz: Floats, count: int, axes: Floats, field: Floats, reach: float, chosen: NDArray[np.int32]) -> int:
    """Move the places that may be in the picture to the front, note which they were, and count them."""
    xs, ys, zs, wide, high, farthest = xyz[0], xyz[1], xyz[2], field[0], field[1], f32(reach * reach)
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = _column(axes, 0), _column(axes, 1), _column(axes, 2)
    for index in range(count):
        x, y, z = xs[index], ys[index], zs[index]
        depth, across, down = zx * x + zy * y + zz * z, xx * x + xy * y + xz * z, yx * x + yy * y + yz * z
        chosen[index] = (abs(across) < wide * depth) & (abs(down) < high * depth) & (x * x + y * y + z * z < farthest)
    kept = 0
    for index in range(count):
        is_chosen, chosen[kept] = chosen[index], index
        xs[kept], ys[kept], zs[kept] = xs[index], ys[index], zs[index]
        kept += is_chosen
    return kept


@inlined
def _column(axes: Floats, index: int) -> tuple[Any, Any, Any]:
    return axes[0, index], axes[1, index], axes[2, index]


@lean_kernel
def _at_screens(xyz: Floats, count: int, screens: Floats, shift: Floats, gaps: Floats) -> None:
    """Where the camera's rays meet what screens them, from the scan's viewpoint. Its own rays show any gap there."""
    east, north, up = shift[0], shift[1], shift[2]
    for index in range(count):
        x, y, z = xyz[0, index], xyz[1, index], xyz[2, index]
        share = smaller(screens[index] / np.sqrt(x * x + y * y + z * z), f32(1))
        gaps[0, index], gaps[1, index], gaps[2, index] = x * share - east, y * share - north, z * share - up


@kernel
def _paint(pool: Records, extents: Records, corners: Floats, sizes: Floats, sight: _Sight, reach: float) -> None:
    shift, grid, axes, field, lens, pixels, (nearest, near_row), (farthest, far_row) = sight
    xyz, ranges, chosen = np.empty((3, BATCH), f32), np.empty((2, BATCH), f32), np.empty(BATCH, np.int32)
    gaps, half, no_shift = np.empty((3, BATCH), f32), TILE_SIZE * sizes[0] / 2, np.zeros(3, np.float32)
    for at in range(len(extents)):
        extent, corner, painted = extents[at], corners[at], 0
        east, north = corner[0] + half, corner[1] + half
        ahead, aside = axes[0, 2] * east + axes[1, 2] * north, axes[0, 0] * east + axes[1, 0] * north
        is_level = abs(axes[2, 2]) < _LEVEL and abs(axes[2, 0]) < _LEVEL / 2
        if is_level and abs(aside) - 2 * half > field[0] * (ahead + 2 * half):
            continue
        for first in range(extent.start, extent.start + extent.count, BATCH):
            batch = pool[first : min(first + BATCH, extent.start + extent.count)]
            place_voxels(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            count = _in_view(xyz, len(batch), axes, field, reach, chosen)
            ranges_towards(nearest, near_row, xyz[0, :count], xyz[1], xyz[2], no_shift, np.inf, ranges[0])
            _at_screens(xyz, count, ranges[0], shift, gaps)
            ranges_towards(farthest, far_row, gaps[0, :count], gaps[1], gaps[2], no_shift, 0.0, ranges[1])
            for index in range(count):
                x, y, z, voxel = xyz[0, index], xyz[1, index], xyz[2, index], batch[chosen[index]]
                distance = np.sqrt(x * x + y * y + z * z)
                is_screened = _is_hidden(ranges[0, index], distance)
                if is_screened and _is_hidden(ranges[1, index], distance):
                    continue
                if voxel.vote >= GROUND_VOTE:
                    x, y = _cell_middle(x, y, grid)
                row, column = pixel_at(x, y, z, axes, lens, pixels)
                if row >= 0:
                    red, green, blue = pixels[row, column, 0], pixels[row, column, 1], pixels[row, column, 2]
                    weight = view_weight(distance * f32(_GLIMPSE if is_screened else 1))
                    add_color(voxel, f32(red), f32(green), f32(blue), weight)
                    painted += 1
        if painted:
            extent.changes = max(extent.changes, 0) + painted // _COLOR_SHARE


@kernel
def _look_up(points: Floats, labels: Pixels, sight: _Sight, colors: Pixels) -> None:
    shift, grid, axes, field, lens, pixels, (nearest, near_row), _ = sight
    xyz, screens, chosen = np.empty((3, BATCH), f32), np.empty(BATCH, f32), np.empty(BATCH, np.int32)
    no_shift = np.zeros(3, np.float32)
    for first in range(0, len(colors), BATCH):
        count = min(BATCH, len(colors) - first)
        for axis in range(3):
            for index in range(count):
                xyz[axis, index] = points[axis, np.uint32(first + index)] + shift[axis]
        count = _in_view(xyz, count, axes, field, np.inf, chosen)
        ranges_towards(nearest, near_row, xyz[0, :count], xyz[1], xyz[2], no_shift, np.inf, screens)
        for index in range(count):
            x, y, z, point = xyz[0, index], xyz[1, index], xyz[2, index], first + chosen[index]
            if labels[point] > GROUND or _is_hidden(screens[index], np.sqrt(x * x + y * y + z * z)):
                continue
            if labels[point] == GROUND:
                x, y = _cell_middle(x, y, grid)
            row, column = pixel_at(x, y, z, axes, lens, pixels)
            for channel in range(3 if row >= 0 else 0):
                colors[point, channel] = max(pixels[row, column, channel], 1)
