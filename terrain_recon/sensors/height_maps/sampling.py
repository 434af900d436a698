"""Reduces a height map to one observation a cell.

Each cell is looked up in the image, as scattering pixels would leave holes in a turned frame. A row
of cells goes through four short loops, so that the two which do the arithmetic can be vectorised.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SHIFT
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.height_maps.layout import layout_of, reach_of
from terrain_recon.sensors.height_maps.observations import Observations, Records, Window, color_range_of, from_sensor

f32 = np.float32
Floats = NDArray[np.float32]

_SMOOTH_STEP = 0.05  # m, beyond the noise; pixels that differ by more are not blended, so edges stay sharp
_NOISY = 0.095  # m; pixels this uncertain are averaged with their neighbours, as few frames may see that ground
_PAD = 2  # pixels of no data around the image, which spare every bounds check
_RETRIES = 2
_NO_COLORS = np.zeros(0, np.uint8)


class _Image(NamedTuple):
    """Where the vertical through a cell meets the padded image.

    At height h it is `down` rows and `across` columns in, each linear in (1, east, north, h).
    """

    down: tuple[Any, Any, Any, Any]
    across: tuple[Any, Any, Any, Any]
    altitude: tuple[Any, Any, Any, Any]  # of a pixel: linear in (1, down, across, h)
    origin: tuple[Any, Any]  # down and across of the frame's origin
    pixel: Any
    sigma: Any
    sigma_growth: Any
    rows: int
    columns: int


@inlined
def _linear(terms: Any, a: Any, b: Any, c: Any) -> Any:
    return terms[0] + terms[1] * a + terms[2] * b + terms[3] * c


@inlined
def _pixel_at(image: _Image, east: Any, north: Any, height: Any) -> tuple[Any, Any]:
    down = smaller(larger(_linear(image.down, east, north, height), f32(0)), f32(image.rows - 1.75))
    across = smaller(larger(_linear(image.across, east, north, height), f32(0)), f32(image.columns - 1.75))
    return down, across


@inlined
def _nearest(image: _Image, down: Any, across: Any) -> Any:
    return np.uint32(np.int32(down + f32(0.5)) * np.int32(image.columns) + np.int32(across + f32(0.5)))


@lean_kernel
def _aim(image: _Image, east: Any, north: Any, step: Any, guesses: Floats, downs: Floats, acrosses: Floats) -> None:
    for cell in range(len(guesses)):
        downs[cell], acrosses[cell] = _pixel_at(image, east + f32(np.int32(cell)) * step, north, guesses[cell])


@lean_kernel
def _gather(image: _Image, heights: Floats, downs: Floats, acrosses: Floats, corners: Floats) -> None:
    one, width = np.uint32(1), np.uint32(image.columns)
    for cell in range(len(downs)):
        first = np.uint32(np.int32(downs[cell]) * np.int32(image.columns) + np.int32(acrosses[cell]))
        corners[0, cell], corners[1, cell] = heights[first], heights[first + one]
        corners[2, cell], corners[3, cell] = heights[first + width], heights[first + width + one]


@lean_kernel
def _blend(
    image: _Image,
    downs: Floats,
    acrosses: Floats,
    corners: Floats,
    found: Floats,
    sigmas: Floats,
    distances: Floats,
) -> None:
    for cell in range(len(downs)):
        down, across = downs[cell], acrosses[cell]
        a, b, c, d = corners[0, cell], corners[1, cell], corners[2, cell], corners[3, cell]
        u, v = across - np.floor(across), down - np.floor(down)
        squared = ((down - image.origin[0]) ** 2 + (across - image.origin[1]) ** 2) * image.pixel * image.pixel
        sigma = image.sigma + image.sigma_growth * squared
        upper, lower = a + u * (b - a), c + u * (d - c)
        nearest = (a if u < f32(0.5) else b) if v < f32(0.5) else (c if u < f32(0.5) else d)
        limit = f32(_SMOOTH_STEP) + f32(0.5) * image.pixel + f32(4) * sigma
        smooth = (abs(b - a) < limit) & (abs(d - c) < limit) & (abs(lower - upper) < limit)  # false for NaN
        found[cell] = upper + v * (lower - upper) if smooth else nearest
        sigmas[cell], distances[cell] = sigma, np.sqrt(squared)


@inlined
def _mean_around(heights: Floats, center: Any, columns: int, height: Any, within: Any) -> Any:
    total = f32(0)
    for offset in (-columns - 1, -columns, -columns + 1, -1, 1, columns - 1, columns, columns + 1):
        other = heights[np.uint32(np.int64(center) + offset)]
        gap = other - height
        total += gap if abs(gap) < within else f32(0)
    return height + total * f32(1 / 8)


@lean_kernel
def _look_again(image: _Image, heights: Floats, east: Any, north: Any, height: Any) -> tuple[Any, Any, Any]:
    """The guess was far off, so take the height that it found as the next one."""
    lean = abs(image.down[3]) + abs(image.across[3])
    for _ in range(_RETRIES):
        if np.isnan(height):
            break
        used = height
        down, across = _pixel_at(image, east, north, used)
        height = heights[_nearest(image, down, across)]
        if abs(height - used) * lean <= f32(0.5):
            return height, down, across
    return f32(np.nan), f32(0), f32(0)


@kernel
def _sample_cells(
    heights: Floats,
    colors: NDArray[np.uint8],
    image: _Image,
    spans: NDArray[np.int32],
    window: Window,
    lookup: NDArray[np.int32],
    touched: NDArray[np.bool_],
    cells: Records,
) -> int:
    # In a tilted frame a cell's pixel depends on its height, for which the row before gives a guess.
    guesses = np.zeros(window.side, f32)
    work, corners = np.empty((5, window.side), f32), np.empty((4, window.side), f32)
    lean, step = abs(image.down[3]) + abs(image.across[3]), f32(window.resolution)
    count = 0
    for row in range(len(spans)):
        first, length = spans[row, 0], spans[row, 1] - spans[row, 0]
        if length <= 0:
            continue
        downs, acrosses, found, sigmas, distances = work[0, :length], work[1], work[2], work[3], work[4]
        guess = guesses[first : first + length]
        east, north = from_sensor(window, first, row)
        _aim(image, east, north, step, guess, downs, acrosses)
        _gather(image, heights, downs, acrosses, corners)
        _blend(image, downs, acrosses, corners, found, sigmas, distances)
        lookup_row, touched_row = lookup[row], touched[row >> TILE_SHIFT]
        for cell in range(length):
            height, down, across, used = found[cell], downs[cell], acrosses[cell], guess[cell]
            if not abs(height - used) * lean <= f32(0.5):
                height, down, across = _look_again(image, heights, east + f32(cell) * step, north, height)
                if np.isnan(height):  # no data, or a cliff's face
                    guess[cell] = guess[max(cell - 1, 0)]
                    continue
            guess[cell] = height
            pixel, sigma = _nearest(image, down, across), sigmas[cell]
            if sigma > f32(_NOISY):
                height = _mean_around(heights, pixel, image.columns, height, f32(3) * sigma)
            seen, column = cells[np.uint32(count)], np.uint32(first + cell)
            seen.row, seen.column, seen.sigma, seen.color_range = row, column, sigma, 0
            seen.top = _linear(image.altitude, down, across, height)
            if len(colors):
                at = np.uint32(3) * pixel
                red, green, blue = colors[at], colors[at + np.uint32(1)], colors[at + np.uint32(2)]
                seen.red, seen.green, seen.blue = red, green, blue
                seen.color_range = color_range_of(distances[cell]) if red | green | blue else 0
            lookup_row[column] = count
            touched_row[column >> np.uint32(TILE_SHIFT)] = True
            count += 1
    return count


@kernel
def _spans_of(corners: NDArray[np.float64], window: Window) -> NDArray[np.int32]:
    """For each row of the window, the columns within the convex hull of `corners` (m from its centre)."""
    spans = np.zeros((window.side, 2), np.int32)
    spans[:, 0] = window.side
    columns, rows = (corners[:, 0] + window.x) / window.resolution, (corners[:, 1] + window.y) / window.resolution
    for a in range(len(corners)):
        for b in range(len(corners)):
            for row in range(max(math.ceil(rows[a] - 0.5), 1), min(math.ceil(rows[b] - 0.5), window.side - 1)):
                column = columns[a] + (columns[b] - columns[a]) * (row + 0.5 - rows[a]) / (rows[b] - rows[a])
                spans[row, 0] = max(min(spans[row, 0], int(column)), 1)
                spans[row, 1] = min(max(spans[row, 1], int(column) + 1), window.side - 1)
    return spans


def reduce_height_map(
    heights: Floats, colors: NDArray[np.uint8] | None, pose: Transform, settings: HeightMapSettings, seen: Observations
) -> None:
    """Fill `seen`. Pure black in `colors` means that the pixel has no colour."""
    layout, (rows, columns) = layout_of(heights.shape, settings), heights.shape
    low, high = (float(extreme.reduce(heights[::4], axis=None)) for extreme in (np.fmin, np.fmax))
    low, high = (0.0, 0.0) if math.isnan(low) else (low, high)
    center = pose.apply([*settings.center, (low + high) / 2])
    window = seen.begin(center, 1.2 * reach_of(heights.shape, settings) + 1)
    if abs(pose.rotation[2, 2]) > 0.1:  # a frame on its side has no height above a cell
        # From (1, down, across, h) in the padded image to east and north of the centre, and altitude.
        pixel = layout.pixel
        in_frame = [
            [layout.front + _PAD * pixel, -pixel, 0, 0],
            [layout.left + _PAD * pixel, 0, -pixel, 0],
            [0, 0, 0, 1],
        ]
        to_map = pose.rotation @ np.array(in_frame)
        to_map[:, 0] += pose.translation - (center[0], center[1], 0)
        to_image = np.linalg.inv([[1, 0, 0, 0], to_map[0], to_map[1], [0, 0, 0, 1]])
        edge = _PAD - 0.5
        box = [(1, r, c, h) for r in (edge, edge + rows) for c in (edge, edge + columns) for h in (low - 1, high + 1)]
        spans = _spans_of(box @ to_map.T, window)
        seen.reserve(int(np.maximum(spans[:, 1] - spans[:, 0], 0).sum()))
        down, across, altitude = (tuple(terms.astype(f32)) for terms in (to_image[1], to_image[2], to_map[2]))
        origin = f32(layout.front / pixel + _PAD), f32(layout.left / pixel + _PAD)
        noise = f32(layout.sigma), f32(layout.sigma_growth)
        image = _Image(down, across, altitude, origin, f32(pixel), *noise, rows + 2 * _PAD, columns + 2 * _PAD)
        flat_colors = _NO_COLORS if colors is None else _padded(colors, 0)
        seen.count = _sample_cells(
            _padded(heights, np.nan), flat_colors, image, spans, window, seen.lookup, seen.touched, seen.buffer
        )


def _padded(pixels: NDArray[Any], value: float) -> NDArray[Any]:
    padded = np.empty((pixels.shape[0] + 2 * _PAD, pixels.shape[1] + 2 * _PAD, *pixels.shape[2:]), pixels.dtype)
    padded[:_PAD] = padded[-_PAD:] = padded[:, :_PAD] = padded[:, -_PAD:] = value
    padded[_PAD:-_PAD, _PAD:-_PAD] = pixels
    return padded.ravel()
