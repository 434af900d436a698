"""Merges the submaps of a later lap into those of the first, so that the map stops growing when laps repeat."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE, tile_bounds
from terrain_recon.map.compose.elevation import HEIGHT_MAP, ElevationGrid, points_to_voxels, xyz_of
from terrain_recon.map.compose.height_cells import height_cells_of
from terrain_recon.map.compose.occupancy import pruned
from terrain_recon.map.compose.overlay import Matrix, overlay
from terrain_recon.map.compose.steps import grid_of_submap
from terrain_recon.map.edits import SubmapRow
from terrain_recon.map.submap import Submap, base_near, voxel_height

_MAX_LOST_SHARE = 0.03  # This share of a submap's points may fall between older submaps without earning a new one.


def merge_submaps(atlas: Atlas, older_keyframes: Mapping[int, int]) -> None:
    """Merge the inactive submaps of some keyframes into the older submaps beneath them, and remove them.

    `older_keyframes` maps each of those keyframes to an older one at the same place. Points that lie over no older
    submap go into new submaps of that older keyframe. The keyframes' poses must have settled, because the merged
    submaps can no longer move apart.
    """
    resolution = atlas.resolution
    numbers = atlas.tied_to(older_keyframes.keys() - atlas.keyframes.hidden)
    rows = [atlas.rows[number] for number in numbers if not atlas.rows[number].active]
    additions: defaultdict[int, list[tuple[ElevationGrid, Matrix]]] = defaultdict(list)
    for row in rows:
        if (submap := atlas.submap(row.number)) is not None:
            grid = grid_of_submap(submap, resolution)
            for number, matrix in _find_targets(atlas, row, xyz_of(grid.all_points()), older_keyframes).items():
                additions[number].append((grid, matrix))
    for number, grids in additions.items():
        old = atlas.submap(number) or _empty_submap(atlas.rows[number], resolution)
        if merged := overlay([(grid_of_submap(old, resolution), np.eye(3, 4)), *grids], resolution):
            # Heights from height maps stay cells. Gaps between voxels are filled, and a pond's must not be.
            cells = height_cells_of(merged)
            points = merged.all_points()
            voxels = points_to_voxels(
                points[points["kind"] != HEIGHT_MAP], resolution, voxel_height(resolution), old.base
            )
            voxels = voxels.take(np.unique(voxels["key"], return_index=True)[1])
            submap = dataclasses.replace(
                old, voxels=voxels, height_cells=cells, seen=merged.seen, upper_bounds=merged.upper_bounds
            )
            atlas.replace(number, pruned(submap, resolution))
    for row in rows:
        atlas.replace(row.number, None)


def _find_targets(
    atlas: Atlas, row: SubmapRow, points: NDArray[np.float64], older_keyframes: Mapping[int, int]
) -> dict[int, Matrix]:
    """Return the submaps that are to take a submap's points, each with the transform into it. It may add empty ones."""
    graph = atlas.graph
    side = TILE_SIZE * atlas.resolution
    targets = {}
    beneath = {number for key in graph.tiles_under(row.number) for number in graph.submaps_over(key)}
    remaining = points
    for number in sorted(beneath, reverse=True):  # The newest comes first, because it overrules the others in a tile.
        old = atlas.rows[number]
        if len(remaining) and not old.active and old.keyframe < row.keyframe and old.keyframe not in older_keyframes:
            matrix = _matrix_into(atlas, row, old)
            xy = remaining @ matrix[:2, :3].T + matrix[:2, 3]
            inside = ((xy >= 0) & (xy < side)).all(axis=1)
            if inside.any():
                remaining = remaining[~inside]
                targets[number] = matrix
    if len(remaining) > _MAX_LOST_SHARE * len(points):
        keyframe = older_keyframes[row.keyframe]
        matrix = graph.matrix(row, (0.0, 0.0), atlas.keyframes.corrections[keyframe])
        altitude = float(matrix[2] @ (side / 2, side / 2, row.altitude, 1))
        xy = remaining @ matrix[:2, :3].T + matrix[:2, 3]
        for x, y in np.unique(np.floor(xy / side).astype(int), axis=0).tolist():
            number = atlas.add(_empty_submap(row._replace(key=(x, y), altitude=altitude), atlas.resolution), keyframe)
            targets[number] = _matrix_into(atlas, row, atlas.rows[number])
    return targets


def _empty_submap(row: SubmapRow, resolution: float) -> Submap:
    return Submap(row.key, base_near(row.altitude, resolution), row.altitude)


def _matrix_into(atlas: Atlas, row: SubmapRow, other: SubmapRow) -> Matrix:
    """Return the transform from one submap's corner to another's."""
    corner = tile_bounds(other.key, atlas.resolution)[:2]
    return atlas.graph.matrix(row, corner, atlas.keyframes.corrections[other.keyframe])
