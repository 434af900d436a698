"""Writes Wavefront OBJ, with its material library and textures beside it."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from terrain_recon.export.meshes.files import (
    MaterialNumbers,
    Offset,
    companion_stem,
    offset_note,
    plain_name,
    save_texture,
    write_rows,
)
from terrain_recon.export.meshes.scene import WHITE, Material, Node


def write_obj(path: Path, nodes: Iterable[Node], offset: Offset = None) -> None:
    """Write the nodes at rest, with one object for each surface."""
    library_path = path.with_name(f"{companion_stem(path)}.mtl")
    numbers = MaterialNumbers()
    first_vertex = 1
    first_uv = 1
    with path.open("wb") as file, library_path.open("w", encoding="utf-8") as library:
        if offset:
            file.write(f"# {offset_note(offset)}\n".encode())
        file.write(f"mtllib {library_path.name}\n".encode())
        for name, surface in ((node.name, surface) for node in nodes for surface in node.world_surfaces()):
            material = surface.material
            is_new = numbers.add(material)
            material_name = f"{plain_name(material.name)}_{numbers[material]}"
            if is_new:
                library.write(_describe(material, material_name, save_texture(material, path, numbers[material])))
            file.write(f"o {plain_name(name)}\nusemtl {material_name}\n".encode())
            if surface.colors is None:
                write_rows(file, "v %.4f %.4f %.4f\n", surface.vertices)
            else:
                write_rows(file, "v %.4f %.4f %.4f %.4f %.4f %.4f\n", surface.vertices, surface.colors / 255)
            write_rows(file, "vn %.4f %.4f %.4f\n", surface.normals)
            if surface.uv is None:
                corner = " %d//%d"
                firsts = [first_vertex, first_vertex]
            else:
                write_rows(file, "vt %.6f %.6f\n", surface.uv)
                corner = " %d/%d/%d"
                firsts = [first_vertex, first_uv, first_vertex]
                first_uv += len(surface.uv)
            write_rows(file, f"f{corner * 3}\n", np.add.outer(surface.faces, firsts).reshape(len(surface.faces), -1))
            first_vertex += len(surface.vertices)


def _describe(material: Material, name: str, texture: str | None) -> str:
    """Return a material's lines in the material library."""
    color = "{:.4f} {:.4f} {:.4f}".format(*(WHITE if texture else material.color))
    return f"newmtl {name}\nKa {color}\nKd {color}\nKs 0 0 0\nillum 1\n" + (f"map_Kd {texture}\n" if texture else "")
