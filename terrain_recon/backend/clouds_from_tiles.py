"""Makes keyframe clouds from the map's tiles, for sessions that were stored with none, as with loop closure off."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from terrain_recon.backend.arrays import Doubles
from terrain_recon.backend.clouds import FEWEST_POINTS, downsampled
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region, read_structure

_CLOUD_SPACING_M = 16.0
_CLOUD_HALF_SIDE_M = 24.0
_POINT_SPACING_M = 0.2
_MOST_SILENT_CLOUDS = 400  # They cover 10 hectares. More take so long that the user is told.
_WALL_DEPTHS_M = np.arange(0.3, 3.0, 0.3)  # How far below the top of a wall its face gets points.
_WALL_FOOT_MARGIN_M = 0.2


def add_clouds_from_tiles(
    atlas: Atlas, pose_graph: PoseGraph, clouds: KeyframeClouds, warn: Callable[[str], None] | None = None
) -> None:
    """Add clouds on a grid over each shown session that has none."""
    lacks_clouds = ~np.isin(pose_graph.nodes["session"], clouds.sessions())
    keyframes = set(np.flatnonzero(lacks_clouds).tolist()) - pose_graph.hidden
    rows = [atlas.rows[number] for number in atlas.tied_to(keyframes)]
    if not rows:
        return
    side = TILE_SIZE * atlas.resolution
    owners = np.array([row.keyframe for row in rows])
    middles = np.array([((row.key[0] + 0.5) * side, (row.key[1] + 0.5) * side, row.altitude) for row in rows])
    middles_in_map = pose_graph.corrections.to_map(owners, middles)

    # The submaps that share a keyframe and a square of the grid make one cloud.
    labels = np.column_stack([owners, np.floor(middles[:, :2] / _CLOUD_SPACING_M)])
    _, group_of_submap, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(group_of_submap.ravel(), kind="stable"), np.cumsum(counts)[:-1])
    if warn and len(groups) > _MOST_SILENT_CLOUDS:
        warn(
            f"The map has no point clouds for place recognition, so {len(groups):,} are being computed from its "
            "terrain. Mapping waits for that, which may take minutes and is needed only once."
        )

    for group in groups:
        keyframe = int(owners[group[0]])
        centre = middles_in_map[group].mean(axis=0)
        points = _points_around(atlas.graph, centre)
        if len(points) >= FEWEST_POINTS:
            centre[2] = np.median(points[:, 2])
            correction = pose_graph.correction(keyframe)
            in_local_axes = (points - centre) @ correction.rotation
            clouds.put(len(clouds), keyframe, correction.inverse().apply(centre), downsampled(in_local_axes))


def _points_around(tiles: TileGraph, centre: Doubles) -> Doubles:
    """Return the ground and the structure in a square around this point, in the map."""
    size = math.ceil(2 * _CLOUD_HALF_SIDE_M / tiles.resolution)
    stride = max(round(_POINT_SPACING_M / tiles.resolution), 1)
    ix, iy = (math.floor((middle - _CLOUD_HALF_SIDE_M) / tiles.resolution) for middle in centre[:2])
    structure = read_structure(tiles, ix, iy, size, size)
    region = read_region(tiles, ix, iy, size, size, layer="ground" if len(structure.points) else "height")
    x, y = np.meshgrid(*(axis[::stride] for axis in region.centers()))
    heights = region.height[::stride, ::stride].astype(float)
    tops = np.dstack([x, y, heights])
    parts = [tops[np.isfinite(heights)], structure.points + np.array([*structure.origin, 0.0])]
    if not len(structure.points):
        # A map of heights holds only the top of a wall, but a lidar sees its face.
        lowest_nearby = cv2.erode(np.nan_to_num(heights, nan=np.inf), np.ones((5, 5), np.uint8))
        for depth in _WALL_DEPTHS_M:
            parts.append(tops[heights - lowest_nearby > depth + _WALL_FOOT_MARGIN_M] - (0, 0, depth))
    return np.concatenate(parts)
