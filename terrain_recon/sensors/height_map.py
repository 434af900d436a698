"""The paper's height map: its encodings, and its reduction to one observation a cell."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.jit import inlined, kernel, lean_kernel
from terrain_recon.messages import Picture
from terrain_recon.terrain.observations import Observations, Records, Window, color_range_of, from_sensor

f32 = np.float32

ENCODINGS = ("16SC1", "mono16", "16UC1", "32FC1")
NO_DATA = -0x8000
_NOISE_DISTANCE = 15.0  # m, at which the second of `height_map.noise` applies
_TALLEST = 1000.0  # m; beyond this a float pixel is garbage
_SMOOTH_STEP = 0.05  # m, beyond the noise; pixels that differ by more are not blended, so edges stay sharp
_NO_COLORS = np.zeros((0, 0, 3), np.uint8)


class Layout(NamedTuple):
    """Where a height map's pixels lie in its frame, and how noisy they are."""

    pixel: float
    front: float  # x of row 0's centre
    left: float  # y of column 0's centre
    sigma: float
    sigma_growth: float  # times the squared distance


def layout_of(shape: tuple[int, ...], settings: HeightMapSettings) -> Layout:
    near, far = settings.noise
    front, left = (
        (size / 2 - 0.5) * settings.resolution + center for size, center in zip(shape, settings.center, strict=True)
    )
    return Layout(settings.resolution, front, left, near, max(far - near, 0) / _NOISE_DISTANCE**2)


def reach_of(shape: tuple[int, ...], settings: HeightMapSettings) -> float:
    """From the image's centre to its corners."""
    return math.hypot(*shape) / 2 * settings.resolution


@kernel
def _scale_heights(units: NDArray[np.int16], scale: float, metres: NDArray[np.float32]) -> None:
    for index in range(len(units)):
        metres[index] = f32(np.nan) if units[index] == NO_DATA else f32(units[index]) * f32(scale)


def to_metres(picture: Picture, scale: float) -> NDArray[np.float32]:
    """Heights, with NaN for no data."""
    if picture.encoding == "32FC1":
        return np.where(np.abs(picture.pixels) < _TALLEST, picture.pixels, f32(np.nan))
    metres = np.empty(picture.pixels.shape, np.float32)
    _scale_heights(np.require(picture.pixels.view(np.int16), requirements="CAW").ravel(), scale, metres.ravel())
    return metres


def to_rgb(picture: Picture) -> NDArray[np.uint8]:
    if picture.encoding == "mono8":
        return np.repeat(picture.pixels[..., None], 3, axis=2)
    return np.require(picture.pixels, np.uint8, "CAW")


@inlined
def _nearest(value: Any) -> Any:
    return np.int32(value + f32(1.5)) - np.int32(1)  # the shift makes truncation round down at the image's edge


@lean_kernel
def _sample_cells(
    heights: NDArray[np.float32],
    colors: NDArray[np.uint8],
    layout: Layout,
    rotation: NDArray[np.float32],
    origin: NDArray[np.float32],
    spans: NDArray[np.int32],
    window: Window,
    lookup: NDArray[np.int32],
    cells: Records,
) -> int:
    """Look each cell up in the image. Scattering pixels instead would leave holes in a turned frame.

    `origin` is the frame's origin, from the window's centre; `spans` are the columns to try in each row.
    """
    rows, columns = heights.shape
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation[0], rotation[1], rotation[2]
    # The vertical through a cell meets height h at (x, y) = flat + h * lean, in the tilted frame.
    ax, ay, bx, by = yy / zz, -xy / zz, -yx / zz, xx / zz
    lean_x, lean_y = -(ax * xz + ay * yz), -(bx * xz + by * yz)
    per_pixel, front, left = f32(1 / layout.pixel), f32(layout.front), f32(layout.left)
    drift = (abs(lean_x) + abs(lean_y)) * per_pixel  # pixels a metre of height
    sigma_near, sigma_growth, altitude = f32(layout.sigma), f32(layout.sigma_growth), f32(window.z) + origin[2]
    colored = len(colors) > 0
    count = 0
    guess = f32(0)
    for row in range(len(spans)):
        for column in range(spans[row, 0], spans[row, 1]):
            east, north = from_sensor(window, column, row)
            east, north = east - origin[0], north - origin[1]
            flat_x, flat_y = ax * east + ay * north, bx * east + by * north
            height = f32(np.nan)
            for _ in range(3):
                x, y = flat_x + guess * lean_x, flat_y + guess * lean_y
                down, across = (front - x) * per_pixel, (left - y) * per_pixel
                r, c = np.uint32(_nearest(down)), np.uint32(_nearest(across))
                found = heights[r, c] if r < rows and c < columns else f32(np.nan)
                if not abs(found - guess) * drift > f32(0.5):
                    height = found
                    break
                guess = found
            if np.isnan(height):
                continue
            squared = x * x + y * y
            sigma = sigma_near + sigma_growth * squared
            top, first = np.uint32(np.int32(down)), np.uint32(np.int32(across))
            if down > 0 and across > 0 and top < rows - 1 and first < columns - 1:
                below, second = top + np.uint32(1), first + np.uint32(1)
                a, b = heights[top, first], heights[top, second]
                d, e = heights[below, first], heights[below, second]
                u, v = across - f32(first), down - f32(top)
                upper, lower = a + u * (b - a), d + u * (e - d)
                blended = upper + v * (lower - upper)
                step = max(abs(b - a), abs(e - d), abs(d - a), abs(e - b))
                smooth = (step < f32(_SMOOTH_STEP + 0.5 * layout.pixel) + f32(4) * sigma) & (blended == blended)
                height = blended if smooth else height
            if abs(height - guess) * drift > f32(0.2):
                guess = height
            seen = cells[count]
            seen.row, seen.column = row, column
            seen.top = seen.bottom = altitude + zx * x + zy * y + zz * height
            seen.sigma = sigma
            seen.flags = seen.color_range = 0
            if colored:
                red, green, blue = colors[r, c, 0], colors[r, c, 1], colors[r, c, 2]
                seen.red, seen.green, seen.blue = red, green, blue
                seen.color_range = color_range_of(np.sqrt(squared)) if red | green | blue else 0
            lookup[np.uint32(row), np.uint32(column)] = count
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
    heights: NDArray[np.float32],
    colors: NDArray[np.uint8] | None,
    pose: Transform,
    settings: HeightMapSettings,
    seen: Observations,
) -> None:
    """Fill `seen`. Pure black in `colors` means that the pixel has no colour."""
    layout, reach = layout_of(heights.shape, settings), reach_of(heights.shape, settings)
    low, high = (float(np.nan_to_num(extreme.reduce(heights, axis=None))) for extreme in (np.fmin, np.fmax))
    center = pose.apply([*settings.center, (low + high) / 2])
    front, left = layout.front + layout.pixel / 2, layout.left + layout.pixel / 2
    xs, ys = (front, front - heights.shape[0] * layout.pixel), (left, left - heights.shape[1] * layout.pixel)
    corners = pose.apply([(x, y, z) for x in xs for y in ys for z in (low, high)]) - center
    window = seen.begin(center, 1.2 * reach + 1)
    spans = _spans_of(corners, window)
    seen.reserve(int(np.maximum(spans[:, 1] - spans[:, 0], 0).sum()))
    rotation, origin = np.ascontiguousarray(pose.rotation, f32), (pose.translation - center).astype(f32)
    colors = _NO_COLORS if colors is None else colors
    if abs(rotation[2, 2]) > 0.1:  # a frame on its side has no height above a cell
        seen.count = _sample_cells(heights, colors, layout, rotation, origin, spans, window, seen.lookup, seen.buffer)
    seen.end()
