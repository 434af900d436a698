"""Kernels that sample a simulated world and cast rays into it. A world is a raster of ground and a table of boxes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

# The columns of a box: its bounds at time 0, its colour, its speed along x, and whether it hangs in the air.
X0, X1, Y0, Y1, Z0, Z1, RED, GREEN, BLUE, SPEED, HANGS = range(11)
# What a ray hit is a box's index, or one of these.
GROUND = -1
NOTHING = -2
GRAIN_CELL = 0.25  # m


class GroundRaster(NamedTuple):
    """A raster of the ground's heights and colours, in a form that kernels can take."""

    heights: NDArray[np.float32]  # at the nodes of a grid; bilinear in between
    colors: NDArray[np.float32]  # (rows, columns, 3), at the same nodes
    grain: NDArray[np.float32]  # a fine pattern of brightness that repeats; a power of two wide
    to_grid: tuple[float, float, float, float, float, float]  # column = ax + by + c, row = dx + ey + f
    repeats: bool  # without end, in which case its size is a power of two
    steepest: float  # the slope that nearly all of the raster stays under, as a rise over a run
    highest: float  # m


@inlined
def _blend(a: Any, b: Any, c: Any, d: Any, across: Any, down: Any) -> Any:
    """Interpolate bilinearly between the corners a and b of the upper row, and c and d of the lower."""
    upper = a + (b - a) * across
    return upper + (c + (d - c) * across - upper) * down


@inlined
def _cell(ground: GroundRaster, x: float, y: float) -> tuple[Any, Any, Any, Any, float, float]:
    """Return the rows and columns of the four nodes around a place, and its fractions, which are NaN off the raster."""
    a, b, c, d, e, f = ground.to_grid
    column = a * x + b * y + c
    row = d * x + e * y + f
    rows, columns = ground.heights.shape
    left = np.int64(np.floor(column))
    top = np.int64(np.floor(row))
    across = column - left
    down = row - top
    right = left + 1
    bottom = top + 1
    if ground.repeats:
        left = left & (columns - 1)
        right = right & (columns - 1)
        top = top & (rows - 1)
        bottom = bottom & (rows - 1)
    elif not (0 <= column < columns - 1 and 0 <= row < rows - 1):
        return np.uint32(0), np.uint32(0), np.uint32(0), np.uint32(0), np.nan, np.nan
    return np.uint32(top), np.uint32(bottom), np.uint32(left), np.uint32(right), across, down


@inlined
def ground_height(ground: GroundRaster, x: float, y: float) -> float:
    """Return the height of the raster at a place, or NaN off it."""
    top, bottom, left, right, across, down = _cell(ground, x, y)
    z = ground.heights
    return _blend(z[top, left], z[top, right], z[bottom, left], z[bottom, right], across, down)


@inlined
def color_of(
    ground: GroundRaster, boxes: NDArray[np.float64], what: int, x: float, y: float
) -> tuple[float, float, float]:
    """Return the RGB at a place of the box with the index `what`, or of the ground."""
    grain = ground.grain
    last = len(ground.grain) - 1
    u = x / GRAIN_CELL
    v = y / GRAIN_CELL
    i = np.int64(np.floor(v))
    j = np.int64(np.floor(u))
    i0 = np.uint32(i & last)
    i1 = np.uint32((i + 1) & last)
    j0 = np.uint32(j & last)
    j1 = np.uint32((j + 1) & last)
    light = _blend(grain[i0, j0], grain[i0, j1], grain[i1, j0], grain[i1, j1], u - j, v - i)
    if what >= 0:
        return boxes[what, RED] * light, boxes[what, GREEN] * light, boxes[what, BLUE] * light
    t, b, w, e, across, down = _cell(ground, x, y)
    c = ground.colors
    return (
        light * _blend(c[t, w, 0], c[t, e, 0], c[b, w, 0], c[b, e, 0], across, down),
        light * _blend(c[t, w, 1], c[t, e, 1], c[b, w, 1], c[b, e, 1], across, down),
        light * _blend(c[t, w, 2], c[t, e, 2], c[b, w, 2], c[b, e, 2], across, down),
    )


@inlined
def top_of(ground: GroundRaster, boxes: NDArray[np.float64], x: float, y: float) -> tuple[float, int]:
    """Return the height of the highest thing that stands at a place, and its box's index or GROUND."""
    top = ground_height(ground, x, y)
    what = GROUND
    for index in range(len(boxes)):
        inside = boxes[index, X0] <= x < boxes[index, X1] and boxes[index, Y0] <= y < boxes[index, Y1]
        if inside and not boxes[index, HANGS] and boxes[index, Z1] > top:
            top = boxes[index, Z1]
            what = index
    return top, what


@kernel
def sample_tops(ground: GroundRaster, boxes: NDArray[np.float64], places: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a row of height, red, green and blue for each row of x and y."""
    found = np.empty((len(places), 4))
    for index in range(len(places)):
        x = places[index, 0]
        y = places[index, 1]
        found[index, 0], what = top_of(ground, boxes, x, y)
        found[index, 1], found[index, 2], found[index, 3] = color_of(ground, boxes, what, x, y)
    return found


@kernel
def render_height_map(
    ground: GroundRaster,
    boxes: NDArray[np.float64],
    rotation: NDArray[np.float64],
    origin: NDArray[np.float64],
    pixel: float,
    sight: float,
    heights: NDArray[np.float32],
    colors: NDArray[np.uint8],
) -> None:
    """Fill a height map that is fixed to a tilted frame, and its colours.

    Each pixel is where a line along the frame's z axis meets the surface, which is found by fixed-point iteration.
    """
    rows, columns = heights.shape
    xx, xy, xz = rotation[0]
    yx, yy, yz = rotation[1]
    zx, zy, zz = rotation[2]
    for row in range(rows):
        ahead = (rows / 2 - row - 0.5) * pixel
        height = 0.0
        for column in range(columns):
            left = (columns / 2 - column - 0.5) * pixel
            if ahead * ahead + left * left > sight * sight:
                continue
            x = y = gap = 0.0
            what = GROUND
            for _ in range(12):
                x = origin[0] + xx * ahead + xy * left + xz * height
                y = origin[1] + yx * ahead + yy * left + yz * height
                top, what = top_of(ground, boxes, x, y)
                gap = top - (origin[2] + zx * ahead + zy * left + zz * height)
                height += gap * zz
                if not abs(gap) > 0.003:
                    break
            if abs(gap) < 0.01:
                heights[row, column] = height
                red, green, blue = color_of(ground, boxes, what, x, y)
                colors[row, column, 0] = min(red + 0.5, 255)
                colors[row, column, 1] = min(green + 0.5, 255)
                colors[row, column, 2] = min(blue + 0.5, 255)
            elif np.isnan(gap):
                height = 0.0


@inlined
def _slab(low: float, high: float, start: float, inverse: float) -> tuple[float, float]:
    """Return the ranges at which a ray enters and leaves the space between two planes along one axis."""
    a = (low - start) * inverse
    b = (high - start) * inverse
    return min(a, b), max(a, b)


@kernel
def cast_rays(
    ground: GroundRaster,
    boxes: NDArray[np.float64],
    origins: NDArray[np.float64],
    directions: NDArray[np.float64],
    reach: float,
    stride: float,
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Return the range of each ray, or NaN, and what it hit. Consecutive rays share each origin in equal numbers.

    Boxes are met by the slab method (Kay and Kajiya, 1986). The ground is found by ray marching and then regula falsi.
    A ray advances by as much as the steepest slope allows, but by at least `stride` times its length so far.
    """
    ranges = np.full(len(directions), np.nan)
    hits = np.full(len(directions), NOTHING, np.int32)
    run = len(directions) // len(origins)
    for ray in range(len(directions)):
        x = origins[ray // run, 0]
        y = origins[ray // run, 1]
        z = origins[ray // run, 2]
        dx = directions[ray, 0]
        dy = directions[ray, 1]
        dz = directions[ray, 2]
        nearest = reach
        for index in range(len(boxes)):
            x_in, x_out = _slab(boxes[index, X0], boxes[index, X1], x, 1 / (dx + 1e-12))
            y_in, y_out = _slab(boxes[index, Y0], boxes[index, Y1], y, 1 / (dy + 1e-12))
            z_in, z_out = _slab(boxes[index, Z0], boxes[index, Z1], z, 1 / (dz + 1e-12))
            if 0 < max(x_in, y_in, z_in) < min(x_out, y_out, z_out, nearest):
                nearest = max(x_in, y_in, z_in)
                ranges[ray] = nearest
                hits[ray] = index
        closing = ground.steepest * np.sqrt(dx * dx + dy * dy) - dz
        near = 0.0
        above = z - ground_height(ground, x, y)
        while closing > 0 and above > 0 and near < nearest and not (dz > 0 and z + dz * near > ground.highest):
            far = near + max(above / closing + 0.01, 0.2, stride * near)
            gap = z + dz * far - ground_height(ground, x + dx * far, y + dy * far)
            if gap <= 0:
                middle = far
                for _ in range(5):
                    middle = near + (far - near) * above / (above - gap)
                    rest = z + dz * middle - ground_height(ground, x + dx * middle, y + dy * middle)
                    if abs(rest) < 2e-4:
                        break
                    if rest > 0:
                        near = middle
                        above = rest
                    else:
                        far = middle
                        gap = rest
                if middle < nearest:
                    ranges[ray] = middle
                    hits[ray] = GROUND
                break
            near = far
            above = gap
    return ranges, hits


@kernel
def hit_colors(
    ground: GroundRaster, boxes: NDArray[np.float64], points: NDArray[np.float64], hits: NDArray[np.int32]
) -> NDArray[np.float32]:
    """Return the colour of what each ray hit, given the points at which the rays end."""
    colors = np.zeros((len(points), 3), np.float32)
    for index in range(len(points)):
        if hits[index] != NOTHING:
            color = color_of(ground, boxes, hits[index], points[index, 0], points[index, 1])
            colors[index, 0], colors[index, 1], colors[index, 2] = color
    return colors
