"""Changes to patches that are already in an atlas."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE, tile_bounds
from terrain_recon.map.compose.evidence import pruned
from terrain_recon.map.compose.overlay import overlay
from terrain_recon.map.compose.sheet import THING, Sheet, decode, encode, sheet_of
from terrain_recon.map.edits import PatchRow
from terrain_recon.map.patch import CANDIDATE, HAS_CANDIDATE, RAISED, SHOWN, Patch, Records, voxel_height
from terrain_recon.map.region import heights_at

_COVERED = 0.97  # of a patch's points that must lie over older patches for it to be absorbed
_OFF_THE_GROUND = 0.15  # m


def erase(atlas: Atlas, area: Any, structure_only: bool = False) -> int:
    """Remove what lies within a shapely shape of the map frame. Returns how many voxels and cells went."""
    shapely.prepare(area)
    graph = atlas.graph
    keys = [key for key in graph.keys() if area.intersects(shapely.box(*tile_bounds(key, atlas.resolution)))]  # noqa: SIM118
    removed = 0
    for number in sorted({number for key in keys for number in graph.patches_over(key)}):
        if (stored := atlas.patch(number)) is not None:
            patch, matrix = stored.copy(), graph.matrix(atlas.rows[number], (0.0, 0.0))
            count = _erase_voxels(atlas, patch, matrix, area, structure_only)
            count += _erase_cells(patch, matrix, area, structure_only, atlas.resolution)
            if count:
                has_cells = patch.cells is not None and patch.cells["support"].any()
                atlas.replace(number, patch if has_cells or len(patch.voxels) else None)
            removed += count
    return removed


def absorb(atlas: Atlas, keyframes: Iterable[int]) -> int:
    """Fold these keyframes' retired patches into older ones beneath them, so that laps do not pile up.

    Their places must have settled, as they can no longer move apart. Returns how many patches went.
    """
    numbers, size = set(atlas.tied_to(set(keyframes) - atlas.keyframes.hidden)), atlas.resolution
    additions: defaultdict[int, list[tuple[Sheet, NDArray[np.float64]]]] = defaultdict(list)
    absorbed = []
    for row in (atlas.rows[number] for number in sorted(numbers)):
        if row.active or (patch := atlas.patch(row.number)) is None:
            continue
        under = {n for key in atlas.graph.tiles_under(row.number) for n in atlas.graph.patches_over(key)} - numbers
        older = [atlas.rows[n] for n in sorted(under) if n < row.number and not atlas.rows[n].active]
        sheet = sheet_of(patch, size)
        points, matrices = _xyz(_points_of(sheet)), {}
        covered = np.zeros(len(points), bool)
        for old in older:
            matrix = _matrix_into(atlas, row, old)
            xy = points @ matrix[:2, :3].T + matrix[:2, 3]
            if ((inside := ((xy >= 0) & (xy < TILE_SIZE * size)).all(axis=1)) & ~covered).any():
                covered, matrices[old.number] = covered | inside, matrix
        if covered.sum() >= _COVERED * len(covered):
            absorbed.append(row.number)
            for number, matrix in matrices.items():
                additions[number].append((sheet, matrix))
    for number, sheets in additions.items():
        row = atlas.rows[number]
        old_patch = atlas.patch(number) or Patch(row.key, row.altitude, row.altitude)
        if both := overlay([(sheet_of(old_patch, size), np.eye(3, 4)), *sheets], size):
            voxels = encode(_points_of(both), size, voxel_height(size), old_patch.base)
            voxels = voxels.take(np.unique(voxels["key"], return_index=True)[1])
            atlas.replace(number, pruned(dataclasses.replace(old_patch, voxels=voxels, cells=None), size))
    for number in absorbed:
        atlas.replace(number, None)
    return len(absorbed)


def _matrix_into(atlas: Atlas, row: PatchRow, other: PatchRow) -> NDArray[np.float64]:
    corner = tile_bounds(other.key, atlas.resolution)[:2]
    return atlas.graph.matrix(row, corner, atlas.keyframes.corrections[other.keyframe])


def _points_of(sheet: Sheet) -> Records:
    floor = sheet.floor.ravel()
    parts = floor.compress(np.isfinite(floor["z"])), sheet.rest
    return np.concatenate([part.view(np.uint32) for part in parts]).view(floor.dtype)


def _xyz(points: Records) -> NDArray[np.float64]:
    return np.column_stack([points[axis] for axis in "xyz"]).astype(float)


def _erase_voxels(atlas: Atlas, patch: Patch, matrix: NDArray[np.float64], area: Any, structure_only: bool) -> int:
    size = atlas.resolution
    points = decode(patch.voxels, np.ones(len(patch.voxels), np.bool_), size, voxel_height(size), patch.base)
    xyz = _xyz(points) @ matrix[:, :3].T + matrix[:, 3]
    gone = shapely.intersects_xy(area, xyz[:, 0], xyz[:, 1])
    if structure_only:
        gone &= (points["kind"] == THING) | (xyz[:, 2] > heights_at(atlas.graph, xyz, "ground") + _OFF_THE_GROUND)
    patch.voxels = patch.voxels.compress(~gone)
    return int(gone.sum())


def _erase_cells(patch: Patch, matrix: NDArray[np.float64], area: Any, structure_only: bool, size: float) -> int:
    """A height map knows a thing from the ground only where it came later."""
    if patch.cells is None:
        return 0
    shown, candidate = patch.cells[SHOWN], patch.cells[CANDIDATE]
    y, x = (np.indices(shown.shape) + 0.5) * size
    places = np.dstack([x, y, shown["height"]]) @ matrix[:2, :3].T + matrix[:2, 3]
    gone = shapely.intersects_xy(area, places[..., 0], places[..., 1]) & (shown["support"] > 0)
    if structure_only:
        gone &= shown["flags"] & RAISED > 0
    uncovered = gone & structure_only & (candidate["height"] < shown["height"])
    shown[gone] = 0
    shown[uncovered] = candidate[uncovered]
    shown["flags"][gone] &= 0xFF ^ HAS_CANDIDATE
    candidate[gone] = 0
    return int(gone.sum())
