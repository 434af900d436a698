"""Once a tile's ground is known, makes its structure and its `height` and `surface` layers."""

from typing import Any

import numpy as np

from terrain_recon.map.cells import (
    CELL,
    GROUND,
    HEADROOM_STEP,
    HEIGHT,
    LAYERS,
    MEASURED,
    RISE_STEP,
    STRUCTURE,
    SURFACE,
    TILE_SIZE,
    ChannelValues,
    Tile,
    empty_tile,
)
from terrain_recon.map.channel_kernels import copy_channels
from terrain_recon.map.channels import Records, extra_channels, type_with_channels, with_channels
from terrain_recon.map.compose.elevation import HEIGHT_MAP, OBSTACLE, ElevationGrid, Grid, cell_of
from terrain_recon.map.compose.narrow_gaps import set_cell
from terrain_recon.map.compose.neighbourhood import MARGIN, Neighbourhood
from terrain_recon.map.compose.overhangs import obstacle_tops
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

_GROUND_BAND = 0.06  # m, beyond the noise. A point this near to the ground is part of it.
_NEIGHBOUR_RADIUS = 0.2  # m
_MIN_NEIGHBOURS = 3  # Occupied cells within that radius, or measurements of one cell.
_SAME_TOP = 0.03  # m. Two points this near in height are averaged.
_EXTRAPOLATED_VARIANCE = 0.1**2  # m², of ground that was extrapolated to the base of an obstacle.


def unknown_layers(grid: ElevationGrid) -> Records:
    """Return the unknown cells of all layers of a tile, with room for the grid's channels."""
    return with_channels(empty_tile().cells, extra_channels(grid.ground.dtype))


def add_structure(
    neighbourhood: Neighbourhood, ground_estimate: Grid, resolution: float, clearance: float, cells: Records
) -> Records:
    """Return the points that are not ground, and fill the upper layers of `cells` from them."""
    grid = neighbourhood.middle
    filtered_z = neighbourhood.ground.z[MARGIN:-MARGIN, MARGIN:-MARGIN]
    points = _points_above_ground(grid.ground, filtered_z, grid.points, ground_estimate, resolution, cells[GROUND])
    structure = np.empty(len(points), type_with_channels(STRUCTURE, extra_channels(points.dtype)))
    _fill_upper_layers(points, ground_estimate, grid.ground_altitude, resolution, clearance, cells, structure)
    return structure


def finish_tile(cells: Records, structure: Records) -> Tile:
    """Return the tile, with its extra channels set apart, so that every reader gets the same types of record."""
    extras = extra_channels(cells.dtype)
    if not extras:
        return Tile(cells, structure)
    values = {channel: ChannelValues(channel.values(cells), channel.values(structure)) for channel in extras}
    return Tile(with_channels(cells, ()), with_channels(structure, ()), values)


def height_map_tile(grid: ElevationGrid) -> Tile | None:
    """Return the tile of a grid that height maps cover whole, or else None.

    This is a short cut for `compose_tile`: such a tile needs no neighbours, and its three layers are the same.
    """
    if len(grid.points) or extra_channels(grid.ground.dtype):
        return None
    cells = np.zeros((TILE_SIZE, TILE_SIZE), CELL)
    if not _copy_height_map(grid.ground, cells):
        return None
    return Tile(np.broadcast_to(cells, (len(LAYERS), *cells.shape)))


@lean_kernel
def _copy_height_map(ground: Records, cells: Records) -> bool:
    """Fill `cells`, but stop and return False at the first point that is not from a height map."""
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if ground[row, column].kind != HEIGHT_MAP:
                return False
            set_cell(cells[row, column], ground[row, column])
    return True


@kernel
def _points_above_ground(
    ground: Records, filtered_z: Grid, others: Records, estimate: Grid, resolution: float, cells: Records
) -> Records:
    """Return the points that stand above the ground, from `others` and from the ground that the filter removed.

    A point that lies on interpolated ground makes that cell of `cells` a measured one, and corrects `estimate`.
    """
    points = np.empty(len(others) + TILE_SIZE**2, others.dtype)
    count = 0
    for index in range(len(others) + TILE_SIZE**2):
        if index < len(others):
            point = others[index]
            row, column = cell_of(point, resolution)
        else:
            row, column = divmod(index - len(others), TILE_SIZE)
            point = ground[row, column]
            if np.isnan(point.z) or filtered_z[row, column] == point.z:
                continue
        cell = cells[row, column]
        rise = point.z - estimate[row, column]
        band = _GROUND_BAND + 2 * point.sigma
        if not rise < band:
            points[count] = point
            count += 1
        elif -band < rise < band / 2 and not cell.flags & MEASURED:
            interpolated_height = cell.height
            interpolated_variance = cell.variance
            set_cell(cell, point)
            if interpolated_variance < point.variance:
                cell.height = interpolated_height
                cell.variance = interpolated_variance
            estimate[row, column] = cell.height
    return points[: _remove_isolated(points[:count], resolution)]


@inlined
def _height_bit(point: Any, bins_up: int) -> Any:
    """Return a word with one bit set for the point's height. The bits wrap round, but only far beyond any neighbour."""
    return np.uint64(1) << np.uint64((int(np.floor(point.z / _NEIGHBOUR_RADIUS)) + bins_up) & 63)


@kernel
def _remove_isolated(points: Records, resolution: float) -> int:
    """Move the points that stay to the front, and return their number. This is a radius outlier filter.

    It tests only seldom-seen points that were labelled as ground. One return was enough to keep their voxels, but it
    is not enough to make an obstacle.
    """
    heights = np.zeros((TILE_SIZE, TILE_SIZE), np.uint64)
    for point in points:
        heights[cell_of(point, resolution)] |= _height_bit(point, 0)
    reach = max(round(_NEIGHBOUR_RADIUS / resolution), 1)
    count = 0
    for point in points:
        neighbours = _MIN_NEIGHBOURS
        if point.kind != OBSTACLE and point.variance * _MIN_NEIGHBOURS > point.sigma**2:
            row, column = cell_of(point, resolution)
            near = _height_bit(point, -1) | _height_bit(point, 0) | _height_bit(point, 1)
            neighbours = 0
            for y in range(max(row - reach, 0), min(row + reach + 1, TILE_SIZE)):
                for x in range(max(column - reach, 0), min(column + reach + 1, TILE_SIZE)):
                    neighbours += heights[y, x] & near != 0
        points[count] = point
        count += neighbours >= _MIN_NEIGHBOURS
    return count


@inlined
def _raise_to(cell: Any, point: Any) -> bool:
    """Raise a cell to a point that is higher, or average the two if they are level. Returns whether it did either."""
    is_level = abs(point.z - cell.height) < _SAME_TOP
    is_higher = not cell.height > point.z
    if is_level:
        cell.height += (point.z - cell.height) * cell.variance / (cell.variance + point.variance)
    elif is_higher:
        set_cell(cell, point)
    return is_level or is_higher


@kernel
def _fill_upper_layers(
    points: Records,
    estimate: Grid,
    ground_altitude: float,
    resolution: float,
    clearance: float,
    cells: Records,
    structure: Records,
) -> None:
    """Copy the points to `structure`, and raise the `surface` layer to all of them and `height` to the obstacles."""
    ground_z = np.where(np.isnan(estimate), np.float32(ground_altitude), estimate)
    tops = obstacle_tops(points, ground_z, resolution, clearance)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if cells[GROUND, row, column].flags & MEASURED:
                cells[HEIGHT, row, column] = cells[GROUND, row, column]
                cells[SURFACE, row, column] = cells[GROUND, row, column]
    for index in range(len(points)):
        point = points[index]
        copy = structure[index]
        copy.x = point.x
        copy.y = point.y
        copy.z = point.z
        copy_channels(copy, point)

        row, column = cell_of(point, resolution)
        _raise_to(cells[SURFACE, row, column], point)
        cell = cells[HEIGHT, row, column]
        if point.z <= tops[row, column] and _raise_to(cell, point):
            cell.rise = min(max(cell.height - ground_z[row, column], 0.0) / RISE_STEP, 65535)
        rise = max(point.z - ground_z[row, column], 0.0)
        headroom = min(rise / HEADROOM_STEP + 1, 255)
        cell.headroom = min(cell.headroom, headroom) if cell.headroom else headroom

        ground = cells[GROUND, row, column]
        if np.isnan(ground.height) and rise < clearance and not np.isnan(estimate[row, column]):
            # The ground is carried on to the base of a wall, even at the edge of what was seen.
            ground.height = estimate[row, column]
            ground.variance = _EXTRAPOLATED_VARIANCE
