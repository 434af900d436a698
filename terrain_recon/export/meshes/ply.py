"""Writes binary PLY, as one mesh with a colour at each vertex."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from terrain_recon.export.meshes.files import Offset, append_spool, offset_note, spool
from terrain_recon.export.meshes.scene import Node

_VERTEX = np.dtype([("position", "<f4", 3), ("normal", "<f4", 3), ("color", "u1", 3)])
_FACE = np.dtype([("count", "u1"), ("corners", "<i4", 3)])


def write_ply(path: Path, nodes: Iterable[Node], offset: Offset = None) -> None:
    """Write the nodes at rest. Textures are sampled at the vertices."""
    vertex_count = 0
    face_count = 0
    with spool(path) as all_vertices, spool(path) as all_faces, path.open("wb") as file:
        for surface in (surface for node in nodes for surface in node.world_surfaces()):
            vertices = np.empty(len(surface.vertices), _VERTEX)
            faces = np.empty(len(surface.faces), _FACE)
            vertices["position"] = surface.vertices
            vertices["normal"] = surface.normals
            vertices["color"] = surface.vertex_colors()
            faces["count"] = 3
            faces["corners"] = surface.faces + vertex_count
            all_vertices.write(vertices.data)
            all_faces.write(faces.data)
            vertex_count += len(vertices)
            face_count += len(faces)
        header = [
            "ply",
            "format binary_little_endian 1.0",
            *([f"comment {offset_note(offset)}"] if offset else []),
            f"element vertex {vertex_count}",
            *(f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")),
            *(f"property uchar {name}" for name in ("red", "green", "blue")),
            f"element face {face_count}",
            "property list uchar int vertex_indices",
            "end_header\n",
        ]
        file.write("\n".join(header).encode())
        append_spool(file, all_vertices)
        append_spool(file, all_faces)
