"""Lays sheets over each other on one grid. Where two visits disagree, the later one wins."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SIZE
from terrain_recon.map.compose.elevation import (
    NO_FLOOR,
    OBSTACLE,
    POINT,
    STOREY,
    TOP,
    ElevationGrid,
    blend,
    cell_of,
    gentler,
    same_surface,
)
from terrain_recon.map.compose.overhangs import standing_tops
from terrain_recon.map.submap import Records, copy_records, voxel_height
from terrain_recon.runtime.jit import kernel

Matrix = NDArray[np.float64]  # (3, 4): from a sheet's corner to the grid's, with altitudes as they are

_CLOSE_LOOK = 0.05  # m; a later floor with a larger sigma was seen from too far to overrule a better one
_BESIDE = 0.3  # m; a later visit that saw a thing this near did not see it gone
_LOWEST_THING = 0.15  # m
_DECK_GAP = 0.6  # m between the measured cells of an upper level
_SMALLEST_DECK = 0.5  # m² in a tile
_IDENTITY = np.eye(3, 4).tolist()


def overlay(sheets: Iterable[tuple[ElevationGrid, Matrix]], resolution: float) -> ElevationGrid | None:
    """Give the oldest first."""
    result = None
    for sheet, matrix in sheets:
        if matrix.tolist() != _IDENTITY:
            floor = copy_records(NO_FLOOR)
            _resample(sheet.floor, matrix, np.linalg.inv(matrix[:2, :2]), sheet.ground_altitude, resolution, floor)
            middle = (TILE_SIZE * resolution / 2,) * 2
            ground_altitude = float(matrix[2] @ (*middle, sheet.ground_altitude, 1))
            sheet = ElevationGrid(floor, _moved(sheet.rest, matrix, TILE_SIZE * resolution), ground_altitude)
        if result is not None:
            floor = copy_records(result.floor)
            rest = _add_later(floor, result.rest, sheet.floor, sheet.rest, resolution, voxel_height(resolution))
            sheet = ElevationGrid(floor, rest, min(result.ground_altitude, sheet.ground_altitude))
        result = sheet
    return result


@kernel
def _resample(
    floor: Records, matrix: Matrix, back: NDArray[Any], altitude: float, resolution: float, result: Records
) -> None:
    """Each cell looks its place up in `floor`, as scattering cells would leave holes in a turned sheet."""
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            east = (column + 0.5) * resolution - matrix[0, 3] - matrix[0, 2] * altitude
            north = (row + 0.5) * resolution - matrix[1, 3] - matrix[1, 2] * altitude
            x, y = back[0, 0] * east + back[0, 1] * north, back[1, 0] * east + back[1, 1] * north
            u, v = x / resolution, y / resolution
            # A little past the edge, which closes the seam between two submaps that moved apart.
            if not (-0.25 < u < TILE_SIZE + 0.25 and -0.25 < v < TILE_SIZE + 0.25):
                continue
            r, c = min(int(v), TILE_MASK), min(int(u), TILE_MASK)
            z = floor[r, c].z
            if np.isnan(z):
                continue
            for dr, dc, offset in ((0, 1, u - c - 0.5), (1, 0, v - r - 0.5)):
                ahead = floor[min(r + dr, TILE_MASK), min(c + dc, TILE_MASK)].z - floor[r, c].z
                behind = floor[r, c].z - floor[max(r - dr, 0), max(c - dc, 0)].z
                z += offset * gentler(ahead, behind)
            result[row, column] = floor[r, c]
            cell = result[row, column]
            cell.x, cell.y = (column + 0.5) * resolution, (row + 0.5) * resolution
            cell.z = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]


@kernel
def _moved(points: Records, matrix: Matrix, side: float) -> Records:
    result, count = np.empty(len(points), POINT), 0
    for point in points:
        x = matrix[0, 0] * point.x + matrix[0, 1] * point.y + matrix[0, 2] * point.z + matrix[0, 3]
        y = matrix[1, 0] * point.x + matrix[1, 1] * point.y + matrix[1, 2] * point.z + matrix[1, 3]
        if 0 <= x < side and 0 <= y < side:
            result[count] = point
            result[count].x, result[count].y = x, y
            result[count].z = matrix[2, 0] * point.x + matrix[2, 1] * point.y + matrix[2, 2] * point.z + matrix[2, 3]
            count += 1
    return result[:count].copy()


@kernel
def _add_later(
    floor: Records, rest: Records, later_floor: Records, later_rest: Records, resolution: float, step: float
) -> Records:
    """Changes `floor`, and returns the rest of both."""
    points, count = np.empty(len(rest) + len(later_rest) + TILE_SIZE**2, POINT), 0
    bare = np.full((TILE_SIZE, TILE_SIZE), np.nan, np.float32)  # the later ground, where nothing is on it
    reach = max(round(_BESIDE / resolution), 1)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            old, new = floor[row, column], later_floor[row, column]
            if np.isnan(new.z):
                continue
            overrules = new.sigma <= max(_CLOSE_LOOK, old.sigma)
            if abs(new.z - old.z) > STOREY and new.kind != TOP:
                points[count] = new if new.z > old.z else old
                count += 1
                overrules = new.z < old.z
            elif abs(new.z - old.z) < same_surface(old, new):
                blend(old, new)
            if not abs(new.z - old.z) < same_surface(old, new) and (overrules or np.isnan(old.z)):
                floor[row, column] = new
            if overrules:
                bare[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = new.z
    levels = bare.copy()
    taken = {np.int64(-1)}
    for point in later_rest:
        row, column = cell_of(point, resolution)
        if not (point.z - levels[row, column] < _LOWEST_THING or point.z - levels[row, column] > STOREY):
            bare[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = np.nan
        taken.add((np.int64(np.floor(point.z / step)) * TILE_SIZE + row) * TILE_SIZE + column)
        points[count] = point
        count += 1
    gone_up_to = standing_tops(rest, bare, resolution, STOREY)
    for point in rest:
        row, column = cell_of(point, resolution)
        is_gone = bare[row, column] - _LOWEST_THING < point.z <= gone_up_to[row, column]
        if not is_gone and (np.int64(np.floor(point.z / step)) * TILE_SIZE + row) * TILE_SIZE + column not in taken:
            points[count] = point
            count += 1
    return points[:count].copy()


def has_upper_level(sheet: ElevationGrid, resolution: float) -> bool:
    return _has_deck(sheet.floor, sheet.rest, resolution)


def on_level(sheet: ElevationGrid, altitude: float, resolution: float) -> ElevationGrid:
    """The sheet with its highest level that is not over `altitude` as the floor, and nothing from under that."""
    if not has_upper_level(sheet, resolution):
        return sheet
    return ElevationGrid(*_upper_level(sheet.floor, sheet.rest, altitude, resolution), sheet.ground_altitude)


@kernel
def _has_deck(floor: Records, rest: Records, resolution: float) -> bool:
    cells = 0
    for point in rest:
        cells += point.kind != OBSTACLE and point.z > floor[cell_of(point, resolution)].z + STOREY
    return cells * resolution**2 > _SMALLEST_DECK


@kernel
def _upper_level(floor: Records, rest: Records, altitude: float, resolution: float) -> tuple[Records, Records]:
    result, reach = floor.copy(), max(round(_DECK_GAP / resolution), 1)
    deck = np.full((TILE_SIZE, TILE_SIZE), -np.inf, np.float32)
    for point in rest:
        row, column = cell_of(point, resolution)
        if point.kind != OBSTACLE and floor[row, column].z + STOREY < point.z < altitude + STOREY / 2:
            if not result[row, column].z > point.z:
                result[row, column] = point
            for y in range(max(row - reach, 0), min(row + reach + 1, TILE_SIZE)):
                for x in range(max(column - reach, 0), min(column + reach + 1, TILE_SIZE)):
                    deck[y, x] = max(deck[y, x], point.z)
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            if result[row, column].z < deck[row, column] - STOREY / 2:
                result[row, column].z = np.nan
    kept, count = np.empty(len(rest), POINT), 0
    for point in rest:
        kept[count] = point
        count += point.z > deck[cell_of(point, resolution)] - _LOWEST_THING
    return result, kept[:count].copy()
