"""Looks up an extra channel at points in space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_cells, read_channel, read_channel_points, read_structure


def channel_at(graph: TileGraph, channel: ExtraChannel, points: NDArray[np.float64], reach: int = 3) -> NDArray[Any]:
    """Return the value of the nearest ground cell or structure point to each of (n, 3) points.

    It is NaN where none lies within `reach` cells.
    """
    from scipy.spatial import KDTree  # It is slow to import.

    found = np.full(len(points), np.nan, channel.no_measurements.dtype)
    usable = np.flatnonzero((np.abs(points) < 1e12).all(axis=1))
    keys = np.floor(points[usable, :2] / (TILE_SIZE * graph.resolution)).astype(np.int64)
    tiles, tile_of, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    groups = np.split(usable[np.argsort(tile_of.ravel())], np.cumsum(counts))
    for (tx, ty), group in zip(tiles.tolist(), groups, strict=False):
        side = TILE_SIZE + 2 * reach
        places, values = _known_values(graph, channel, (tx * TILE_SIZE - reach, ty * TILE_SIZE - reach, side, side))
        nearest = KDTree(places).query(points[group], distance_upper_bound=reach * graph.resolution)[1]
        found[group] = np.append(values, np.nan)[nearest]  # A search that finds nothing gives the number of places.
    return found


def _known_values(
    graph: TileGraph, channel: ExtraChannel, cells: tuple[int, int, int, int]
) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """Return the (n, 3) places on the ground and the structure of these cells that have a value, and the values."""
    heights = read_cells(graph, *cells, "ground")["height"]
    rows, columns = np.indices(heights.shape).reshape(2, -1)
    x = (cells[0] + columns + 0.5) * graph.resolution
    y = (cells[1] + rows + 0.5) * graph.resolution
    structure = read_structure(graph, *cells)
    places = np.concatenate([np.column_stack([x, y, heights.ravel()]), structure.points + np.r_[structure.origin, 0]])
    of_ground = read_channel(graph, channel, *cells, "ground").ravel()
    values = np.concatenate([of_ground, read_channel_points(graph, channel, *cells)])
    is_known = ~np.isnan(values + places[:, 2])
    return places[is_known], values[is_known]
