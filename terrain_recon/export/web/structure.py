"""The structure as one mesh, as fine as the room left in the page allows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.web.ground import HAS_INTENSITY, HAS_PHOTO
from terrain_recon.export.web.packing import packed
from terrain_recon.map.cells import TILE_SIZE, cell_span
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_structure
from terrain_recon.mesh.structure.meshing import COARSEST, Detail, StructureMesh, structure_blocks

_MOST_TRIANGLES = 1_200_000  # that a phone still turns smoothly
_BYTES_A_TRIANGLE = 9  # about; the true size is checked
_TRIANGLES_A_VOXEL = 0.5  # the fewest that the finest mesh is known to give; each coarser step halves them
_PROBED_TILES = 200
_NEIGHBOURS = 4


@dataclass(frozen=True)
class PackedStructure:
    columns: dict[str, Any]
    triangles: int
    is_thinned: bool


def pack_structure(
    cutout: Cutout, origin: NDArray[np.float64], room: int, progress: Progress
) -> PackedStructure | None:
    """Within `room` bytes, with no columns where nothing fits. None where there is no structure."""
    most = min(room // _BYTES_A_TRIANGLE, _MOST_TRIANGLES)
    excess = max(_count_voxels(cutout) * _TRIANGLES_A_VOXEL / most, 1)
    for coarseness in range(min(int(np.log2(excess)), COARSEST), COARSEST + 1):
        progress(coarseness / COARSEST)
        if (parts := _meshes(cutout, coarseness, most)) is None:
            continue
        if not parts and not coarseness:
            return None
        columns = _columns(cutout.terrain.graph, parts, origin) if parts else {}
        if sum(len(column["data"]) for column in columns.values()) <= room:
            return PackedStructure(columns, sum(len(part.triangles) for part in parts), coarseness > 0)
    return PackedStructure({}, 0, True)


def _count_voxels(cutout: Cutout) -> float:
    probed = (cutout.tiles[:: len(cutout.tiles) // _PROBED_TILES + 1] * TILE_SIZE).tolist()
    counts = [len(read_structure(cutout.terrain.graph, ix, iy, TILE_SIZE, TILE_SIZE).points) for ix, iy in probed]
    return float(np.mean(counts)) * len(cutout.tiles)


def _meshes(cutout: Cutout, coarseness: int, most: int) -> list[StructureMesh] | None:
    """None as soon as they pass `most` triangles."""
    graph, cells = cutout.terrain.graph, (cutout.ix, cutout.iy, cutout.columns, cutout.rows)
    keep = None if cutout.crop is None else partial(shapely.intersects_xy, cutout.crop)
    parts = []
    for part in structure_blocks(graph, cells, Detail.of(coarseness, graph.resolution), "camera", keep):
        if (most := most - len(part.triangles)) < 0:
            return None
        parts += [part] if len(part.triangles) else []
    return parts


def _columns(graph: TileGraph, parts: list[StructureMesh], origin: NDArray[np.float64]) -> dict[str, Any]:
    centimetres = np.concatenate([np.rint((part.vertices + np.r_[part.origin, 0] - origin) * 100) for part in parts])
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    has_photo = np.concatenate([part.seen > 0.5 for part in parts])
    colors = np.concatenate([part.colors for part in parts]) * has_photo[:, None]
    intensity = np.concatenate([_intensities(graph, part) for part in parts])
    columns = dict(zip(("east", "north", "up", "red", "green", "blue"), (*centimetres.T, *colors.T), strict=True))
    columns["faces"] = np.concatenate([p.triangles.ravel() + first for p, first in zip(parts, firsts, strict=False)])
    columns["flags"] = (HAS_PHOTO * has_photo + HAS_INTENSITY * ~np.isnan(intensity)).astype(np.uint8)
    columns["intensity"] = np.rint(np.nan_to_num(intensity).clip(0, 1) * 255).astype(np.uint8)
    return {name: packed(values) for name, values in columns.items()}


def _intensities(graph: TileGraph, mesh: StructureMesh) -> NDArray[np.float32]:
    """At each vertex, the mean of the nearest voxels."""
    places = mesh.vertices + np.array([*mesh.origin, 0.0])
    structure = read_structure(graph, *cell_span((*places.min(axis=0)[:2], *places.max(axis=0)[:2]), graph.resolution))
    known = ~np.isnan(structure.intensity)
    if known.sum() < _NEIGHBOURS:
        return np.full(len(places), np.nan, np.float32)
    tree = cKDTree(structure.points[known] + np.array([*structure.origin, 0.0]), balanced_tree=False)
    return structure.intensity[known][tree.query(places, _NEIGHBOURS)[1]].mean(axis=1)
