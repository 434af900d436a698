"""/terrain/graph: the allocated squares, their links, the closed loops, and the first and last-updated tile."""

import numpy as np
from numpy.typing import NDArray
from visualization_msgs.msg import MarkerArray

from terrain_recon.map.cells import TILE_SIZE, TileKey, tile_at
from terrain_recon.mesh.tile_cache import ground_altitude
from terrain_recon.ros.display.cdr import CLEAR, DELETE, LINE_LIST, SPHERE_LIST, Marker, marker_array
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.display.terrain import TerrainLayer
from terrain_recon.ros.node import BaseNode

_REACH = 32  # tiles shown to each side of the vehicle, once the map has more than such a square holds
_READS_A_TICK = 24
_LIFT = 0.01  # of a tile's side, above its ground
_CLOSURE_LIFT = 1.0  # m
_OUTLINE = np.array([(0, 0), (1, 0), (1, 0), (1, 1), (1, 1), (0, 1), (0, 1), (0, 0)])


class GraphLayer(Layer):
    """Composing a tile is costly, so while the mesh is being made, outlines come with it and take its altitudes."""

    def __init__(self, node: BaseNode, terrain: TerrainLayer) -> None:
        self._outlet = Outlet(node, MarkerArray, "terrain/graph")
        self._terrain = terrain
        self._heights: dict[TileKey, float] = {}
        self._unread: list[TileKey] = []
        self._closures = 0

    def clear(self, frame: str) -> None:
        self._heights, self._unread = {}, []
        self._outlet.publish(marker_array(frame, [CLEAR]))
        self._outlet.forget()

    def update(self, stage: Stage) -> None:
        graph, closures = stage.graph, len(stage.pipeline.closures())
        here = tile_at(*stage.position, graph.resolution)
        if not self._unread:
            if not len(graph) or not self._outlet.is_due(stage.now, (len(graph), here, closures), 1.0, repeat=2.0):
                return
            keys, meshed = self._keys_near(stage, here), self._terrain.altitudes
            # A tile's first cells say little of the rest, so the ones around the vehicle are read again.
            near = {(here[0] + dx, here[1] + dy) for dx in range(-2, 3) for dy in range(-2, 3)}
            kept = {key: z for key, z in self._heights.items() if key not in near and closures == self._closures}
            self._heights = {key: z for key in keys if (z := meshed.get(key, kept.get(key))) is not None}
            self._unread = [key for key in keys if key not in self._heights] if self._terrain.idle else []
            self._closures = closures
        for key in self._unread[-_READS_A_TICK:]:
            self._heights[key] = ground_altitude(graph.read(key))
        del self._unread[-_READS_A_TICK:]
        if not self._unread and self._heights:
            self._outlet.publish(marker_array(stage.frame, self._markers(stage, here)))

    def _keys_near(self, stage: Stage, here: TileKey) -> list[TileKey]:
        if len(stage.graph) <= (2 * _REACH) ** 2:
            return stage.graph.keys()
        span = range(-_REACH, _REACH)
        return [key for dx in span for dy in span if (key := (here[0] + dx, here[1] + dy)) in stage.graph]

    def _markers(self, stage: Stage, here: TileKey) -> list[Marker]:
        graph, side = stage.graph, TILE_SIZE * stage.graph.resolution
        keys = np.array(list(self._heights))
        heights = np.nan_to_num(list(self._heights.values()), nan=stage.vehicle.pose.translation[2])
        centers = np.column_stack([(keys - here + 0.5) * side, heights + _LIFT * side])
        outlines = _outlines(keys - here, centers[:, 2]) * (side, side, 1)
        index = {key: number for number, key in enumerate(self._heights)}
        pairs = [(index[x, y], index[to]) for x, y in index for to in ((x + 1, y), (x, y + 1)) if to in index]
        first, last = ([index[n.key]] if n and n.key in index else [] for n in (graph.first, graph.last_updated))
        closures = stage.pipeline.closures().reshape(-1, 3) - (here[0] * side, here[1] * side, -_CLOSURE_LIFT)
        parts = (
            ("tiles", LINE_LIST, outlines, 0.004, (1.0, 1.0, 1.0, 0.2)),
            ("links", LINE_LIST, centers[np.array(pairs, int).ravel()], 0.008, (0.3, 0.75, 1.0, 0.7)),
            ("closures", LINE_LIST, closures, 0.04, (1.0, 0.2, 0.8, 1.0)),
            ("first", SPHERE_LIST, centers[first], 0.07, (0.2, 0.9, 0.3, 1.0)),
            ("last_updated", SPHERE_LIST, centers[last], 0.07, (1.0, 0.5, 0.1, 1.0)),
        )
        position = (np.array([*here, 0]) * side - stage.offset).tolist()
        return [
            Marker(name, 0, type, position=position, scale=width * side, color=color, points=points)
            if len(points)
            else Marker(name, 0, type, DELETE)
            for name, type, points, width, color in parts
        ]


def _outlines(keys: NDArray[np.int64], heights: NDArray[np.float64]) -> NDArray[np.float64]:
    """The ends of each tile's four sides. A corner has the mean height of the tiles that meet there."""
    ends = (keys[:, None] + _OUTLINE).reshape(-1, 2)
    corner = np.unique(ends @ (1, 1j), return_inverse=True)[1]
    means = np.bincount(corner, np.repeat(heights, len(_OUTLINE))) / np.bincount(corner)
    return np.column_stack([ends, means[corner]])
