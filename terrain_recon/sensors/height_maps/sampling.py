"""Resamples a height map to one observation for each cell of the map.

This is inverse warping: each cell is looked up in the image, because scattering pixels would leave holes. A row
of cells goes through four short loops, so that the two which do the arithmetic can be vectorised.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SHIFT
from terrain_recon.map.channels import Records
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel
from terrain_recon.sensors.height_maps.layout import layout_of, reach_of
from terrain_recon.sensors.height_maps.observations import Observations, SensorWindow, color_range_of, from_sensor

f32 = np.float32
Floats = NDArray[np.float32]

_SMOOTH_STEP = 0.05  # m, beyond the noise. Pixels that differ by more are not blended, so edges stay sharp.
_NOISY = 0.095  # m. Pixels this uncertain are averaged with their neighbours, as few frames may see that ground.
_PAD = 2  # Pixels of no data around the image, which spare every check of bounds.
_RETRIES = 2
_NO_COLORS = np.zeros(0, np.uint8)


class _Projection(NamedTuple):
    """Says where the vertical line through a cell meets the padded image.

    At the height h, that is `down` rows and `across` columns in. Each is linear in (1, east, north, h).
    """

    down: tuple[Any, Any, Any, Any]
    across: tuple[Any, Any, Any, Any]
    altitude: tuple[Any, Any, Any, Any]  # A pixel's altitude, which is linear in (1, down, across, h).
    origin: tuple[Any, Any]  # The row and the column of the frame's origin.
    pixel: Any
    sigma: Any
    sigma_growth: Any
    rows: int
    columns: int


@inlined
def _linear(terms: Any, a: Any, b: Any, c: Any) -> Any:
    return terms[0] + terms[1] * a + terms[2] * b + terms[3] * c


@inlined
def _pixel_at(image: _Projection, east: Any, north: Any, height: Any) -> tuple[Any, Any]:
    down = smaller(larger(_linear(image.down, east, north, height), f32(0)), f32(image.rows - 1.75))
    across = smaller(larger(_linear(image.across, east, north, height), f32(0)), f32(image.columns - 1.75))
    return down, across


@inlined
def _nearest(image: _Projection, down: Any, across: Any) -> Any:
    """Return the index of the nearest pixel in the flattened image."""
    return np.uint32(np.int32(down + f32(0.5)) * np.int32(image.columns) + np.int32(across + f32(0.5)))


@lean_kernel
def _project_row(
    image: _Projection, east: Any, north: Any, step: Any, guesses: Floats, downs: Floats, acrosses: Floats
) -> None:
    """Fill in where a row of cells lies in the image, if the cells have the guessed heights."""
    for cell in range(len(guesses)):
        downs[cell], acrosses[cell] = _pixel_at(image, east + f32(np.int32(cell)) * step, north, guesses[cell])


@lean_kernel
def _read_corners(image: _Projection, heights: Floats, downs: Floats, acrosses: Floats, corners: Floats) -> None:
    """Read the four pixels around each of those positions."""
    one = np.uint32(1)
    width = np.uint32(image.columns)
    for cell in range(len(downs)):
        first = np.uint32(np.int32(downs[cell]) * np.int32(image.columns) + np.int32(acrosses[cell]))
        corners[0, cell] = heights[first]
        corners[1, cell] = heights[first + one]
        corners[2, cell] = heights[first + width]
        corners[3, cell] = heights[first + width + one]


@lean_kernel
def _interpolate(
    image: _Projection,
    downs: Floats,
    acrosses: Floats,
    corners: Floats,
    found: Floats,
    sigmas: Floats,
    distances: Floats,
) -> None:
    """Interpolate bilinearly between those pixels, or take the nearest one at an edge. Also give the noise there."""
    for cell in range(len(downs)):
        down = downs[cell]
        across = acrosses[cell]
        a = corners[0, cell]
        b = corners[1, cell]
        c = corners[2, cell]
        d = corners[3, cell]
        u = across - np.floor(across)
        v = down - np.floor(down)
        squared = ((down - image.origin[0]) ** 2 + (across - image.origin[1]) ** 2) * image.pixel * image.pixel
        sigma = image.sigma + image.sigma_growth * squared
        upper = a + u * (b - a)
        lower = c + u * (d - c)
        nearest = (a if u < f32(0.5) else b) if v < f32(0.5) else (c if u < f32(0.5) else d)
        limit = f32(_SMOOTH_STEP) + f32(0.5) * image.pixel + f32(4) * sigma
        smooth = (abs(b - a) < limit) & (abs(d - c) < limit) & (abs(lower - upper) < limit)  # NaN is not smooth.
        found[cell] = upper + v * (lower - upper) if smooth else nearest
        sigmas[cell] = sigma
        distances[cell] = np.sqrt(squared)


@inlined
def _mean_around(heights: Floats, center: Any, columns: int, height: Any, within: Any) -> Any:
    """Return the mean of a pixel's eight neighbours. Those that differ by `within` or more count as its own height."""
    total = f32(0)
    for offset in (-columns - 1, -columns, -columns + 1, -1, 1, columns - 1, columns, columns + 1):
        other = heights[np.uint32(np.int64(center) + offset)]
        gap = other - height
        total += gap if abs(gap) < within else f32(0)
    return height + total * f32(1 / 8)


@lean_kernel
def _refine(image: _Projection, heights: Floats, east: Any, north: Any, height: Any) -> tuple[Any, Any, Any]:
    """Look a cell up again after a bad guess of its height, by fixed-point iteration.

    Returns the height, which is NaN if it does not converge, and the position in the image.
    """
    parallax = abs(image.down[3]) + abs(image.across[3])
    for _ in range(_RETRIES):
        if np.isnan(height):
            break
        used = height
        down, across = _pixel_at(image, east, north, used)
        height = heights[_nearest(image, down, across)]
        if abs(height - used) * parallax <= f32(0.5):
            return height, down, across
    return f32(np.nan), f32(0), f32(0)


@kernel
def _sample_cells(
    heights: Floats,
    colors: NDArray[np.uint8],
    image: _Projection,
    spans: NDArray[np.int32],
    window: SensorWindow,
    lookup: NDArray[np.int32],
    touched: NDArray[np.bool_],
    cells: Records,
) -> int:
    """Fill `cells`, `lookup` and `touched` for the cells within `spans`, and return the number of observations."""
    # In a tilted frame a cell's pixel depends on its height, for which the row before gives a guess.
    guesses = np.zeros(window.side, f32)
    work = np.empty((5, window.side), f32)
    corners = np.empty((4, window.side), f32)
    parallax = abs(image.down[3]) + abs(image.across[3])
    step = f32(window.resolution)
    count = 0
    for row in range(len(spans)):
        first = spans[row, 0]
        length = spans[row, 1] - spans[row, 0]
        if length <= 0:
            continue
        downs = work[0, :length]
        acrosses = work[1]
        found = work[2]
        sigmas = work[3]
        distances = work[4]
        guess = guesses[first : first + length]
        east, north = from_sensor(window, first, row)
        _project_row(image, east, north, step, guess, downs, acrosses)
        _read_corners(image, heights, downs, acrosses, corners)
        _interpolate(image, downs, acrosses, corners, found, sigmas, distances)
        lookup_row = lookup[row]
        touched_row = touched[row >> TILE_SHIFT]
        for cell in range(length):
            height = found[cell]
            down = downs[cell]
            across = acrosses[cell]
            used = guess[cell]
            if not abs(height - used) * parallax <= f32(0.5):
                height, down, across = _refine(image, heights, east + f32(cell) * step, north, height)
                if np.isnan(height):  # The image has no data here, or this is the face of a cliff.
                    guess[cell] = guess[max(cell - 1, 0)]
                    continue
            guess[cell] = height
            pixel = _nearest(image, down, across)
            sigma = sigmas[cell]
            if sigma > f32(_NOISY):
                height = _mean_around(heights, pixel, image.columns, height, f32(3) * sigma)
            observed = cells[np.uint32(count)]
            column = np.uint32(first + cell)
            observed.row = row
            observed.column = column
            observed.sigma = sigma
            observed.color_range = 0
            observed.height = _linear(image.altitude, down, across, height)
            if len(colors):
                at = np.uint32(3) * pixel
                red = colors[at]
                green = colors[at + np.uint32(1)]
                blue = colors[at + np.uint32(2)]
                observed.red = red
                observed.green = green
                observed.blue = blue
                observed.color_range = color_range_of(distances[cell]) if red | green | blue else 0
            lookup_row[column] = count
            touched_row[column >> np.uint32(TILE_SHIFT)] = True
            count += 1
    return count


@kernel
def _row_spans(corners: NDArray[np.float64], window: SensorWindow) -> NDArray[np.int32]:
    """Return the first and the end column of each row of the window within the convex hull of `corners`.

    The corners are in metres from the sensor.
    """
    spans = np.zeros((window.side, 2), np.int32)
    spans[:, 0] = window.side
    columns = (corners[:, 0] + window.x) / window.resolution
    rows = (corners[:, 1] + window.y) / window.resolution
    for a in range(len(corners)):
        for b in range(len(corners)):
            for row in range(max(math.ceil(rows[a] - 0.5), 1), min(math.ceil(rows[b] - 0.5), window.side - 1)):
                column = columns[a] + (columns[b] - columns[a]) * (row + 0.5 - rows[a]) / (rows[b] - rows[a])
                spans[row, 0] = max(min(spans[row, 0], int(column)), 1)
                spans[row, 1] = min(max(spans[row, 1], int(column) + 1), window.side - 1)
    return spans


def resample_height_map(
    heights: Floats,
    colors: NDArray[np.uint8] | None,
    pose: Transform,
    settings: HeightMapSettings,
    observed: Observations,
) -> None:
    """Fill `observed` from a height map with this pose. Pure black in `colors` means that a pixel has no colour."""
    layout = layout_of(heights.shape, settings)
    rows, columns = heights.shape
    low, high = (float(extreme.reduce(heights[::4], axis=None)) for extreme in (np.fmin, np.fmax))
    if math.isnan(low):
        low = high = 0.0
    center = pose.apply([*settings.center, (low + high) / 2])
    window = observed.begin(center, 1.2 * reach_of(heights.shape, settings) + 1)
    if abs(pose.rotation[2, 2]) > 0.1:  # A frame that lies on its side gives no height above a cell.
        # `to_map` takes (1, down, across, h) in the padded image to east and north of the centre, and altitude.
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
        spans = _row_spans(box @ to_map.T, window)
        observed.reserve(int(np.maximum(spans[:, 1] - spans[:, 0], 0).sum()))
        down, across, altitude = (tuple(terms.astype(f32)) for terms in (to_image[1], to_image[2], to_map[2]))
        origin = f32(layout.front / pixel + _PAD), f32(layout.left / pixel + _PAD)
        noise = f32(layout.sigma), f32(layout.sigma_growth)
        image = _Projection(down, across, altitude, origin, f32(pixel), *noise, rows + 2 * _PAD, columns + 2 * _PAD)
        flat_colors = _NO_COLORS if colors is None else _padded(colors, 0)
        observed.count = _sample_cells(
            _padded(heights, np.nan),
            flat_colors,
            image,
            spans,
            window,
            observed.lookup,
            observed.touched,
            observed.buffer,
        )


def _padded(pixels: NDArray[Any], value: float) -> NDArray[Any]:
    padded = np.empty((pixels.shape[0] + 2 * _PAD, pixels.shape[1] + 2 * _PAD, *pixels.shape[2:]), pixels.dtype)
    padded[:_PAD] = padded[-_PAD:] = padded[:, :_PAD] = padded[:, -_PAD:] = value
    padded[_PAD:-_PAD, _PAD:-_PAD] = pixels
    return padded.ravel()
