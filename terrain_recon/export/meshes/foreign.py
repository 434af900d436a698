"""Reads the model formats other than ASE, through trimesh."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from terrain_recon.errors import InputError
from terrain_recon.export.meshes.gltf_animation import Gltf
from terrain_recon.export.meshes.scene import (
    GREY,
    Y_UP_FROM_Z_UP,
    Material,
    Node,
    Surface,
    color_bytes,
    encode_png,
    srgb_from_linear,
    unit_vectors,
)

_SUFFIXES = (".glb", ".gltf", ".obj", ".ply", ".stl", ".off")


def read_foreign(path: Path) -> list[Node]:
    """Read a glTF, OBJ, PLY, STL or OFF file as nodes with Z up, each after its parent."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"Cannot read {path} as a model; convert it to one of .ase, {', '.join(_SUFFIXES)}.")
    try:
        gltf = Gltf(path) if suffix in (".glb", ".gltf") else None
        data = io.BytesIO(gltf.with_numbered_nodes() if gltf else path.read_bytes())
        resolver = trimesh.resolvers.FilePathResolver(str(path))
        return _nodes(trimesh.load_scene(data, suffix[1:], resolver, process=False), gltf)
    except Exception as error:  # trimesh raises whatever its parsers run into
        raise InputError(f"Cannot read {path} as a model ({error}); export it again.") from error


def _nodes(scene: Any, gltf: Gltf | None) -> list[Node]:
    graph = scene.graph
    tracks = gltf.tracks() if gltf else {}
    nodes = [Node(graph.base_frame, rest=Y_UP_FROM_Z_UP.T if gltf else np.eye(4))]
    for parent in nodes:  # grows as it is walked
        for name in graph.transforms.children.get(parent.name, ()):
            rest, geometry = graph.get(name, parent.name)
            mesh = scene.geometry.get(geometry)
            surfaces = (_surface(mesh, gltf is not None),) if len(getattr(mesh, "faces", ())) else ()
            nodes.append(Node(name, surfaces, parent, np.array(rest), **tracks.get(name, {})))
    return nodes


def _surface(mesh: Any, colors_are_linear: bool) -> Surface:
    """Convert a trimesh mesh to a flat-shaded surface, in which each triangle has its own vertices."""

    def srgb(colors: Any) -> Any:
        values = np.asarray(colors)[..., :3]
        values = values / np.iinfo(values.dtype).max if values.dtype.kind in "iu" else values
        return srgb_from_linear(values) if colors_are_linear else values

    visual = mesh.visual
    faces = np.array(mesh.faces)
    corners = np.array(mesh.vertices)[faces]
    if not np.isfinite(corners).all():
        raise ValueError("a vertex is not a number")
    material = Material("model")
    uv = None
    colors = None
    if visual.kind == "texture":
        look = visual.material
        image = getattr(look, "baseColorTexture", None) or getattr(look, "image", None)
        uv = None if visual.uv is None or image is None else np.nan_to_num(visual.uv)[faces]
        red, green, blue = GREY if look.main_color is None else srgb(look.main_color)
        material = Material("model", (red, green, blue), None if uv is None or image is None else encode_png(image))
        if "color" in visual.vertex_attributes:
            colors = color_bytes(srgb(visual.vertex_attributes["color"]))[faces]
    elif visual.kind == "vertex":
        colors = color_bytes(srgb(visual.vertex_colors))[faces]
    elif visual.kind == "face":
        colors = color_bytes(srgb(visual.face_colors)).repeat(3, axis=0)
    flat = unit_vectors(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    return Surface(
        corners.reshape(-1, 3),
        np.arange(faces.size).reshape(-1, 3),
        flat.repeat(3, axis=0),
        material,
        None if uv is None else uv.reshape(-1, 2),
        None if colors is None else colors.reshape(-1, 3),
    )
