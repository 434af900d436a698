"""Colours voxels from a camera's image, leaving out those that something hides from the camera.

The scan that is being fused serves as a depth buffer, so traffic hides what is behind it too.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.album import PhotoStore
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channel_kernels import add_color, view_weight
from terrain_recon.map.channels import COLOR, Records
from terrain_recon.map.submap import MIN_GROUND_SHARE
from terrain_recon.mapping.photographing import keep_photo
from terrain_recon.mapping.voxel_pool import VoxelPool
from terrain_recon.mapping.voxel_table import BATCH, mark_changed, voxel_centroids
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.cameras.lens import Lens, View, pixel_at
from terrain_recon.sensors.points.labels import GROUND, REFLECTION
from terrain_recon.sensors.points.range_image import (
    Floats,
    RangeImage,
    fill_between_beams,
    greatest_ranges,
    least_ranges,
    project_returns,
    ranges_towards,
)
from terrain_recon.sensors.points.scan import Scan

f32 = np.float32
Bytes = NDArray[np.uint8]

_OCCLUSION_MARGIN = 0.3  # m by which a return must be nearer than a position to hide it,
_OCCLUSION_GROWTH = 0.06  # and this much more for each metre of range.
_GROUND_RANGE_FACTOR = 1.6  # Rays graze the ground, so it hides only what is this many times as far.
_MAX_OCCLUDERS = 60_000
_COLORS_PER_CHANGE = 16  # A colour matters less to a viewer than a height, so this many count as one change.
_GAP_RANGE_FACTOR = 1.5  # A view through a gap in something nearer counts as one from this many times as far.
_FINEST_PIXEL = 0.003  # rad. Finer detail is only noise to a voxel.
_FINE_CELL = 0.001  # m. With cells this small, each return gets the colour of its own position.
_MAX_LEVEL_TILT = 0.2  # A sine. For a camera that tilts less, whole submaps can be ruled out of view.


class _Visibility(NamedTuple):
    """A camera's view, with the range images that say what it can see."""

    offset: Floats  # The scan's viewpoint, relative to the camera.
    grid: Floats  # The camera's x and y within its cell of the map, and the side of a cell.
    axes: Floats  # The camera's rotation.
    field: Floats  # The tangents of half its horizontal and vertical fields of view.
    lens: Lens
    pixels: Bytes
    nearest: RangeImage  # The nearest return in and around each direction from the camera.
    farthest: RangeImage  # The farthest return in each direction from the scan's own viewpoint.


class Painter:
    """Colours the map from cameras, adds some of their pictures to `photos`, and counts the time that this takes."""

    def __init__(self, photos: PhotoStore | None = None) -> None:
        self._photos = photos
        self.seconds = 0.0

    def paint(self, views: Iterable[View], scan: Scan, pool: VoxelPool) -> Scan:
        """Colour all the voxels that are in view, because a lidar hits most only after they have left the picture.

        Returns the scan with the colours of its own returns, which are the truest ones for thin objects.
        """
        began = time.perf_counter()
        for view in views:
            if self._photos is not None:
                keep_photo(self._photos, view, scan)
            if view.has_colored_scan:
                continue
            corners = pool.corners_from(view.pose.translation)
            visibility = _visibility(view, scan, pool.resolution)
            _paint_voxels(pool.voxels, pool.slabs, corners, pool.sizes, visibility, scan.frame.model.max_range)
            scan = _with_colors(scan, visibility)
        self.seconds += time.perf_counter() - began
        return scan


def colored(scan: Scan, views: Iterable[View]) -> Scan:
    """Return the scan with the colours that the cameras see at its returns. Those that none sees are black."""
    for view in views:
        scan = _with_colors(scan, _visibility(view, scan, _FINE_CELL))
    return scan


def _with_colors(scan: Scan, visibility: _Visibility) -> Scan:
    colors = scan.channels[COLOR].copy() if COLOR in scan.channels else np.zeros((len(scan.labels), 3), np.uint8)
    _color_returns(scan.xyz, scan.labels, visibility, colors)
    return replace(scan, channels={**scan.channels, COLOR: colors})


def _visibility(view: View, scan: Scan, resolution: float) -> _Visibility:
    offset = (scan.viewpoint - view.pose.translation).astype(f32)
    axes = np.ascontiguousarray(view.pose.rotation, f32)
    returns = project_returns(_occluders(scan.xyz, scan.labels, offset, axes[:, 2].copy()))
    least = least_ranges(returns, np.ones(len(returns.pixels), np.bool_))
    nearest = RangeImage(fill_between_beams(least, False), returns.first_row)
    view = view.no_finer_than(_FINEST_PIXEL)
    grid = np.append(view.pose.translation[:2] % resolution, resolution).astype(f32)
    return _Visibility(offset, grid, axes, view.field, view.lens, view.pixels, nearest, greatest_ranges(scan.returns))


@kernel
def _occluders(xyz: Floats, labels: Bytes, offset: Floats, forward: Floats) -> Floats:
    """Return the returns in front of the camera, relative to it. A very dense scan is thinned."""
    found = np.empty((3, len(labels)), np.float32)
    count = 0
    for point in range(0, len(labels), len(labels) // (2 * _MAX_OCCLUDERS) | 1):
        x = xyz[0, point] + offset[0]
        y = xyz[1, point] + offset[1]
        z = xyz[2, point] + offset[2]
        scale = f32(_GROUND_RANGE_FACTOR if labels[point] == GROUND else 1)
        found[0, count] = x * scale
        found[1, count] = y * scale
        found[2, count] = z * scale
        count += (x * forward[0] + y * forward[1] + z * forward[2] > 0) & (labels[point] != REFLECTION)
    return found[:, :count].copy()


@inlined
def _is_hidden(occluder_range: Any, distance: Any) -> bool:
    return occluder_range < distance * f32(1 - _OCCLUSION_GROWTH) - f32(_OCCLUSION_MARGIN)


@inlined
def _cell_centre(x: Any, y: Any, grid: Floats) -> tuple[Any, Any]:
    """Return the centre of a position's cell. The ground is coloured there, because it stands for the whole cell."""
    column = np.floor((x + grid[0]) / grid[2])
    row = np.floor((y + grid[1]) / grid[2])
    return (column + f32(0.5)) * grid[2] - grid[0], (row + f32(0.5)) * grid[2] - grid[1]


@inlined
def _column(axes: Floats, index: int) -> tuple[Any, Any, Any]:
    return axes[0, index], axes[1, index], axes[2, index]


@lean_kernel
def _cull(xyz: Floats, count: int, axes: Floats, field: Floats, reach: float, chosen: NDArray[np.int32]) -> int:
    """Move the positions within the camera's frustum to the front, and count them. `chosen` gets their indices."""
    xs = xyz[0]
    ys = xyz[1]
    zs = xyz[2]
    wide = field[0]
    high = field[1]
    squared_reach = f32(reach * reach)
    xx, xy, xz = _column(axes, 0)
    yx, yy, yz = _column(axes, 1)
    zx, zy, zz = _column(axes, 2)
    for index in range(count):
        x = xs[index]
        y = ys[index]
        z = zs[index]
        depth = zx * x + zy * y + zz * z
        across = xx * x + xy * y + xz * z
        down = yx * x + yy * y + yz * z
        is_near = x * x + y * y + z * z < squared_reach
        chosen[index] = (abs(across) < wide * depth) & (abs(down) < high * depth) & is_near
    kept = 0
    for index in range(count):
        is_chosen = chosen[index]
        chosen[kept] = index
        xs[kept] = xs[index]
        ys[kept] = ys[index]
        zs[kept] = zs[index]
        kept += is_chosen
    return kept


@lean_kernel
def _occluder_positions(xyz: Floats, count: int, ranges: Floats, offset: Floats, result: Floats) -> None:
    """Fill `result` with where the camera's ray to each position meets its occluder, from the scan's viewpoint."""
    east = offset[0]
    north = offset[1]
    up = offset[2]
    for index in range(count):
        x = xyz[0, index]
        y = xyz[1, index]
        z = xyz[2, index]
        share = smaller(ranges[index] / np.sqrt(x * x + y * y + z * z), f32(1))
        result[0, index] = x * share - east
        result[1, index] = y * share - north
        result[2, index] = z * share - up


@kernel
def _paint_voxels(
    pool: Records, slabs: Records, corners: Floats, sizes: Floats, visibility: _Visibility, reach: float
) -> None:
    """Add the image's colour to each voxel in view.

    A voxel behind an occluder is still coloured, with less weight, if the scan's own rays found a gap in the occluder.
    """
    offset, grid, axes, field, lens, pixels, (nearest, nearest_row), (farthest, farthest_row) = visibility
    xyz = np.empty((3, BATCH), f32)
    occluders = np.empty((3, BATCH), f32)
    occluder_ranges = np.empty(BATCH, f32)
    gap_ranges = np.empty(BATCH, f32)
    chosen = np.empty(BATCH, np.int32)
    no_offset = np.zeros(3, np.float32)
    half = TILE_SIZE * sizes[0] / 2
    is_level = abs(axes[2, 2]) < _MAX_LEVEL_TILT and abs(axes[2, 0]) < _MAX_LEVEL_TILT / 2
    for at in range(len(slabs)):
        slab = slabs[at]
        corner = corners[at]
        east = corner[0] + half
        north = corner[1] + half
        ahead = axes[0, 2] * east + axes[1, 2] * north
        aside = axes[0, 0] * east + axes[1, 0] * north
        if is_level and abs(aside) - 2 * half > field[0] * (ahead + 2 * half):
            continue
        painted = 0
        for first in range(slab.start, slab.start + slab.count, BATCH):
            batch = pool[first : min(first + BATCH, slab.start + slab.count)]
            voxel_centroids(batch, corner, sizes, xyz[0], xyz[1], xyz[2])
            count = _cull(xyz, len(batch), axes, field, reach, chosen)
            ranges_towards(nearest, nearest_row, xyz[0, :count], xyz[1], xyz[2], no_offset, np.inf, occluder_ranges)
            _occluder_positions(xyz, count, occluder_ranges, offset, occluders)
            xs = occluders[0, :count]
            ranges_towards(farthest, farthest_row, xs, occluders[1], occluders[2], no_offset, 0.0, gap_ranges)
            for index in range(count):
                x = xyz[0, index]
                y = xyz[1, index]
                z = xyz[2, index]
                distance = np.sqrt(x * x + y * y + z * z)
                is_occluded = _is_hidden(occluder_ranges[index], distance)
                if is_occluded and _is_hidden(gap_ranges[index], distance):
                    continue
                voxel = batch[chosen[index]]
                if voxel.ground_share >= MIN_GROUND_SHARE:
                    x, y = _cell_centre(x, y, grid)
                row, column = pixel_at(x, y, z, axes, lens, pixels)
                if row >= 0:
                    red = f32(pixels[row, column, 0])
                    green = f32(pixels[row, column, 1])
                    blue = f32(pixels[row, column, 2])
                    weight = view_weight(distance * f32(_GAP_RANGE_FACTOR if is_occluded else 1))
                    add_color(voxel, red, green, blue, weight)
                    painted += 1
        if painted:
            mark_changed(slab, painted // _COLORS_PER_CHANGE)


@kernel
def _color_returns(points: Floats, labels: Bytes, visibility: _Visibility, colors: Bytes) -> None:
    """Fill `colors` for the returns that the camera sees."""
    offset, grid, axes, field, lens, pixels, (nearest, nearest_row), _ = visibility
    xyz = np.empty((3, BATCH), f32)
    occluder_ranges = np.empty(BATCH, f32)
    chosen = np.empty(BATCH, np.int32)
    no_offset = np.zeros(3, np.float32)
    for first in range(0, len(colors), BATCH):
        count = min(BATCH, len(colors) - first)
        for axis in range(3):
            for index in range(count):
                xyz[axis, index] = points[axis, np.uint32(first + index)] + offset[axis]
        count = _cull(xyz, count, axes, field, np.inf, chosen)
        ranges_towards(nearest, nearest_row, xyz[0, :count], xyz[1], xyz[2], no_offset, np.inf, occluder_ranges)
        for index in range(count):
            x = xyz[0, index]
            y = xyz[1, index]
            z = xyz[2, index]
            point = first + chosen[index]
            if labels[point] > GROUND or _is_hidden(occluder_ranges[index], np.sqrt(x * x + y * y + z * z)):
                continue
            if labels[point] == GROUND:
                x, y = _cell_centre(x, y, grid)
            row, column = pixel_at(x, y, z, axes, lens, pixels)
            if row >= 0:
                for band in range(3):
                    colors[point, band] = max(pixels[row, column, band], 1)  # Pure black would mean no colour.
