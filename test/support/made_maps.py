"""Maps with exactly known heights, made without sensors."""

import numpy as np

from terrain_recon.map.cells import SURFACE, TILE_SIZE, cell_span, empty_tile
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.store import MapWriter


def make_graph(height, bounds, resolution=0.1, color=None, variance=1e-4):
    """`height(x, y)` gives metres or NaN at cell centres; `color(x, y)` gives (..., 3) RGB."""
    graph = TileGraph(resolution)
    ix, iy, columns, rows = cell_span(bounds, resolution)
    for ty in range(iy // TILE_SIZE, (iy + rows - 1) // TILE_SIZE + 1):
        for tx in range(ix // TILE_SIZE, (ix + columns - 1) // TILE_SIZE + 1):
            cx, cy = np.meshgrid(tx * TILE_SIZE + np.arange(TILE_SIZE), ty * TILE_SIZE + np.arange(TILE_SIZE))
            x, y = (cx + 0.5) * resolution, (cy + 0.5) * resolution
            z = np.broadcast_to(height(x, y), x.shape)
            known = np.isfinite(z) & (cx >= ix) & (cx < ix + columns) & (cy >= iy) & (cy < iy + rows)
            if not known.any():
                continue
            tile = empty_tile()
            values = {"height": z, "variance": variance, "support": 5, "best_sigma": 200}
            if color is not None:
                rgb = np.broadcast_to(color(x, y), (*x.shape, 3))
                values |= {"red": rgb[..., 0], "green": rgb[..., 1], "blue": rgb[..., 2], "color_range": 20}
            for name, value in values.items():
                tile[SURFACE][name] = np.where(known, value, 0)
            graph.write((tx, ty), tile)
    return graph


def make_map(path, height, bounds, resolution=0.1, color=None, crs=None, trajectory=(), variance=1e-4):
    """As `make_graph`, stored. Trajectory rows are stamp (ns), x, y, z, qx, qy, qz, qw."""
    graph = make_graph(height, bounds, resolution, color, variance)
    writer = MapWriter.create(path, {"resolution": resolution, "frame_id": "utm" if crs else "map", "crs": crs}, False)
    writer.commit(((node.key, graph.read(node.key)) for node in graph.breadth_first()), {}, trajectory)
    writer.close()
    return path
