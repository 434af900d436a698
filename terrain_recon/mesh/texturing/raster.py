"""Rasterises triangles on the CPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

NEAREST_DEPTH = 0.3  # m. A triangle that comes nearer to a camera is not drawn.
_EDGE = np.float32(-1e-4)  # The least barycentric coordinate within a triangle, so that rounding leaves no pixel out.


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
    first = np.ceil(larger(_least(a, b, c), np.float32(0)))
    return int(first), int(np.floor(smaller(_greatest(a, b, c), np.float32(count - 1)))) + 1


@inlined
def _least(a: Any, b: Any, c: Any) -> Any:
    return smaller(smaller(a, b), c)


@inlined
def _greatest(a: Any, b: Any, c: Any) -> Any:
    return larger(larger(a, b), c)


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
def vertices_of(faces: Indices, face: int) -> tuple[Any, Any, Any]:
    """Return a face's three vertices, as unsigned numbers, which spares each use a check for negative indices."""
    row = np.uint32(face)
    return np.uint32(faces[row, 0]), np.uint32(faces[row, 1]), np.uint32(faces[row, 2])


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
    overlapping = np.empty(len(faces), np.int32)
    covering = np.empty(len(faces), np.int32)
    overlapping_count, covering_count = _cull(points, faces, nearness.shape, overlapping, covering)
    _fill(points, faces, covering[:covering_count], nearness, shown)
    return overlapping[:overlapping_count]


@lean_kernel
def _cull(
    points: Floats, faces: Indices, shape: tuple[int, int], overlapping: Indices, covering: Indices
) -> tuple[int, int]:
    """List and count the faces that overlap a picture, and those whose bounding box also covers a pixel's centre.

    Most faces are smaller than a pixel, so this loop is written with no branch that could be mispredicted.
    """
    rows, columns = shape
    overlapping_count = covering_count = 0
    for face in range(len(faces)):
        a, b, c = vertices_of(faces, face)
        ax, ay, bx, by, cx, cy = corners_of(points, a, b, c)
        overlaps = _least(points[a, 2], points[b, 2], points[c, 2]) >= NEAREST_DEPTH
        overlaps &= (_greatest(ax, bx, cx) >= 0) & (_least(ax, bx, cx) <= np.float32(columns))
        overlaps &= (_greatest(ay, by, cy) >= 0) & (_least(ay, by, cy) <= np.float32(rows))
        covers = np.ceil(_least(ax, bx, cx)) <= _greatest(ax, bx, cx)
        covers &= np.ceil(_least(ay, by, cy)) <= _greatest(ay, by, cy)
        overlapping[np.uint32(overlapping_count)] = face
        covering[np.uint32(covering_count)] = face
        overlapping_count += overlaps
        covering_count += overlaps & covers
    return overlapping_count, covering_count


@lean_kernel
def _fill(points: Floats, faces: Indices, chosen: Indices, nearness: Floats, shown: Indices) -> None:
    """Draw the chosen faces."""
    for face in chosen:
        a, b, c = vertices_of(faces, face)
        ax, ay, bx, by, cx, cy = corners = corners_of(points, a, b, c)
        left, right = pixel_span(ax, bx, cx, nearness.shape[1])
        top, bottom = pixel_span(ay, by, cy, nearness.shape[0])
        one = np.float32(1)
        near_a, near_b, near_c = one / points[a, 2], one / points[b, 2], one / points[c, 2]
        for row in range(top, bottom):
            for column in range(left, right):
                first, second, third = barycentric(corners, column, row)
                here = near_a + second * (near_b - near_a) + third * (near_c - near_a)
                pixel = np.uint32(row), np.uint32(column)
                is_shown = is_inside(first, second, third) & (here > nearness[pixel])
                nearness[pixel] = larger(here * np.float32(is_shown), nearness[pixel])
                shown[pixel] += (face - shown[pixel]) * is_shown
