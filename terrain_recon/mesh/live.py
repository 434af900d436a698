"""The live mesh: the ground and the structure, each streamed at its own pace within a share of the budgets."""

import dataclasses
import math
import time

import numpy as np

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import HEIGHT, TileKey, flat_tile
from terrain_recon.map.graph import TileGraph
from terrain_recon.mesh.patches import Steps, mesh_patch
from terrain_recon.mesh.pyramid import Square
from terrain_recon.mesh.scene import Update
from terrain_recon.mesh.snapshot import AsMeshed, Snapshot
from terrain_recon.mesh.streaming import MeshStream
from terrain_recon.mesh.structure.meshing import Detail, mesh_samples
from terrain_recon.mesh.structure.shell import COLUMNS
from terrain_recon.mesh.structure.squares import SquareMesher
from terrain_recon.mesh.triangulation import Mesh

_STRUCTURE_SHARE = 0.5  # of each budget, once the map has any
_GROUND_TIME = 0.5  # of the time for work, at most, beside the structure


class _Ground(MeshStream):
    namespace, shortest_wait = "terrain", 0.2

    def _mesh(self, square: Square, steps: Steps) -> Mesh:
        return mesh_patch(self._pyramid, square, steps, self._settings, self._graph.resolution)


class _Structure(MeshStream):
    """A square costs several times the ground's, so full detail reaches less far and changes are gathered longer."""

    namespace, watched_layer = "structure", HEIGHT
    least_coarseness, shortest_wait, follows_neighbors = 1, 0.4, False

    def __init__(self, graph: TileGraph, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(graph, snapshot, settings)
        self._mesher = SquareMesher(self._snapshot)

    def _mesh(self, square: Square, steps: Steps) -> Mesh:
        return self._mesher.mesh(square, self._settings, self._pyramid.deadline)

    def _renew(self, keys: set[TileKey]) -> None:
        super()._renew(keys)
        self._mesher.invalidate(keys)


class LiveMesh:
    """Call `step` often, from one thread. It only reads the graph, and meshes nothing between calls."""

    def __init__(self, graph: TileGraph, settings: Settings) -> None:
        self._graph, self._snapshot, self._settings = graph, Snapshot(graph), settings
        self.altitudes, self.as_meshed = self._snapshot.altitudes, AsMeshed(self._snapshot, graph)
        self.ground = _Ground(graph, self._snapshot, settings)
        self.structure: _Structure | None = None  # a map of height maps never needs it

    @property
    def idle(self) -> bool:
        """Whether the viewer had been sent everything at the last step."""
        return self.ground.idle and (self.structure.idle if self.structure else not self._wants_structure)

    @property
    def is_behind(self) -> bool:
        return any(stream.is_behind for stream in (self.ground, self.structure) if stream)

    @property
    def triangles(self) -> int:
        return sum(stream.scene.triangles for stream in (self.ground, self.structure) if stream)

    def configure(self, settings: MeshSettings) -> None:
        self._settings = dataclasses.replace(self._settings, mesh=settings)

    def resend(self, now: float) -> None:
        """Send everything again, nearest first."""
        for stream in filter(None, (self.ground, self.structure)):
            stream.resend(now)

    def step(
        self, position: tuple[float, float], now: float, work_time: float = math.inf, played: float | None = None
    ) -> list[Update]:
        """What to send at time `now`, after about `work_time` seconds of the processor.

        `played` is the clock of a replay that waits while the mesh `is_behind`.
        """
        settings, updates = self._settings.mesh, []
        for stream in filter(None, (self.ground, self.structure)):
            stream.backlog.played = played
        if self.structure and not settings.structure:
            updates, self.structure = self.structure.withdraw(now), None
        ground = _share(settings, 1 - _STRUCTURE_SHARE) if self._wants_structure else settings
        self.ground.configure(ground)
        self.ground.watches = not self.structure  # what comes or goes is then structure
        began = time.thread_time()
        updates += self.ground.step(position, now, work_time * (_GROUND_TIME if self.structure else 1))
        if self._wants_structure and not self.structure and self.ground.is_within_budget:
            self.structure = _Structure(self._graph, self._snapshot, self._settings)
        if self.structure:
            self.structure.configure(_share(settings, _STRUCTURE_SHARE))
            updates += self.structure.step(position, now, max(began + work_time - time.thread_time(), work_time / 4))
        return updates

    @property
    def _wants_structure(self) -> bool:
        return self._settings.mesh.structure and self._snapshot.has_structure


def _share(settings: MeshSettings, share: float) -> MeshSettings:
    triangles, markers = int(share * settings.max_triangles), int(share * settings.max_markers)
    return dataclasses.replace(
        settings, max_triangles=triangles, max_markers=markers, max_bandwidth=share * settings.max_bandwidth
    )


def warm_up_mesh() -> None:
    """Compile the kernels, or load them from the cache."""
    graph, tile = TileGraph(1.0), flat_tile(0.0)
    tile.cells["intensity"] = 1
    graph.write((9, 0), tile)
    mesh = LiveMesh(graph, Settings())
    for now in (0.0, 1.0):
        graph.write((0, 0), tile)
        mesh.step((0.0, 0.0), now)
    sparse_post = np.ones((6, COLUMNS))
    sparse_post[:, 2] = range(0, 24, 4)
    mesh_samples(sparse_post, (0.0, 0.0), (0.0, 0.0, 4.0, 4.0), 1.0, Detail.of(0, 1.0))
