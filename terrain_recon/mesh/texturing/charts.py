"""Cuts a mesh into charts, and packs those into the pages of a texture atlas.

A chart is a connected patch of faces, flattened as one photo sees it, as in Waechter, Moehrle and Goesele, "Let There
Be Color!" (2014). So it has about one texel for each pixel of its best view, and no more.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.texturing.raster import Floats, Indices, project_point
from terrain_recon.mesh.texturing.sources import SCORE_STEPS, Sources, Surfaces
from terrain_recon.runtime.jit import kernel

PAGE_SIDE = 2048  # texels, at most
PADDING = 2  # texels around each chart, into which its colours are spread for filtering
_SLACK = 2.5 * SCORE_STEPS  # A face joins a chart whose photo scores up to so much less than its best one.
_GROWN_SIDE = 160  # pixels. A chart stops growing at this size, as compact ones pack better.
_LARGEST_SIDE = 500  # texels. A chart of one huge face is scaled down to this.


class Charts(NamedTuple):
    """The faces that photos show, chart by chart. A vertex that lies in several charts has a copy in each."""

    sources: Indices  # The face of the mesh that each face here stands for.
    faces: Indices
    face_starts: Indices  # Where each chart's faces begin, and at last where they end.
    originals: Indices  # The vertex of the mesh that each vertex here copies.
    points: Floats  # Each vertex's column and row within its chart, and its depth in the chart's photo.
    vertex_starts: Indices
    sizes: Indices  # Each chart's width and height, with its padding.


class PageLayout(NamedTuple):
    """Where charts lie on one page."""

    size: tuple[int, int]  # The width and the height, which are powers of two.
    charts: Indices
    corners: Indices  # The first column and row of each.


@kernel
def _faces_around(faces: Indices, vertex_count: int) -> tuple[Indices, Indices]:
    """List the faces at each vertex. Those of a vertex begin at `starts[vertex]`."""
    starts = np.zeros(vertex_count + 2, np.int32)
    for used in faces.ravel():
        starts[used + 2] += 1
    for vertex in range(vertex_count):
        starts[vertex + 2] += starts[vertex + 1]
    around = np.empty(faces.size, np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            vertex = faces[face, corner]
            around[starts[vertex + 1]] = face
            starts[vertex + 1] += 1
    return starts, around


def grow_charts(
    surfaces: Surfaces, sources: Sources, scores: NDArray[np.uint8], sharpness: float, finest_texel: float
) -> Charts:
    """Return the charts of all faces that have a score.

    A chart has `sharpness` texels along each pixel of its photo, unless they would be under `finest_texel` metres.
    """
    best = scores.max(axis=1)
    seeds = np.argsort(~best, kind="stable")[: np.count_nonzero(best)]
    return Charts(*_grow(surfaces, sources, scores, best, seeds, sharpness, finest_texel))


@kernel
def _grow(
    surfaces: Surfaces,
    sources: Sources,
    scores: NDArray[np.uint8],
    best: NDArray[np.uint8],
    seeds: NDArray[np.intp],
    sharpness: float,
    finest_texel: float,
) -> tuple[Indices, Indices, Indices, Indices, Floats, Indices, Indices]:
    """Grow a chart from each seed that is in none yet, breadth first, and return the fields of `Charts`."""
    vertices, faces, _, _ = surfaces
    starts, around = _faces_around(faces, len(vertices))
    is_taken = np.zeros(len(faces), np.bool_)
    queue = np.empty(len(seeds), np.int32)
    new_faces = np.empty((len(seeds), 3), np.int32)
    originals = np.empty(3 * len(seeds), np.int32)
    points = np.empty((3 * len(seeds), 3), np.float32)
    copies = np.full(len(vertices), -1, np.int32)  # Each vertex's latest copy.
    face_starts = np.zeros(len(seeds) + 1, np.int32)
    vertex_starts = np.zeros(len(seeds) + 1, np.int32)
    sizes = np.empty((len(seeds), 2), np.int32)
    charts = 0
    queued = 0
    copied = 0
    for seed in seeds:
        if is_taken[seed]:
            continue
        photo = np.argmax(scores[seed])
        first = copied
        done = queued
        queue[queued] = seed
        queued += 1
        is_taken[seed] = True
        while done < queued:
            for corner in range(3):
                vertex = faces[queue[done], corner]
                if copies[vertex] < first:
                    x, y, z = vertices[vertex]
                    column, row, depth = project_point(sources.projections[photo], x, y, z)
                    copies[vertex] = copied
                    originals[copied] = vertex
                    points[copied, 0] = column
                    points[copied, 1] = row
                    points[copied, 2] = depth
                    copied += 1
                    if max(abs(column - points[first, 0]), abs(row - points[first, 1])) < _GROWN_SIDE / 2:
                        for face in around[starts[vertex] : starts[vertex + 1]]:
                            if not is_taken[face] and scores[face, photo] >= max(best[face] - _SLACK, 1):
                                is_taken[face] = True
                                queue[queued] = face
                                queued += 1
                new_faces[done, corner] = copies[vertex]
            done += 1
        pixel_width = points[first, 2] / sources.eyes[photo, 3]
        _fit(points[first:copied], min(sharpness, pixel_width / finest_texel), sizes[charts])
        charts += 1
        face_starts[charts] = queued
        vertex_starts[charts] = copied
    return (
        queue,
        new_faces,
        face_starts[: charts + 1],
        originals[:copied],
        points[:copied],
        vertex_starts[: charts + 1],
        sizes[:charts],
    )


@kernel
def _fit(points: Floats, scale: float, size: Indices) -> None:
    """Scale a chart's columns and rows in place and move them to its corner. `size` gets its width and height."""
    widest = max(points[:, 0].max() - points[:, 0].min(), points[:, 1].max() - points[:, 1].min())
    scale = min(scale, _LARGEST_SIDE / max(widest, 1.0))
    for axis in range(2):
        least = np.floor(points[:, axis].min() * scale)
        for point in range(len(points)):
            points[point, axis] = points[point, axis] * scale - least + PADDING
        size[axis] = int(points[:, axis].max()) + PADDING + 2


def pack(sizes: Indices) -> list[PageLayout]:
    """Place charts of these sizes on pages, in shelves of decreasing height. The last page is no larger than needed."""
    waiting = np.argsort(-sizes[:, 1], kind="stable").astype(np.int32)
    pages = []
    while len(waiting):
        area = int(sizes[waiting].prod(axis=1).sum())
        width = min(_power_of_two(max(int(area**0.5), int(sizes[waiting, 0].max()))), PAGE_SIDE)
        corners, height = _shelve(sizes[waiting], width)
        pages.append(PageLayout((width, _power_of_two(height)), waiting[: len(corners)], corners))
        waiting = waiting[len(corners) :]
    return pages


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@kernel
def _shelve(sizes: Indices, width: int) -> tuple[Indices, int]:
    """Return the corners of as many of the first charts as fit on a page, and the height that they fill."""
    corners = np.empty_like(sizes)
    column = 0
    row = 0
    height = 0
    for chart in range(len(sizes)):
        if column + sizes[chart, 0] > width:
            column = 0
            row = height
        if row + sizes[chart, 1] > PAGE_SIDE:
            return corners[:chart], height
        corners[chart, 0] = column
        corners[chart, 1] = row
        column += sizes[chart, 0]
        height = max(height, row + sizes[chart, 1])
    return corners, height
