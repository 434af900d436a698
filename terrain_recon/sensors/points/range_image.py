"""Projects a scan into a spherical range image, so that one look-up tells what its rays did in any direction.

An image covers the whole sphere about the viewpoint, in level axes, whatever the sensor's own pattern of beams is.
Its columns go around the vertical, and its rows go up from straight down.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel

f32 = np.float32
Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

# The resolution of an image is its number of pixels in a right angle.
_FINEST = 180  # Pixels of 0.5 degrees.
_COARSEST = 30  # Pixels of 3 degrees.
_SURVEY_RESOLUTION = 15  # Of the coarse image that tells how much of the sphere the scan covers.
_SURVEY_POINTS = 6000
_WIDEST_BEAM_GAP = 5.0  # Degrees between two beams that count as neighbours.


class RangeImage(NamedTuple):
    """A range for each direction. Only the rows that hold returns are stored, beginning with `first_row`."""

    ranges: Floats  # Indexed [row, column].
    first_row: int


class FreeSpace(NamedTuple):
    """What a scan's rays passed through."""

    ranges: Floats  # How far all the rays around each pixel went, or zero. It is indexed [row, column].
    first_row: int
    # Where in each pixel a ray lay, from 1 to 255, or zero if none did. It is indexed [row, column, across or up].
    rays: NDArray[np.uint8]


class Returns(NamedTuple):
    """A scan's points, projected into the pixels of a range image."""

    pixels: Indices  # Each point's pixel, as row * columns + column within `nearest`, or -1 if it is no return.
    ranges: Floats  # Each point's range.
    nearest: Indices  # Each pixel's nearest point, or -1. It is indexed [row, column].
    nearest_ranges: Floats  # The range of that point, or infinity.
    first_row: int


def project_returns(xyz: Floats) -> Returns:
    """Project (3, n) points, with pixels so small that each holds about one return, however dense the scan is."""
    sample = np.ascontiguousarray(xyz[:, :: xyz.shape[1] // _SURVEY_POINTS | 1])
    survey = Returns(*_project(sample, _SURVEY_RESOLUTION))
    returns = np.count_nonzero(survey.pixels >= 0) * xyz.shape[1] / max(sample.shape[1], 1)
    resolution = _SURVEY_RESOLUTION * math.sqrt(returns / max(np.count_nonzero(survey.nearest >= 0), 1))
    return Returns(*_project(xyz, min(max(round(resolution), _COARSEST), _FINEST)))


def free_space(xyz: Floats, returns: Returns, used: NDArray[np.bool_], planar: bool) -> FreeSpace:
    """Return how far each direction is known to be free, by the `used` returns.

    The `planar` scan of a 2D laser has no beams above or below, so its own rays must do.
    """
    least = least_ranges(returns, used)
    ranges = np.where(least < np.inf, least, f32(0)) if planar else fill_between_beams(least, True)
    return FreeSpace(ranges, returns.first_row, _places_in_pixels(xyz, returns))


@inlined
def widest_beam_gap(columns: int) -> int:
    """Return how many pixels apart two returns may lie and still be neighbours, in an image with so many columns."""
    return max(int(_WIDEST_BEAM_GAP / 360 * columns), 2)


@inlined
def _right_angles(along: Any, across: Any) -> Any:
    """Approximate atan2(across, along) of two lengths, in right angles. It is smooth, rising and good to a degree."""
    t = across / (along + across + f32(1e-12))
    return t + f32(0.42) * t * (f32(1) - t) * (f32(2) * t - f32(1))


@inlined
def image_position(x: Any, y: Any, z: Any, resolution: Any) -> tuple[Any, Any]:
    """Return the fractional row and column of a direction, in an image with `resolution` pixels to a right angle."""
    azimuth = _right_angles(abs(x), abs(y))
    azimuth = azimuth if x >= 0 else f32(2) - azimuth
    azimuth = azimuth if y >= 0 else f32(3.99999) - azimuth
    elevation = _right_angles(np.sqrt(x * x + y * y), abs(z))
    # Half a pixel is added, so that a level beam lies in the middle of a row.
    return (f32(1) + (elevation if z >= 0 else -elevation)) * resolution + f32(0.5), azimuth * resolution


@inlined
def pixel_of(x: Any, y: Any, z: Any, resolution: Any) -> tuple[Any, Any]:
    """Return the row and the column of the pixel that holds a direction."""
    row, column = image_position(x, y, z, resolution)
    return np.int32(row), np.int32(column)


@inlined
def has_ray_near(space: FreeSpace, x: Any, y: Any, z: Any, across: Any, up: Any) -> bool:
    """Return whether a ray went within so many metres of a position, `across` and `up`. It looks one pixel around."""
    rows, columns, _ = space.rays.shape
    row, column = image_position(x, y, z, f32(columns >> 2))
    pixel_size = np.sqrt(x * x + y * y + z * z) * f32(2 * math.pi / columns)
    row -= f32(space.first_row)
    for near_row in range(max(int(row) - 1, 0), min(int(row) + 2, rows)):
        for near_column in range(int(column) - 1, int(column) + 2):
            wrapped = near_column - columns * (near_column >= columns)
            aside = abs(near_column + space.rays[near_row, wrapped, 0] * f32(1 / 256) - column) * pixel_size
            above = abs(near_row + space.rays[near_row, wrapped, 1] * f32(1 / 256) - row) * pixel_size
            if space.rays[near_row, wrapped, 0] and aside <= across and above <= up:
                return True
    return False


@kernel
def _places_in_pixels(xyz: Floats, returns: Returns) -> NDArray[np.uint8]:
    """Return the field `rays` of `FreeSpace`."""
    rows, columns = returns.nearest.shape
    rays = np.zeros((rows, columns, 2), np.uint8)
    for row in range(rows):
        for column in range(columns):
            point = returns.nearest[row, column]
            if point >= 0:
                up, across = image_position(xyz[0, point], xyz[1, point], xyz[2, point], f32(columns >> 2))
                rays[row, column, 0] = min(max((across - column) * 256, 1), 255)
                rays[row, column, 1] = min(max((up - returns.first_row - row) * 256, 1), 255)
    return rays


@kernel
def ranges_towards(
    ranges: Floats, first_row: int, xs: Floats, ys: Floats, zs: Floats, offset: Floats, outside: float, found: Floats
) -> None:
    """Fill `found` with the image's range towards each position, or with `outside` if it lacks that row.

    Adding `offset` to a position makes it relative to the image's viewpoint.
    """
    rows = np.int32(len(ranges))
    columns = np.int32(ranges.shape[1])
    resolution = f32(ranges.shape[1] >> 2)
    east = offset[0]
    north = offset[1]
    up = offset[2]
    pixels = found.view(np.int32)  # The first loop has no look-up in it, so the compiler can vectorise it.
    for index in range(len(xs)):
        row, column = pixel_of(xs[index] + east, ys[index] + north, zs[index] + up, resolution)
        row = np.int32(row - first_row)
        pixels[index] = np.int32(row * columns + column) if (row >= 0) & (row < rows) else np.int32(-1)
    flat = ranges.reshape(-1)
    for index in range(len(xs)):
        pixel = pixels[index]
        found[index] = flat[np.uint32(pixel)] if pixel >= 0 else f32(outside)


@kernel
def _project(xyz: Floats, resolution: int) -> tuple[Indices, Floats, Indices, Floats, int]:
    """Return the fields of `Returns`."""
    xs = xyz[0]
    ys = xyz[1]
    zs = xyz[2]
    columns = np.int32(4 * resolution)
    pixels = np.empty(len(xs), np.int32)
    ranges = np.empty(len(xs), np.float32)
    first = np.int32(2**30)
    last = np.int32(0)
    for point in range(len(xs)):
        x = xs[point]
        y = ys[point]
        z = zs[point]
        ranges[point] = np.sqrt(x * x + y * y + z * z)
        returned = ranges[point] > 0  # It is false for NaN.
        row, column = pixel_of(
            x if returned else f32(1), y if returned else f32(0), z if returned else f32(0), f32(resolution)
        )
        pixel = np.int32(row * columns + column) if returned else np.int32(-1)
        pixels[point] = pixel
        first = min(first, pixel if returned else np.int32(2**30))
        last = max(last, pixel)
    first_row = min(first, last) // columns - 1
    nearest = np.full((last // columns + 2 - first_row) * columns, -1, np.int32)
    least = np.full(len(nearest), np.inf, np.float32)
    for point in range(len(xs)):
        if pixels[point] >= 0:
            pixels[point] -= first_row * columns
            at = np.uint32(pixels[point])
            nearest[at] = point if ranges[point] < least[at] else nearest[at]
            least[at] = smaller(ranges[point], least[at])
    return pixels, ranges, nearest.reshape(-1, columns), least.reshape(-1, columns), int(first_row)


@kernel
def without_points(returns: Returns, removed: Indices) -> Returns:
    """Return the projection as it would be had these points not returned."""
    pixels = returns.pixels.copy()
    nearest = returns.nearest.copy().ravel()
    least = returns.nearest_ranges.copy().ravel()
    for gone in removed:
        if nearest[pixels[gone]] == gone:
            nearest[pixels[gone]] = -1
            least[pixels[gone]] = np.inf
        pixels[gone] = -1
    for point in range(len(pixels)):
        if pixels[point] >= 0 and returns.ranges[point] < least[np.uint32(pixels[point])]:
            nearest[pixels[point]] = point
            least[pixels[point]] = returns.ranges[point]
    shape = returns.nearest.shape
    return Returns(pixels, returns.ranges, nearest.reshape(shape), least.reshape(shape), returns.first_row)


@kernel
def least_ranges(returns: Returns, used: NDArray[np.bool_]) -> Floats:
    """Return the least range of the `used` points in each pixel and the two beside it, or infinity if there is none."""
    rows, columns = returns.nearest.shape
    least = np.full(rows * columns, np.inf, np.float32)
    for point in range(len(used)):
        if used[point] and returns.pixels[point] >= 0:
            at = np.uint32(returns.pixels[point])
            least[at] = smaller(returns.ranges[point], least[at])
    image = least.reshape(rows, columns)
    wrapped = np.empty(columns + 2, np.float32)  # One row, with the pixel from its other end added at each end.
    for row in range(rows):
        for column in range(columns):
            wrapped[column + 1] = image[row, column]
        wrapped[0] = wrapped[-2]
        wrapped[-1] = wrapped[1]
        for column in range(columns):
            image[row, column] = smaller(wrapped[column + 1], smaller(wrapped[column], wrapped[column + 2]))
    return image


@kernel
def greatest_ranges(returns: Returns) -> RangeImage:
    """Return the greatest range in each pixel, or zero if it has no return."""
    greatest = np.zeros(returns.nearest.size, np.float32)
    for point, pixel in enumerate(returns.pixels):
        if pixel >= 0:
            greatest[pixel] = larger(returns.ranges[point], greatest[pixel])
    return RangeImage(greatest.reshape(returns.nearest.shape), returns.first_row)


@kernel
def fill_between_beams(least: Floats, as_free_space: bool) -> Floats:
    """Give each pixel the least of its own range and those of the next returns above and below it.

    With `as_free_space`, a pixel is zero unless one ray came within a pixel of it and another passed below it. So a
    ray that goes just over an obstacle, or that grazes the ground, clears nothing.
    """
    rows, columns = least.shape
    widest = widest_beam_gap(columns)
    result = least.copy()
    last_range = np.empty(columns, np.float32)  # Of the last return that the pass has met in each column,
    rows_since = np.empty(columns, np.int32)  # and the empty rows since then.
    for upward in (False, True):
        last_range[:] = np.inf
        rows_since[:] = 0
        for step in range(rows):
            row = step if upward else rows - 1 - step
            own = least[row]
            above = least[min(row + 1, rows - 1)]
            out = result[row]
            for column in range(columns):
                neighbour = last_range[column] if rows_since[column] < widest else f32(np.inf)
                is_near_a_ray = (rows_since[column] == 0) | (own[column] < np.inf) | (above[column] < np.inf)
                is_unknown = as_free_space & upward & ~(is_near_a_ray & (neighbour < np.inf))
                out[column] = f32(0) if is_unknown else smaller(out[column], neighbour)
                rows_since[column] = 0 if own[column] < np.inf else rows_since[column] + 1
                last_range[column] = own[column] if own[column] < np.inf else last_range[column]
    return result
