"""The floors of a tile and its neighbours as plain grids, and which of them to believe."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT, TILE_SIZE
from terrain_recon.map.compose.elevation import BARE_GROUND, FOOT, TOP
from terrain_recon.map.compose.overhangs import Grid
from terrain_recon.map.gaps import AXES
from terrain_recon.map.submap import Records
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32
Floors = tuple[Records, ...]  # of three rows of three tiles, south-west first

MARGIN = 48  # cells of floor around the tile

_SIDE = TILE_SIZE + 2 * MARGIN
_FOOT_REACH, _FOOT_RISE = 3, 0.04  # cells, and m over the bare ground that near, within which a foot is believed
_BLOCK, _BLOCKS_AROUND = 4, 3  # cells, and how many blocks each way a floor is compared with
_EDGE = _BLOCK * _BLOCKS_AROUND  # cells of the margin that are not judged
_PROUD = 0.25  # m by which a floor must stand out to be doubted
_WEAK_VARIANCE = 0.02**2  # m²; half of that is enough for such a floor
_NEARER, _BEST_SIGMA = 0.7, 0.015  # of a cell's sigma; and m, which nothing outdoes
_FEW_VIEWS, _STRAY, _MOST_ALIKE = 2.5, 0.14, 2  # measurements; m; and cells at a stray's height, itself included


class Floor(NamedTuple):
    z: Grid  # NaN where there is none
    sigma: Grid
    variance: Grid
    intensity: NDArray[np.uint8]
    kind: NDArray[np.uint8]


@inlined
def point_at(floors: Floors, row: int, column: int) -> Any:
    """All that is known of a cell of the grids."""
    y, x = row + TILE_SIZE - MARGIN, column + TILE_SIZE - MARGIN
    return floors[3 * (y >> TILE_SHIFT) + (x >> TILE_SHIFT)][y & TILE_MASK, x & TILE_MASK]


def believable_floor(floors: Floors, resolution: float) -> tuple[Floor, bool]:
    """Less the few heights that stand out from the ground on both sides: roofs, bushes and strays.

    A bank, a kerb or a terrace has ground of its own height on one side, and stays. Also gives whether all
    of it is from height maps.
    """
    floor = _empty_floor()
    is_from_height_maps = _gather(floors, floor, MARGIN)
    if not is_from_height_maps:  # their word is taken
        _drop_proud(floor, resolution)
        _drop_unfounded(floor)
    return floor, is_from_height_maps


def given_floor(floors: Floors, margin: int) -> Floor:
    """Of height maps alone. It holds nothing of use beyond `margin` cells around the tile."""
    _gather(floors, floor := _empty_floor(), margin)
    return floor


def _empty_floor() -> Floor:
    return Floor(*np.empty((3, _SIDE, _SIDE), f32), *np.empty((2, _SIDE, _SIDE), np.uint8))


@lean_kernel
def _gather(floors: Floors, floor: Floor, margin: int) -> bool:
    """Returns whether no floor is from returns."""
    first, last, has_returns = MARGIN - margin, _SIDE - MARGIN + margin, False
    for index in range(len(floors)):
        south, west = (index // 3 - 1) * TILE_SIZE + MARGIN, (index % 3 - 1) * TILE_SIZE + MARGIN
        points = floors[index]
        for row in range(max(south, first), min(south + TILE_SIZE, last)):
            for column in range(max(west, first), min(west + TILE_SIZE, last)):
                point, cell = (
                    points[np.uint32(row - south), np.uint32(column - west)],
                    (np.uint32(row), np.uint32(column)),
                )
                floor.z[cell], floor.sigma[cell], floor.variance[cell] = point.z, point.sigma, point.variance
                floor.intensity[cell], floor.kind[cell] = point.intensity, point.kind
                has_returns |= (point.kind == BARE_GROUND) | (point.kind == FOOT)
    return not has_returns


@kernel
def _drop_proud(floor: Floor, resolution: float) -> None:
    z, blocks, proud = floor.z, _SIDE // _BLOCK, f32(_PROUD + _BLOCK * resolution / 4)
    low, high = np.empty((blocks, blocks), np.float32), np.empty((blocks, blocks), np.float32)
    for y in range(blocks):
        for x in range(blocks):
            least, most = f32(np.inf), f32(-np.inf)
            for cell in range(_BLOCK**2):
                height = z[np.uint32(y * _BLOCK + cell // _BLOCK), np.uint32(x * _BLOCK + cell % _BLOCK)]
                least, most = smaller(height, least), larger(height, most)
            low[y, x], high[y, x] = least, most
    for y in range(_BLOCKS_AROUND, blocks - _BLOCKS_AROUND):
        for x in range(_BLOCKS_AROUND, blocks - _BLOCKS_AROUND):
            ceiling = _ceiling(low, high, y, x, proud, f32(np.inf))
            if high[y, x] > ceiling + proud / 2 and _is_backed(low, y, x, high[y, x] - proud / 2):
                # Along the edge of a terrace every block has both levels, and says nothing.
                ceiling = _ceiling(low, high, y, x, proud, high[y, x] - proud / 2)
            for row in range(y * _BLOCK, (y + 1) * _BLOCK if high[y, x] > ceiling + proud / 2 else 0):
                for column in range(x * _BLOCK, (x + 1) * _BLOCK):
                    is_weak = floor.variance[row, column] > _WEAK_VARIANCE
                    is_proud = z[row, column] > ceiling + (proud / 2 if is_weak else proud)
                    z[row, column] = np.nan if is_proud and floor.kind[row, column] != TOP else z[row, column]


@lean_kernel
def _ceiling(low: Grid, high: Grid, y: int, x: int, proud: Any, below: Any) -> Any:
    """The least height that the ground comes down to on two opposite sides, in blocks that lie wholly `below`."""
    ceiling = f32(np.inf)
    for dy, dx in AXES:
        ahead = behind = f32(np.inf)
        for step in range(1, _BLOCKS_AROUND + 1):
            a, b = (
                (np.uint32(y + step * dy), np.uint32(x + step * dx)),
                (np.uint32(y - step * dy), np.uint32(x - step * dx)),
            )
            slack = f32(step - 1) * proud / f32(4)
            ahead = smaller(ahead, low[a] + slack) if high[a] < below else ahead
            behind = smaller(behind, low[b] + slack) if high[b] < below else behind
        ceiling = smaller(ceiling, larger(ahead, behind))
    return ceiling


@lean_kernel
def _is_backed(low: Grid, y: int, x: int, level: Any) -> bool:
    """Whether a whole side of the blocks around this one lies over `level`."""
    count = 0
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            count += level < low[row, column] < np.inf
    return count >= 3


@kernel
def _drop_unfounded(floor: Floor) -> None:
    """Those that nearer views outdo, strays, and false feet. The first pass vectorises, and settles most cells."""
    result, kinds, variances = floor.z.ravel(), floor.kind.ravel(), floor.variance.ravel()
    z, sigmas = result.copy(), floor.sigma.flatten()
    for at in range(len(z)):
        sigmas[at] = sigmas[at] if z[at] == z[at] else f32(np.inf)
    doubts = np.empty(_SIDE, np.uint8)  # a bit for a stray, and one for a foot
    for start in range(_EDGE * _SIDE, (_SIDE - _EDGE) * _SIDE, _SIDE):
        for column in range(_EDGE, _SIDE - _EDGE):
            at = start + column
            sigma, height = sigmas[np.uint64(at)], z[np.uint64(at)]
            best = smaller(
                smaller(_on_both_sides(sigmas, at, 1), _on_both_sides(sigmas, at, _SIDE)),
                smaller(_on_both_sides(sigmas, at, _SIDE + 1), _on_both_sides(sigmas, at, _SIDE - 1)),
            )
            is_outdone = larger(best, f32(_BEST_SIGMA)) < sigma * f32(_NEARER)
            alike = _alike(z, at - _SIDE, height) + _alike(z, at, height) + _alike(z, at + _SIDE, height)
            is_glimpsed = variances[np.uint64(at)] * f32(_FEW_VIEWS) >= sigma * sigma
            kind = kinds[np.uint64(at)]
            is_left = (height == height) & (kind != TOP) & ~is_outdone
            result[np.uint64(at)] = height if is_left | (kind == TOP) else f32(np.nan)
            doubts[column] = is_left * ((is_glimpsed & (alike <= _MOST_ALIKE)) + 2 * (kind == FOOT))
        for column in range(_EDGE, _SIDE - _EDGE):
            at, doubt = start + column, doubts[column]
            if doubt and ((doubt & 1 and _is_stray(z, at)) or (doubt & 2 and not _is_true_foot(z, kinds, at))):
                result[np.uint64(at)] = np.nan


@inlined
def _on_both_sides(sigmas: Grid, at: int, step: int) -> Any:
    """The sigma that two cells on either side reach. If they were measured from much nearer, they know better."""
    ahead = smaller(sigmas[np.uint64(at + step)], sigmas[np.uint64(at + 2 * step)])
    return larger(ahead, smaller(sigmas[np.uint64(at - step)], sigmas[np.uint64(at - 2 * step)]))


@inlined
def _alike(z: Grid, at: int, height: Any) -> Any:
    """Of three cells in a row."""
    left, middle, right, near = z[np.uint64(at - 1)], z[np.uint64(at)], z[np.uint64(at + 1)], f32(_STRAY / 2)
    return f32(abs(left - height) < near) + f32(abs(middle - height) < near) + f32(abs(right - height) < near)


@lean_kernel
def _is_stray(z: Grid, at: int) -> bool:
    """Whether it lies alone, well over or under the floors around it."""
    others = alike = 0
    for y in range(-_FOOT_REACH, _FOOT_REACH + 1):
        for x in range(-_FOOT_REACH, _FOOT_REACH + 1):
            apart = abs(z[np.uint64(at + y * _SIDE + x)] - z[np.uint64(at)])
            others += apart > f32(_STRAY)
            alike += apart < f32(_STRAY / 2)
    return alike <= _MOST_ALIKE and others >= alike


@lean_kernel
def _is_true_foot(z: Grid, kinds: NDArray[np.uint8], at: int) -> bool:
    """The lowest return of a wall is often a little way up it. In tall grass, though, there is nothing better."""
    floors = bare = level = 0
    for y in range(-_FOOT_REACH, _FOOT_REACH + 1):
        for x in range(-_FOOT_REACH, _FOOT_REACH + 1):
            other = np.uint64(at + y * _SIDE + x)
            is_floor, is_bare = z[other] == z[other], kinds[other] == BARE_GROUND
            floors, bare = floors + is_floor, bare + (is_floor & is_bare)
            level += is_bare & (z[other] > z[np.uint64(at)] - f32(_FOOT_RISE))
    return 2 * level >= bare if bare else floors > 3 * (2 * _FOOT_REACH + 1)
