"""Walks over the map once, and keeps only as much of it as a page can show."""

from dataclasses import dataclass

import numpy as np

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import InputError
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.web.figures import Coverage
from terrain_recon.export.web.ground import PageGround, finest_stride, read_ground
from terrain_recon.export.web.voxels import BLOCK, PageVoxels, finest_level
from terrain_recon.map.cells import TILE_SIZE

_STRIP = 2  # blocks; the tiles under a few rows of a strip stay in the map's cache


@dataclass(frozen=True)
class Gathered:
    """The ground and the structure, each thinned to what a phone's memory holds, and the areas before thinning."""

    ground: PageGround
    voxels: PageVoxels
    coverage: Coverage


def gather(cutout: Cutout, vehicle: VehicleSettings, ground_only: bool, progress: Progress) -> Gathered:
    """Read all that the page shows of a cutout."""
    if (stride := finest_stride(cutout)) > BLOCK:
        raise InputError("The map is too large for one page; export a part with --crop.")
    ground = PageGround(stride)
    voxels = PageVoxels(cutout, 0 if ground_only else finest_level(cutout))
    coverage = Coverage(cutout.terrain.resolution)
    blocks = _blocks(cutout)
    for layer in ("ground", "surface"):  # A level 2D laser sees no ground.
        for done, (ix, iy) in enumerate(blocks):
            progress(done / len(blocks))
            grids = read_ground(cutout, (ix, iy, BLOCK, BLOCK), vehicle, layer)
            ground.add(ix, iy, grids)
            coverage.add(ix, iy, grids["measured"], grids["drop"])
            if layer == "ground" and not ground_only:
                voxels.add(ix, iy)
        if ground.chunks:
            return Gathered(ground, voxels, coverage)
    raise InputError("There is no measured ground to export there; choose another area.")


def _blocks(cutout: Cutout) -> list[list[int]]:
    """Return the first cell of each block, in strips that run from south to north."""
    blocks = np.unique(cutout.tiles * TILE_SIZE // BLOCK, axis=0)
    x, y = blocks.T
    return (blocks[np.lexsort((x, y, x // _STRIP))] * BLOCK).tolist()
