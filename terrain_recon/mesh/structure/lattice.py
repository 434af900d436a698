"""Sparse 3D grids as sorted keys. A neighbour's key is a fixed step away, so one walk finds them all."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import inlined, kernel

Keys = NDArray[np.int64]

_BITS = 21
_MIDDLE = 1 << (_BITS - 1)
AXES = np.array([1 << 2 * _BITS, 1 << _BITS, 1], np.int64)  # the steps along x, y and z
AROUND = 27  # `around` gives so many columns.
ABOVE = 14  # This column holds the cell right above.


@kernel
def keys_of(points: NDArray[np.float64], size: float) -> Keys:
    """Return the keys of the cells of side `size` that hold these points."""
    keys = np.zeros(len(points), np.int64)
    for row in range(len(points)):
        for axis in range(3):
            index = min(max(np.floor(points[row, axis] / size), 4 - _MIDDLE), _MIDDLE - 4)
            keys[row] += (int(index) + _MIDDLE) * AXES[axis]
    return keys


@kernel
def middles_of(keys: Keys, size: float) -> NDArray[np.float64]:
    """Return the centres of cells of side `size`."""
    middles = np.empty((len(keys), 3))
    for row in range(len(keys)):
        for axis in range(3):
            middles[row, axis] = ((keys[row] >> (2 - axis) * _BITS & (2 * _MIDDLE - 1)) - _MIDDLE + 0.5) * size
    return middles


def parents_of(keys: Keys) -> Keys:
    """Return the keys of the cells of twice the size that hold these cells."""
    return ((keys & ~AXES.sum()) >> 1) + AXES.sum() * (_MIDDLE // 2)


def distinct(keys: Keys) -> Keys:
    """Return the keys sorted, each once."""
    keys = np.sort(keys, axis=None)
    return keys[np.r_[True, keys[1:] != keys[:-1]]] if len(keys) else keys


@kernel
def grown(keys: Keys, sign: int) -> Keys:
    """Dilate sorted cells.

    Each becomes the eight that reach one step further along every axis, in the way of `sign`.
    """
    for step in AXES * sign:
        low = min(step, 0)
        high = max(step, 0)
        both = np.empty(2 * len(keys), np.int64)
        count = 0
        first = 0
        second = 0
        while first < len(keys):
            a = keys[np.uint64(first)] + low
            b = keys[np.uint64(second)] + high
            both[np.uint64(count)] = min(a, b)
            count += 1
            first += a <= b
            second += b <= a
        for rest in range(second, len(keys)):
            both[count + rest - second] = keys[rest] + high
        keys = both[: count + len(keys) - second]
    return keys


@inlined
def _reach(keys: Keys, place: int, wanted: int) -> int:
    """Return the first index from `place` on whose key is not less than `wanted`."""
    while place < len(keys) and keys[np.uint64(place)] < wanted:
        place += 1
    return place


@kernel
def find(keys: Keys, starts: Keys, steps: Keys) -> NDArray[np.int32]:
    """Return the index in `keys` of each start plus each step, or -1. Keys and starts must be sorted."""
    found = np.full((len(starts), len(steps)), -1, np.int32)
    for column in range(len(steps)):
        place = 0
        for row in range(len(starts)):
            wanted = starts[row] + steps[column]
            place = _reach(keys, place, wanted)
            if place < len(keys):
                found[row, column] = place if keys[np.uint64(place)] == wanted else -1
    return found


@kernel
def index_in(keys: Keys, wanted: Keys) -> NDArray[np.intp]:
    """Return the index of each wanted key, or -1. Only `keys` must be sorted, and there must be at least one."""
    found = np.empty(len(wanted), np.intp)
    place = 0
    for row in range(len(wanted)):
        if row == 0 or wanted[row] != wanted[row - 1]:
            place = 0
            span = len(keys)
            while span > 1:  # This binary search has no branch to mispredict.
                half = span >> 1
                place += half * (keys[np.uint64(place + half)] <= wanted[row])
                span -= half
        found[row] = place if keys[place] == wanted[row] else -1
    return found


@kernel
def around(keys: Keys, starts: Keys) -> NDArray[np.int32]:
    """Return the index in `keys` of each start's own cell and its 26 neighbours, or -1.

    Three cells over each other take only one search.
    """
    found = np.full((len(starts), AROUND), -1, np.int32)
    for pillar in range(9):
        place = 0
        step = (pillar // 3 - 1) * AXES[0] + (pillar % 3 - 1) * AXES[1] - 1
        for row in range(len(starts)):
            lowest = starts[row] + step
            at = place = _reach(keys, place, lowest)
            while at < len(keys) and keys[np.uint64(at)] < lowest + 3:
                found[row, np.uint64(3 * pillar + keys[np.uint64(at)] - lowest)] = at
                at += 1
    return found


@kernel
def sums_around(values: NDArray[np.float64], near: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return, for each row of what `around` found, the sum of those cells' values."""
    padded = np.zeros(len(values) + 1)
    sums = np.empty(len(near))
    for index in range(len(values)):
        padded[index + 1] = values[index]
    for row in range(len(near)):
        total = 0.0
        for column in range(AROUND):
            total += padded[np.uint32(near[row, column] + 1)]
        sums[row] = total
    return sums


@kernel
def connected_components(near: NDArray[np.int32]) -> NDArray[np.int32]:
    """Number the groups of cells that touch, from what `around` found for the cells themselves, by flood filling."""
    groups = np.full(len(near), -1, np.int32)
    stack = np.empty(len(near), np.int32)
    count = 0
    for seed in range(len(near)):
        if groups[seed] >= 0:
            continue
        groups[seed] = count
        stack[0] = seed
        waiting = 1
        while waiting:
            waiting -= 1
            for other in near[stack[waiting]]:
                if other >= 0 and groups[other] < 0:
                    groups[other] = count
                    stack[waiting] = other
                    waiting += 1
        count += 1
    return groups


@kernel
def _sum_rows(keys: Keys, order: Keys, rows: NDArray[np.float64]) -> tuple[Keys, NDArray[np.float64], Keys]:
    cells = np.empty_like(keys)
    groups = np.empty_like(keys)
    count = 0
    for row in order:
        count += count == 0 or keys[row] != cells[count - 1]
        cells[count - 1] = keys[row]
        groups[row] = count - 1
    sums = np.zeros((count, rows.shape[1]))
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[np.uint64(groups[row]), column] += rows[row, column]
    return cells[:count], sums, groups


def merged(keys: Keys, rows: NDArray[np.float64]) -> tuple[Keys, NDArray[np.float64], Keys]:
    """Return the distinct keys, the sum of each one's rows, and the index of the key that each row went to."""
    return _sum_rows(keys, keys.argsort(), np.ascontiguousarray(rows))
