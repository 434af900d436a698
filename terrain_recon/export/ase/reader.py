"""Reads an ASE file as a hierarchy of nodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from terrain_recon.errors import InputError
from terrain_recon.export.ase.animation import SceneTiming, read_timing, read_tracks
from terrain_recon.export.ase.geometry import read_surfaces
from terrain_recon.export.ase.materials import MaterialList
from terrain_recon.export.ase.syntax import AseEntry, AseSource, parse
from terrain_recon.export.meshes.scene import Floats, Node, duration_of
from terrain_recon.files.text import MAX_TEXT_BYTES, decode_text, read_undecoded

MAX_GENERATIONS = 200
_OBJECTS = ("GEOMOBJECT", "HELPEROBJECT", "CAMERAOBJECT", "LIGHTOBJECT", "SHAPEOBJECT")
_SIGNATURE = "*3DSMAX_ASCIIEXPORT"


@dataclass(frozen=True)
class AseScene:
    """The contents of an ASE file."""

    nodes: list[Node]  # each after its parent
    duration: float  # s; 0 when nothing moves
    materials: int
    textures: list[str]  # as the file names them


def is_ase_file(path: Path) -> bool:
    """Tell whether a file has the suffix of an ASE file, or begins as one does."""
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".ase" or _SIGNATURE in decode_text(file.read(1024), path).upper()
    except (OSError, InputError):
        return False


def read_ase(path: Path, warn: Callable[[str], None] = lambda _: None) -> AseScene:
    """Read a file. A fault in it raises an InputError that names the line."""
    data = read_undecoded(path, MAX_TEXT_BYTES)
    try:
        source = AseSource(str(path), decode_text(data, path))
    except InputError as error:  # Adobe's colour swatches are binary files with the same suffix.
        raise InputError(f"This is not a 3ds Max ASCII scene that can be read. {error}") from error
    del data
    if not any(sign in source.text[:100_000].upper() for sign in (_SIGNATURE, "*GEOMOBJECT")):
        raise InputError(f"{path} is not a 3ds Max ASCII scene, which begins with {_SIGNATURE}; export it as one.")
    root = parse(source)
    timing = read_timing(root)
    materials = MaterialList(root, path.parent, warn)
    nodes: dict[AseEntry, Node] = {}
    for entry, parent in _parents_first(list(_objects(root))):
        nodes[entry] = _read_node(entry, nodes[parent] if parent else None, timing, materials)
    ordered = list(nodes.values())
    moves = any(len(track.times) > 1 for node in ordered for track in node.tracks)
    duration = (timing.duration or duration_of(ordered)) if moves else 0.0
    return AseScene(ordered, duration, len(materials.by_index), list(materials.textures))


def describe_ase(path: Path, warn: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
    """Return what `info` shows of a file. `bounds` holds the least x, y and z, and then the greatest."""
    scene = read_ase(path, warn)
    surfaces = [surface for node in scene.nodes for surface in node.world_surfaces()]
    corners = np.array([end(surface.vertices, axis=0) for surface in surfaces for end in (np.min, np.max)])
    return {
        "kind": "ase",
        "faces": sum(len(surface.faces) for surface in surfaces),
        "vertices": sum(len(surface.vertices) for surface in surfaces),
        "objects": len(scene.nodes),
        "materials": scene.materials,
        "textures": scene.textures,
        "animated": len([node for node in scene.nodes if node.tracks]),
        "duration_s": round(scene.duration, 3),
        "bounds": np.r_[corners.min(axis=0), corners.max(axis=0)].round(4).tolist() if surfaces else None,
    }


def _objects(block: AseEntry) -> Iterator[AseEntry]:
    """Yield the objects of a block and of the groups within it."""
    for entry in block.children:
        if entry.keyword in _OBJECTS:
            yield entry
        elif entry.keyword == "GROUP":
            yield from _objects(entry)


def _parents_first(objects: list[AseEntry]) -> list[tuple[AseEntry, AseEntry | None]]:
    """Return each object with its parent, and after it. A parent that was not exported counts as none."""
    # Names may repeat. Exporters write depth first, so the parent is the latest one of its name.
    by_name = {entry.text("NODE_NAME"): entry for entry in reversed(objects)}
    parents: dict[AseEntry, AseEntry | None] = {}
    for entry in objects:
        parent = by_name.get(name) if (name := entry.text("NODE_PARENT")) else None
        parents[entry] = None if parent is entry else parent
        by_name[entry.text("NODE_NAME")] = entry

    def generation(entry: AseEntry) -> int:
        ancestor = parents[entry]
        for count in range(MAX_GENERATIONS):
            if ancestor is None:
                return count
            ancestor = parents[ancestor]
        raise entry.all("NODE_PARENT")[0].error(f"leads in a circle or through more than {MAX_GENERATIONS} parents")

    return [(entry, parents[entry]) for entry in sorted(objects, key=generation)]


def _read_node(entry: AseEntry, parent: Node | None, timing: SceneTiming, materials: MaterialList) -> Node:
    name = entry.text("NODE_NAME")
    world = _world_matrix(entry)
    rest = world if parent is None else np.linalg.solve(parent.world(), world)
    mesh = entry.first("MESH")
    surfaces = read_surfaces(mesh, world, materials.of_object(entry)) if mesh else []
    # A camera or light also holds the animation of its target, under another name.
    animation = next((block for block in entry.all("TM_ANIMATION") if block.text("NODE_NAME") in (name, "")), None)
    tracks = read_tracks(animation, timing, mirrored=bool(np.linalg.det(rest) < 0)) if animation else {}
    return Node(name, tuple(surface.transformed(np.linalg.inv(world)) for surface in surfaces), parent, rest, **tracks)


def _world_matrix(entry: AseEntry) -> Floats:
    """Read an object's world_from_node at rest."""
    matrix = np.eye(4)
    if block := entry.first("NODE_TM"):
        for axis in range(4):
            if row := block.first(f"TM_ROW{axis}"):
                matrix[:3, axis] = row.numbers(3)
    sizes = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if sizes[-1] < 1e-6 * max(sizes[0], 1.0):  # a node scaled flat has no space of its own to go back to
        matrix[:3, :3] = np.eye(3)
    return matrix
