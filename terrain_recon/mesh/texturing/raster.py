"""Rasterises triangles on the CPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

NEAREST_DEPTH = 0.3  # m. A triangle that comes nearer to a camera is not drawn.
_EDGE = -1e-4  # The least barycentric coordinate within a triangle, so that rounding leaves no pixel out.


@kernel
def project(vertices: Floats, projection: Floats) -> Floats:
    """Return each vertex's column, row and depth under a 3x4 projection matrix."""
    projected = np.empty_like(vertices)
    for vertex in range(len(vertices)):
        column, row, depth = project_point(projection, vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2])
        projected[vertex, 0] = column
        projected[vertex, 1] = row
        projected[vertex, 2] = depth
    return projected


@inlined
def project_point(matrix: Floats, x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    """Return a point's column, row and depth under a 3x4 projection matrix."""
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
    scale = np.float32(1) / depth
    column = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]) * scale
    row = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]) * scale
    return column, row, depth


@inlined
def pixel_span(a: Any, b: Any, c: Any, count: int) -> tuple[int, int]:
    """Return the first pixel and one past the last whose centres lie between three coordinates, among `count`."""
    return int(np.ceil(max(min(a, b, c), 0))), int(np.floor(min(max(a, b, c), count - 1))) + 1


@inlined
def barycentric(corners: Any, column: int, row: int) -> tuple[Any, Any, Any]:
    """Return a pixel's barycentric coordinates in the triangle whose corners are ax, ay, bx, by, cx and cy."""
    ax, ay, bx, by, cx, cy = corners
    x = np.float32(column) - ax
    y = np.float32(row) - ay
    scale = np.float32(1) / ((bx - ax) * (cy - ay) - (cx - ax) * (by - ay))
    second = (x * (cy - ay) - y * (cx - ax)) * scale
    third = (y * (bx - ax) - x * (by - ay)) * scale
    return np.float32(1) - second - third, second, third


@inlined
def is_inside(first: Any, second: Any, third: Any) -> Any:
    """Return whether barycentric coordinates lie within their triangle."""
    return (first >= _EDGE) & (second >= _EDGE) & (third >= _EDGE)


@inlined
def corners_of(points: Floats, a: int, b: int, c: int) -> Any:
    """Return the columns and rows of three points, as `barycentric` takes them."""
    return points[a, 0], points[a, 1], points[b, 0], points[b, 1], points[c, 0], points[c, 1]


@kernel
def draw_faces(points: Floats, faces: Indices, nearness: Floats, shown: Indices) -> Indices:
    """Draw triangles with a depth test, and return the indices of those that overlap the picture.

    `points` holds each vertex's column, row and depth. `nearness` is the depth buffer, as inverse depths, and `shown`
    gets the index of the triangle at each pixel.
    """
    rows, columns = nearness.shape
    overlapping = np.empty(len(faces), np.int32)
    count = 0
    for face in range(len(faces)):
        a = faces[face, 0]
        b = faces[face, 1]
        c = faces[face, 2]
        if min(points[a, 2], points[b, 2], points[c, 2]) < NEAREST_DEPTH:
            continue
        ax, ay, bx, by, cx, cy = corners = corners_of(points, a, b, c)
        if max(ax, bx, cx) < 0 or min(ax, bx, cx) > columns or max(ay, by, cy) < 0 or min(ay, by, cy) > rows:
            continue
        overlapping[count] = face
        count += 1
        left, right = pixel_span(ax, bx, cx, columns)
        top, bottom = pixel_span(ay, by, cy, rows)
        for row in range(top, bottom):
            for column in range(left, right):
                first, second, third = barycentric(corners, column, row)
                if is_inside(first, second, third):
                    here = first / points[a, 2] + second / points[b, 2] + third / points[c, 2]
                    if here > nearness[row, column]:
                        nearness[row, column] = here
                        shown[row, column] = face
    return overlapping[:count]
