"""Averages rasters that have holes, which are NaN among floats and transparent in RGBA."""

import functools
import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import kernel, plain


def scaled_down(values: NDArray[Any], factor: int) -> NDArray[Any]:
    """Average the known cells of each square of `factor` cells a side, from the first row and column on.

    One known cell is enough, so that a thin route stays visible.
    """
    if factor == 1:
        return values
    if values.ndim == 2:
        known = ~np.isnan(values)
        counts = _sums(known, factor)
        means = _sums(np.where(known, values, 0), factor) / np.maximum(counts, 1)
        return np.where(counts > 0, means, np.nan).astype(np.float32)
    sums = _sums(np.where(values[..., 3:] > 0, values, 0), factor)
    return (sums * 255 / np.maximum(sums[..., 3:], 1) + 0.5).astype(np.uint8)


def halved_ids(values: NDArray[Any]) -> NDArray[Any]:
    """Keep the first known value of each square of two cells a side. The raster's sides must be even."""
    halved = values[::2, ::2]
    for others in (values[::2, 1::2], values[1::2, ::2], values[1::2, 1::2]):
        halved = np.where(np.isnan(halved), others, halved)
    return halved


def blurred(values: NDArray[Any], reach: int) -> NDArray[np.float64]:
    """Return the Gaussian mean of the known cells within `reach`, by normalised convolution.

    Unknown cells stay unknown.
    """
    known = ~np.isnan(values)
    sums, weights = (
        cv2.GaussianBlur(part.astype(float), (2 * reach + 1,) * 2, reach / 2.5, borderType=cv2.BORDER_CONSTANT)
        for part in (np.where(known, values, 0), known)
    )
    return np.where(known, sums / np.maximum(weights, 1e-12), np.nan)


def interpolated(values: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Interpolate bilinearly between the known cells around each place. Also return their total weight."""
    places = (plain(axis, float).ravel() for axis in (rows, columns))
    means, weights = _bilinear_means(plain(values, float), *places).reshape(2, *rows.shape)
    return means, weights


@kernel
def _bilinear_means(values: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float64]:
    """Return one row of means and one of weights. Both are zero at a place that lies outside the raster."""
    result = np.zeros((2, len(rows)))
    last_row = values.shape[0] - 1
    last_column = values.shape[1] - 1
    for at in range(len(rows)):
        if not (0 <= rows[at] <= last_row and 0 <= columns[at] <= last_column):
            continue
        top = int(rows[at])
        left = int(columns[at])
        down = rows[at] - top
        across = columns[at] - left
        total = weight = 0.0
        for row, row_share in ((top, 1 - down), (min(top + 1, last_row), down)):
            for column, column_share in ((left, 1 - across), (min(left + 1, last_column), across)):
                if not np.isnan(values[row, column]):
                    total += row_share * column_share * values[row, column]
                    weight += row_share * column_share
        result[0, at] = total / max(weight, 1e-12)
        result[1, at] = weight
    return result


def blank(shape: tuple[int, ...], like: NDArray[Any]) -> NDArray[Any]:
    """Return a raster with no data, of the same kind as `like`."""
    return np.full((*shape, *like.shape[2:]), np.nan if like.ndim == 2 else 0, like.dtype)


def holds_data(values: NDArray[Any]) -> bool:
    """Tell whether any cell of a raster is known."""
    return not np.isnan(values).all() if values.ndim == 2 else bool(values[..., 3].any())


def _sums(values: NDArray[Any], factor: int) -> NDArray[np.float64]:
    """Sum each square of `factor` cells a side. Squares that reach past the edge are padded with zeros."""
    rows, columns = (math.ceil(side / factor) for side in values.shape[:2])
    padded = np.zeros((rows * factor, columns * factor, *values.shape[2:]))
    padded[: values.shape[0], : values.shape[1]] = values
    along = padded.reshape(rows, factor, -1).sum(axis=1).reshape(rows, -1, *values.shape[2:])
    return functools.reduce(np.add, (along[:, first::factor] for first in range(factor)))
