"""Removes triangles where a surface is flat and of one colour, by half-edge collapses under a quadric error metric.

The metric is that of Garland and Heckbert, "Surface Simplification Using Quadric Error Metrics" (1997). A vertex moves
onto a neighbour, so the others keep their position, normal and colour. Borders stay as they are, so pieces that were
made apart still join.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

_LIMITS = (0.15, 0.4, 0.7, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)  # of the squared tolerances, pass by pass: cheap ones go first
_MOST_TURN = 0.3  # the cosine of the angle by which a triangle may turn
_LONGEST_MOVE = 40  # tolerances; more would taper a post to a needle
_MOST_AROUND = 20  # around a vertex; more would be slivers
# A vertex's sums over the faces that it stands for: the plane quadric's ten, then these.
# Every face counts the same. By area, the small cap of a post would count for nothing, and be worn away.
_FACES = 10
_COLOR = 11
_COLOR_SQUARED = 14
_TERMS = 15

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.uint32]  # unsigned, which spares each use as an index a check for negative ones
Starts = NDArray[np.int32]


@inlined
def _normal(points: Floats, a: int, b: int, c: int) -> tuple[float, float, float]:
    ux = points[b, 0] - points[a, 0]
    uy = points[b, 1] - points[a, 1]
    uz = points[b, 2] - points[a, 2]
    vx = points[c, 0] - points[a, 0]
    vy = points[c, 1] - points[a, 1]
    vz = points[c, 2] - points[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


@inlined
def _dot(a: tuple[float, float, float], b: tuple[float, float, float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _moments(points: Floats, colors: Floats, triangles: Indices) -> Floats:
    """Return each vertex's quadric, and the sums of its colour, over the faces around it."""
    sums = np.zeros((len(points), _TERMS))
    for face in range(len(triangles)):
        first = triangles[face, 0]
        x, y, z = normal = _normal(points, first, triangles[face, 1], triangles[face, 2])
        scale = 1 / max(_dot(normal, normal), 1e-12)
        d = -_dot(normal, (points[first, 0], points[first, 1], points[first, 2]))
        terms = (x * x, y * y, z * z, x * y, x * z, y * z, x * d, y * d, z * d, d * d)
        for corner in range(3):
            vertex = triangles[face, corner]
            for term in range(_FACES):
                sums[vertex, term] += terms[term] * scale
            sums[vertex, _FACES] += 1
    for vertex in range(len(points)):
        for channel in range(3):
            sums[vertex, _COLOR + channel] = sums[vertex, _FACES] * colors[vertex, channel]
            sums[vertex, _COLOR_SQUARED] += sums[vertex, _FACES] * colors[vertex, channel] ** 2
    return sums


@inlined
def _error(sums: Floats, vertex: int, points: Floats, colors: Floats, target: int) -> float:
    """Return the mean squared error of shape or of colour, whichever is worse, if `vertex` were moved to `target`."""
    x = points[target, 0]
    y = points[target, 1]
    z = points[target, 2]
    shape = x * x * sums[vertex, 0] + y * y * sums[vertex, 1] + z * z * sums[vertex, 2] + sums[vertex, 9]
    shape += 2 * (x * y * sums[vertex, 3] + x * z * sums[vertex, 4] + y * z * sums[vertex, 5])
    shape += 2 * (x * sums[vertex, 6] + y * sums[vertex, 7] + z * sums[vertex, 8])
    color = sums[vertex, _COLOR_SQUARED]
    for channel in range(3):
        value = colors[target, channel]
        color += value * (value * sums[vertex, _FACES] - 2 * sums[vertex, _COLOR + channel])
    return max(shape, color / 3) / sums[vertex, _FACES]


@kernel
def _fans(triangles: Indices, count: int) -> tuple[Starts, Indices]:
    """List the other two corners of each vertex's triangles. Those of a vertex begin at the row `starts[vertex]`."""
    starts = np.zeros(count + 2, np.int32)
    for used in triangles.ravel():
        starts[used + 2] += 1
    for vertex in range(count):
        starts[vertex + 2] += starts[vertex + 1]
    fans = np.empty((triangles.size, 2), np.uint32)
    for face in range(len(triangles)):
        for corner in range(3):
            vertex = triangles[face, corner]
            at = np.uint32(starts[vertex + 1])
            fans[at, 0] = triangles[face, (corner + 1) % 3]
            fans[at, 1] = triangles[face, (corner + 2) % 3]
            starts[vertex + 1] += 1
    return starts, fans


@inlined
def _keeps_shape(points: Floats, starts: Starts, fans: Indices, vertex: int, target: int) -> bool:
    """Return whether a collapse flips no triangle, and meets the link condition, so that no tube is pinched shut."""
    shared = 0
    turns = False
    for at in range(np.uint32(starts[vertex]), np.uint32(starts[vertex + 1])):
        b = fans[at, 0]
        c = fans[at, 1]
        for other in range(np.uint32(starts[target]), np.uint32(starts[target + 1])):
            shared += fans[other, 0] == b
        if b != target and c != target:
            old = _normal(points, vertex, b, c)
            new = _normal(points, target, b, c)
            along = _dot(old, new)
            turns |= (along <= 0) | (along**2 <= _MOST_TURN**2 * _dot(old, old) * _dot(new, new))
    return shared == 2 and not turns


@lean_kernel
def _collapse(
    points: Floats,
    colors: Floats,
    starts: Starts,
    fans: Indices,
    sums: Floats,
    limit: float,
    changed: Mask,
    waits: Mask,
    moved_to: Indices,
    errors: Floats,
) -> None:
    """Make one pass of collapses over the vertices at or beside a `changed` one, and note each in `moved_to`.

    The neighbours of a vertex that moved are marked in `waits`, and stay put until the next pass. `errors` is room for
    the errors of one vertex's edges.
    """
    for vertex in range(np.uint32(len(points))):
        first = np.uint32(starts[vertex])
        last = np.uint32(starts[vertex + 1])
        if waits[vertex] | (first == last):
            continue
        unpaired = 0
        is_changed = changed[vertex]
        for at in range(first, last):
            unpaired += int(np.int64(fans[at, 0]) - np.int64(fans[at, 1]))  # zero around an inner vertex
            is_changed |= changed[fans[at, 0]]
        if (unpaired != 0) | (not is_changed):
            continue
        for at in range(first, last):
            target = fans[at, 0]
            faces = starts[vertex + 1] - starts[vertex] + starts[target + 1] - starts[target] - 4
            fewest = 6 if waits[target] else 3  # its fan may have shrunk in this pass
            move = 0.0
            for axis in range(3):
                move += (points[target, axis] - points[vertex, axis]) ** 2
            error = _error(sums, vertex, points, colors, target)
            is_allowed = (fewest <= faces) & (faces <= _MOST_AROUND) & (move < _LONGEST_MOVE**2)
            errors[at - first] = error if is_allowed else np.inf
        # The test of the shape is the costly one, so the edges take it in the order of their errors.
        for _ in range(first, last):
            edge = _least_under(errors, last - first, limit)
            if edge < 0:
                break
            target = fans[first + edge, 0]
            if _keeps_shape(points, starts, fans, vertex, target):
                moved_to[vertex] = target
                for term in range(_TERMS):
                    sums[target, term] += sums[vertex, term]
                for at in range(first, last):
                    waits[fans[at, 0]] = True
                break
            errors[edge] = np.inf


@inlined
def _least_under(values: Floats, count: Any, limit: float) -> int:
    """Return the index of the least of the first `count` values, or -1 if none is under the limit."""
    best = -1
    for index in range(np.int64(count)):
        is_less = values[index] < limit
        best = index if is_less else best
        limit = values[index] if is_less else limit
    return best


@inlined
def _remaining(triangles: Indices, moved_to: Indices) -> Indices:
    """Move the triangles' corners in place, and return those that still have three."""
    count = 0
    for face in range(len(triangles)):
        a = moved_to[triangles[face, 0]]
        b = moved_to[triangles[face, 1]]
        c = moved_to[triangles[face, 2]]
        triangles[np.uint32(count), 0] = a
        triangles[np.uint32(count), 1] = b
        triangles[np.uint32(count), 2] = c
        count += (a != b) & (b != c) & (c != a)
    return triangles[:count]


def decimate(
    points: Floats, colors: Floats, triangles: NDArray[np.int32], tolerance: float, color_tolerance: float
) -> NDArray[np.int32]:
    """Return the triangles that remain. Both tolerances bound the RMS error around each vertex that is removed."""
    points = points / tolerance
    colors = np.ascontiguousarray(colors / color_tolerance)
    return _decimated(points, colors, np.array(triangles, np.uint32, order="C")).view(np.int32)


@kernel
def _decimated(points: Floats, colors: Floats, triangles: Indices) -> Indices:
    sums = _moments(points, colors, triangles)
    waits = np.zeros(len(points), np.bool_)
    moved_to = np.arange(len(points)).astype(np.uint32)
    errors = np.empty(len(triangles))
    before = 0.0
    for limit in _LIMITS:
        changed = waits | (limit > before)
        waits = np.zeros_like(waits)
        before = limit
        starts, fans = _fans(triangles, len(points))
        _collapse(points, colors, starts, fans, sums, limit, changed, waits, moved_to, errors)
        triangles = _remaining(triangles, moved_to)
    return triangles
