"""Estimates the ground beneath passable classes, such as tall grass, and takes those out of the vehicle's way.

Beams get only part of the way into plants, so the lowest returns are an upper bound on the ground. They are lowered
by a slope-based filter (Vosselman, 2000): the ground rises only gently from the lowest returns nearby. Two limits
keep real terrain. The ground is lowered by no more than the plants around are seen to be deep, which keeps slopes.
And a step that both the lowest and the highest returns have is solid, which keeps ditches and banks.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.map.cells import MEASURED, RISE_STEP
from terrain_recon.map.channels import ExtraChannel, Records
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_cells, read_channel, read_channel_points, read_structure
from terrain_recon.runtime.jit import kernel

f32 = np.float32
Grid = NDArray[np.float32]
Cells = tuple[int, int, int, int]  # The first ix and iy, columns and rows.

_TUFT_RADIUS = 0.3  # m. Narrower peaks of the lowest returns, and narrower dips of the highest, are the plants' own.
_DEEPEST = 1.5  # m, by which the ground may lie beneath the lowest returns.
_LEVEL = 0.1  # m. Heights this near to each other count as the same.
_SIGMA = 0.02  # m, that is given to the estimate. Its real error is smooth, so it makes no step uncertain.
_MAX_MARGIN_CELLS = 64


class Canopy(NamedTuple):
    """The tops of the passable plants over a rectangle of cells."""

    corner: tuple[int, int]  # The first ix and iy.
    resolution: float
    top: Grid  # Of the highest plants nearby, or NaN.

    def covers(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Tell which of the (n, 3) points lie among the plants."""
        columns, rows = (np.floor(points[:, :2] / self.resolution) - self.corner).astype(np.intp).T
        covered = (rows >= 0) & (rows < self.top.shape[0]) & (columns >= 0) & (columns < self.top.shape[1])
        covered[covered] = points[covered, 2] <= self.top[rows[covered], columns[covered]] + _LEVEL
        return covered


class Vegetation(NamedTuple):
    """The passable plants of a rectangle of cells. The heights are NaN where none stand nearby."""

    is_plant: NDArray[np.bool_]  # The cells that hold a return of a passable class.
    ground: Grid
    canopy: Canopy
    solid_height: Grid  # Above the ground, of all else that is lower than the vehicle; NaN where there is nothing.


def read_vegetation(graph: TileGraph, cells: Cells, vehicle: VehicleSettings) -> Vegetation | None:
    """Return the plants of the given cells, or None if no passable class is there."""
    passable = {
        ExtraChannel(layer.name, layer.kind): layer.passable_ids() for layer in vehicle.layers if layer.passable
    }
    if not passable:
        return None
    size = graph.resolution
    rise = math.tan(math.radians(vehicle.max_slope / 2)) * size  # The most that the estimate climbs in one cell.
    radius = min(max(round(_TUFT_RADIUS / size), 1), _MAX_MARGIN_CELLS // 8)
    margin = min(math.ceil(_DEEPEST / rise), _MAX_MARGIN_CELLS) + 3 * radius
    wide = (cells[0] - margin, cells[1] - margin, cells[2] + 2 * margin, cells[3] + 2 * margin)

    ground = read_cells(graph, *wide, "ground")
    measured = np.where(ground["flags"] & MEASURED, ground["height"], f32(np.nan))
    points = read_structure(graph, *wide).points
    is_soft_ground = np.zeros(measured.shape, bool)
    is_soft = np.zeros(len(points), bool)
    for channel, ids in passable.items():
        is_soft_ground |= np.isin(read_channel(graph, channel, *wide, "ground"), ids)
        is_soft |= np.isin(read_channel_points(graph, channel, *wide), ids)
    lowest = np.where(is_soft_ground, measured, f32(np.nan))
    highest = lowest.copy()
    _extend_by_points(points[is_soft], size, ground["height"] + f32(vehicle.height), lowest, highest)
    is_plant = ~np.isnan(lowest)
    if not is_plant.any():
        return None

    lowest = np.where(is_plant, np.fmin(lowest, measured), lowest)
    floor = _largest(-_largest(-lowest, radius), radius)  # A morphological opening,
    top = _largest(highest, radius)
    canopy = -_largest(np.where(is_plant, -top, f32(np.nan)), radius)  # and a closing.
    seen_depth = np.clip(np.where(is_plant, canopy - floor, 0), 0, f32(_DEEPEST))
    estimate = np.maximum(_lower_by_cones(floor, rise), floor + _lower_by_cones(-seen_depth, rise))

    solid_top = np.where(is_soft_ground, f32(np.nan), measured)  # The top of a rock is easily taken for ground.
    _extend_by_points(points[~is_soft], size, estimate + f32(vehicle.height), solid_top.copy(), solid_top)
    solid_height = solid_top - estimate
    # What sticks out amid the plants may reach down as far as any of them nearby is seen to.
    is_amid = cv2.morphologyEx(is_plant.astype(np.uint8), cv2.MORPH_CLOSE, _square(2 * radius)) > 0
    sticks_out = is_amid & (solid_top - floor > _LEVEL)
    deepest = cv2.dilate(seen_depth, _square(margin - 3 * radius))
    solid_height[sticks_out] = (solid_top - floor + deepest)[sticks_out]
    # The side of a ditch has both low and high returns, so the two steps lie a little apart.
    step = np.minimum(floor + _largest(-floor, radius), _largest(canopy + _largest(-canopy, radius), radius))
    is_edge = step > max(vehicle.max_step, math.tan(math.radians(vehicle.max_slope)) * radius * size)
    solid_height[is_edge] = np.fmax(solid_height, step)[is_edge]
    inner = np.s_[margin:-margin, margin:-margin]
    return Vegetation(
        is_plant[inner], estimate[inner], Canopy(cells[:2], size, _largest(top, radius)[inner]), solid_height[inner]
    )


def remove_vegetation(plants: Vegetation, height: Records, ground: Records) -> None:
    """Change the CELL records of the layers `height` and `ground` to what the vehicle meets among plants."""
    rise = plants.solid_height
    is_solid = rise > _LEVEL
    changed = plants.is_plant | is_solid
    for layer, heights in ((ground, plants.ground), (height, plants.ground + np.where(is_solid, rise, 0))):
        layer["height"][changed] = heights[changed]
        layer["variance"][changed] = _SIGMA**2
        layer["flags"][changed] |= MEASURED
    height["rise"][changed] = np.where(is_solid, rise / RISE_STEP, 0)[changed]
    height["headroom"][changed] = is_solid[changed]  # What is solid is taken to reach down to the ground.


def _square(radius: int) -> NDArray[np.uint8]:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _largest(values: Grid, radius: int) -> Grid:
    """Return the largest known value within a radius of each cell, or NaN where none is known."""
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disc = (x * x + y * y <= radius * radius).astype(np.uint8)
    largest = cv2.dilate(np.where(np.isnan(values), f32(-np.inf), values), disc)
    return np.where(largest > np.finfo(f32).min, largest, f32(np.nan))


@kernel
def _extend_by_points(points: Grid, size: float, ceiling: Grid, lowest: Grid, highest: Grid) -> None:
    """Widen each cell's span of heights to its points, but for those above its ceiling. NaN is no span or ceiling."""
    for index in range(len(points)):
        row = min(int(points[index, 1] / size), lowest.shape[0] - 1)
        column = min(int(points[index, 0] / size), lowest.shape[1] - 1)
        z = points[index, 2]
        if not z > ceiling[row, column]:
            if not z > lowest[row, column]:
                lowest[row, column] = z
            if not z < highest[row, column]:
                highest[row, column] = z


@kernel
def _lower_by_cones(heights: Grid, rise: float) -> Grid:
    """Lower the heights until none is more than `rise` above a neighbour's, by the two passes of a chamfer transform.

    NaN stays, and lowers nothing.
    """
    lowered = heights.copy()
    rows, columns = heights.shape
    for way in (1, -1):
        for row in range(1, rows - 1) if way > 0 else range(rows - 2, 0, -1):
            for column in range(1, columns - 1) if way > 0 else range(columns - 2, 0, -1):
                for dy, dx, length in ((0, 1, 1.0), (1, -1, 1.414), (1, 0, 1.0), (1, 1, 1.414)):
                    before = row - way * dy, column - way * dx
                    bound = lowered[before] + rise * length
                    if bound < lowered[row, column]:
                        lowered[row, column] = bound
    return lowered
