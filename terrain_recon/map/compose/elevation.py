"""A sheet is a submap, or several laid over each other, as a floor of cells and the points of everything else."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.compose.occupancy import believed_voxels
from terrain_recon.map.submap import (
    GROUND_VOTE,
    KNOWN_BITS,
    LEVEL_BITS,
    LEVEL_MASK,
    MOST_EVIDENCE,
    SHOWN,
    SIGMA_STEP,
    SIGMAS,
    SIGMAS_AN_OCTAVE,
    VOXEL,
    WEIGHT_UNIT,
    ZERO_LEVEL,
    Records,
    Submap,
    copy_records,
    voxel_height,
)
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel

f32 = np.float32

POINT = np.dtype(
    [
        ("x", "f4"),  # m from the sheet's corner
        ("y", "f4"),
        ("z", "f4"),  # NaN in a cell with no floor
        ("variance", "f4"),
        ("sigma", "f4"),  # of the best single measurement
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_weight", "u1"),
        ("intensity", "u1"),
        ("kind", "u1"),
    ],
    align=True,
)
NO_FLOOR = np.zeros((TILE_SIZE, TILE_SIZE), POINT)
NO_FLOOR["z"] = np.nan
# Kinds: not taken for ground; taken for it; the same, but at the foot of something; and a height map's word.
OBSTACLE, BARE_GROUND, FOOT, TOP = 0, 1, 2, 3

STOREY = 2.5  # m; surfaces this far apart are two levels
_OUTWEIGHED = 16  # a lower vote for the floor wins, unless another has this many times its weight
_SAME_SURFACE = 0.06  # m, beyond the noise
_FOOT = 0.4  # m; a floor with things both within this over it and within twice this is the foot of them
_BASELINE, _LONGEST_BASELINE = 2, 6  # cells over which a slope is taken
_HEIGHT_MAP_COLOR = 64  # the weight of its colours


class ElevationGrid(NamedTuple):
    floor: Records  # (64, 64) POINT
    rest: Records  # (n,) POINT
    ground_altitude: float


def grid_of_submap(submap: Submap, resolution: float) -> ElevationGrid:
    step, floor = voxel_height(resolution), copy_records(NO_FLOOR)
    rest = np.zeros(0, POINT)
    if len(submap.voxels):
        points = voxels_to_points(believed_voxels(submap, resolution), resolution, step, submap.base)
        rest = _take_floor(points, floor, resolution)
        _centre(floor, resolution)
    if submap.cells is not None:
        _add_cells(submap.cells[SHOWN], floor, resolution)
    return ElevationGrid(floor, rest, submap.ground_altitude)


def xyz_of(points: Records) -> NDArray[np.float64]:
    return np.column_stack([points[axis] for axis in "xyz"]).astype(float)


@inlined
def cell_of(point: Any, resolution: float) -> tuple[int, int]:
    return min(max(int(point.y / resolution), 0), TILE_MASK), min(max(int(point.x / resolution), 0), TILE_MASK)


@inlined
def same_surface(a: Any, b: Any) -> Any:
    """How far apart two measurements of one surface may lie."""
    return f32(_SAME_SURFACE) + f32(2) * max(a.sigma, b.sigma)


@inlined
def blend(into: Any, other: Any) -> None:
    """Add another measurement of the same surface. Weights go by the cube of sigma: far views share their errors."""
    weight = into.variance * into.sigma
    gain = weight / (weight + other.variance * other.sigma)
    into.x, into.y = into.x + gain * (other.x - into.x), into.y + gain * (other.y - into.y)
    into.z += gain * (other.z - into.z)
    into.variance = max(gain * other.variance, (f32(1) - gain) * into.variance)
    into.sigma = min(into.sigma, other.sigma)
    if other.intensity:
        into.intensity = (
            into.intensity + (gain if into.intensity else 1) * (f32(other.intensity) - into.intensity) + 0.5
        )
    if other.color_weight:
        share = f32(other.color_weight) / (f32(into.color_weight) + other.color_weight)
        into.red = into.red + share * (f32(other.red) - into.red) + 0.5
        into.green = into.green + share * (f32(other.green) - into.green) + 0.5
        into.blue = into.blue + share * (f32(other.blue) - into.blue) + 0.5
        into.color_weight = max(into.color_weight, other.color_weight)


@kernel
def voxels_to_points(voxels: Records, resolution: float, step: float, base: float) -> Records:
    points = np.zeros(len(voxels), POINT)
    for index in range(len(voxels)):
        voxel, point = voxels[index], points[index]
        point.x = (((voxel.key >> LEVEL_BITS) & TILE_MASK) + ((voxel.x & KNOWN_BITS) + 8) / 256) * resolution
        point.y = ((voxel.key >> (LEVEL_BITS + TILE_SHIFT)) + ((voxel.y & KNOWN_BITS) + 8) / 256) * resolution
        point.z = base + ((voxel.key & LEVEL_MASK) - ZERO_LEVEL + voxel.z / 255) * step
        point.sigma = SIGMAS[voxel.sigma]
        point.variance = point.sigma**2 * WEIGHT_UNIT / max(voxel.weight, 1)
        point.red, point.green, point.blue = voxel.red, voxel.green, voxel.blue
        point.color_weight, point.intensity = voxel.color_weight, voxel.intensity
        point.kind = BARE_GROUND if voxel.vote >= GROUND_VOTE else OBSTACLE
    return points


@kernel
def points_to_voxels(points: Records, resolution: float, step: float, base: float) -> Records:
    """Points as firm voxels. Two may share a key."""
    voxels = np.zeros(len(points), VOXEL)
    for index in range(len(points)):
        point, voxel = points[index], voxels[index]
        (row, column), up = cell_of(point, resolution), (point.z - base) / step + ZERO_LEVEL
        voxel.key = (((row << TILE_SHIFT) | column) << LEVEL_BITS) | (int(up) & LEVEL_MASK)
        voxel.x = min(max((point.x / resolution - column) * 256, 0), 255)
        voxel.y = min(max((point.y / resolution - row) * 256, 0), 255)
        voxel.z = (up - int(up)) * 255 + 0.5
        voxel.sigma = max(np.log2(point.sigma / SIGMAS[0]) * SIGMAS_AN_OCTAVE + 0.5, 0)
        voxel.weight = min(max(point.sigma**2 * WEIGHT_UNIT / point.variance + 0.5, 1), 255)
        voxel.evidence, voxel.vote = MOST_EVIDENCE, 0 if point.kind == OBSTACLE else 255
        voxel.red, voxel.green, voxel.blue = point.red, point.green, point.blue
        voxel.color_weight, voxel.intensity = point.color_weight, point.intensity
    return voxels


@kernel
def _take_floor(points: Records, floor: Records, resolution: float) -> Records:
    """Each cell's floor is its lowest well-founded vote for ground. Returns the points that are not part of it."""
    doubt = np.full((TILE_SIZE, TILE_SIZE), np.inf, np.float32)
    chosen = np.full((TILE_SIZE, TILE_SIZE), -1, np.int32)
    for point in points:
        if point.kind == BARE_GROUND:
            cell = cell_of(point, resolution)
            doubt[cell] = min(doubt[cell], point.variance * point.sigma)
    for index in range(len(points)):
        point = points[index]
        cell = cell_of(point, resolution)
        is_founded = point.kind == BARE_GROUND and point.variance * point.sigma <= _OUTWEIGHED * doubt[cell]
        if is_founded and (chosen[cell] < 0 or point.z < floor[cell].z):
            floor[cell], chosen[cell] = point, index
    rest, count = np.empty(len(points), POINT), 0
    stacked = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    for index in range(len(points)):
        point = points[index]
        cell = cell_of(point, resolution)
        if index == chosen[cell]:
            continue
        lowest = points[max(chosen[cell], 0)]
        if point.kind == BARE_GROUND and abs(point.z - lowest.z) < same_surface(point, lowest):
            blend(floor[cell], point)
        else:
            rest[count] = point
            count += 1
            if 0 < point.z - floor[cell].z < 2 * _FOOT:
                stacked[cell] |= 1 if point.z - floor[cell].z < _FOOT else 2
                floor[cell].kind = FOOT if stacked[cell] == 3 else BARE_GROUND
    return rest[:count].copy()


@inlined
def _slope_towards(floor: Records, row: int, column: int, dy: int, dx: int) -> Any:
    """To the first floor that is far enough for its noise not to matter; NaN if there is none."""
    point = floor[row, column]
    for step in range(_BASELINE, _LONGEST_BASELINE + 1):
        y, x = row + step * dy, column + step * dx
        if 0 <= y < TILE_SIZE and 0 <= x < TILE_SIZE and not np.isnan(floor[y, x].z):
            other = floor[y, x]
            return (other.z - point.z) / (other.x - point.x if dx else other.y - point.y)
    return f32(np.nan)


@inlined
def gentler(ahead: Any, behind: Any) -> Any:
    """The slope of a cell from those on its two sides, such that an edge stays sharp."""
    median = larger(smaller(ahead, behind), smaller(larger(ahead, behind), f32(0)))  # with zero, and with no branch
    return f32(0) if np.isnan(ahead + behind) else median


@kernel
def _centre(floor: Records, resolution: float) -> None:
    """Slide each floor along the slope, from where its returns fell to the middle of its cell."""
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            point = floor[row, column]
            if point.kind != BARE_GROUND:
                continue
            x, y = (column + 0.5) * resolution, (row + 0.5) * resolution
            east = gentler(_slope_towards(floor, row, column, 0, 1), _slope_towards(floor, row, column, 0, -1))
            north = gentler(_slope_towards(floor, row, column, 1, 0), _slope_towards(floor, row, column, -1, 0))
            point.z += east * (x - point.x) + north * (y - point.y)
            point.x, point.y = x if east else point.x, y if north else point.y


@kernel
def _add_cells(cells: Records, floor: Records, resolution: float) -> None:
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            cell, point = cells[row, column], floor[row, column]
            if cell.support and (point.kind == OBSTACLE or cell.variance < point.variance):
                point.z, point.variance, point.kind = cell.height, cell.variance, TOP
                point.x, point.y = (column + 0.5) * resolution, (row + 0.5) * resolution
                point.sigma = max(cell.best_sigma, 1) * SIGMA_STEP
                if cell.color_range:
                    point.red, point.green, point.blue = cell.red, cell.green, cell.blue
                    point.color_weight = _HEIGHT_MAP_COLOR
