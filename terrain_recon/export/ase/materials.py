"""Reads the materials and submaterials of an ASE file, and finds their texture files."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image

from terrain_recon.export.ase.syntax import AseEntry
from terrain_recon.export.meshes.scene import GREY, Color, Floats, Material, encode_png

_IMAGE_SUFFIXES = ("", ".png", ".tga", ".jpg", ".jpeg", ".bmp", ".dds", ".tif")  # game exporters leave it off
_CODE_PAGES = ("cp949", "cp932", "cp936", "cp950", "cp1251", "cp1250")
_MOST_FOLDERS = 8


@dataclass(frozen=True, eq=False)
class AseMaterial:
    """A material as ASE has it, with a placement of its texture or with submaterials that each face chooses from."""

    material: Material
    uv_transform: Floats | None = None  # (2, 3)
    parts: tuple["AseMaterial", ...] = ()

    def for_face(self, material_id: int) -> "AseMaterial":
        """Return the submaterial for a face's material id, or this material if it has none."""
        # 3ds Max wraps an id that is too large.
        return self.parts[material_id % len(self.parts)].for_face(material_id) if self.parts else self


class MaterialList:
    """The material list of one file."""

    def __init__(self, root: AseEntry, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._warn = warn
        self.textures: dict[str, bytes | None] = {}  # by the name in the file; None for one not found
        self.by_index = {
            int(entry.numbers(1)[0]): self._read(entry)
            for listing in root.all("MATERIAL_LIST")
            for entry in listing.all("MATERIAL")
        }

    def of_object(self, entry: AseEntry) -> AseMaterial:
        """Return the material that an object refers to, or else a plain one in its wireframe colour."""
        if reference := entry.first("MATERIAL_REF"):
            index = int(reference.numbers(1)[0])
            if index in self.by_index:
                return self.by_index[index]
            self._warn(str(reference.error(f"names material {index}, which is missing, so a plain one is used")))
        return AseMaterial(Material(entry.text("NODE_NAME"), _color(entry.first("WIREFRAME_COLOR"))))

    def _read(self, entry: AseEntry) -> AseMaterial:
        diffuse = entry.first("MAP_DIFFUSE")
        texture = self._texture(diffuse.text("BITMAP")) if diffuse else None
        parts = sorted(entry.all("SUBMATERIAL"), key=lambda part: part.numbers(1))
        return AseMaterial(
            Material(entry.text("MATERIAL_NAME"), _color(entry.first("MATERIAL_DIFFUSE")), texture),
            _uv_transform(diffuse) if diffuse else None,
            tuple(self._read(part) for part in parts),
        )

    def _texture(self, name: str) -> bytes | None:
        """Return a texture as a PNG. If it is missing or unreadable, warn once and return None."""
        if name in ("", "None"):
            return None
        if name not in self.textures:
            self.textures[name] = None
            path = _find_texture(self._folder, name)
            if path is None:
                self._warn(f"The texture {name} was not found, so its material is plain; put it beside the ASE file.")
                return None
            try:
                with Image.open(path) as image:
                    self.textures[name] = encode_png(image)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
                self._warn(f"The texture {path} is unreadable, so its material is plain; save it as a PNG.")
        return self.textures[name]


def _color(entry: AseEntry | None) -> Color:
    red, green, blue = np.clip(entry.numbers(3), 0, 1).tolist() if entry else GREY
    return red, green, blue


def _uv_transform(entry: AseEntry) -> Floats:
    """Return the 2x3 matrix that shifts a texture, and then rotates and tiles it about its centre."""
    offset = np.array([entry.number("UVW_U_OFFSET", 0), entry.number("UVW_V_OFFSET", 0)])
    tiling = np.diag([entry.number("UVW_U_TILING", 1), entry.number("UVW_V_TILING", 1)])
    angle = entry.number("UVW_ANGLE", 0)
    linear = tiling @ [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    return np.column_stack([linear, 0.5 - linear @ (offset + 0.5)])


def _find_texture(folder: Path, name: str) -> Path | None:
    """Find a texture whose name is a path on the artist's machine, by trying ever shorter tails under `folder`."""
    spellings = [name]
    for code_page in _CODE_PAGES:  # the file does not say which one it was written in
        with contextlib.suppress(UnicodeError):
            spellings.append(name.encode("cp1252").decode(code_page))
    for spelling in dict.fromkeys(spellings):
        parts = PureWindowsPath(spelling.lstrip("/\\")).parts[-_MOST_FOLDERS:]
        for first in range(len(parts)):
            if found := _find_ignoring_case(folder, parts[first:]):
                return found
    return None


def _find_ignoring_case(folder: Path, parts: tuple[str, ...]) -> Path | None:
    """Follow the parts of a path from `folder`, whatever their case. The last may lack its suffix."""
    try:
        names = {path.name.casefold(): path for path in folder.iterdir()}
    except OSError:
        return None
    name = parts[0].casefold()
    if len(parts) > 1:
        below = folder / ".." if name == ".." else names.get(name)
        return _find_ignoring_case(below, parts[1:]) if below else None
    candidates = (names.get(name + suffix) for suffix in _IMAGE_SUFFIXES)
    return next((path for path in candidates if path and path.is_file()), None)
