"""Any part of a map as one piece of bounded size, with larger cells where it is too wide."""

import math

import numpy as np

from terrain_recon.config.film import MeshOptions
from terrain_recon.map.cells import (
    SURFACE,
    TILE_MASK,
    TILE_SHIFT,
    TILE_SIZE,
    Bounds,
    Tile,
    TileKey,
    empty_tile,
    tile_bounds,
)
from terrain_recon.map.graph import TileGraph
from terrain_recon.mesh.export_pieces import Mesher, Paint, Piece, Window

_MOST_CELLS_A_SIDE = 3072
_TOLERANCE = 0.3  # of a cell's width


def piece_within(graph: TileGraph, bounds: Bounds, paint: Paint) -> Piece | None:
    """Whole tiles are taken, so that the triangles stay the same as `bounds` moves."""
    keys = [key for key in graph.keys() if _overlap(tile_bounds(key, graph.resolution), bounds)]  # noqa: SIM118
    if not keys:
        return None
    side = int(np.ptp(keys, axis=0).max() + 1) * TILE_SIZE
    if side > _MOST_CELLS_A_SIDE:
        graph = _coarsened(graph, keys, math.ceil(math.log2(side / _MOST_CELLS_A_SIDE)))
        keys = graph.keys()
    if not keys:
        return None
    window = Window(*(np.r_[np.min(keys, axis=0), np.max(keys, axis=0) + 1] * TILE_SIZE).tolist())
    return Mesher(graph, MeshOptions(min(_TOLERANCE * graph.resolution, 100)), paint=paint).piece(window)


def _overlap(a: Bounds, b: Bounds) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _coarsened(graph: TileGraph, keys: list[TileKey], halvings: int) -> TileGraph:
    """Each large cell takes the value of one measured cell within it."""
    tiles: dict[TileKey, Tile] = {}
    for tx, ty in keys:
        if (tile := graph.read((tx, ty))) is not None:
            row, column = np.nonzero(tile[SURFACE]["support"])
            key = tx >> halvings, ty >> halvings
            x, y = ((tx << TILE_SHIFT) + column) >> halvings, ((ty << TILE_SHIFT) + row) >> halvings
            if key not in tiles:
                tiles[key] = empty_tile()
            tiles[key][SURFACE, y & TILE_MASK, x & TILE_MASK] = tile[SURFACE, row, column]
    coarse = TileGraph(graph.resolution * 2**halvings)
    coarse.attach(tiles, tiles.get)
    return coarse
