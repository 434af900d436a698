"""A tile's three layers and its structure, from its sheet and the ground."""

from collections.abc import Sequence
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
    Tile,
    empty_tile,
)
from terrain_recon.map.compose.elevation import NO_FLOOR, OBSTACLE, POINT, TOP, ElevationGrid, cell_of
from terrain_recon.map.compose.ground_filter import MARGIN, believable_floor, given_floor
from terrain_recon.map.compose.narrow_gaps import MOST_CELLS, fill_narrow_gaps, show
from terrain_recon.map.compose.occlusions import fill_shadows
from terrain_recon.map.compose.overhangs import Grid, standing_tops
from terrain_recon.map.submap import Records
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

_ON_THE_GROUND = 0.06  # m, beyond the noise; a point this near is part of the ground
_COMPANY, _FEWEST_TOGETHER = 0.2, 3  # m; and cells that near, or measurements of one
_SHARED_TOP = 0.03  # m
_UNDERFOOT_VARIANCE = 0.1**2  # m², where the ground is only known beneath the vehicle


def make_tile(around: Sequence[Any], resolution: float, clearance: float, has_returns: bool = True) -> Tile:
    """From the sheets of three rows of three tiles, south-west first. All but the middle one may be None.

    Without `has_returns` they are known to be of height maps alone, which spares reading most of the neighbours.
    """
    sheet: ElevationGrid = around[4]
    cells, floors = empty_tile().cells, tuple(NO_FLOOR if other is None else other.floor for other in around)
    if has_returns or len(sheet.rest):
        floor, is_from_height_maps = believable_floor(floors, resolution)
    else:
        floor, is_from_height_maps = given_floor(floors, MOST_CELLS), True
    fill_narrow_gaps(floors, floor.z, resolution, cells[GROUND])
    if is_from_height_maps and not len(sheet.rest):  # a hole in those may be a pond or a pit
        guess = cells[GROUND]["height"].copy()
    else:
        guess = fill_shadows(floor, resolution, cells[GROUND])
    z = floor.z[MARGIN:-MARGIN, MARGIN:-MARGIN]
    return Tile(cells, _stack(sheet.floor, z, sheet.rest, guess, sheet.ground_altitude, resolution, clearance, cells))


def whole_tile(sheet: ElevationGrid) -> Tile | None:
    """The tile of a sheet that height maps cover whole. It needs no neighbours."""
    if len(sheet.rest) or not _show_tops(sheet.floor, cells := np.zeros((TILE_SIZE, TILE_SIZE), CELL)):
        return None
    return Tile(np.broadcast_to(cells, (len(LAYERS), *cells.shape)))


@lean_kernel
def _show_tops(floor: Records, cells: Records) -> bool:
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if floor[row, column].kind != TOP:
                return False
            show(cells[row, column], floor[row, column])
    return True


@inlined
def _rung(point: Any, above: int) -> Any:
    """A bit for its height. They wrap round, far beyond any company."""
    return np.uint64(1) << np.uint64((int(np.floor(point.z / _COMPANY)) + above) & 63)


@kernel
def _drop_lone_floors(points: Records, resolution: float) -> int:
    """One return passes for ground, but as a thing it needs company. Returns how many points are left."""
    rungs = np.zeros((TILE_SIZE, TILE_SIZE), np.uint64)
    for point in points:
        rungs[cell_of(point, resolution)] |= _rung(point, 0)
    count, reach = 0, max(round(_COMPANY / resolution), 1)
    for point in points:
        company = _FEWEST_TOGETHER
        if point.kind != OBSTACLE and point.variance * _FEWEST_TOGETHER > point.sigma**2:
            (row, column), company = cell_of(point, resolution), 0
            near = _rung(point, -1) | _rung(point, 0) | _rung(point, 1)
            for y in range(max(row - reach, 0), min(row + reach + 1, TILE_SIZE)):
                for x in range(max(column - reach, 0), min(column + reach + 1, TILE_SIZE)):
                    company += rungs[y, x] & near != 0
        points[count] = point
        count += company >= _FEWEST_TOGETHER
    return count


@inlined
def _raise_to(cell: Any, point: Any) -> bool:
    """Returns whether the cell changed. A top that two voxels share lies between them."""
    is_shared = abs(point.z - cell.height) < _SHARED_TOP
    is_higher = not cell.height > point.z
    if is_shared:
        cell.height += (point.z - cell.height) * cell.variance / (cell.variance + point.variance)
    elif is_higher:
        show(cell, point)
    return is_shared or is_higher


@kernel
def _stack(
    floor: Records,
    z: Grid,
    rest: Records,
    guess: Grid,
    ground_altitude: float,
    resolution: float,
    clearance: float,
    cells: Records,
) -> Records:
    """Fill the upper layers, and return the structure."""
    points, count = np.empty(len(rest) + TILE_SIZE**2, POINT), 0
    for index in range(len(rest) + TILE_SIZE**2):
        if index < len(rest):
            point = rest[index]
            row, column = cell_of(point, resolution)
        else:  # a floor that was not believed stands on the ground too
            row, column = divmod(index - len(rest), TILE_SIZE)
            point = floor[row, column]
            if np.isnan(point.z) or z[row, column] == point.z:
                continue
        ground, rise = cells[GROUND, row, column], point.z - guess[row, column]
        band = _ON_THE_GROUND + 2 * point.sigma
        if not rise < band:
            points[count] = point
            count += 1
        elif -band < rise < band / 2 and not ground.flags & MEASURED:
            height, variance = ground.height, ground.variance
            show(ground, point)
            if variance < point.variance:  # its neighbours know better
                ground.height, ground.variance = height, variance
    count = _drop_lone_floors(points[:count], resolution)
    points = points[:count]

    level = np.where(np.isnan(guess), np.float32(ground_altitude), guess)
    tops = standing_tops(points, level, resolution, clearance)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if cells[GROUND, row, column].flags & MEASURED:
                cells[HEIGHT, row, column] = cells[SURFACE, row, column] = cells[GROUND, row, column]
    structure = np.empty(count, STRUCTURE)
    for index in range(count):
        point, out = points[index], structure[index]
        out.x, out.y, out.z, out.intensity = point.x, point.y, point.z, point.intensity
        out.red, out.green, out.blue, out.color_weight = point.red, point.green, point.blue, point.color_weight
        row, column = cell_of(point, resolution)
        ground, met, top = cells[GROUND, row, column], cells[HEIGHT, row, column], cells[SURFACE, row, column]
        rise = max(point.z - level[row, column], 0.0)
        _raise_to(top, point)
        if point.z <= tops[row, column] and _raise_to(met, point):
            met.rise = min(max(met.height - level[row, column], 0.0) / RISE_STEP, 65535)
        headroom = min(rise / HEADROOM_STEP + 1, 255)
        met.headroom = min(met.headroom, headroom) if met.headroom else headroom
        if np.isnan(ground.height) and rise < clearance and guess[row, column] == guess[row, column]:
            ground.height, ground.variance = guess[row, column], _UNDERFOOT_VARIANCE  # so that a wall has a foot
    return structure
