"""Writes nodes as 3ds Max's own exporter does."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from scipy.spatial.transform import Rotation
from transforms3d import quaternions

from terrain_recon.export.ase.animation import FRAME_RATE, TICKS_PER_FRAME
from terrain_recon.export.meshes.files import (
    MaterialNumbers,
    Offset,
    append_spool,
    offset_note,
    save_texture,
    spool,
    write_rows,
)
from terrain_recon.export.meshes.scene import (
    WHITE,
    AnimationTrack,
    Floats,
    Material,
    Node,
    Surface,
    duration_of,
    unit_vectors,
)

_TRIPLE = "%.4f\t%.4f\t%.4f"
_FINE = "%.7f\t%.7f\t%.7f"  # for rotations, whose rounding adds up from key to key
_FACE = "*MESH_FACE %d: A: %d B: %d C: %d AB: 1 BC: 1 CA: 1\t*MESH_SMOOTHING 1\t*MESH_MTLID 0"


def write_ase(path: Path, nodes: Iterable[Node], offset: Offset = None) -> None:
    """Write the nodes, each of which must come after its parent. Textures are written beside the file."""
    numbers = MaterialNumbers()
    names = _Names()
    duration = 0.0
    with spool(path) as materials, spool(path) as objects, path.open("wb") as file:
        for node in nodes:
            duration = max(duration, duration_of([node]))
            for material in (surface.material for surface in node.surfaces if numbers.add(surface.material)):
                _write_material(materials, material, numbers[material], path)
            _write_node(objects, node, names, numbers)
        _put(file, 0, "*3DSMAX_ASCIIEXPORT\t200")
        _put(file, 0, f'*COMMENT "terrain_recon{f", {offset_note(offset)}" if offset else ""}"', "*SCENE {")
        _put(file, 1, "*SCENE_FIRSTFRAME 0", f"*SCENE_LASTFRAME {math.ceil(duration * FRAME_RATE - 1e-6)}")
        _put(file, 1, f"*SCENE_FRAMESPEED {FRAME_RATE}", f"*SCENE_TICKSPERFRAME {TICKS_PER_FRAME}")
        _put(file, 0, "}", "*MATERIAL_LIST {", f"\t*MATERIAL_COUNT {numbers.count}")
        append_spool(file, materials)
        _put(file, 0, "}")
        append_spool(file, objects)


class _Names:
    """Gives each object a unique name, since ASE finds a parent by its name."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self.of: dict[int, str] = {}  # by the node's id, so that its surfaces can be freed

    def new(self, wanted: str) -> str:
        base = _quotable(wanted) or "object"
        name = base
        while name in self._taken:
            name = f"{base}_{len(self._taken)}" if name == base else f"{name}_"
        self._taken.add(name)
        return name


def _write_node(file: IO[bytes], node: Node, names: _Names, numbers: MaterialNumbers) -> None:
    """Write a node as an object. An object has one material, so further surfaces become its children."""
    name = names.new(node.name)
    names.of[id(node)] = name
    surfaces: list[Surface | None] = [*node.surfaces] or [None]
    for index, surface in enumerate(surfaces):
        own_name = names.new(name) if index else name
        parent = name if index else names.of[id(node.parent)] if node.parent else None
        _put(file, 0, "*GEOMOBJECT {" if surface else "*HELPEROBJECT {", f'\t*NODE_NAME "{own_name}"')
        if parent:
            _put(file, 1, f'*NODE_PARENT "{parent}"')
        if surface is None:
            _put(file, 1, '*HELPER_CLASS "Dummy"')
        _write_matrix(file, own_name, node.world())
        if surface:
            _write_mesh(file, surface, node.world())
        if node.tracks and not index:
            _write_animation(file, name, node)
        if surface:
            _put(file, 1, f"*MATERIAL_REF {numbers[surface.material]}")
        _put(file, 0, "}")


def _write_material(file: IO[bytes], material: Material, number: int, path: Path) -> None:
    texture = save_texture(material, path, number)
    color = _TRIPLE % (WHITE if texture else material.color)
    _put(file, 1, f"*MATERIAL {number} {{")
    _put(file, 2, f'*MATERIAL_NAME "{_quotable(material.name)}"', '*MATERIAL_CLASS "Standard"')
    _put(file, 2, f"*MATERIAL_AMBIENT {color}", f"*MATERIAL_DIFFUSE {color}")
    _put(file, 2, f"*MATERIAL_SPECULAR {_TRIPLE % (0, 0, 0)}", "*MATERIAL_TRANSPARENCY 0.0000")
    _put(file, 2, "*MATERIAL_SHADING Blinn")
    if texture:
        _put(file, 2, "*MAP_DIFFUSE {")
        _put(file, 3, f'*MAP_NAME "{texture}"', '*MAP_CLASS "Bitmap"', "*MAP_SUBNO 1", "*MAP_AMOUNT 1.0000")
        _put(file, 3, f'*BITMAP "{texture}"', "*MAP_TYPE Screen", "*UVW_U_OFFSET 0.0000", "*UVW_V_OFFSET 0.0000")
        _put(file, 3, "*UVW_U_TILING 1.0000", "*UVW_V_TILING 1.0000", "*UVW_ANGLE 0.0000")
        _put(file, 2, "}")
    _put(file, 1, "}")


def _write_matrix(file: IO[bytes], name: str, world: Floats) -> None:
    position, rotation, stretch = Node(name, rest=world).rest_parts
    *axis, angle = _axis_and_angle(rotation)
    _put(file, 1, "*NODE_TM {", f'\t*NODE_NAME "{name}"')
    _put(file, 2, *(f"*TM_ROW{row} {_FINE % tuple(world[:3, row])}" for row in range(4)))
    _put(file, 2, f"*TM_POS {_TRIPLE % tuple(position)}", f"*TM_ROTAXIS {_FINE % tuple(axis)}")
    _put(file, 2, f"*TM_ROTANGLE {angle:.7f}", f"*TM_SCALE {_FINE % tuple(np.diag(stretch))}")
    _put(file, 1, "}")


def _write_mesh(file: IO[bytes], local: Surface, world: Floats) -> None:
    placed = local.transformed(world)
    faces = placed.faces
    _put(file, 1, "*MESH {")
    _put(file, 2, "*TIMEVALUE 0", f"*MESH_NUMVERTEX {len(placed.vertices)}", f"*MESH_NUMFACES {len(faces)}")
    _write_list(file, "MESH_VERTEX_LIST", f"*MESH_VERTEX %d\t{_TRIPLE}", placed.vertices)
    _write_list(file, "MESH_FACE_LIST", _FACE, faces)
    if local.uv is not None:
        _put(file, 2, f"*MESH_NUMTVERTEX {len(local.uv)}")
        _write_list(file, "MESH_TVERTLIST", "*MESH_TVERT %d\t%.6f\t%.6f\t0.0", local.uv)
        _put(file, 2, f"*MESH_NUMTVFACES {len(faces)}")
        _write_list(file, "MESH_TFACELIST", "*MESH_TFACE %d\t%d\t%d\t%d", faces)
    if local.colors is not None:
        _put(file, 2, f"*MESH_NUMCVERTEX {len(local.colors)}")
        _write_list(file, "MESH_CVERTLIST", f"*MESH_VERTCOL %d\t{_TRIPLE}", local.colors / 255)
        _put(file, 2, f"*MESH_NUMCVFACES {len(faces)}")
        _write_list(file, "MESH_CFACELIST", "*MESH_CFACE %d\t%d\t%d\t%d", faces)
    a, b, c = local.vertices[local.faces.T]
    corners = [column for corner in faces.T for column in (corner, local.normals[corner])]
    template = f"*MESH_FACENORMAL %d\t{_TRIPLE}" + f"\n\t\t\t\t*MESH_VERTEXNORMAL %d\t{_TRIPLE}" * 3
    _write_list(file, "MESH_NORMALS", template, unit_vectors(np.cross(b - a, c - a)), *corners)
    _put(file, 1, "}")


def _write_animation(file: IO[bytes], name: str, node: Node) -> None:
    _put(file, 1, "*TM_ANIMATION {", f'\t*NODE_NAME "{name}"')
    if node.position:
        _write_keys(file, "POS", _TRIPLE, *_on_ticks(node.position))
    if node.rotation:
        ticks, rotations = _on_ticks(node.rotation)
        previous = [quaternions.qeye(), *rotations[:-1]]
        steps = (quaternions.qmult(b, quaternions.qconjugate(a)) for a, b in zip(previous, rotations, strict=True))
        _write_keys(file, "ROT", f"{_FINE}\t%.7f", ticks, np.array([_axis_and_angle(step) for step in steps]))
    if node.stretch:
        ticks, stretches = _on_ticks(node.stretch)
        _write_keys(file, "SCALE", f"{_FINE}\t{_FINE}\t%.7f", ticks, np.array([_scale_key(s) for s in stretches]))
    _put(file, 1, "}")


def _on_ticks(track: AnimationTrack) -> tuple[Floats, Floats]:
    """Return a track's ticks and values. Readers need ticks that are not negative and that rise."""
    ticks = np.maximum(np.round(track.times * FRAME_RATE * TICKS_PER_FRAME), 0)
    last_of_tick = np.diff(ticks, append=np.inf) > 0
    return ticks[last_of_tick], track.values[last_of_tick]


def _axis_and_angle(quaternion: Floats) -> list[float]:
    """Convert a quaternion w, x, y, z to an axis and an angle of at most 180°, clockwise as 3ds Max counts."""
    rotation_vector = Rotation.from_quat(np.roll(quaternion, -1)).as_rotvec()  # scipy has w last.
    return [*unit_vectors(-rotation_vector), math.hypot(*rotation_vector)]


def _scale_key(stretch: Floats) -> list[float]:
    """Return the three scales of a stretch, and the axis and angle of the rotation to its principal axes."""
    if np.allclose(stretch, np.diag(np.diag(stretch)), atol=1e-7):
        return [*np.diag(stretch), 0, 0, 0, 0]
    scale, axes = np.linalg.eigh(stretch)
    return [*scale, *_axis_and_angle(quaternions.mat2quat(axes * np.linalg.det(axes)))]


def _write_keys(file: IO[bytes], kind: str, template: str, ticks: Floats, values: Floats) -> None:
    _put(file, 2, f"*CONTROL_{kind}_TRACK {{")
    write_rows(file, f"\t\t\t*CONTROL_{kind}_SAMPLE %d\t{template}\n", ticks, values)
    _put(file, 2, "}")


def _write_list(file: IO[bytes], keyword: str, template: str, *columns: np.ndarray) -> None:
    _put(file, 2, f"*{keyword} {{")
    write_rows(file, f"\t\t\t{template}\n", np.arange(len(columns[0])), *columns)
    _put(file, 2, "}")


def _put(file: IO[bytes], depth: int, *lines: str) -> None:
    """Write lines that are indented by `depth` tabs."""
    file.write("".join("\t" * depth + f"{line}\n" for line in lines).encode())


def _quotable(name: str) -> str:
    """Return a form of the name that can stand between double quotes on one line."""
    return " ".join(name.replace('"', "'").split())
