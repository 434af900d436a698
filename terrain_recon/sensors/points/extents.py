"""Tells from a return's neighbours in the range image how large the thing is that it hit.

A thing that is thinner than the gap between two beams is missed by most scans although it is there, so clearing needs
its size. A return with no neighbours at all is rain, snow or dust.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.submap import EXTENT_STEP, MAX_EXTENT
from terrain_recon.runtime.intrinsics import larger
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.points.range_image import Floats, Indices, Returns, widest_beam_gap

f32 = np.float32

_SAME_RANGE = 0.08  # m by which two returns from one surface may differ, for their noise alone.
_MAX_OBLIQUITY = 4.0  # Along one surface, the range changes by at most this many times the distance between two rays.
_GAP_SPREAD = 2.0  # A gap of more than this many times the usual one between two returns breaks a surface.
_SMALLEST_THING = 0.3  # m. Whatever matters to a vehicle is at least this long in one direction.
_MAX_NEIGHBOURS = 2  # No more are asked of any return. Three drops of rain are hardly ever found together.
_SECTORS = 24  # Specks are counted in this many sectors around the sensor,
_SHELLS = 12  # and in this many shells, each a metre thick. A drop's echo is too faint to come from farther.
_CLOUD_SPECKS = 6  # With this many in one shell of one sector, it holds a cloud.


@kernel
def measure_extents(returns: Returns) -> NDArray[np.uint8]:
    """Return the width and the height of the unbroken surface that each point lies on, in steps of EXTENT_STEP.

    They are measured across the rays, along the point's row and its column. The result is indexed [point, axis].
    """
    rows, columns = returns.nearest.shape
    image = returns.nearest_ranges
    by_pixel = np.zeros((2, rows, columns), np.uint8)
    widest_across = round(_GAP_SPREAD * _mean_gap(image.T, columns))
    widest_up = round(_GAP_SPREAD * _mean_gap(image, columns))
    for row in range(rows):
        _measure_line(image[row], 2 * math.pi / columns, widest_across, by_pixel[0, row])
    for column in range(columns):
        _measure_line(image[:, column], 2 * math.pi / columns, widest_up, by_pixel[1, :, column])

    extents = np.zeros((len(returns.pixels), 2), np.uint8)
    flat = by_pixel.reshape(2, -1)
    for point, pixel in enumerate(returns.pixels):
        if pixel >= 0:
            extents[point, 0] = flat[0, np.uint32(pixel)]
            extents[point, 1] = flat[1, np.uint32(pixel)]
    return extents


@kernel
def find_clutter(returns: Returns, extents: NDArray[np.uint8], xyz: Floats, air: tuple[float, float, float]) -> Indices:
    """Return the points that hang alone in the air, where the rays are so close that any real thing is hit by several.

    This is dynamic radius outlier removal (Charron and others, 2018). Far away, a post may be hit by a single ray,
    so nothing is removed there. In a cloud of dust, specks have neighbours by chance. So where many points were
    removed, all others go too that are not part of an unbroken surface. Only those points are in the air that
    a ray has passed beneath, or that lie above the plane `air`, which is a height and two slopes.
    """
    image = returns.nearest_ranges
    flat = image.ravel()
    columns = image.shape[1]
    rows_apart = _mean_gap(image, columns)
    beam_gap = f32(rows_apart * 2 * math.pi / columns)  # rad
    reach = math.ceil(_MAX_NEIGHBOURS * rows_apart)
    is_clutter = np.zeros(len(extents), np.bool_)
    specks = np.zeros((_SECTORS, _SHELLS), np.int32)
    for point in range(len(extents)):
        pixel = returns.pixels[point]
        own = returns.ranges[point]
        if pixel < 0 or own >= _SHELLS:
            continue
        tolerance = f32(_SAME_RANGE) + own * beam_gap
        # Most points have their neighbours right beside them.
        if larger(abs(flat[np.uint32(pixel - 1)] - own), abs(flat[np.uint32(pixel + 1)] - own)) < tolerance:
            continue
        if _is_in_air(returns, point, xyz, air, reach):
            needed = min(int(f32(_SMALLEST_THING) / (own * beam_gap)), _MAX_NEIGHBOURS)
            row, column = divmod(pixel, columns)
            is_clutter[point] = not _has_neighbours(image, row, column, reach, own, tolerance, needed)
            specks[_bin_of(returns, point)] += is_clutter[point]
    if specks.max() >= _CLOUD_SPECKS:
        for point in range(len(extents)):
            is_small = max(extents[point, 0], extents[point, 1]) * EXTENT_STEP < _SMALLEST_THING
            is_near = returns.pixels[point] >= 0 and returns.ranges[point] < _SHELLS
            if is_small and is_near and specks[_bin_of(returns, point)] >= _CLOUD_SPECKS:
                is_clutter[point] |= _is_in_air(returns, point, xyz, air, reach)
    return np.flatnonzero(is_clutter).astype(np.int32)


@inlined
def _bin_of(returns: Returns, point: int) -> tuple[int, int]:
    """Return the sector of a point, and its shell."""
    columns = returns.nearest.shape[1]
    return returns.pixels[point] % columns * _SECTORS // columns, int(returns.ranges[point])


@inlined
def _measure_line(ranges: Floats, pixel_angle: float, widest: int, extents: Any) -> None:
    """Split one row or column into surfaces wherever the range jumps, and give each pixel the length of its own."""
    first = 0  # The first and the last pixel of the surface so far.
    last = 0
    length = f32(0)
    for at in range(1, len(ranges) + 1):
        if at < len(ranges):
            if ranges[at] == np.inf:
                continue
            apart = f32((at - last) * pixel_angle) * min(ranges[at], ranges[last])
            if at - last <= widest and abs(ranges[at] - ranges[last]) < f32(_SAME_RANGE) + f32(_MAX_OBLIQUITY) * apart:
                length += apart
                last = at
                continue
        extents[first : last + 1] = min(int(length / f32(EXTENT_STEP)), MAX_EXTENT)
        first = at
        last = at
        length = f32(0)


@lean_kernel
def _mean_gap(image: Floats, full_circle: int) -> float:
    """Return by how many rows a return follows the one before it in its column, on average.

    The image may be transposed. `full_circle` is its number of pixels in 360 degrees.
    """
    rows, columns = image.shape
    widest = widest_beam_gap(full_circle)
    total = 1
    count = 1
    for column in range(0, columns, 4):
        last = -rows
        for row in range(rows):
            if image[row, column] < np.inf:
                total += row - last if row - last <= widest else 0
                count += row - last <= widest
                last = row
    return total / count


@lean_kernel
def _is_in_air(returns: Returns, point: int, xyz: Floats, air: tuple[float, float, float], reach: int) -> bool:
    """Return whether a point lies above the plane, or the next ray down passed beneath it."""
    if xyz[2, point] > air[0] + air[1] * xyz[0, point] + air[2] * xyz[1, point]:
        return True
    image = returns.nearest_ranges
    row, column = divmod(returns.pixels[point], image.shape[1])
    for y in range(row - 1, max(row - 1 - reach, -1), -1):
        if image[y, column] < np.inf:
            return bool(image[y, column] > returns.ranges[point])
    return False


@inlined
def _has_neighbours(image: Floats, row: int, column: int, reach: int, own: Any, tolerance: Any, needed: int) -> bool:
    """Return whether enough other pixels around this one hold about the range `own`."""
    rows, columns = image.shape
    found = 0
    for step in range(2 * reach + 1):
        y = row + (step + 1) // 2 * (1 - 2 * (step & 1))  # The nearest rows come first.
        if 0 <= y < rows:
            for x in range(column - _MAX_NEIGHBOURS, column + _MAX_NEIGHBOURS + 1):
                found += (y != row or x != column) and abs(image[y, x - columns * (x >= columns)] - own) < tolerance
        if found >= needed:
            return True
    return False
