"""Reads the local costmap: the square of cells around the vehicle, in the frame of the poses that it steers by.

That frame differs from the map's by the correction that odometry and loop closures have made.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Zone, zone_cells
from terrain_recon.driving.traversability import Layers, read_layers
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import cell_index
from terrain_recon.map.graph import TileGraph

LETHAL = 100


@dataclass(frozen=True)
class Window:
    """The cells around the vehicle. Its grids are indexed [y, x], from the cell (ix, iy) of the poses' frame."""

    ix: int
    iy: int
    altitude: float  # Of the vehicle, in the poses' frame.
    graph: TileGraph  # The map at the vehicle's level.
    layers: Layers  # Of the map's cells under the window.
    map_costs: NDArray[np.int8]  # The costs of those cells.
    correction: Transform  # From the poses' frame to the map's.
    under: tuple[NDArray[np.intp], NDArray[np.intp]]  # Each cell's row and column in `layers`.

    @property
    def resolution(self) -> float:
        return self.graph.resolution

    def take(self, grid: NDArray[Any]) -> NDArray[Any]:
        """Resample a grid of the map's cells to the window's."""
        return grid[self.under]

    def heights(self, grid: NDArray[np.float32]) -> NDArray[np.float32]:
        """Resample a grid of altitudes to the window's cells, and transform them to the poses' frame."""
        x, y = self.layers.region.centers()
        back = self.correction.inverse()
        east, north, up = back.rotation[2]
        return self.take(east * x + north * y[:, None] + up * grid + back.translation[2]).astype(np.float32)

    def costs(self) -> NDArray[np.int8]:
        """Return the window's costs. Blocked cells are also carried over one by one, as resampling would lose some."""
        costs = self.take(self.map_costs)
        region = self.layers.region
        rows, columns = np.nonzero(self.map_costs == LETHAL)
        x, y = region.centers()
        level = _level_at(self.correction, self.altitude, x[columns], y[rows])
        places = self.correction.inverse().apply(np.column_stack([x[columns], y[rows], level]))
        _mark(costs, places, self.ix, self.iy, self.resolution)
        return costs


def read_window(
    graph: TileGraph,
    vehicle: Transform,
    correction: Transform,
    side: int,
    settings: VehicleSettings,
    zones: Sequence[Zone] = (),
    standing: NDArray[np.float64] | None = None,
) -> Window:
    """Read the window of `side` cells around the vehicle.

    `vehicle` is its pose in the map, and `correction` is map_from_poses there. `standing` are (n, 3) points of the
    map that are in the way now, although they may not stay.
    """
    size = graph.resolution
    level = graph.at_level(float(vehicle.translation[2]))
    x, y, altitude = (correction.inverse() @ vehicle).translation.tolist()
    ix = cell_index(x, size) - side // 2
    iy = cell_index(y, size) - side // 2
    east, north = ((first + 0.5 + np.arange(side)) * size for first in (ix, iy))
    columns, rows = (
        np.floor((row[0] * east + (row[1] * north[:, None] + row[2] * altitude + shift)) / size).astype(np.intp)
        for row, shift in zip(correction.rotation[:2], correction.translation[:2], strict=True)
    )
    west = int(columns.min())
    south = int(rows.min())
    layers = read_layers(level, west, south, int(columns.max()) + 1 - west, int(rows.max()) + 1 - south, settings)
    costs = layers.costs()
    costs[zone_cells(layers.region, zones)] = LETHAL
    if standing is not None:
        canopy = layers.canopy
        _mark(costs, standing[~canopy.covers(standing)] if canopy else standing, west, south, size)
    return Window(ix, iy, altitude, level, layers, costs, correction, (rows - south, columns - west))


def _level_at(correction: Transform, altitude: float, x: NDArray[np.float64], y: NDArray[np.float64]) -> Any:
    """Return the map's altitude, at (x, y), of the plane that lies at `altitude` in the poses' frame."""
    back = correction.inverse()
    east, north, up = back.rotation[2]
    return (altitude - back.translation[2] - east * x - north * y) / math.copysign(max(abs(up), 0.1), up)


def _mark(costs: NDArray[np.int8], points: NDArray[np.float64], ix: int, iy: int, size: float) -> None:
    """Make the cells that hold these points lethal. `costs` begins at the cell (ix, iy)."""
    columns, rows = (np.floor(points[:, :2] / size) - (ix, iy)).astype(np.intp).T
    inside = (rows >= 0) & (rows < costs.shape[0]) & (columns >= 0) & (columns < costs.shape[1])
    costs[rows[inside], columns[inside]] = LETHAL
