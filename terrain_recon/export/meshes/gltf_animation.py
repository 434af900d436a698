"""Reads the node animation of a glTF file, which trimesh does not. Skins and morph targets stay at rest."""

import base64
import json
import struct
import urllib.parse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from terrain_recon.export.meshes.scene import AnimationTrack, Floats, unit_vectors

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}


class Gltf:
    """A .gltf or .glb file."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        data = path.read_bytes()
        self._binary_chunk: bytes | None = None
        if data.startswith(b"glTF"):
            end = 20 + int.from_bytes(data[12:16], "little")
            self._binary_chunk = data[end:]
            data = data[20:end]
        self._document: dict[str, Any] = json.loads(data)

    def with_numbered_nodes(self) -> bytes:
        """Return the file with each node named by its number, since names may be missing or repeated."""
        nodes = [node | {"name": _name(number)} for number, node in enumerate(self._document.get("nodes", ()))]
        text = json.dumps(self._document | {"nodes": nodes}).encode()
        if self._binary_chunk is None:
            return text
        chunks = text + b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(chunks), b"JSON") + chunks + self._binary_chunk
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks

    def tracks(self) -> dict[str, dict[str, AnimationTrack]]:
        """Return the tracks by their node's numbered name, and then by their field of `Node`.

        Where animations share a channel, the first is played.
        """
        tracks: dict[str, dict[str, AnimationTrack]] = defaultdict(dict)
        for animation in reversed(self._document.get("animations", ())):
            for channel in animation["channels"]:
                target = channel["target"]
                sampler = animation["samplers"][channel["sampler"]]
                if "node" not in target or target["path"] not in ("translation", "rotation", "scale"):
                    continue
                times, values = self._keys(sampler)
                own = tracks[_name(target["node"])]
                if target["path"] == "translation":
                    own["position"] = AnimationTrack(times, values)
                elif target["path"] == "rotation":
                    own["rotation"] = AnimationTrack(times, unit_vectors(np.roll(values, 1, axis=1)))
                else:
                    own["stretch"] = AnimationTrack(times, values[:, None] * np.eye(3))
        return tracks

    def _keys(self, sampler: dict[str, Any]) -> tuple[Floats, Floats]:
        """Return a sampler's times and values, as keys that are joined by straight lines."""
        times = self._read(sampler["input"])[:, 0]
        values = self._read(sampler["output"])
        if sampler.get("interpolation") == "CUBICSPLINE":
            values = values[1::3]  # each lies between its two tangents
        if not len(times) == len(values) > 0 or not np.isfinite(times.sum() + values.sum()):
            raise ValueError("its animation is damaged")
        if sampler.get("interpolation") == "STEP":
            return np.c_[times - 1e-6, times].ravel()[1:], values.repeat(2, axis=0)[:-1]
        return times, values

    def _read(self, number: int) -> Floats:
        """Read the array of an accessor."""
        accessor = self._document["accessors"][number]
        view = self._document["bufferViews"][accessor["bufferView"]]
        kind = np.dtype(_COMPONENTS[accessor["componentType"]])
        width = _WIDTHS[accessor["type"]]
        start = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        values = np.frombuffer(self._buffer(view["buffer"]), kind, accessor["count"] * width, start)
        return values.reshape(-1, width).astype(float)

    def _buffer(self, number: int) -> bytes:
        uri = self._document["buffers"][number].get("uri")
        if uri is None:
            return (self._binary_chunk or b"")[8:]
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        return (self._folder / urllib.parse.unquote(uri)).read_bytes()


def _name(number: int) -> str:
    return f"node {number}"
