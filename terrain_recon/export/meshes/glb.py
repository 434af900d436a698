"""Writes binary glTF 2.0, which has Y up and holds the hierarchy, the textures and the animation in one file."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import InputError
from terrain_recon.export.meshes.files import MaterialNumbers, Offset, append_spool, spool
from terrain_recon.export.meshes.scene import (
    WHITE,
    Y_UP_FROM_Z_UP,
    Floats,
    Node,
    Surface,
    compose,
    linear_from_srgb,
)

_MOST_BYTES = 2**32 - 2**26  # lengths are 32 bits, and the description needs room too

# glTF takes these codes from OpenGL.
_FLOAT = 5126
_UNSIGNED_INT = 5125
_VERTEX_DATA = 34962
_INDEX_DATA = 34963
_REPEAT = 10497
_CLAMP = 33071


def write_glb(path: Path, nodes: Iterable[Node], offset: Offset = None) -> None:
    """Write the nodes, each of which must come after its parent."""
    with spool(path) as data, path.open("wb") as file:
        document = _Document(data)
        for node in nodes:
            document.add(node)
        text = json.dumps(document.describe(offset), separators=(",", ":"), allow_nan=False).encode()
        text += b" " * (-len(text) % 4)
        file.write(struct.pack("<4sII", b"glTF", 2, 28 + len(text) + data.tell()))
        file.write(struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", data.tell(), b"BIN"))
        append_spool(file, data)


class _Document:
    """Builds the JSON part of a glTF file, while the arrays go straight to the file `data`."""

    def __init__(self, data: IO[bytes]) -> None:
        self._data = data
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._roots: list[int] = []
        self._animation: dict[str, list[Any]] = {"samplers": [], "channels": []}
        self._materials = MaterialNumbers()
        self._written: dict[int, tuple[int, Floats]] = {}  # by the node's id: its number and world matrix

    def add(self, node: Node) -> None:
        """Add a node with its mesh and its animation."""
        position, rotation, stretch = node.rest_parts
        scale = np.where(np.abs(np.diag(stretch)) > 1e-9, np.diag(stretch), 1.0)
        parent, parent_world = self._written[id(node.parent)] if node.parent else (None, np.eye(4))
        world = parent_world @ compose(position, rotation, np.diag(scale))
        entry: dict[str, Any] = {"name": node.name}
        if not np.array_equal(node.rest, np.eye(4)):
            entry |= {key: value.tolist() for key, value in _y_up(position, rotation, scale).items()}
        if node.surfaces:
            # A glTF node cannot shear, so any shear at rest goes into the vertices.
            adjustment = Y_UP_FROM_Z_UP @ np.linalg.solve(world, node.world())
            primitives = [self._primitive(surface.transformed(adjustment)) for surface in node.surfaces]
            entry["mesh"] = self._append("meshes", {"name": node.name, "primitives": primitives})
        number = self._append("nodes", entry)
        self._written[id(node)] = number, world
        siblings = self._roots if parent is None else self._lists["nodes"][parent].setdefault("children", [])
        siblings.append(number)
        self._animate(number, node)

    def describe(self, offset: Offset) -> dict[str, Any]:
        """Return the complete JSON part."""
        extras = {"extras": {"offset": offset}} if offset else {}
        return {
            "asset": {"version": "2.0", "generator": "terrain_recon", **extras},
            "scene": 0,
            "scenes": [{"nodes": self._roots, **extras}],
            "buffers": [{"byteLength": self._data.tell()}],
            **({"animations": [self._animation]} if self._animation["channels"] else {}),
            **self._lists,
        }

    def _primitive(self, surface: Surface) -> dict[str, Any]:
        arrays = {"POSITION": surface.vertices, "NORMAL": surface.normals}
        if surface.uv is not None:
            arrays["TEXCOORD_0"] = surface.uv * (1, -1) + (0, 1)
        if surface.colors is not None:
            arrays["COLOR_0"] = linear_from_srgb(surface.colors / 255)
        return {
            "attributes": {name: self._accessor(values, _VERTEX_DATA) for name, values in arrays.items()},
            "indices": self._accessor(surface.faces.reshape(-1, 1), _INDEX_DATA),
            "material": self._material(surface),
        }

    def _material(self, surface: Surface) -> int:
        material = surface.material
        texture = material.texture if surface.uv is not None else None
        if self._materials.add(material):
            # glTF multiplies this colour with the texture and the vertex colours.
            color = WHITE if texture or surface.colors is not None else material.color
            look = {"baseColorFactor": [*linear_from_srgb(np.array(color)).tolist(), 1.0], "metallicFactor": 0.0}
            if texture and surface.uv is not None:
                wrap = _CLAMP if surface.uv.min() >= 0 and surface.uv.max() <= 1 else _REPEAT
                kind = f"image/{material.texture_format}"
                image = self._append("images", {"bufferView": self._view(texture), "mimeType": kind})
                sampler = self._append("samplers", {"wrapS": wrap, "wrapT": wrap})
                look["baseColorTexture"] = {"index": self._append("textures", {"source": image, "sampler": sampler})}
            self._append("materials", {"name": material.name, "pbrMetallicRoughness": look})
        return self._materials[material]

    def _animate(self, number: int, node: Node) -> None:
        tracks = {"translation": node.position, "rotation": node.rotation, "scale": node.stretch}
        values = _y_up(
            node.position.values if node.position else np.zeros(3),
            node.rotation.values if node.rotation else np.zeros(4),
            node.stretch.values.diagonal(axis1=1, axis2=2) if node.stretch else np.zeros(3),
        )
        for name, track in tracks.items():
            if track:
                times = np.maximum(track.times, 0).astype(np.float32)
                rising = np.diff(times, append=np.inf) > 0
                target = {"node": number, "path": name}
                self._animation["channels"].append({"sampler": len(self._animation["samplers"]), "target": target})
                self._animation["samplers"].append(
                    {"input": self._accessor(times[rising, None]), "output": self._accessor(values[name][rising])}
                )

    def _accessor(self, values: NDArray[Any], target: int | None = None) -> int:
        """Store an array, and return the number of its accessor."""
        is_index = target == _INDEX_DATA
        values = np.ascontiguousarray(values, "<u4" if is_index else "<f4")
        accessor = {
            "bufferView": self._view(values.tobytes(), target),
            "componentType": _UNSIGNED_INT if is_index else _FLOAT,
            "count": len(values),
            "type": f"VEC{values.shape[1]}" if values.shape[1] > 1 else "SCALAR",
            "min": [column.min().item() for column in values.T],  # far faster than along an axis
            "max": [column.max().item() for column in values.T],
        }
        return self._append("accessors", accessor)

    def _view(self, data: bytes, target: int | None = None) -> int:
        """Store bytes, and return the number of their buffer view."""
        view = {"buffer": 0, "byteOffset": self._data.tell(), "byteLength": len(data)}
        self._data.write(data + bytes(-len(data) % 4))
        if self._data.tell() > _MOST_BYTES:
            raise InputError(
                "The mesh is over the 4 GB that a .glb file can hold; use --split or a larger --tolerance."
            )
        return self._append("bufferViews", view | ({"target": target} if target else {}))

    def _append(self, name: str, item: dict[str, Any]) -> int:
        """Add an item to one of the document's lists, and return its number."""
        self._lists[name].append(item)
        return len(self._lists[name]) - 1


def _y_up(position: Floats, rotation: Floats, scale: Floats) -> dict[str, Floats]:
    """Convert to glTF's conventions, in which the axes are (x, z, -y) and a quaternion's w comes last."""
    return {
        "translation": position[..., [0, 2, 1]] * (1, 1, -1),
        "rotation": np.clip(rotation[..., [1, 3, 2, 0]] * (1, 1, -1, 1), -1, 1),
        "scale": scale[..., [0, 2, 1]],
    }
