"""Closes holes that known ground encloses, up to a size that the user gives."""

import dataclasses
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.region import Region


def close_holes(region: Region, across: int) -> Region:
    """Fill the holes of at most `across` cells each way. Those that the region's edge cuts stay open."""
    unknown = np.isnan(region.height)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(unknown.astype(np.uint8), connectivity=4)
    corner = boxes[:, :2]
    extent = boxes[:, 2:4]
    enclosed: Any = ((corner > 0) & (corner + extent < unknown.shape[::-1]) & (extent <= across)).all(axis=1)
    holes = np.nonzero(unknown & enclosed[labels])
    rim, weights = _rim(~unknown, *holes)

    def closed(values: NDArray[Any], inside: NDArray[Any]) -> NDArray[Any]:
        values = values.copy()
        values[holes] = inside
        return values

    return dataclasses.replace(
        region,
        height=closed(region.height, (region.height[rim] * weights).sum(axis=0)),
        intensity=closed(region.intensity, (region.intensity[rim] * weights).sum(axis=0)),
        color=closed(region.color, (region.color[rim] * weights[..., None]).sum(axis=0).round()),
        has_color=closed(region.has_color, np.min(region.has_color[rim], axis=0)),
    )


def _rim(
    known: NDArray[np.bool_], row: NDArray[np.intp], column: NDArray[np.intp]
) -> tuple[tuple[NDArray[np.intp], NDArray[np.intp]], NDArray[np.float64]]:
    """Return the nearest known cell in each of four directions from each given cell, and their weights.

    The weights are inverse distances, which carry a plane across a hole exactly.
    """
    west, east = (ends[row, column] for ends in _ends_along_rows(known))
    south, north = (ends[column, row] for ends in _ends_along_rows(known.T))
    weights = 1 / np.array([column - west, east - column, row - south, north - row])
    return (np.array([row, row, south, north]), np.array([west, east, column, column])), weights / weights.sum(axis=0)


def _ends_along_rows(known: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return, for each cell, the columns of the nearest known cells before it and after it in its row."""
    columns = np.arange(known.shape[1])
    before = np.maximum.accumulate(np.where(known, columns, 0), axis=1)
    return before, np.minimum.accumulate(np.where(known, columns, columns[-1])[:, ::-1], axis=1)[:, ::-1]
