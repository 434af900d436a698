"""Removes an area from the submaps and the photos of an atlas."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from terrain_recon.errors import InputError
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import tile_bounds
from terrain_recon.map.compose.elevation import OBSTACLE, voxels_to_points, xyz_of
from terrain_recon.map.photo import Photo
from terrain_recon.map.photo_erasing import erased_photos
from terrain_recon.map.region import heights_at
from terrain_recon.map.submap import Submap, voxel_height

_OFF_THE_GROUND = 0.15  # m
_FOOT = 0.6  # m from a thing


@dataclass(frozen=True)
class Clearing:
    """What clearing an area will do to an atlas."""

    atlas: Atlas
    submaps: dict[int, Submap | None]  # by number, what each submap becomes; None if nothing is left of it
    summary: str  # a sentence for the user
    area: Any
    points: NDArray[np.float64]  # of the removed voxels, in the map frame

    def photos(self) -> Iterator[tuple[int, Photo]]:
        """Yield each photo that shows what is cleared, by its number, as it becomes."""
        return erased_photos(self.atlas.photos.album(), self.area, self.points)

    def apply(self) -> None:
        for number, submap in self.submaps.items():
            self.atlas.replace(number, submap)
        for number, photo in self.photos():
            self.atlas.photos.replace(number, photo)


def plan_clearing(atlas: Atlas, area: Any, structure_only: bool = False) -> Clearing:
    """Work out the removal of what lies within a shapely shape of the map frame, and change nothing yet.

    Raises InputError if the shape holds nothing of the map, or all of it.
    """
    shapely.prepare(area)
    graph = atlas.graph
    keys = [key for key in graph.keys() if area.intersects(shapely.box(*tile_bounds(key, atlas.resolution)))]  # noqa: SIM118
    changed: dict[int, Submap | None] = {}
    removed = 0
    points = [np.zeros((0, 3))]
    for number in sorted({number for key in keys for number in graph.submaps_over(key)}):
        if (stored := atlas.submap(number)) is None:
            continue
        submap = stored.copy()
        matrix = graph.matrix(atlas.rows[number], (0.0, 0.0))
        points.append(_erase_voxels(atlas, submap, matrix, area, structure_only))
        count = len(points[-1]) + _erase_cells(submap, matrix, area, structure_only, atlas.resolution)
        if not structure_only:
            count += _erase_upper_bounds(submap, matrix, area, atlas.resolution)
        if count:
            changed[number] = None if _is_empty(submap) else submap
            removed += count
    what = "structure" if structure_only else "terrain"
    if not removed:
        bounds = graph.bounds()
        extent = ", which spans {:.1f},{:.1f} to {:.1f},{:.1f}".format(*bounds) if bounds else ""
        raise InputError(f"The polygon holds no {what} of the map{extent}; nothing was changed.")
    shown = (number for number, row in atlas.rows.items() if row.keyframe not in atlas.keyframes.hidden)
    if all(_is_empty(changed[number] if number in changed else atlas.submap(number)) for number in shown):
        raise InputError("The polygon holds the whole map, so nothing would be left; choose a smaller one.")
    summary = f"Cleared the {what} of {area.area:,.1f} m²: {removed:,} voxels and cells."
    return Clearing(atlas, changed, summary, area, np.concatenate(points))


def _is_empty(submap: Submap | None) -> bool:
    return submap is None or submap.is_empty


def _erase_voxels(
    atlas: Atlas, submap: Submap, matrix: NDArray[np.float64], area: Any, structure_only: bool
) -> NDArray[np.float64]:
    """Remove the voxels within the area, and return where they were in the map."""
    size = atlas.resolution
    points = voxels_to_points(submap.voxels, size, voxel_height(size), submap.base)
    xyz = xyz_of(points) @ matrix[:, :3].T + matrix[:, 3]
    gone = shapely.intersects_xy(area, xyz[:, 0], xyz[:, 1])
    if structure_only:
        is_inside = gone.copy()
        gone &= (points["kind"] == OBSTACLE) | (xyz[:, 2] > heights_at(atlas.graph, xyz, "ground") + _OFF_THE_GROUND)
        if gone.any():  # The ground at the foot of a thing has taken on its colour.
            is_at_foot = KDTree(xyz[gone]).query(xyz[is_inside], distance_upper_bound=_FOOT)[0] < _FOOT
            submap.voxels["color_weight"][np.flatnonzero(is_inside)[is_at_foot]] = 0
    submap.voxels = submap.voxels.compress(~gone)
    return xyz[gone]


def _erase_cells(submap: Submap, matrix: NDArray[np.float64], area: Any, structure_only: bool, size: float) -> int:
    """Remove the cells of a height map, and return their count. Only what appeared on known ground is structure."""

    def is_inside(positions: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = (positions @ matrix[:2, :3].T + matrix[:2, 3]).T
        return shapely.intersects_xy(area, x, y)

    return submap.height_cells.erase(is_inside, size, structure_only) if submap.height_cells else 0


def _erase_upper_bounds(submap: Submap, matrix: NDArray[np.float64], area: Any, size: float) -> int:
    """Forget the possible drops within the area, and return their count."""
    if submap.upper_bounds is None:
        return 0
    y, x = (np.indices(submap.upper_bounds.shape) + 0.5) * size
    in_map = np.dstack([x, y, submap.upper_bounds]) @ matrix[:2, :3].T + matrix[:2, 3]
    gone = shapely.intersects_xy(area, in_map[..., 0], in_map[..., 1])
    kept = np.where(gone, np.float32(np.nan), submap.upper_bounds)
    submap.upper_bounds = None if np.isnan(kept).all() else kept
    return int(gone.sum())
