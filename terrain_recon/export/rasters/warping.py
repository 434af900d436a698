"""Resamples a layer onto the grid of another CRS, block by block."""

import copy
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.export.rasters.cutout import Cells, Cutout, Read
from terrain_recon.export.rasters.layers import with_margin
from terrain_recon.export.rasters.scaling import interpolated
from terrain_recon.map.cells import TILE_SIZE, cell_span


def warped(cutout: Cutout, read: Read, is_smooth: bool) -> tuple[Cutout, Read]:
    """Return a cutout on a grid of the CRS that the user has named, if any, and the function that reads its cells.

    Values are interpolated bilinearly if `is_smooth`. Otherwise each is that of the nearest cell, so that a class, a
    colour or a blocked cell stays what it is.
    """
    reprojection = cutout.reprojection
    if reprojection is None or reprojection.crs == cutout.terrain.crs:
        return cutout, read
    size = cutout.terrain.resolution
    new_size = reprojection.length(size)
    side = TILE_SIZE * size
    boxes = shapely.box(*(cutout.tiles * side).T, *((cutout.tiles + 1) * side).T)
    boxes = shapely.transform(shapely.intersection(boxes, shapely.box(*cutout.bounds)), reprojection.forward)
    spans = np.floor(shapely.bounds(boxes[shapely.area(boxes) > 0]) / (TILE_SIZE * new_size)).astype(int).tolist()
    tiles = {(x, y) for x0, y0, x1, y1 in spans for x in range(x0, x1 + 1) for y in range(y0, y1 + 1)}
    # The writers take only the CRS, the cells' size and the datum from this copy.
    terrain = copy.copy(cutout.terrain)
    terrain.crs = reprojection.crs.to_string()
    terrain.resolution = new_size
    new_cutout = Cutout(
        terrain, None, np.array(sorted(tiles)), *cell_span(tuple(shapely.total_bounds(boxes)), new_size)
    )

    def read_warped(cells: Cells) -> NDArray[Any]:
        ix, iy, columns, rows = cells
        centres = np.stack(np.meshgrid(ix + np.arange(columns), iy + np.arange(rows)), axis=-1) + 0.5
        places = reprojection.backward(centres.reshape(-1, 2) * new_size)
        window = with_margin(cell_span((*places.min(axis=0), *places.max(axis=0)), size), 2)
        values = cutout.cropped(window, read)
        x, y = (places / size - window[:2]).T.reshape(2, rows, columns)
        nearest = values[y.astype(int), x.astype(int)]
        if not is_smooth:
            return nearest
        return np.where(np.isnan(nearest), np.nan, interpolated(values, y - 0.5, x - 0.5)[0]).astype(np.float32)

    return new_cutout, read_warped
