"""Writes what a simulated drive really was, to measure a map against."""

import json
import math
from pathlib import Path

import numpy as np

from terrain_recon.files.writing import drafted, write_text
from terrain_recon.messages.types import SECOND
from terrain_recon.recordings.tum import tum_line
from terrain_recon.simulation.drive import Drive

_CELL = 0.1  # m, or a multiple of it where the raster would grow too large
_MAX_SIDE = 3000  # pixels
_MARGIN = 40.0  # m around the route


def write_truth(drive: Drive, folder: Path) -> None:
    """Write the drive's true poses.tum, faults.json and height.tif into a folder."""
    write_text(folder / "poses.tum", "".join(map(tum_line, drive.true_poses())))
    stamps = drive.stamps
    faults = [{"frame": index, "stamp": stamps[index] / SECOND, "kind": kind} for index, kind in drive.faults.items()]
    write_text(folder / "faults.json", json.dumps(faults, indent=2) + "\n")
    with drafted(folder / "height.tif") as draft:
        _write_heights(drive, draft)


def _write_heights(drive: Drive, path: Path) -> None:
    import rasterio

    route = drive.route
    cell = _CELL * math.ceil((max(np.ptp(route.x), np.ptp(route.y)) + 2 * _MARGIN) / _CELL / _MAX_SIDE)
    x, y = (
        cell * (np.arange(math.floor((axis.min() - _MARGIN) / cell), math.ceil((axis.max() + _MARGIN) / cell)) + 0.5)
        for axis in (route.x, route.y)
    )
    heights = np.array([drive.world.height(x, northing) for northing in y[::-1]], np.float32)
    corner = rasterio.Affine(cell, 0, x[0] - cell / 2, 0, -cell, y[-1] + cell / 2)
    layout = {"width": len(x), "height": len(y), "count": 1, "dtype": "float32", "nodata": math.nan}
    with rasterio.open(path, "w", driver="GTiff", transform=corner, compress="deflate", **layout) as raster:
        raster.write(heights, 1)
