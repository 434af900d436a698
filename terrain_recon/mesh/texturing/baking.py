"""Paints the texels of charts, each as a weighted mean of the best photos of its place.

The weights change smoothly over a surface and know nothing of the charts, so the borders of charts leave no seams.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.texturing.charts import PADDING, Charts
from terrain_recon.mesh.texturing.raster import (
    Floats,
    Indices,
    barycentric,
    corners_of,
    draw_faces,
    pixel_span,
    vertices_of,
)
from terrain_recon.mesh.texturing.sources import WEIGHT_OF_SCORE, Sources, Surfaces, interpolated, look_up
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32
Bytes = NDArray[np.uint8]
Texels = NDArray[np.uint32]  # Each has red, green and blue in its lower bytes. It is zero until it is painted.

_PAINTED = 1 << 24
_MOST_VIEWS = 8  # of one face
_NEGLIGIBLE = 0.1  # Photos are no longer added once the next can weigh only this share of those before.
_OPAQUE = 0.15  # With less trust than this in all photos together, the mesh's own colour shows through.


@kernel
def bake_page(
    surfaces: Surfaces, sources: Sources, scores: Bytes, charts: Charts, chosen: Indices, corners: Indices, page: Bytes
) -> None:
    """Paint the chosen charts onto a page, each at its corner."""
    views = np.empty(_MOST_VIEWS + 1, np.int32)
    limits = np.empty(_MOST_VIEWS + 1, f32)
    for index in range(len(chosen)):
        chart = chosen[index]
        width, height = charts.sizes[chart]
        first = charts.face_starts[chart]
        faces = charts.faces[first : charts.face_starts[chart + 1]]
        shown = np.full((height, width), -1, np.int32)
        draw_faces(charts.points, faces, np.zeros((height, width), f32), shown)
        texels = np.zeros((height, width), np.uint32)
        for face in range(len(faces)):
            source = charts.sources[first + face]
            count = _best_views(scores[source], views, limits)
            a, b, c = vertices_of(faces, face)
            triangle = corners_of(charts.points, a, b, c)
            _bake_face(surfaces, sources, source, views[:count], limits, triangle, face, shown, texels)
        _spread(texels, page[corners[index, 1] :, corners[index, 0] :])


@lean_kernel
def _best_views(scores: Bytes, views: Indices, limits: Floats) -> int:
    """List the photos with the highest scores in `views` and their weights in `limits`, and return their count."""
    count = 0
    for photo in range(len(scores)):
        if scores[photo]:
            at = count
            while at and scores[views[at - 1]] < scores[photo]:
                views[at] = views[at - 1]
                at -= 1
            views[at] = photo
            count = min(count + 1, _MOST_VIEWS)
    for at in range(count):
        limits[at] = WEIGHT_OF_SCORE[scores[views[at]]]
    return count


@lean_kernel
def _bake_face(
    surfaces: Surfaces,
    sources: Sources,
    source: int,
    views: Indices,
    limits: Floats,
    triangle: Any,
    face: int,
    shown: Indices,
    texels: Texels,
) -> None:
    """Paint the texels that show a face. One that is too small to cover any gets the texel at its middle."""
    ax, ay, bx, by, cx, cy = triangle
    left, right = pixel_span(ax, bx, cx, shown.shape[1])
    top, bottom = pixel_span(ay, by, cy, shown.shape[0])
    for row in range(top, bottom):
        for column in range(left, right):
            texel = np.uint32(row), np.uint32(column)
            if shown[texel] == face:
                shares = barycentric(triangle, column, row)
                texels[texel] = _blend(surfaces, sources, source, views, limits, shares)
    row = int((ay + by + cy) / 3 + 0.5)
    column = int((ax + bx + cx) / 3 + 0.5)
    if shown[row, column] < 0:
        third = f32(1 / 3)
        texels[row, column] = _blend(surfaces, sources, source, views, limits, (third, third, third))


@inlined
def _blend(surfaces: Surfaces, sources: Sources, source: int, views: Indices, limits: Floats, shares: Any) -> int:
    """Return the texel for the point of a face that has these barycentric coordinates."""
    a, b, c = vertices_of(surfaces.faces, source)
    point = interpolated(surfaces.vertices, a, b, c, shares)
    normal = interpolated(surfaces.normals, a, b, c, shares)
    red = green = blue = total = trusted = f32(0)
    for at in range(len(views)):
        if limits[at] < f32(_NEGLIGIBLE) * total and trusted >= _OPAQUE:
            break
        photo = np.uint32(views[at])
        u, v, trust, weight = look_up(sources, photo, point, normal)
        if weight > 0:
            red += weight * _bilinear(sources, photo, u, v, 0)
            green += weight * _bilinear(sources, photo, u, v, 1)
            blue += weight * _bilinear(sources, photo, u, v, 2)
            total += weight
            trusted += trust
    opacity = min(trusted / f32(_OPAQUE), f32(1))
    scale = opacity / max(total, f32(1e-30))
    own = interpolated(surfaces.colors, a, b, c, shares)
    texel = _PAINTED
    for channel, mean in enumerate((red * scale, green * scale, blue * scale)):
        texel |= int(min(mean + (f32(1) - opacity) * own[channel] + f32(0.5), f32(255))) << 8 * channel
    return texel


@inlined
def _bilinear(sources: Sources, photo: Any, column: Any, row: Any, channel: int) -> Any:
    """Interpolate one channel of a photo."""
    pixels = sources.pixels
    left = np.uint32(column)
    top = np.uint32(row)
    right = left + np.uint32(1)
    bottom = top + np.uint32(1)
    across = column - f32(left)
    down = row - f32(top)
    upper = (
        f32(pixels[photo, top, left, channel]) * (f32(1) - across) + f32(pixels[photo, top, right, channel]) * across
    )
    lower = f32(pixels[photo, bottom, left, channel]) * (f32(1) - across)
    lower += f32(pixels[photo, bottom, right, channel]) * across
    return upper + down * (lower - upper)


@kernel
def _spread(texels: Texels, page: Bytes) -> None:
    """Copy a chart to a corner of a page. Texels that were not painted take the colour of a near one that was.

    Colours spread by one texel in each of a few passes, and then along the rows and the columns, so that even coarse
    mipmaps have no dark fringes. The chart's padding keeps them from wrapping round from one row to the next.
    """
    height, width = texels.shape
    flat = texels.reshape(-1)
    inner = flat[width:-width]
    for _ in range(PADDING):
        before = flat.copy()
        for offset in (-1, 1, -width, width):
            neighbours = before[width + offset :]
            for at in range(len(inner)):
                inner[at] = inner[at] if inner[at] else neighbours[at]
    for row in range(height):
        latest = np.uint32(0)
        for column in range(width):
            latest = texels[row, column] or latest or texels[max(row - 1, 0), column]
            texels[row, column] = latest
    latest = flat[-1]  # The last texel has a colour by now.
    for row in range(height - 1, -1, -1):
        for column in range(width - 1, -1, -1):
            latest = texels[np.uint32(row), np.uint32(column)] or latest
            for channel in range(3):
                page[np.uint32(row), np.uint32(column), channel] = latest >> 8 * channel
