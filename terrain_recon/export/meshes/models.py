"""Loads model files as vehicles and props, which are placed and can be posed at any moment of their animation."""

import difflib
import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from terrain_recon.errors import InputError
from terrain_recon.export.ase.reader import is_ase_file, read_ase
from terrain_recon.export.meshes.scene import Floats, Node, Surface, duration_of, homogeneous_matrix
from terrain_recon.files.paths import user_path
from terrain_recon.geometry.transform import Transform

_PLACEMENT = {"x": 0.0, "y": 0.0, "z": 0.0, "yaw": 0.0, "scale": 1.0}
_EXAMPLE = "rock.ase@x=12,y=-3.5,yaw=90,scale=0.01"


class Prop:
    """A model with Z up that is scaled, rotated and moved into place. Its animation loops."""

    def __init__(self, nodes: list[Node], duration: float, placement: dict[str, float]) -> None:
        self._nodes = nodes
        self.duration = duration  # s; 0 for a still model
        self.has_height = "z" in placement  # a render stands a model without one on the ground
        x, y, z, yaw, scale = (_PLACEMENT | placement).values()
        pose = Transform.from_euler((x, y, z), yaw=math.radians(yaw))
        self._placement = homogeneous_matrix(pose) * (scale, scale, scale, 1)
        self.colors = np.concatenate([surface.vertex_colors()[surface.faces] for surface in self.surfaces_at(0)])

    def surfaces_at(self, seconds: float) -> list[Surface]:
        """Return the model's surfaces in the world's frame, at a moment of its animation."""
        time = seconds % self.duration if self.duration else None
        worlds: dict[Node | None, Floats] = {None: self._placement}
        for node in self._nodes:
            worlds[node] = worlds[node.parent] @ node.local(time)
        return [surface.transformed(worlds[node]) for node in self._nodes for surface in node.surfaces]

    def triangles_at(self, seconds: float) -> Floats:
        """Return the (n, 3, 3) corners at a moment of the animation, in the order of `colors`."""
        return np.concatenate([surface.vertices[surface.faces] for surface in self.surfaces_at(seconds)])


def load_prop(text: str, warn: Callable[[str], None]) -> Prop:
    """Load `FILE` or `FILE@x=1,y=2,z=0,yaw=90,scale=0.01`, with any of those names. The yaw is in degrees."""
    name, at, placement = text.strip().rpartition("@")
    if not at or user_path(text).is_file():
        name = text
        placement = ""
    values = _parse_placement(placement)
    return Prop(*read_model(user_path(name.strip()), warn), values)


def read_model(path: Path, warn: Callable[[str], None]) -> tuple[list[Node], float]:
    """Return a model's nodes, each after its parent, and the length of their animation in seconds."""
    if not path.is_file():
        raise InputError(f"There is no model file at {path}; name one, and place it as in {_EXAMPLE}.")
    if is_ase_file(path):
        scene = read_ase(path, warn)
        nodes = scene.nodes
        duration = scene.duration
    else:
        from terrain_recon.export.meshes.foreign import read_foreign

        nodes = read_foreign(path)
        duration = duration_of(nodes)
    if not any(node.surfaces for node in nodes):
        raise InputError(f"{path} holds no triangles; export the model again with its meshes.")
    return nodes, duration


def _parse_placement(text: str) -> dict[str, float]:
    """Parse the part of a prop's text that follows the `@`."""
    placement: dict[str, float] = {}
    # A comma before a name parts two values; one before a digit is a decimal comma.
    for item in filter(None, re.split(r"[\s,;]+(?=[^\W\d]|$)", re.sub(r"\s*=\s*", "=", text.strip()))):
        name, _, value = item.lower().partition("=")
        if name not in _PLACEMENT or name in placement:
            close = difflib.get_close_matches(name, _PLACEMENT.keys() - placement.keys(), 1)
            cure = f"did you mean {close[0]}?" if close else f"give x, y, z, yaw or scale once each, as in {_EXAMPLE}."
            raise InputError(f"Cannot place a model with {item!r}; {cure}")
        try:
            placement[name] = float(value.replace(",", ".").replace("\u2212", "-"))
        except ValueError:
            placement[name] = math.nan
        if not (0 if name == "scale" else -1e9) < placement[name] < 1e9:
            kind = "a number above zero" if name == "scale" else "a number"
            raise InputError(f"A model's {name} must be {kind}, not {value!r}; place it as in {_EXAMPLE}.")
    return placement
