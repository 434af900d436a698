"""Makes one mesh of the structure, as fine as the room that is left in the page allows."""

import random
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.export.rasters.cutout import Progress
from terrain_recon.export.web.ground import HAS_INTENSITY, HAS_PHOTO
from terrain_recon.export.web.packing import packed
from terrain_recon.export.web.voxels import BLOCK, MOST_TRIANGLES, PageVoxels
from terrain_recon.mesh.structure.meshing import COARSEST, Detail, StructureMesh, mesh_samples
from terrain_recon.mesh.structure.surface import REACH

_BYTES_A_TRIANGLE = 9  # about; the true size is checked
_TRIAL = 0.1  # the share of the voxels from which the triangles of all are estimated
_DOUBT = 0.3  # the share by which that estimate may be too high


@dataclass(frozen=True)
class PackedStructure:
    """The structure's mesh, as the packed columns that the page reads."""

    columns: dict[str, Any]
    triangles: int
    is_thinned: bool


def pack_structure(
    voxels: PageVoxels, origin: NDArray[np.float64], room: int, progress: Progress
) -> PackedStructure | None:
    """Pack the finest mesh that fits in `room` bytes.

    The result has no columns if nothing fits, and is None if there is no structure.
    """
    most = min(room // _BYTES_A_TRIANGLE, MOST_TRIANGLES)
    for coarseness in range(2 * voxels.level, COARSEST + 1):
        if (parts := _meshes(voxels, coarseness, most, progress)) is None:
            continue
        if not parts and not coarseness:
            return None
        columns = _columns(voxels, parts, origin) if parts else {}
        if sum(len(column["data"]) for column in columns.values()) <= room:
            return PackedStructure(columns, sum(len(part.triangles) for part in parts), coarseness > 0)
    return PackedStructure({}, 0, True)


def _meshes(voxels: PageVoxels, coarseness: int, most: int, progress: Progress) -> list[StructureMesh] | None:
    """Mesh the structure square by square. Return None as soon as it is clear that it would pass `most` triangles."""
    crop = voxels.cutout.crop
    resolution = voxels.cutout.terrain.resolution
    keep = None if crop is None else partial(shapely.intersects_xy, crop)
    detail = Detail.of(coarseness, resolution)
    side = BLOCK << detail.level
    squares = list(voxels.shares(side).items())
    random.Random(0).shuffle(squares)  # so that the first few stand for all
    parts = []
    triangles = 0
    done = 0.0
    for (ix, iy), share in squares:
        if len(samples := voxels.samples(ix, iy, side, (REACH + 1) * detail.largest)):
            corner = (ix * resolution, iy * resolution)
            bounds = (0, 0, side * resolution, side * resolution)
            part = mesh_samples(samples, corner, bounds, resolution, detail, keep)
            if len(part.triangles):
                parts.append(part)
            triangles += len(part.triangles)
        done += share
        if triangles > most * min(max(done, _TRIAL) * (1 + _DOUBT), 1):
            return None
        progress(done)
    return parts


def _columns(voxels: PageVoxels, parts: list[StructureMesh], origin: NDArray[np.float64]) -> dict[str, Any]:
    """Join the meshes, and pack their vertices in centimetres from `origin`, their colours and their faces."""
    centimetres = np.concatenate([np.rint((part.vertices + np.r_[part.origin, 0] - origin) * 100) for part in parts])
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    has_photo = np.concatenate([part.seen > 0.5 for part in parts])
    colors = np.concatenate([part.colors for part in parts])
    colors[~has_photo] = 0
    intensity = voxels.intensities(centimetres / 100 + origin)
    columns = dict(zip(("east", "north", "up", "red", "green", "blue"), (*centimetres.T, *colors.T), strict=True))
    columns["faces"] = np.concatenate([p.triangles.ravel() + first for p, first in zip(parts, firsts, strict=False)])
    columns["flags"] = (np.where(has_photo, HAS_PHOTO, 0) | np.where(np.isnan(intensity), 0, HAS_INTENSITY)).astype(
        np.uint8
    )
    columns["intensity"] = np.rint(np.nan_to_num(intensity).clip(0, 1) * 255).astype(np.uint8)
    return {name: packed(values) for name, values in columns.items()}
