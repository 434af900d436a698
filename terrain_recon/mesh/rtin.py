"""Triangulates a height grid as a right-triangulated irregular network (RTIN).

The method is that of Evans, Kirkpatrick and Townsend, "Right-Triangulated Irregular Networks" (2001): right triangles
are halved until each one fits the samples under it. Every grid point is the middle of one hypotenuse, shared by two
triangles whose apexes are that point's parents. Once a point is in use, four triangles have their apex there. A point
is used only after both its parents, which keeps the mesh free of cracks. Each triangle is checked against all the
samples that it covers, so the tolerance is a true bound.
"""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

ROOT = 32  # The largest square has so many cells a side. A grid has a multiple of this, plus one, points a side.
_QUADRANTS = ((1, 0), (0, 1), (-1, 0), (0, -1))

Heights = NDArray[np.float32]
Colors = NDArray[np.uint8]
Mask = NDArray[np.bool_]


@inlined
def _scale(x: int, y: int) -> tuple[int, bool]:
    """Return the size of the triangles around a point, and whether the point is the centre of a square."""
    size = (x | y | ROOT) & -(x | y | ROOT)
    return size, (x & y & size) != 0


@inlined
def _leg(size: int, is_center: bool, quadrant: int) -> tuple[int, int]:
    """Return the step from an apex to a corner of one of its triangles. The other leg is 90 degrees to its left."""
    dx, dy = _QUADRANTS[quadrant]
    return (size * (dx - dy), size * (dx + dy)) if is_center else (size * dx, size * dy)


@inlined
def _plane(apex: float, a: float, b: float, size: int, slanted: bool) -> tuple[float, float, float]:
    """Return a triangle's value at its apex, and its change for each line and each step of the walk in `_misfits`."""
    to_a = (float(a) - float(apex)) / size
    to_b = (float(b) - float(apex)) / size
    return (float(apex), (to_a + to_b) / 2, (to_b - to_a) / 2) if slanted else (float(apex), to_a, to_b)


@inlined
def _error(plane: tuple[float, float, float], line: int, step: int, sample: float) -> float:
    """Return how far a sample lies from a plane that `_plane` made."""
    return abs(plane[0] + line * plane[1] + step * plane[2] - sample)


@inlined
def _misfits(
    surface: Heights, truth: Heights, rgb: Colors, apex: int, ux: int, uy: int, width: int, limits: tuple[float, float]
) -> bool:
    """Return whether a triangle is too far from its samples, or covers both known and unknown ones.

    The arrays are flattened. `limits` holds the tolerances of height and of colour.
    """
    a = apex + uy * width + ux
    b = apex + ux * width - uy
    size = max(abs(ux), abs(uy))
    # Samples are walked in lines: parallel to the hypotenuse where the legs are slanted, else to a leg.
    slanted = ux != 0 and uy != 0
    line_x, line_y = (np.sign(ux - uy), np.sign(ux + uy)) if slanted else (np.sign(ux), np.sign(uy))
    line_stride = line_y * width + line_x
    step_stride = line_x * width - line_y
    height = _plane(surface[apex], surface[a], surface[b], size, slanted)
    red = _plane(rgb[3 * apex], rgb[3 * a], rgb[3 * b], size, slanted)
    green = _plane(rgb[3 * apex + 1], rgb[3 * a + 1], rgb[3 * b + 1], size, slanted)
    blue = _plane(rgb[3 * apex + 2], rgb[3 * a + 2], rgb[3 * b + 2], size, slanted)
    unknown = math.isnan(height[0])
    colored = limits[1] < 255
    is_off = False
    line = size
    while line > 0 or (line == 0 and not slanted):
        for step in range(-line if slanted else 0, (line if slanted else size - line) + 1):
            at = apex + line * line_stride + step * step_stride
            sample = truth[np.uint64(at)]  # An unsigned index spares the check for a negative one.
            if unknown:
                is_off |= not math.isnan(sample)
                continue
            is_off |= not _error(height, line, step, sample) <= limits[0]
            if colored:
                is_off |= _error(red, line, step, rgb[np.uint64(3 * at)]) > limits[1]
                is_off |= _error(green, line, step, rgb[np.uint64(3 * at + 1)]) > limits[1]
                is_off |= _error(blue, line, step, rgb[np.uint64(3 * at + 2)]) > limits[1]
        line = -1 if is_off else line - 1
    return is_off


@kernel
def refine(
    surface: Heights, truth: Heights, colors: Colors, used: Mask, tolerance: float, color_tolerance: float
) -> None:
    """Add points to `used` until triangles through `surface` fit `truth` and `colors`."""
    rows, columns = used.shape
    flat_surface = surface.ravel()
    flat_truth = truth.ravel()
    rgb = colors.ravel()
    used[ROOT // 2 :: ROOT, ROOT // 2 :: ROOT] = True
    used[::ROOT, ::ROOT] = False
    queue = np.empty((used.size, 2), np.int64)
    count = 0
    for y in range(rows):
        for x in range(columns):
            if used[y, x]:
                queue[count, 0] = x
                queue[count, 1] = y
                count += 1
    used[::ROOT, ::ROOT] = True
    done = 0
    while done < count:
        x = queue[done, 0]
        y = queue[done, 1]
        done += 1
        size, is_center = _scale(x, y)
        if is_center:
            to_x = size
            to_y = size if (x ^ y) & 2 * size else -size
        else:
            to_x, to_y = (0, size) if x & size else (size, 0)
        for px, py in ((x + to_x, y + to_y), (x - to_x, y - to_y)):
            if 0 <= px < columns and 0 <= py < rows and not used[py, px]:
                used[py, px] = True
                queue[count, 0] = px
                queue[count, 1] = py
                count += 1
        if size == 1 and not is_center:
            continue
        for quadrant in range(4):
            ux, uy = _leg(size, is_center, quadrant)
            mx = x + (ux - uy) // 2
            my = y + (ux + uy) // 2
            if not (0 <= mx < columns and 0 <= my < rows) or used[my, mx]:
                continue
            if _misfits(flat_surface, flat_truth, rgb, y * columns + x, ux, uy, columns, (tolerance, color_tolerance)):
                used[my, mx] = True
                queue[count, 0] = mx
                queue[count, 1] = my
                count += 1


@kernel
def connect(surface: Heights, used: Mask) -> NDArray[np.int32]:
    """Return the triangles among the used points that lie on known ground, as flat indices, anticlockwise."""
    rows, columns = used.shape
    triangles = np.empty((2 * used.sum(), 3), np.int32)
    count = 0
    for y in range(rows):
        for x in range(columns):
            if not used[y, x] or math.isnan(surface[y, x]):
                continue
            size, is_center = _scale(x, y)
            for quadrant in range(4 if size < ROOT else 0):
                ux, uy = _leg(size, is_center, quadrant)
                ax = x + ux
                ay = y + uy
                bx = x - uy
                by = y + ux
                if min(ax, ay, bx, by) < 0 or max(ax, bx) >= columns or max(ay, by) >= rows:
                    continue
                if size > 1 or is_center:
                    if used[(ay + by) >> 1, (ax + bx) >> 1]:
                        continue
                elif math.isnan(surface[ay, ax]):  # Three corners may be known across the cell's other diagonal.
                    ax = ax + bx - x
                    ay = ay + by - y
                if not math.isnan(surface[ay, ax] + surface[by, bx]):
                    triangles[count, 0] = y * columns + x
                    triangles[count, 1] = ay * columns + ax
                    triangles[count, 2] = by * columns + bx
                    count += 1
    return triangles[:count]


@kernel
def gather(
    surface: Heights, colors: Colors, triangles: NDArray[np.int32], spacing: float, first: float
) -> tuple[Heights, Colors]:
    """Return the vertices that `triangles` use, and their colours. The triangles are renumbered in place to match."""
    columns = surface.shape[1]
    numbers = np.full(surface.size, -1, np.int32)
    most = min(surface.size, triangles.size)
    vertices = np.empty((most, 3), np.float32)
    vertex_colors = np.empty((most, 3), np.uint8)
    count = 0
    for triangle in range(len(triangles)):
        for corner in range(3):
            point = triangles[triangle, corner]
            if numbers[point] < 0:
                y, x = divmod(point, columns)
                vertices[count, 0] = first + x * spacing
                vertices[count, 1] = first + y * spacing
                vertices[count, 2] = surface[y, x]
                for channel in range(3):
                    vertex_colors[count, channel] = colors[y, x, channel]
                numbers[point] = count
                count += 1
            triangles[triangle, corner] = numbers[point]
    return vertices[:count].copy(), vertex_colors[:count].copy()
