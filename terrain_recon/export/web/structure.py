"""The structure as one mesh, as fine as the room left in the page allows."""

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
from terrain_recon.export.web.voxels import BLOCK, MOST_TRIANGLES, Voxels
from terrain_recon.mesh.structure.meshing import COARSEST, Detail, StructureMesh, mesh_samples
from terrain_recon.mesh.structure.surface import REACH

_BYTES_A_TRIANGLE = 9  # about; the true size is checked
_TRIAL = 0.1  # of the voxels, which foretell the triangles of all
_DOUBT = 0.3  # by which that may be too high


@dataclass(frozen=True)
class PackedStructure:
    columns: dict[str, Any]
    triangles: int
    is_thinned: bool


def pack_structure(
    voxels: Voxels, origin: NDArray[np.float64], room: int, progress: Progress
) -> PackedStructure | None:
    """Within `room` bytes, with no columns where nothing fits. None where there is no structure."""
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


def _meshes(voxels: Voxels, coarseness: int, most: int, progress: Progress) -> list[StructureMesh] | None:
    """None as soon as it is clear that they would pass `most` triangles."""
    crop, resolution = voxels.cutout.crop, voxels.cutout.terrain.resolution
    keep = None if crop is None else partial(shapely.intersects_xy, crop)
    detail = Detail.of(coarseness, resolution)
    side = BLOCK << detail.level
    squares = list(voxels.shares(side).items())
    random.Random(0).shuffle(squares)  # so that the first few stand for all
    parts, triangles, done = [], 0, 0.0
    for (ix, iy), share in squares:
        if len(samples := voxels.samples(ix, iy, side, (REACH + 1) * detail.largest)):
            corner, bounds = (ix * resolution, iy * resolution), (0, 0, side * resolution, side * resolution)
            part = mesh_samples(samples, corner, bounds, resolution, detail, keep)
            parts += [part] if len(part.triangles) else []
            triangles += len(part.triangles)
        done += share
        if triangles > most * min(max(done, _TRIAL) * (1 + _DOUBT), 1):
            return None
        progress(done)
    return parts


def _columns(voxels: Voxels, parts: list[StructureMesh], origin: NDArray[np.float64]) -> dict[str, Any]:
    centimetres = np.concatenate([np.rint((part.vertices + np.r_[part.origin, 0] - origin) * 100) for part in parts])
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    has_photo = np.concatenate([part.seen > 0.5 for part in parts])
    colors = np.concatenate([part.colors for part in parts]) * has_photo[:, None]
    intensity = voxels.intensities(centimetres / 100 + origin)
    columns = dict(zip(("east", "north", "up", "red", "green", "blue"), (*centimetres.T, *colors.T), strict=True))
    columns["faces"] = np.concatenate([p.triangles.ravel() + first for p, first in zip(parts, firsts, strict=False)])
    columns["flags"] = (HAS_PHOTO * has_photo + HAS_INTENSITY * ~np.isnan(intensity)).astype(np.uint8)
    columns["intensity"] = np.rint(np.nan_to_num(intensity).clip(0, 1) * 255).astype(np.uint8)
    return {name: packed(values) for name, values in columns.items()}
