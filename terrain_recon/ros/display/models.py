"""Publishes the vehicle's model and the props on /terrain/models, with their animation."""

from typing import TYPE_CHECKING

import numpy as np
from visualization_msgs.msg import MarkerArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.region import heights_at
from terrain_recon.mesh.shading import LIGHT
from terrain_recon.ros.display.cdr import CLEAR, DELETE, Marker, marker_array, rgba
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

if TYPE_CHECKING:
    from terrain_recon.export.meshes.models import Prop

_BANDWIDTH_SHARE = 0.5  # of the mesh's, which sets how often a large model can move
_SHORTEST_PERIOD = 0.09  # s
_STILL_PERIOD = 2.0  # s; the ground under a still prop may have been mapped since


class ModelsLayer(DisplayLayer):
    """Sends moving models as often as their size allows, and still ones rarely."""

    def __init__(self, node: BaseNode) -> None:
        self._node = node
        self._publisher = PacedPublisher(node, MarkerArray, "terrain/models")
        self._names: tuple[str, ...] = ("",)
        self._models: list[tuple[str, int, Prop]] = []
        self._shown = self._models
        self._period = _SHORTEST_PERIOD
        self._stills_due = 0.0

    def configure(self, settings: MeshSettings) -> None:
        """Load the models that the settings name. Raises InputError for one that cannot be read."""
        names = (settings.vehicle, *settings.props)
        if names != self._names:
            from terrain_recon.export.meshes.models import load_prop  # a robot that shows none never loads it

            self._models = [
                ("props" if number else "vehicle", number, load_prop(name, self._node.warn))
                for number, name in enumerate(names)
                if name
            ]
            self._names = names

    def clear(self, frame: str) -> None:
        self._shown = []

    def update(self, view: DisplayView) -> None:
        models = self._models
        if (not models and models is self._shown) or not self._publisher.is_due(view.now, view.now, self._period):
            return
        markers = [] if models is self._shown else [CLEAR]
        with_stills = bool(markers) or view.now >= self._stills_due
        self._shown = models
        self._stills_due = view.now + _STILL_PERIOD if with_stills else self._stills_due
        for kind, number, model in models:
            if kind == "vehicle" and view.is_lost:
                markers.append(Marker(kind, number, action=DELETE))
            elif kind == "vehicle" or model.duration or with_stills:
                markers.append(_marker(view, kind, number, model))
        if markers:
            self._publisher.publish(message := marker_array(view.frame, markers))
            rate = view.settings.mesh.max_bandwidth * 1e6 * _BANDWIDTH_SHARE
            self._period = max(len(message) / rate, _SHORTEST_PERIOD)


def _marker(view: DisplayView, kind: str, number: int, model: "Prop") -> Marker:
    """Return a model as shaded triangles. A prop with no height of its own is set on the ground."""
    corners = model.triangles_at(view.now)
    if kind == "vehicle":
        origin = view.vehicle.pose.translation
        corners = corners @ view.vehicle.pose.rotation.T
    else:
        origin = np.array([*corners.mean(axis=(0, 1))[:2], 0.0])
        corners = corners - origin
        if not model.has_height:
            ground = heights_at(view.tiles, origin[None, :2], "ground")[0]
            origin[2] = view.vehicle.pose.translation[2] if np.isnan(ground) else ground
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facing = np.abs(normals @ LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
    colors = (model.colors * (0.45 + 0.55 * facing)[:, None, None]).astype(np.uint8).reshape(-1, 3)
    position = (origin - view.offset).tolist()
    return Marker(kind, number, position=position, points=corners.reshape(-1, 3), colors=rgba(colors))
