"""Places for the parts of a map that have none, as after `position.loops: false` or in format 1."""

import math

import cv2
import numpy as np

from terrain_recon.backend import clouds
from terrain_recon.backend.places import Places
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region, read_structure
from terrain_recon.odometry.turns import Doubles

_SPACING, _REACH = 16.0, 24.0  # m
_MOST = 400  # places, which cover 10 hectares
_WALL_STEPS = np.arange(0.3, 3.0, 0.3)  # m below a cell's top


def add_places_from_tiles(graph: PoseGraph, places: Places, near: Doubles | None = None) -> None:
    """On a grid over each visit that has no place. A vehicle cannot wait for more than those `near` it."""
    atlas, tiles, visits = graph.atlas, graph.atlas.graph, graph.nodes["visit"]
    bare = set(np.flatnonzero(~np.isin(visits, visits[places["keyframe"]])).tolist()) - atlas.keyframes.hidden
    rows, side = [atlas.rows[number] for number in atlas.tied_to(bare)], TILE_SIZE * tiles.resolution
    if not rows:
        return
    owners = np.array([row.keyframe for row in rows])
    middles = np.array([((row.key[0] + 0.5) * side, (row.key[1] + 0.5) * side, row.altitude) for row in rows])
    spots, squares = graph.corrections.place(owners, middles), np.floor(middles[:, :2] / _SPACING)
    _, square, counts = np.unique(np.column_stack([owners, squares]), axis=0, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(square.ravel(), kind="stable"), np.cumsum(counts)[:-1])
    if near is not None:
        groups = [groups[n] for n in sorted(np.argsort([math.dist(spots[each[0]], near) for each in groups])[:_MOST])]
    for members in groups:
        keyframe, centre = int(owners[members[0]]), spots[members].mean(axis=0)
        points = _points_around(tiles, centre)
        if len(points) >= clouds.FEWEST_POINTS:
            centre[2] = np.median(points[:, 2])
            correction = graph.correction(keyframe)
            cloud = clouds.thinned((points - centre) @ correction.rotation)
            places.put(len(places), keyframe, correction.inverse().apply(centre), cloud)


def _points_around(tiles: TileGraph, centre: Doubles) -> Doubles:
    size, stride = math.ceil(2 * _REACH / tiles.resolution), max(round(0.2 / tiles.resolution), 1)
    ix, iy = (math.floor((middle - _REACH) / tiles.resolution) for middle in centre[:2])
    structure = read_structure(tiles, ix, iy, size, size)
    region = read_region(tiles, ix, iy, size, size, layer="ground" if len(structure.points) else "height")
    x, y = np.meshgrid(*(axis[::stride] for axis in region.centers()))
    tops = np.dstack([x, y, region.height[::stride, ::stride]])
    parts = [tops[np.isfinite(tops[..., 2])], structure.points + np.array([*structure.origin, 0.0])]
    if not len(structure.points):  # cells hold only the top of a wall, but a lidar sees its face
        foot = cv2.erode(np.nan_to_num(tops[..., 2], nan=np.inf), np.ones((5, 5), np.uint8))
        parts += [tops[tops[..., 2] - foot > step + 0.2] - (0, 0, step) for step in _WALL_STEPS]
    return np.concatenate(parts)
