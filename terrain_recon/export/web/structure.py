"""Makes one mesh of the structure, as fine as the room that is left in the page allows."""

import json
import random
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.export.rasters.cutout import Progress
from terrain_recon.export.web.layers import STANDING, PageLayer
from terrain_recon.export.web.meshes import PageMesh
from terrain_recon.export.web.voxels import BLOCK, MOST_TRIANGLES, PageVoxels
from terrain_recon.mesh.structure.meshing import COARSEST, Detail, StructureMesh, mesh_samples
from terrain_recon.mesh.structure.surface import REACH

_BYTES_A_TRIANGLE = 9  # about; the true size is checked
_TEXTURED_COLOR_TOLERANCE = 48.0  # of 255
_TRIAL = 0.1  # the share of the voxels from which the triangles of all are estimated
_DOUBT = 0.3  # the share by which that estimate may be too high


@dataclass(frozen=True)
class PageStructure:
    """The structure's mesh, each layer's codes for its vertices, and both as the page holds them without textures."""

    mesh: PageMesh
    codes: dict[str, NDArray[np.uint8]]
    described: dict[str, Any]
    is_thinned: bool


def mesh_structure(
    voxels: PageVoxels, layers: list[PageLayer], origin: NDArray[np.float64], room: int, progress: Progress
) -> PageStructure:
    """Return the finest mesh that fits in `room` bytes. It is empty if there is no structure, or if nothing fits."""
    most = min(room // _BYTES_A_TRIANGLE, MOST_TRIANGLES)
    for coarseness in range(2 * voxels.level, COARSEST + 1):
        if (parts := _meshes(voxels, coarseness, most, progress)) is None:
            continue
        if not parts:
            return PageStructure(PageMesh(), {}, {}, coarseness > 0)
        mesh = _joined(parts)
        by_reader = {read: read(mesh.vertices) for read in {layer.structure for layer in layers} if read}
        codes = {f"layer{number}": by_reader[each.structure] for number, each in enumerate(layers) if each.structure}
        if len(json.dumps(described := mesh.described(origin, codes))) <= room:
            return PageStructure(mesh, codes, described, coarseness > 0)
    return PageStructure(PageMesh(), {}, {}, True)


def _meshes(voxels: PageVoxels, coarseness: int, most: int, progress: Progress) -> list[StructureMesh] | None:
    """Mesh the structure square by square. Return None as soon as it is clear that it would pass `most` triangles."""
    crop = voxels.cutout.crop
    resolution = voxels.cutout.terrain.resolution
    keep = None if crop is None else partial(shapely.intersects_xy, crop)
    detail = Detail.of(coarseness, resolution)
    if len(voxels.album):  # Textures give the colours, so the vertices need not follow them.
        detail = replace(detail, color_tolerance=_TEXTURED_COLOR_TOLERANCE)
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


def _joined(parts: list[StructureMesh]) -> PageMesh:
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)], dtype=np.int32)
    has_photo = np.concatenate([part.seen > 0.5 for part in parts])
    colors = np.concatenate([part.colors for part in parts])
    colors[~has_photo] = STANDING
    return PageMesh(
        np.concatenate([part.vertices + np.array([*part.origin, 0.0]) for part in parts]),
        np.concatenate([part.triangles + first for part, first in zip(parts, firsts, strict=False)]),
        np.concatenate([part.normals for part in parts]),
        colors,
        has_photo,
    )
