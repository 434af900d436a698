"""Sparse 3D grids as sorted keys. A neighbour's key is a fixed step away, so one walk finds them all."""

import itertools

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel

Keys = NDArray[np.int64]

_BITS = 21
_MIDDLE = 1 << (_BITS - 1)
AXES = np.array([1 << 2 * _BITS, 1 << _BITS, 1], np.int64)  # the steps along x, y and z
AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ AXES
CORNERS = np.array(list(itertools.product((0, 1), repeat=3))) @ AXES


def keys_of(points: NDArray[np.float64], size: float) -> Keys:
    """The cells of side `size` that hold these points."""
    cells = np.floor(points / size).clip(4 - _MIDDLE, _MIDDLE - 4).astype(np.int64) + _MIDDLE
    return cells @ AXES


def indices_of(keys: Keys) -> Keys:
    """(n, 3) cell indices."""
    return (keys[:, None] >> np.array([2 * _BITS, _BITS, 0]) & (2 * _MIDDLE - 1)) - _MIDDLE


def parents_of(keys: Keys) -> Keys:
    """The cells of twice the size that hold these."""
    return ((keys & ~AXES.sum()) >> 1) + AXES.sum() * (_MIDDLE // 2)


def distinct(keys: Keys) -> Keys:
    keys = np.sort(keys, axis=None)
    return keys[np.r_[True, keys[1:] != keys[:-1]]] if len(keys) else keys


@kernel
def find(keys: Keys, starts: Keys, steps: Keys) -> NDArray[np.int32]:
    """Where in `keys` each start plus each step is, or -1. Keys and starts are sorted."""
    found = np.full((len(starts), len(steps)), -1, np.int32)
    places = np.zeros(len(steps), np.int64)
    for row in range(len(starts)):
        for column in range(len(steps)):
            wanted, place = starts[row] + steps[column], places[column]
            while place < len(keys) and keys[place] < wanted:
                place += 1
            places[column] = place
            if place < len(keys) and keys[place] == wanted:
                found[row, column] = place
    return found


@kernel
def sum_rows(rows: NDArray[np.float64], groups: Keys, count: int) -> NDArray[np.float64]:
    sums = np.zeros((count, rows.shape[1]))
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[groups[row], column] += rows[row, column]
    return sums


def merged(keys: Keys, rows: NDArray[np.float64]) -> tuple[Keys, NDArray[np.float64], Keys]:
    """The distinct keys, the sum of each one's rows, and which of them each row went to."""
    cells, groups = np.unique(keys, return_inverse=True)
    return cells, sum_rows(np.ascontiguousarray(rows), groups, len(cells)), groups
