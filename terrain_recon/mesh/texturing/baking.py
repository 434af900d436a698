"""Paints the texels of charts, each as a weighted mean of the best photos of its place.

The weights change smoothly over a surface and know nothing of the charts, so the borders of charts leave no seams.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.texturing.charts import PADDING, Charts
from terrain_recon.mesh.texturing.raster import Floats, Indices, barycentric, corners_of, draw_faces, pixel_span
from terrain_recon.mesh.texturing.sources import Sources, Surfaces, interpolated, look_up, weight_of_score
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32
Bytes = NDArray[np.uint8]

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
        texels = np.zeros((height, width, 4), np.uint8)
        for face in range(len(faces)):
            source = charts.sources[first + face]
            count = _best_views(scores[source], views, limits)
            triangle = corners_of(charts.points, faces[face, 0], faces[face, 1], faces[face, 2])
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
        limits[at] = weight_of_score(scores[views[at]])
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
    texels: Bytes,
) -> None:
    """Paint the texels that show a face. One that is too small to cover any gets the texel at its middle."""
    ax, ay, bx, by, cx, cy = triangle
    left, right = pixel_span(ax, bx, cx, shown.shape[1])
    top, bottom = pixel_span(ay, by, cy, shown.shape[0])
    for row in range(top, bottom):
        for column in range(left, right):
            if shown[row, column] == face:
                shares = barycentric(triangle, column, row)
                _blend(surfaces, sources, source, views, limits, shares, texels, row, column)
    row = int((ay + by + cy) / 3 + 0.5)
    column = int((ax + bx + cx) / 3 + 0.5)
    if shown[row, column] < 0:
        third = f32(1 / 3)
        _blend(surfaces, sources, source, views, limits, (third, third, third), texels, row, column)


@inlined
def _blend(
    surfaces: Surfaces,
    sources: Sources,
    source: int,
    views: Indices,
    limits: Floats,
    shares: Any,
    texels: Bytes,
    row: int,
    column: int,
) -> None:
    """Give a texel the colour of the point of a face that has these barycentric coordinates, and mark it as painted."""
    a = surfaces.faces[source, 0]
    b = surfaces.faces[source, 1]
    c = surfaces.faces[source, 2]
    point = interpolated(surfaces.vertices, a, b, c, shares)
    normal = interpolated(surfaces.normals, a, b, c, shares)
    red = green = blue = total = trusted = f32(0)
    for at in range(len(views)):
        if limits[at] < f32(_NEGLIGIBLE) * total and trusted >= _OPAQUE:
            break
        photo = views[at]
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
    texels[row, column, 0] = min(red * scale + (1 - opacity) * own[0] + 0.5, 255)
    texels[row, column, 1] = min(green * scale + (1 - opacity) * own[1] + 0.5, 255)
    texels[row, column, 2] = min(blue * scale + (1 - opacity) * own[2] + 0.5, 255)
    texels[row, column, 3] = 1


@inlined
def _bilinear(sources: Sources, photo: int, column: Any, row: Any, channel: int) -> Any:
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


@lean_kernel
def _spread(texels: Bytes, page: Bytes) -> None:
    """Copy a chart to a corner of a page. Texels that were not painted take the colour of a near one that was.

    The fourth channel of `texels` is 1 where they were painted. Colours spread by one texel in each of a few passes,
    and then along the rows and the columns, so that even coarse mipmaps have no dark fringes.
    """
    height, width, _ = texels.shape
    for step in range(1, PADDING + 1):
        for row in range(height):
            for column in range(width):
                if texels[row, column, 3]:
                    continue
                for y, x in ((row, column - 1), (row, column + 1), (row - 1, column), (row + 1, column)):
                    if 0 <= y < height and 0 <= x < width and texels[y, x, 3] == step:
                        _copy_texel(texels, y, x, row, column, step + 1)
                        break
    for row in range(height):
        for column in range(width):
            if not texels[row, column, 3]:
                if column and texels[row, column - 1, 3]:
                    _copy_texel(texels, row, column - 1, row, column, 255)
                elif row and texels[row - 1, column, 3]:
                    _copy_texel(texels, row - 1, column, row, column, 255)
    for row in range(height - 1, -1, -1):
        for column in range(width - 1, -1, -1):
            if not texels[row, column, 3]:
                # The last texel has a colour by now, and so has each that this loop has passed.
                y, x = (row, column + 1) if column + 1 < width else (min(row + 1, height - 1), column)
                _copy_texel(texels, y, x, row, column, 255)
            for channel in range(3):
                page[row, column, channel] = texels[row, column, channel]


@inlined
def _copy_texel(texels: Bytes, from_row: int, from_column: int, row: int, column: int, mark: int) -> None:
    for channel in range(3):
        texels[row, column, channel] = texels[from_row, from_column, channel]
    texels[row, column, 3] = mark
