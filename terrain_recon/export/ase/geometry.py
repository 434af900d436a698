"""Reads a *MESH block as surfaces. ASE indexes positions, UVs and colours apart, but a surface indexes them as one."""

import functools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.ase.materials import AseMaterial
from terrain_recon.export.ase.syntax import AseEntry
from terrain_recon.export.meshes.scene import Floats, Surface, color_bytes, unit_vectors

Indices = NDArray[np.int64]

_SMOOTHING = re.compile(r"\*MESH_SMOOTHING\b([\d,\s]{0,200})", re.IGNORECASE)
_MATERIAL_ID = re.compile(r"\*MESH_MTLID\s+(\d{1,9})", re.IGNORECASE)
_SMOOTHING_GROUPS = 32
_FARTHEST = 1e15

# For each list: the keyword of its rows, and the entry that announces how many there are.
_LISTS = {
    "MESH_VERTEX_LIST": ("MESH_VERTEX", "MESH_NUMVERTEX"),
    "MESH_FACE_LIST": ("MESH_FACE", "MESH_NUMFACES"),
    "MESH_TVERTLIST": ("MESH_TVERT", "MESH_NUMTVERTEX"),
    "MESH_TFACELIST": ("MESH_TFACE", "MESH_NUMTVFACES"),
    "MESH_CVERTLIST": ("MESH_VERTCOL", "MESH_NUMCVERTEX"),
    "MESH_CFACELIST": ("MESH_CFACE", "MESH_NUMCVFACES"),
}


def read_surfaces(mesh: AseEntry, world_from_node: Floats, source: AseMaterial) -> list[Surface]:
    """Return one surface for each material in use, in the world's frame, in which the file stores its vertices."""
    _refuse_absurd_counts(mesh)
    positions = _NumberedList(mesh, "MESH_VERTEX_LIST", 3)
    positions.require(np.abs(positions.values) < _FARTHEST, "holds a coordinate that is not a usable number")
    face_list = _NumberedList(mesh, "MESH_FACE_LIST", 3)
    faces = face_list.indices_into(positions)
    if not len(faces):
        return []
    uv = _at_corners(mesh, "MESH_TVERTLIST", 2, "MESH_TFACELIST", len(faces))
    colors = _at_corners(mesh, "MESH_CVERTLIST", 3, "MESH_CFACELIST", len(faces))
    groups, material_ids = face_list.face_options()
    normals = _smoothed_normals(positions.values, faces, groups)
    _take_stored_normals(mesh, faces, world_from_node, normals)

    ids, id_of_face = np.unique(material_ids, return_inverse=True)
    materials = [source.for_face(int(material_id)) for material_id in ids]
    surfaces = []
    for part in dict.fromkeys(materials):
        chosen = np.array([other is part for other in materials])[id_of_face]
        corners = [values if values is None else values[chosen] for values in (uv, colors)]
        surfaces.append(_weld(positions.values, faces[chosen], normals[chosen], corners[0], corners[1], part))
    return surfaces


class _NumberedList:
    """One of a mesh's numbered lists, put in the order of its numbers."""

    def __init__(self, mesh: AseEntry, keyword: str, columns: int) -> None:
        self.row_keyword, count_keyword = _LISTS[keyword]
        self._block = mesh.first(keyword) or AseEntry(mesh.source, keyword, mesh.start)
        rows = self._block.table(self.row_keyword, 1 + columns)
        announced = mesh.first(count_keyword)
        # Exporters announce UVs and colours that they then leave out, which does no harm.
        is_optional = not len(rows) and keyword not in ("MESH_VERTEX_LIST", "MESH_FACE_LIST")
        if announced and not is_optional and announced.numbers(1)[0] != len(rows):
            raise announced.error(f"announces {announced.values[0]} rows, but {len(rows)} follow")
        self._order = np.argsort(rows[:, 0], kind="stable")
        self.require(rows[self._order, :1] == np.arange(len(rows))[:, None], "has a repeated or skipped number")
        self.values: Floats = rows[self._order, 1:]

    def require(self, good: NDArray[np.bool_], problem: str) -> None:
        """Raise an error that names the line of the first row in which anything is not `good`."""
        if not good.all():
            raise self._block.row_error(self.row_keyword, int(self._order[np.argmin(good.all(axis=1))]), problem)

    def indices_into(self, target: "_NumberedList") -> Indices:
        """Return the values as indices, after checking that each is a row of `target`."""
        count = len(target.values)
        good = (self.values >= 0) & (self.values < count) & (self.values == np.floor(self.values))
        self.require(good, f"refers to a *{target.row_keyword} that is not among the {count} listed")
        return self.values.astype(np.int64)

    def face_options(self) -> tuple[Indices, Indices]:
        """Return each face's smoothing groups, as bits, and its material id."""
        options = [_face_options(row[1].partition("*")[2]) for row in self._block.rows(self.row_keyword)]
        groups, material_ids = np.array(options, np.int64)[self._order].T
        return groups, material_ids


@functools.lru_cache(256)
def _face_options(text: str) -> tuple[int, int]:
    smoothing = _SMOOTHING.search(f"*{text}")
    material_id = _MATERIAL_ID.search(f"*{text}")
    groups = {int(word) % _SMOOTHING_GROUPS for word in smoothing[1].replace(",", " ").split()} if smoothing else ()
    return sum(1 << group for group in groups), int(material_id[1]) if material_id else 0


def _refuse_absurd_counts(mesh: AseEntry) -> None:
    for entry in mesh.all(*(count_keyword for _, count_keyword in _LISTS.values())):
        if not 0 <= entry.numbers(1)[0] <= len(mesh.source.text):
            raise entry.error(f"announces {entry.values[0]} rows, which a file of this size cannot hold")


def _at_corners(mesh: AseEntry, value_keyword: str, columns: int, face_keyword: str, face_count: int) -> Floats | None:
    """Return the UVs or the colours at the three corners of each face, or None if the mesh has none."""
    values = _NumberedList(mesh, value_keyword, columns)
    faces = _NumberedList(mesh, face_keyword, 3)
    if not len(values.values) or not len(faces.values):
        return None
    if len(faces.values) != face_count:
        raise mesh.all(face_keyword)[0].error(f"has {len(faces.values)} rows for {face_count} faces")
    return np.where(np.abs(values.values) < _FARTHEST, values.values, 0)[faces.indices_into(values)]


def _smoothed_normals(positions: Floats, faces: Indices, groups: Indices) -> Floats:
    """Return the normal at each corner of each face. Faces that share a smoothing group are shaded as one."""
    a, b, c = positions[faces.T]
    flat = np.cross(b - a, c - a)
    normals = np.repeat(np.where(groups[:, None] == 0, flat, 0)[:, None], 3, axis=1)
    in_use = int(np.bitwise_or.reduce(groups))
    for bit in (1 << group for group in range(_SMOOTHING_GROUPS) if in_use >> group & 1):
        members = groups & bit != 0
        sums = np.zeros_like(positions)
        np.add.at(sums, faces[members], flat[members, None])
        normals[members] += sums[faces[members]]
    return unit_vectors(normals)


def _take_stored_normals(mesh: AseEntry, faces: Indices, world_from_node: Floats, normals: Floats) -> None:
    """Replace `normals` by those in the file, where these are usable.

    Unlike vertices, they are stored in the node's own frame.
    """
    block = mesh.first("MESH_NORMALS")
    if block is None:
        return
    owners = block.table("MESH_FACENORMAL", 1)[:, 0]
    rows = block.table("MESH_VERTEXNORMAL", 4)
    if len(rows) != faces.size or not np.array_equal(np.sort(owners), np.arange(len(faces))):
        return
    rows = np.where(np.abs(rows) < _FARTHEST, rows, 0).reshape(-1, 3, 4)[np.argsort(owners)]
    matches = faces[:, :, None] == rows[:, None, :, 0]  # a mirrored object lists its corners in another order
    stored = np.take_along_axis(rows[..., 1:], matches.argmax(axis=2)[..., None], axis=1)
    usable = matches.any(axis=2) & stored.any(axis=2)
    normals[usable] = unit_vectors(stored[usable] @ np.linalg.inv(world_from_node[:3, :3]))


def _weld(
    positions: Floats, faces: Indices, normals: Floats, uv: Floats | None, colors: Floats | None, source: AseMaterial
) -> Surface:
    """Make a surface in which the corners that agree in everything are one vertex."""
    present: list[NDArray[Any]] = [values for values in (faces, normals, uv, colors) if values is not None]
    corners = np.column_stack([values.reshape(faces.size, -1) for values in present])
    order = np.lexsort(corners.T[::-1])
    is_new = np.r_[True, np.diff(corners[order], axis=0).any(axis=1)]
    vertex_of_corner = np.empty(faces.size, np.int64)
    vertex_of_corner[order] = np.cumsum(is_new) - 1
    kept = np.unravel_index(order[is_new], faces.shape)
    if uv is not None and source.uv_transform is not None:
        uv = uv @ source.uv_transform[:, :2].T + source.uv_transform[:, 2]
    return Surface(
        positions[faces[kept]],
        vertex_of_corner.reshape(-1, 3),
        normals[kept],
        source.material,
        None if uv is None else uv[kept],
        None if colors is None else color_bytes(colors[kept]),
    )
