"""What a scan's rays did in each direction, so that one look-up answers it and no ray is walked.

An image covers the whole sphere about the viewpoint, in level axes. Its columns go around the vertical, and its
rows go up from straight down.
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

_FINEST, _COARSEST = 180, 30  # pixels in a right angle: 0.5 to 3 degrees
_DENSITY_PIXELS, _DENSITY_SAMPLES = 15, 6000  # of the coarse image that tells how much of the sphere is in view
_WIDEST_BEAM_GAP = 5.0  # degrees


class RangeImage(NamedTuple):
    """Only the rows from `first_row` on that hold a return are stored."""

    ranges: Floats  # [row, column]
    first_row: int


class Returns(NamedTuple):
    """A scan sorted into pixels."""

    pixels: Indices  # for each point, row * columns + column within `nearest`; -1 for no return
    ranges: Floats  # of each point
    nearest: Indices  # [row, column]: the nearest point, or -1
    first_row: int


@inlined
def _quarter_turns(along: Any, across: Any) -> Any:
    """atan2(across, along) in right angles for two lengths, to within a degree, smooth and rising."""
    t = across / (along + across + f32(1e-12))
    return t + f32(0.42) * t * (f32(1) - t) * (f32(2) * t - f32(1))


@inlined
def pixel_of(x: Any, y: Any, z: Any, quarter: Any) -> tuple[Any, Any]:
    """The row and column, in an image with `quarter` pixels to a right angle."""
    turn = _quarter_turns(abs(x), abs(y))
    turn = turn if x >= 0 else f32(2) - turn
    turn = turn if y >= 0 else f32(3.99999) - turn
    rise = _quarter_turns(np.sqrt(x * x + y * y), abs(z))
    # Half a pixel up, so that a level beam lies amid a row.
    return np.int32((f32(1) + (rise if z >= 0 else -rise)) * quarter + f32(0.5)), np.int32(turn * quarter)


@kernel
def ranges_towards(
    ranges: Floats, first_row: int, xs: Floats, ys: Floats, zs: Floats, shift: Floats, outside: float, found: Floats
) -> None:
    """Look places up that lie at `shift` more from the image's viewpoint. Rows that it lacks give `outside`."""
    rows, columns, quarter = np.int32(len(ranges)), np.int32(ranges.shape[1]), f32(ranges.shape[1] >> 2)
    east, north, up, pixels = shift[0], shift[1], shift[2], found.view(np.int32)
    for index in range(len(xs)):
        row, column = pixel_of(xs[index] + east, ys[index] + north, zs[index] + up, quarter)
        row = np.int32(row - first_row)
        pixels[index] = np.int32(row * columns + column) if (row >= 0) & (row < rows) else np.int32(-1)
    flat = ranges.reshape(-1)
    for index in range(len(xs)):
        pixel = pixels[index]
        found[index] = flat[np.uint32(pixel)] if pixel >= 0 else f32(outside)


def sort_into_pixels(xyz: Floats) -> Returns:
    """Pixels are as small as leaves about one return in each, so a thinned scan proves as much as it can."""
    sample = np.ascontiguousarray(xyz[:, :: xyz.shape[1] // _DENSITY_SAMPLES | 1])
    coarse = _sort(sample, _DENSITY_PIXELS)
    returns = np.count_nonzero(coarse[0] >= 0) * xyz.shape[1] / max(sample.shape[1], 1)
    quarter = _DENSITY_PIXELS * math.sqrt(returns / max(np.count_nonzero(coarse[2] >= 0), 1))
    return Returns(*_sort(xyz, min(max(round(quarter), _COARSEST), _FINEST)))


@kernel
def _sort(xyz: Floats, quarter: int) -> tuple[Indices, Floats, Indices, int]:
    xs, ys, zs, columns = xyz[0], xyz[1], xyz[2], np.int32(4 * quarter)
    pixels, ranges = np.empty(len(xs), np.int32), np.empty(len(xs), np.float32)
    first, last = np.int32(2**30), np.int32(0)
    for point in range(len(xs)):
        x, y, z = xs[point], ys[point], zs[point]
        ranges[point] = np.sqrt(x * x + y * y + z * z)
        returned = ranges[point] > 0
        row, column = pixel_of(
            x if returned else f32(1), y if returned else f32(0), z if returned else f32(0), f32(quarter)
        )
        pixels[point] = pixel = np.int32(row * columns + column) if returned else np.int32(-1)
        first, last = min(first, pixel if returned else np.int32(2**30)), max(last, pixel)
    first_row = min(first, last) // columns - 1
    nearest = np.full((last // columns + 2 - first_row) * columns, -1, np.int32)
    least = np.full(len(nearest), np.inf, np.float32)
    for point in range(len(xs)):
        if pixels[point] >= 0:
            pixels[point] -= first_row * columns
            at = np.uint32(pixels[point])
            nearest[at] = point if ranges[point] < least[at] else nearest[at]
            least[at] = smaller(ranges[point], least[at])
    return pixels, ranges, nearest.reshape(-1, columns), int(first_row)


@kernel
def least_ranges(returns: Returns, used: NDArray[np.bool_]) -> Floats:
    """Of the `used` points in each pixel and the pixels to either side; infinity where there is none."""
    rows, columns = returns.nearest.shape
    least = np.full(rows * columns, np.inf, np.float32)
    for point in range(len(used)):
        if used[point] and returns.pixels[point] >= 0:
            at = np.uint32(returns.pixels[point])
            least[at] = smaller(returns.ranges[point], least[at])
    image, line = least.reshape(rows, columns), np.empty(columns + 2, np.float32)
    for row in range(rows):
        for column in range(columns):
            line[column + 1] = image[row, column]
        line[0], line[-1] = line[-2], line[1]
        for column in range(columns):
            image[row, column] = smaller(line[column + 1], smaller(line[column], line[column + 2]))
    return image


@kernel
def greatest_ranges(returns: Returns) -> RangeImage:
    """In each pixel; zero where there is none."""
    greatest = np.zeros(returns.nearest.size, np.float32)
    for point, pixel in enumerate(returns.pixels):
        if pixel >= 0:
            greatest[pixel] = larger(returns.ranges[point], greatest[pixel])
    return RangeImage(greatest.reshape(returns.nearest.shape), returns.first_row)


@kernel
def bracketed(least: Floats, proof: bool) -> Floats:
    """The least of each pixel and of the next returns above and below it.

    As `proof` of free space it is zero unless a ray came within a pixel and another passed below. A ray that goes
    just over a thing, or that grazes the ground, then proves nothing.
    """
    rows, columns = least.shape
    widest = max(int(_WIDEST_BEAM_GAP / 90 * (columns >> 2)), 2)
    result = least.copy()
    beam, age = np.empty(columns, np.float32), np.empty(columns, np.int32)
    for upward in (False, True):
        beam[:], age[:] = np.inf, 0
        for step in range(rows):
            row = step if upward else rows - 1 - step
            own, out, above = least[row], result[row], least[min(row + 1, rows - 1)]
            for column in range(columns):
                beside = beam[column] if age[column] < widest else f32(np.inf)
                is_near = (age[column] == 0) | (own[column] < np.inf) | (above[column] < np.inf)
                unproven = proof & upward & ~(is_near & (beside < np.inf))
                out[column] = f32(0) if unproven else smaller(out[column], beside)
                age[column] = 0 if own[column] < np.inf else age[column] + 1
                beam[column] = own[column] if own[column] < np.inf else beam[column]
    return result


def free_space(returns: Returns, used: NDArray[np.bool_], planar: bool) -> RangeImage:
    """How far each direction is known to be empty. A 2D laser has no other rays than its own to go by."""
    least = least_ranges(returns, used)
    return RangeImage(np.where(least < np.inf, least, f32(0)) if planar else bracketed(least, True), returns.first_row)
