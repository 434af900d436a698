"""Publishes on /terrain/graph the tiles' outlines and links, the loop closures, and the first and latest tile."""

import numpy as np
from numpy.typing import NDArray
from visualization_msgs.msg import MarkerArray

from terrain_recon.map.cells import TILE_SIZE, TileKey, tile_at
from terrain_recon.mesh.tile_cache import ground_altitude
from terrain_recon.ros.display.cdr import CLEAR, DELETE, LINE_LIST, SPHERE_LIST, Marker, marker_array
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.terrain import TerrainLayer
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_REACH = 32  # tiles shown to each side of the vehicle, once the map has more than such a square holds
_READS_A_TICK = 24
_LIFT = 0.01  # of a tile's side, above its ground
_CLOSURE_LIFT = 1.0  # m
_OUTLINE = np.array([(0, 0), (1, 0), (1, 0), (1, 1), (1, 1), (0, 1), (0, 1), (0, 0)])


class GraphLayer(DisplayLayer):
    """Draws each tile at the height of its ground.

    Composing a tile is costly. So while the mesh is being made, a tile appears with its mesh and takes its height from
    that. Otherwise a few tiles are read at each tick.
    """

    def __init__(self, node: BaseNode, terrain: TerrainLayer) -> None:
        self._publisher = PacedPublisher(node, MarkerArray, "terrain/graph")
        self._terrain = terrain
        self._heights: dict[TileKey, float] = {}
        self._unread: list[TileKey] = []
        self._closures = 0

    def clear(self, frame: str) -> None:
        self._heights = {}
        self._unread = []
        self._publisher.publish(marker_array(frame, [CLEAR]))
        self._publisher.make_due()

    def update(self, view: DisplayView) -> None:
        graph = view.tiles
        closures = len(view.snapshot.loop_closures)
        here = tile_at(*view.position, graph.resolution)
        if not self._unread:
            if not len(graph) or not self._publisher.is_due(view.now, (len(graph), here, closures), 1.0, repeat=2.0):
                return
            keys = self._keys_near(view, here)
            meshed = self._terrain.altitudes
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
            self._publisher.publish(marker_array(view.frame, self._markers(view, here)))

    def _keys_near(self, view: DisplayView, here: TileKey) -> list[TileKey]:
        """Return the tiles to draw: all of a small map's, or else those around the vehicle."""
        if len(view.tiles) <= (2 * _REACH) ** 2:
            return view.tiles.keys()
        span = range(-_REACH, _REACH)
        return [key for dx in span for dy in span if (key := (here[0] + dx, here[1] + dy)) in view.tiles]

    def _markers(self, view: DisplayView, here: TileKey) -> list[Marker]:
        """Return the markers, whose points count from the corner of the vehicle's tile."""
        graph = view.tiles
        side = TILE_SIZE * view.tiles.resolution
        keys = np.array(list(self._heights))
        heights = np.nan_to_num(list(self._heights.values()), nan=view.vehicle.pose.translation[2])
        centers = np.column_stack([(keys - here + 0.5) * side, heights + _LIFT * side])
        outlines = _outlines(keys - here, centers[:, 2]) * (side, side, 1)
        index = {key: number for number, key in enumerate(self._heights)}
        pairs = [(index[x, y], index[to]) for x, y in index for to in ((x + 1, y), (x, y + 1)) if to in index]
        first, last = ([index[n.key]] if n and n.key in index else [] for n in (graph.first, graph.last_updated))
        closures = view.snapshot.loop_closures.reshape(-1, 3) - (here[0] * side, here[1] * side, -_CLOSURE_LIFT)
        parts = (
            ("tiles", LINE_LIST, outlines, 0.004, (1.0, 1.0, 1.0, 0.2)),
            ("links", LINE_LIST, centers[np.array(pairs, int).ravel()], 0.008, (0.3, 0.75, 1.0, 0.7)),
            ("closures", LINE_LIST, closures, 0.04, (1.0, 0.2, 0.8, 1.0)),
            ("first", SPHERE_LIST, centers[first], 0.07, (0.2, 0.9, 0.3, 1.0)),
            ("last_updated", SPHERE_LIST, centers[last], 0.07, (1.0, 0.5, 0.1, 1.0)),
        )
        position = (np.array([*here, 0]) * side - view.offset).tolist()
        return [
            Marker(name, 0, type, position=position, scale=width * side, color=color, points=points)
            if len(points)
            else Marker(name, 0, type, DELETE)
            for name, type, points, width, color in parts
        ]


def _outlines(keys: NDArray[np.int64], heights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the ends of each tile's four sides. A corner has the mean height of the tiles that meet there."""
    ends = (keys[:, None] + _OUTLINE).reshape(-1, 2)
    corner = np.unique(ends @ (1, 1j), return_inverse=True)[1]
    means = np.bincount(corner, np.repeat(heights, len(_OUTLINE))) / np.bincount(corner)
    return np.column_stack([ends, means[corner]])
