"""Averages rasters that have holes, which are NaN among floats and transparent in RGBA."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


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
    known = ~np.isnan(values)
    sums, weights = (
        ndimage.map_coordinates(part.astype(float), [rows, columns], order=1)
        for part in (np.where(known, values, 0), known)
    )
    return sums / np.maximum(weights, 1e-12), weights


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
    return np.add.reduceat(along, np.arange(0, columns * factor, factor), axis=1)
