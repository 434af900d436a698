"""Judges the map of a real street, which has no survey, by what its own scans show.

The scans are placed by the map's trajectory, so that better poses are not mistaken for errors of height.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.figures import Error, Figures, Rank, Score
from benchmarks.trajectories import Array, distance_driven, stored_trajectory
from benchmarks.workspace import Workspace, run_command
from terrain_recon import open_map

SCAN_RANGE = 15.0  # m; farther points are not used
LIDAR_HEIGHT = 1.73  # m above the road, on KITTI's car

_SQUARE = 0.5  # m
_CELLS_A_SQUARE = 5  # along each side
_CORRIDOR = 8.0  # m on each side of the path; as much is left out at each of its ends
_FEWEST_POINTS = 3  # of one scan in a square
_OPEN_SCANS = 5
_STANDING_SCANS = 15
_SPIKE = 0.25  # m over the road
_PIT = 0.2  # m under it
_KEPT = 0.4  # m over the road that the map must reach in the square of a standing thing


@dataclass(frozen=True)
class PlacedScan:
    """A lidar scan in the map's frame."""

    sensor: Array
    points: Array

    @property
    def heights(self) -> Array:
        """The height of each point over the road beneath the sensor."""
        return self.points[:, 2] - (self.sensor[2] - LIDAR_HEIGHT)


class StreetReference:
    """A grid of 0.5 m squares along the path, indexed [x, y], which tells open road from standing things."""

    def __init__(self, scans: Sequence[PlacedScan]) -> None:
        path = np.array([scan.sensor for scan in scans])
        margin = SCAN_RANGE + 2
        self._corner = np.floor(path[:, :2].min(axis=0) - margin)
        columns, rows = np.ceil((path[:, :2].max(axis=0) + margin - self._corner) / _SQUARE).astype(int)
        self._shape = (int(columns), int(rows))

        times_open = np.zeros(self._shape, int)
        times_occupied = np.zeros(self._shape, int)
        road_sum = np.zeros(self._shape)
        for scan in scans:
            is_open, is_occupied, middle = self._classify(scan)
            times_open[is_open] += 1
            times_occupied[is_occupied] += 1
            road_sum[is_open] += middle[is_open] + scan.sensor[2] - LIDAR_HEIGHT

        aside, nearest = KDTree(path[:, :2]).query(self._centres(1))
        self.in_corridor = (aside < _CORRIDOR) & _away_from_ends(path)[nearest]
        self.is_open = self.in_corridor & (times_open >= _OPEN_SCANS)
        never_open_nearby = ndimage.maximum_filter(times_open, 3) == 0
        self.is_standing = self.in_corridor & (times_occupied >= _STANDING_SCANS) & never_open_nearby
        self.road = _extended(road_sum / np.maximum(times_open, 1), self.is_open)

    def squares_of(self, points: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the index of each point's square. A point outside the grid gets the nearest one on its edge."""
        index = np.floor((points[:, :2] - self._corner) / _SQUARE).astype(np.intp)
        return index[:, 0].clip(0, self._shape[0] - 1), index[:, 1].clip(0, self._shape[1] - 1)

    def height_figures(self, path: Path) -> Figures:
        """Count the map's spikes and pits on open road, and the standing things that it has kept."""
        with open_map(path) as terrain:
            heights = terrain.heights_at(self._centres(_CELLS_A_SQUARE)).astype(float)
        # The map's own road is the lower quartile of each open square, so a constant offset is no error.
        ordered = np.sort(self._by_square(heights))
        known = np.count_nonzero(np.isfinite(ordered), axis=-1)
        quartile = np.take_along_axis(ordered, known[..., None] // 4, axis=-1)[..., 0]
        road = _extended(quartile, self.is_open & (known > 0))
        over_road = np.nan_to_num(heights - _by_cell(road))

        open_area = np.count_nonzero(self.is_open) * _SQUARE**2
        on_open_road = _by_cell(self.is_open)
        spikes = ndimage.label(on_open_road & (over_road > _SPIKE), np.ones((3, 3)))[1]
        pits = ndimage.label(on_open_road & (over_road < -_PIT), np.ones((3, 3)))[1]
        tops = self._by_square(over_road).max(axis=-1)
        return {
            "spikes in 1,000 m²": Error(1000 * spikes / np.float64(open_area), 1.0),
            "pits in 1,000 m²": Error(1000 * pits / np.float64(open_area), 1.0),
            "standing things kept, %": Score(100 * np.mean(tops[self.is_standing] > _KEPT), 0.5),
        }

    def _classify(self, scan: PlacedScan) -> tuple[NDArray[np.bool_], NDArray[np.bool_], Array]:
        """Return the squares that one scan shows open and occupied, and the middle of the heights in each."""
        heights = scan.heights
        in_band = (heights > -0.8) & (heights < 2.0)
        squares = self.squares_of(scan.points[in_band])
        lowest = np.full(self._shape, 10.0)
        highest = np.full(self._shape, -10.0)
        count = np.zeros(self._shape, int)
        np.minimum.at(lowest, squares, heights[in_band])
        np.maximum.at(highest, squares, heights[in_band])
        np.add.at(count, squares, 1)
        is_seen = count >= _FEWEST_POINTS
        # Open road is flat to 12 cm over a square and its neighbours, and near the level of the vehicle's wheels.
        floor = ndimage.minimum_filter(lowest, 3)
        is_open = is_seen & (ndimage.maximum_filter(highest, 3) - floor < 0.12) & (np.abs(floor) < 0.45)
        is_occupied = is_seen & (highest - lowest > 0.5) & (highest > 0.7)
        return is_open, is_occupied, (lowest + highest) / 2

    def _centres(self, per_square: int) -> Array:
        """Return the x and y of the middle of each cell, where a square has `per_square` cells along each side."""
        index = np.indices([per_square * count for count in self._shape])
        return self._corner + (np.moveaxis(index, 0, -1) + 0.5) * _SQUARE / per_square

    def _by_square(self, cells: Array) -> Array:
        """Gather the cells of each square along a last axis."""
        columns, rows = self._shape
        return cells.reshape(columns, _CELLS_A_SQUARE, rows, _CELLS_A_SQUARE).swapaxes(1, 2).reshape(columns, rows, -1)


def driven_path(path: Path, footprint: Sequence[tuple[float, float]], workspace: Workspace) -> Figures:
    """Sweep the vehicle's footprint along the way that it drove, which should be free."""
    stamps, poses = stored_trajectory(path)
    rows = np.column_stack([stamps, poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()])
    way = workspace.folder / "driven.tum"
    np.savetxt(way, rows[_away_from_ends(poses[:, :3, 3])], fmt="%.6f")
    polygon = " ".join(f"{x},{y}" for x, y in footprint)
    result = json.loads(run_command("check", path, "--path", way, "--polygon", polygon, "--json"))
    return {
        "driven path": Rank(result["verdict"], ("free", "unknown", "blocked")),
        "driven path: blocked places": Error(len(result["obstacles"]), 0),
        "driven path: unseen, %": Error(100 * result["unseen"], 1.0),
    }


def megabytes_a_hectare(path: Path) -> float:
    """Return the size of a map's file over the area of its measured ground."""
    with open_map(path) as terrain:
        cells = sum(np.count_nonzero(terrain.region(tile.bounds).measured) for tile in terrain.tiles())
        return path.stat().st_size / 1e6 / (cells * terrain.resolution**2 / 1e4)


def _away_from_ends(positions: Array) -> NDArray[np.bool_]:
    """Tell which positions are over 8 m, or on a short path a quarter of its length, from both of its ends."""
    driven = distance_driven(positions)
    margin = min(_CORRIDOR, driven[-1] / 4)
    return (driven > margin) & (driven < driven[-1] - margin)


def _by_cell(squares: NDArray) -> NDArray:
    return squares.repeat(_CELLS_A_SQUARE, axis=0).repeat(_CELLS_A_SQUARE, axis=1)


def _extended(values: Array, is_known: NDArray[np.bool_]) -> Array:
    """Give each square the nearest known value, and smooth the result with a median filter."""
    nearest = ndimage.distance_transform_edt(~is_known, return_distances=False, return_indices=True)
    return ndimage.median_filter(values[tuple(nearest)], size=5)
