"""Writes a static Gazebo model: an SDF file, its model.config, and one OBJ mesh to see and to drive on."""

from collections.abc import Iterable
from pathlib import Path
from xml.sax.saxutils import escape

from terrain_recon.errors import InputError
from terrain_recon.export.meshes.files import Offset, offset_note, plain_name
from terrain_recon.export.meshes.obj import write_obj
from terrain_recon.export.meshes.scene import Node
from terrain_recon.files.text import read_text

_CONFIG = """\
<?xml version="1.0"?>
<model>
  <name>{name}</name>
  <version>1.0</version>
  <sdf version="1.6">{file}</sdf>
  <description>Exported by terrain_recon.</description>
</model>
"""
_MODEL = """\
<?xml version="1.0"?>
<sdf version="1.6">{note}
  <model name="{name}">
    <static>true</static>
    <link name="ground">
      <collision name="collision">
        <geometry><mesh><uri>{mesh}</uri></mesh></geometry>
      </collision>
      <visual name="visual">
        <geometry><mesh><uri>{mesh}</uri></mesh></geometry>
      </visual>
    </link>
  </model>
</sdf>
"""


def check_model_folder(path: Path) -> None:
    """Raise an InputError if the folder already describes another model, since it can hold only one."""
    config = path.with_name("model.config")
    if config.exists() and f">{escape(path.name)}<" not in read_text(config):
        raise InputError(
            f"{config} describes another Gazebo model; give this one a folder of its own, "
            f"such as {path.parent / path.stem / 'model.sdf'}."
        )


def write_gazebo(path: Path, nodes: Iterable[Node], offset: Offset = None) -> None:
    """Write the model's files. A model.sdf is named after its folder, as Gazebo's own are."""
    name = plain_name(path.parent.name if path.stem == "model" else path.stem)
    mesh = f"meshes/{name}.obj"
    (path.parent / "meshes").mkdir(exist_ok=True)
    write_obj(path.parent / mesh, nodes, offset)
    note = f"\n  <!-- {offset_note(offset)} -->" if offset else ""
    path.write_text(_MODEL.format(name=name, mesh=mesh, note=note), encoding="utf-8")
    path.with_name("model.config").write_text(_CONFIG.format(name=name, file=escape(path.name)), encoding="utf-8")
