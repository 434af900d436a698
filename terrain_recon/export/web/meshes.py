"""Holds a mesh of the page with its textures, and packs it as assets/mesh.js reads it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.web.packing import packed_columns

_STEPS_A_TEXEL = 4  # in which texture coordinates are stored


@dataclass(frozen=True)
class PagePart:
    """The faces of a mesh that share one texture. They have copies of its vertices, with places in the texture."""

    image: str  # WebP, in base64
    width: int
    height: int
    originals: NDArray[np.integer[Any]]  # the mesh's vertex that each one here copies
    faces: NDArray[np.integer[Any]]
    places: NDArray[np.floating[Any]]  # in texels, from the top left corner

    @property
    def texels(self) -> int:
        return self.width * self.height

    @property
    def size(self) -> int:
        """The bytes that it takes in the page."""
        return len(json.dumps(self.described))

    @cached_property
    def described(self) -> dict[str, Any]:
        u, v = np.rint(self.places * _STEPS_A_TEXEL).T
        columns = packed_columns({"originals": self.originals, "faces": self.faces.ravel(), "u": u, "v": v})
        steps = [self.width * _STEPS_A_TEXEL, self.height * _STEPS_A_TEXEL]
        return {"image": self.image, "steps": steps, "columns": columns}


@dataclass
class PageMesh:
    """Triangles in the map's frame. `faces` holds those with no texture, and `parts` the others."""

    vertices: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 3)))
    faces: NDArray[np.int32] = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    normals: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 3), np.float32))
    colors: NDArray[np.uint8] = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    has_photo: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # of each vertex's colour
    parts: list[PagePart] = field(default_factory=list)

    def add_textured(self, vertices: NDArray[np.floating[Any]], parts: list[PagePart]) -> None:
        """Add parts of another mesh, with those of its vertices that they copy. These get no colour."""
        for part in parts:
            numbers = len(self.vertices) + np.arange(len(part.originals))
            self.vertices = np.concatenate([self.vertices, vertices[part.originals]])
            self.parts.append(replace(part, originals=numbers))

    def described(self, origin: NDArray[np.float64], codes: Mapping[str, NDArray[np.uint8]]) -> dict[str, Any]:
        """Pack the mesh, with its vertices in centimetres from `origin` and with the layers' codes for them."""
        columns = _centimetres(self.vertices - origin)
        columns["faces"] = self.faces.ravel()
        if len(self.colors):
            # A vertex that only textured faces have needs no colour.
            has_photo = self.has_photo & (np.bincount(self.faces.ravel(), minlength=len(self.vertices)) > 0)
            columns["hasPhoto"] = has_photo.astype(np.uint8)
            columns |= dict(zip(("red", "green", "blue"), np.where(has_photo, self.colors.T, np.uint8(0)), strict=True))
        return {"columns": packed_columns(columns | dict(codes)), "parts": [part.described for part in self.parts]}


def packed_size(vertices: NDArray[np.floating[Any]]) -> int:
    """Return about the bytes that some vertices take in the page."""
    return len(json.dumps(packed_columns(_centimetres(vertices - vertices[0]))))


def _centimetres(vertices: NDArray[np.floating[Any]]) -> dict[str, NDArray[Any]]:
    return dict(zip(("east", "north", "up"), np.rint(vertices * 100).T, strict=True))
