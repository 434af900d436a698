"""Fits bicubic Bézier patches to the ground, and tessellates them."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from terrain_recon.geometry.bezier import Floats, patches_over, tessellate

PATCH = 4  # cells along each side of a patch
_REACH = 10  # cells around a control point that may bear on it
MARGIN = PATCH + _REACH

_OFFSETS = np.arange(-_REACH, _REACH + 1.0)
_NEAR = np.clip(PATCH / 2 + 0.5 - np.abs(_OFFSETS), 0, 1)
_FAR = 0.01 * (1 - np.abs(_OFFSETS) / (_REACH + 1))  # counts only where the near cells are unknown
_STEEPEST_GUESS = 1.0  # rise over run, when carrying the ground on into a hole


def smooth_surface(
    height: NDArray[np.float32], wanted: NDArray[np.bool_], resolution: float, level: int
) -> tuple[Floats, NDArray[np.integer[Any]], Floats]:
    """Return vertices, triangles and normals over the `wanted` cells, with x and y from the first one's centre.

    `wanted` has a multiple of PATCH, plus one, cells a side, and `height` has MARGIN more all round. A patch depends on
    nothing but the cells around it, so surfaces made apart join smoothly.
    """
    patches = patches_over(_control_heights(height.astype(float), resolution))
    quads = _whole_quads(wanted, level)
    rows, columns = patches.shape[:2]
    patch_y, patch_x = np.nonzero(quads.reshape(rows, level, columns, level).any(axis=(1, 3)))
    steps = np.arange(level + 1)
    lattice = np.zeros((rows * level + 1, columns * level + 1, 3))
    lattice[patch_y[:, None, None] * level + steps[:, None], patch_x[:, None, None] * level + steps] = np.stack(
        tessellate(patches[patch_y, patch_x], level), axis=-1
    )
    width = lattice.shape[1]
    quad_y, quad_x = np.nonzero(quads)
    corners = (quad_y * width + quad_x)[:, None] + [0, 1, width + 1, 0, width + 1, width]
    used = np.zeros(lattice.size // 3, bool)
    used[corners] = True
    y, x = np.divmod(np.flatnonzero(used), width)
    z, rise_x, rise_y = lattice[y, x].T
    side = PATCH * resolution
    normals = np.column_stack([-rise_x / side, -rise_y / side, np.ones(len(z))])
    return (
        np.column_stack([x * side / level, y * side / level, z]),
        (np.cumsum(used, dtype=np.int32) - 1)[corners].reshape(-1, 3),
        normals / np.linalg.norm(normals, axis=1, keepdims=True),
    )


def _control_heights(height: Floats, resolution: float) -> Floats:
    """Return, at every PATCH-th cell, the height of a plane fitted to the known cells around it by least squares.

    In the open that is their mean. Beside a hole it keeps a slope from curling.
    """
    known = np.isfinite(height)
    weight = known.astype(float)
    z = np.where(known, height, 0)
    total = np.maximum(_moment(weight, 0, 0), 1e-12)
    x, y, xx, xy, yy = (_moment(weight, *powers) / total for powers in ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2)))
    mean, xz, yz = (_moment(z, *powers) / total for powers in ((0, 0), (1, 0), (0, 1)))
    ridge = 1e-6  # cells in one line say nothing of the slope across it
    xx = xx - x * x + ridge
    xy = xy - x * y
    yy = yy - y * y + ridge
    xz = xz - x * mean
    yz = yz - y * mean
    limit = _STEEPEST_GUESS * resolution
    slope_x, slope_y = np.clip([yy * xz - xy * yz, xx * yz - xy * xz] / (xx * yy - xy * xy), -limit, limit)
    return mean - slope_x * x - slope_y * y


def _moment(values: Floats, x_power: int, y_power: int) -> Floats:
    """Return, for each control point, the weighted sum of the values around it times powers of their offsets."""

    def along(array: Floats, axis: int, weights: Floats) -> Floats:
        windows = sliding_window_view(array, len(weights), axis=axis)
        return np.einsum("ijk,k->ij", windows[:, ::PATCH] if axis else windows[::PATCH], weights)

    near, far = (along(along(values, 0, w * _OFFSETS**y_power), 1, w * _OFFSETS**x_power) for w in (_NEAR, _FAR))
    return near + far


def _whole_quads(wanted: NDArray[np.bool_], level: int) -> NDArray[np.bool_]:
    """Mark the quads of the tessellation that touch only wanted cells."""
    for _ in range(2):
        edges = np.arange((len(wanted) - 1) // PATCH * level + 1) * PATCH / level
        first = np.floor(edges[:-1]).astype(int)
        last = np.ceil(edges[1:]).astype(int)
        gaps_before = np.cumsum(np.pad(~wanted, ((1, 0), (0, 0))), axis=0, dtype=np.int32)
        wanted = (gaps_before[last + 1] == gaps_before[first]).T
    return wanted
