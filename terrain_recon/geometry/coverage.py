"""Rasterises shapes exactly, in time that grows only with their outline and the size of the grid."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

_PIECES_AT_ONCE = 200_000

Grid = tuple[int, int, int, int]  # the first cell's x and y, columns and rows


def cell_cover(area: BaseGeometry, grid: Grid, size: float) -> NDArray[np.float64]:
    """Return the share of each cell that lies in `area`, by rows from the south.

    This is signed-area accumulation, as in anti-aliased font rasterisers such as FreeType's.
    """
    _, _, columns, rows = grid
    sums = np.zeros((rows, columns + 1))
    polygons = [part for part in _simple_parts(area) if part.geom_type == "Polygon"]
    rings, owner = shapely.get_rings(np.array(polygons, object), return_index=True)
    is_outline = np.diff(owner, prepend=-1) > 0
    rings = np.where(shapely.is_ccw(rings) == is_outline, rings, shapely.reverse(rings))
    # A piece of the outline that runs south opens all that lies east of it, and one that runs north closes it.
    for x, y, rise in _pieces(rings, grid, size):
        kept = (y >= 0) & (y < rows) & (x < columns)
        x = np.maximum(x[kept], 0)
        row = y[kept].astype(int)
        rise = rise[kept]
        np.add.at(sums, (row, x.astype(int)), -rise * (1 - x % 1))
        np.add.at(sums, (row, x.astype(int) + 1), -rise * (x % 1))
    return np.clip(np.cumsum(sums, axis=1)[:, :-1].round(9), 0, 1)


def touched_cells(shape: BaseGeometry, grid: Grid, size: float) -> NDArray[np.bool_]:
    """Return the cells that a polygon covers any of, that a line passes through or that a point lies in."""
    ix, iy, columns, rows = grid
    cells = cell_cover(shape, grid, size) > 0
    lines = [part for part in _simple_parts(shape) if part.geom_type != "Polygon"]
    corners = shapely.get_coordinates(lines) / size - (ix, iy)
    for x, y, *_ in [tuple(corners.T), *_pieces(np.array(lines, object), grid, size)]:
        kept = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
        cells[y[kept].astype(int), x[kept].astype(int)] = True
    return cells


def _simple_parts(shape: BaseGeometry) -> list[BaseGeometry]:
    """Split a collection, whose members may be multi-part, into single polygons, lines and points."""
    return list(shapely.get_parts(shapely.get_parts(shape)))


def _pieces(lines: NDArray[np.object_], grid: Grid, size: float) -> Iterator[tuple[NDArray[np.float64], ...]]:
    """Cut the lines where they cross the grid's lines, and yield the pieces in batches.

    A batch holds the x and y of each piece's middle and its change in y, all in cells from the grid's corner.
    """
    points, line = shapely.get_coordinates(lines, return_index=True)
    points = points / size - grid[:2]
    joined = line[1:] == line[:-1]
    starts = points[:-1][joined]
    ends = points[1:][joined]
    lowest = np.maximum(np.floor(np.minimum(starts, ends)) + 1, 0)
    crossings = np.maximum(np.minimum(np.ceil(np.maximum(starts, ends)) - 1, grid[2:]) - lowest + 1, 0).astype(int)
    batch = np.cumsum(crossings.sum(axis=1) + 1) // _PIECES_AT_ONCE
    for edges in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(batch)) + 1):
        owners = [edges, edges]
        shares = [np.zeros(len(edges)), np.ones(len(edges))]
        for axis, counts in enumerate(crossings[edges].T):
            edge = np.repeat(edges, counts)
            at = lowest[edge, axis] + np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts)
            owners.append(edge)
            shares.append((at - starts[edge, axis]) / (ends[edge, axis] - starts[edge, axis]))
        edge = np.concatenate(owners)
        share = np.concatenate(shares)
        order = np.lexsort((share, edge))
        edge = edge[order]
        share = share[order]
        cuts = starts[edge] + share[:, None] * (ends[edge] - starts[edge])
        within = edge[1:] == edge[:-1]
        yield *((cuts[1:] + cuts[:-1])[within].T / 2), np.diff(cuts[:, 1])[within]
