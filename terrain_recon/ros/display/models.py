"""/terrain/models: the vehicle's model and the props, with their animation."""

from typing import TYPE_CHECKING

import numpy as np
from visualization_msgs.msg import MarkerArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.region import heights_at
from terrain_recon.mesh.shading import LIGHT
from terrain_recon.ros.display.cdr import CLEAR, Marker, marker_array, rgba
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode

if TYPE_CHECKING:
    from terrain_recon.export.meshes.models import Prop

_BANDWIDTH_SHARE = 0.5  # of the mesh's, which sets how often a large model can move
_SHORTEST_PERIOD = 0.09  # s
_STILL_PERIOD = 2.0  # s; the ground under a still prop may have been mapped since


class ModelsLayer(Layer):
    def __init__(self, node: BaseNode) -> None:
        self._node = node
        self._outlet = Outlet(node, MarkerArray, "terrain/models")
        self._names: tuple[str, ...] = ("",)
        self._models: list[tuple[str, int, Prop]] = []
        self._shown = self._models
        self._period = _SHORTEST_PERIOD
        self._stills_due = 0.0

    def configure(self, settings: MeshSettings) -> None:
        """Raises InputError for a model that cannot be read."""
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

    def update(self, stage: Stage) -> None:
        models = self._models
        if (not models and models is self._shown) or not self._outlet.is_due(stage.now, stage.now, self._period):
            return
        markers = [] if models is self._shown else [CLEAR]
        with_stills = bool(markers) or stage.now >= self._stills_due
        self._shown, self._stills_due = models, stage.now + _STILL_PERIOD if with_stills else self._stills_due
        for kind, number, model in models:
            if kind == "vehicle" or model.duration or with_stills:
                markers.append(_marker(stage, kind, number, model))
        if markers:
            self._outlet.publish(message := marker_array(stage.frame, markers))
            rate = stage.settings.mesh.max_bandwidth * 1e6 * _BANDWIDTH_SHARE
            self._period = max(len(message) / rate, _SHORTEST_PERIOD)


def _marker(stage: Stage, kind: str, number: int, model: "Prop") -> Marker:
    corners = model.triangles_at(stage.now)
    if kind == "vehicle":
        origin, corners = stage.vehicle.pose.translation, corners @ stage.vehicle.pose.rotation.T
    else:
        origin = np.array([*corners.mean(axis=(0, 1))[:2], 0.0])
        corners = corners - origin
        if not model.has_height:
            ground = heights_at(stage.graph, origin[None, :2], "ground")[0]
            origin[2] = stage.vehicle.pose.translation[2] if np.isnan(ground) else ground
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facing = np.abs(normals @ LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
    colors = (model.colors * (0.45 + 0.55 * facing)[:, None, None]).astype(np.uint8).reshape(-1, 3)
    position = (origin - stage.offset).tolist()
    return Marker(kind, number, position=position, points=corners.reshape(-1, 3), colors=rgba(colors))
