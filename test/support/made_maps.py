"""Maps with exactly known heights, made without sensors."""

import numpy as np

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE, cell_span
from terrain_recon.map.compose.elevation import POINT, points_to_voxels
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.height_cells import CELLS_SHAPE, HYPOTHESIS, SHOWN, HeightCells
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, MapFile
from terrain_recon.map.submap import Submap, base_near, voxel_height


def make_submaps(height, bounds, resolution=0.1, color=None, variance=1e-4, structure=(), structure_color=None):
    """`height(x, y)` gives metres or NaN at cell centres; `color(x, y)` gives (..., 3) RGB.

    `structure` is (n, 3) points on or over that ground, about one a voxel.
    """
    ix, iy, columns, rows = cell_span(bounds, resolution)
    structure, side, submaps = np.reshape(structure, (-1, 3)), TILE_SIZE * resolution, []
    for ty in range(iy // TILE_SIZE, (iy + rows - 1) // TILE_SIZE + 1):
        for tx in range(ix // TILE_SIZE, (ix + columns - 1) // TILE_SIZE + 1):
            cx, cy = np.meshgrid(tx * TILE_SIZE + np.arange(TILE_SIZE), ty * TILE_SIZE + np.arange(TILE_SIZE))
            x, y = (cx + 0.5) * resolution, (cy + 0.5) * resolution
            z = np.broadcast_to(height(x, y), x.shape)
            known = np.isfinite(z) & (cx >= ix) & (cx < ix + columns) & (cy >= iy) & (cy < iy + rows)
            if not known.any():
                continue
            cells = np.zeros(CELLS_SHAPE, HYPOTHESIS)
            values = {"height": z, "variance": variance, "support": 5, "best_sigma": 200}
            if color is not None:
                rgb = np.broadcast_to(color(x, y), (*x.shape, 3))
                values |= {"red": rgb[..., 0], "green": rgb[..., 1], "blue": rgb[..., 2], "color_range": 20}
            for name, value in values.items():
                cells[SHOWN][name] = np.where(known, value, 0)
            level = float(np.median(z[known]))
            submap = Submap((tx, ty), base_near(level, resolution), level, height_cells=HeightCells(cells))
            submaps.append(submap)
            if (inside := (structure[:, :2] // side == (tx, ty)).all(axis=1)).any():
                points = np.zeros(inside.sum(), POINT)
                points["x"], points["y"], points["z"] = (structure[inside] - (tx * side, ty * side, 0)).T
                points["variance"], points["sigma"] = 1e-4, 0.01
                if structure_color is not None:
                    rgb = np.broadcast_to(structure_color, structure.shape)[inside]
                    (points["red"], points["green"], points["blue"]), points["color_weight"] = rgb.T, 50
                submap.voxels = points_to_voxels(points, resolution, voxel_height(resolution), submap.base)
    return submaps


def make_atlas(submaps, resolution=0.1):
    atlas = Atlas(resolution, clearance=2.0)
    for submap in submaps:
        atlas.add(submap, 0)
    return atlas


def make_graph(height, bounds, resolution=0.1, color=None, variance=1e-4, **structure):
    """As `make_submaps`, composed into tiles that can be written over."""
    composed = make_atlas(make_submaps(height, bounds, resolution, color, variance, **structure), resolution).graph
    graph = TileGraph(resolution)
    for key in composed.keys():  # noqa: SIM118
        graph.write(key, composed.read(key))
    return graph


def store_submaps(path, submaps, resolution=0.1, crs=None, trajectory=(), meta=None):
    atlas = make_atlas(submaps, resolution)
    atlas.trajectory.extend([(*row, 0) for row in trajectory])
    file = MapFile(MapLock(path))
    file.write(
        atlas.take_edits(), {"resolution": resolution, "frame_id": "utm" if crs else "map", "crs": crs} | (meta or {})
    )
    file.close(Ending.FINISHED)
    return path


def make_map(
    path, height, bounds, resolution=0.1, color=None, crs=None, trajectory=(), variance=1e-4, meta=None, **structure
):
    """As `make_submaps`, stored. Trajectory rows are stamp (ns), x, y, z, qx, qy, qz, qw."""
    submaps = make_submaps(height, bounds, resolution, color, variance, **structure)
    return store_submaps(path, submaps, resolution, crs, trajectory, meta)
