"""Folds the submaps of a later lap into those of the first, so that laps do not pile up."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE, tile_bounds
from terrain_recon.map.compose.elevation import ElevationGrid, grid_of_submap, points_to_voxels, xyz_of
from terrain_recon.map.compose.occupancy import pruned
from terrain_recon.map.compose.overlay import Matrix, overlay
from terrain_recon.map.edits import SubmapRow
from terrain_recon.map.submap import Records, Submap, base_near, voxel_height

_SEAMS = 0.03  # of a submap's points, which may fall between older submaps without earning a new one


def merge_submaps(atlas: Atlas, homes: Mapping[int, int]) -> None:
    """Fold the retired submaps of the keyframes in `homes` into older ones beneath them.

    What lies over none goes into new submaps of the keyframe's home, whose squares fit the older ones.
    The keyframes must have settled, as they can no longer move apart from those.
    """
    size, numbers = atlas.resolution, atlas.tied_to(homes.keys() - atlas.keyframes.hidden)
    additions: defaultdict[int, list[tuple[ElevationGrid, Matrix]]] = defaultdict(list)
    rows = [row for number in numbers if not (row := atlas.rows[number]).active]
    for row in rows:
        if (submap := atlas.submap(row.number)) is not None:
            sheet = grid_of_submap(submap, size)
            for number, matrix in _takers(atlas, row, xyz_of(_points_of(sheet)), homes).items():
                additions[number].append((sheet, matrix))
    for number, sheets in additions.items():
        old = atlas.submap(number) or _empty_submap(atlas.rows[number], size)
        if both := overlay([(grid_of_submap(old, size), np.eye(3, 4)), *sheets], size):
            voxels = points_to_voxels(_points_of(both), size, voxel_height(size), old.base)
            voxels = voxels.take(np.unique(voxels["key"], return_index=True)[1])
            atlas.replace(number, pruned(dataclasses.replace(old, voxels=voxels, cells=None), size))
    for row in rows:
        atlas.replace(row.number, None)


def _takers(atlas: Atlas, row: SubmapRow, points: NDArray[np.float64], homes: Mapping[int, int]) -> dict[int, Matrix]:
    """The submaps that are to hold these points of a submap, each with the way into it."""
    graph, side, takers = atlas.graph, TILE_SIZE * atlas.resolution, {}
    under = {number for key in graph.tiles_under(row.number) for number in graph.submaps_over(key)}
    left = points
    for old in (atlas.rows[number] for number in sorted(under, reverse=True)):  # the latest overrules the others
        if len(left) and not old.active and old.keyframe < row.keyframe and old.keyframe not in homes:
            matrix = _matrix_into(atlas, row, old)
            xy = left @ matrix[:2, :3].T + matrix[:2, 3]
            if (inside := ((xy >= 0) & (xy < side)).all(axis=1)).any():
                left, takers[old.number] = left[~inside], matrix
    if len(left) > _SEAMS * len(points):
        home = homes[row.keyframe]
        matrix = graph.matrix(row, (0.0, 0.0), atlas.keyframes.corrections[home])
        altitude = float(matrix[2] @ (side / 2, side / 2, row.altitude, 1))
        for x, y in np.unique(np.floor((left @ matrix[:2, :3].T + matrix[:2, 3]) / side).astype(int), axis=0).tolist():
            number = atlas.add(_empty_submap(row._replace(key=(x, y), altitude=altitude), atlas.resolution), home)
            takers[number] = _matrix_into(atlas, row, atlas.rows[number])
    return takers


def _empty_submap(row: SubmapRow, resolution: float) -> Submap:
    return Submap(row.key, base_near(row.altitude, resolution), row.altitude)


def _matrix_into(atlas: Atlas, row: SubmapRow, other: SubmapRow) -> Matrix:
    corner = tile_bounds(other.key, atlas.resolution)[:2]
    return atlas.graph.matrix(row, corner, atlas.keyframes.corrections[other.keyframe])


def _points_of(sheet: ElevationGrid) -> Records:
    floor = sheet.floor.ravel()
    parts = floor.compress(np.isfinite(floor["z"])), sheet.rest
    return np.concatenate([part.view(np.uint32) for part in parts]).view(floor.dtype)
