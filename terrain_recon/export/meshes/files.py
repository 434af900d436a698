"""Helpers of the mesh writers. These write a node at a time, where libraries would hold a whole scene in memory."""

import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.meshes.scene import Material

Offset = tuple[float, float, float] | None  # add it to the file's coordinates to get the map's, Z up

_ROWS_AT_ONCE = 20_000


class MaterialNumbers:
    """Numbers materials as they first appear, without keeping their textures in memory."""

    def __init__(self) -> None:
        self.count = 0
        self._numbers: weakref.WeakKeyDictionary[Material, int] = weakref.WeakKeyDictionary()

    def add(self, material: Material) -> bool:
        """Give a material its number if it has none, and tell whether it was new."""
        is_new = material not in self._numbers
        if is_new:
            self._numbers[material] = self.count
            self.count += 1
        return is_new

    def __getitem__(self, material: Material) -> int:
        return self._numbers[material]


def offset_note(offset: tuple[float, float, float]) -> str:
    """Return the words by which files and messages give the offset of the coordinates."""
    return "offset {:.3f} {:.3f} {:.3f}".format(*offset)


def plain_name(name: str) -> str:
    """Return a form of the name that needs no quoting in any format."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name) or "unnamed"


def write_rows(file: IO[bytes], template: str, *columns: NDArray[Any]) -> None:
    """Fill in a %-template once for each row of the columns, side by side."""
    for first in range(0, len(columns[0]), _ROWS_AT_ONCE):
        rows = np.column_stack([column[first : first + _ROWS_AT_ONCE] for column in columns])
        file.write((template * len(rows) % tuple(rows.ravel().tolist())).encode())


def save_texture(material: Material, mesh_path: Path, number: int) -> str | None:
    """Write the material's texture, if it has one, beside the mesh, and return the file's name."""
    if material.texture is None:
        return None
    suffix = ".jpg" if material.texture_format == "jpeg" else ".png"
    name = f"{companion_stem(mesh_path)}_texture{number}{suffix}"
    mesh_path.with_name(name).write_bytes(material.texture)
    return name


def companion_stem(mesh_path: Path) -> str:
    """Return how the names of a mesh's other files begin.

    It holds the mesh's suffix, so that a.obj and a.ase share no file.
    """
    return re.sub(r"[^\w-]", "_", mesh_path.name)


def spool(beside: Path) -> IO[bytes]:
    """Open a scratch file for a part that must follow a header. It lies beside the output, as /tmp may be in memory."""
    return tempfile.TemporaryFile(dir=beside.parent)


def append_spool(file: IO[bytes], part: IO[bytes]) -> None:
    """Copy a whole scratch file to the end of `file`."""
    part.seek(0)
    shutil.copyfileobj(part, file)
