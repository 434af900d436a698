"""The live mesh: the ground and the structure, each streamed at its own pace within a share of the budgets."""

import dataclasses
import math
import time
from collections.abc import Mapping

import numpy as np

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import COLORED, STRUCTURE, TILE_SIZE, Tile, TileKey, around, flat_tile
from terrain_recon.map.graph import Moves, TileGraph
from terrain_recon.map.region import read_cells
from terrain_recon.mesh.backlog import MANY_CELLS
from terrain_recon.mesh.novelty import densities, ground_has_news, structure_has_news
from terrain_recon.mesh.patches import Steps, mesh_patch
from terrain_recon.mesh.pyramid import Square
from terrain_recon.mesh.scene import Update
from terrain_recon.mesh.snapshot import AsMeshed, Snapshot
from terrain_recon.mesh.streaming import Material, MeshStream
from terrain_recon.mesh.structure.meshing import Detail, mesh_samples
from terrain_recon.mesh.structure.shell import COLUMNS
from terrain_recon.mesh.structure.squares import SquareMesher
from terrain_recon.mesh.triangulation import Mesh

_STRUCTURE_SHARE = 0.5  # of each budget, once the map has any
_GROUND_TIME = 0.6  # of the time beside the structure; more while the vehicle lacks ground
_NEIGHBOR_SHARE = 0.02  # of a tile's changed cells, as seams, gaps and shading reach into the next tile


class _Ground(MeshStream):
    """It alone renews the snapshot, since composing a tile costs more than meshing it."""

    namespace, turn, shortest_wait, delay = "terrain", 0.55, 1.0, 0.75

    def __init__(self, graph: TileGraph, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(graph, snapshot, graph.watch(), settings)
        self._unread: dict[TileKey, int] = {}  # the cells of each tile that changed since the snapshot took it

    def _mesh(self, square: Square, steps: Steps) -> Mesh:
        return mesh_patch(self._pyramid, square, steps, self._settings, self._graph.resolution)

    def _mesh_news(self, squares: list[Square], deadline: float) -> None:
        """From drafts, which spare most sheets. Those are put right like any change that is no news."""
        with self._snapshot.drafting(self.backlog.now) as drafts:
            super()._mesh_news(squares, deadline)
        for key in drafts:
            self._unread.setdefault(key, 0)
            self._note_change(key, 0.0)

    def _look_at(self, square: Square) -> bool:
        self._read_again({square[1:]})
        self._snapshot.read(square[1:])  # so that its cost counts as the look's
        return super()._look_at(square)

    def _material(self, key: TileKey) -> Material:
        """With the first cells of the next tiles, up to which it reaches."""
        return read_cells(self._snapshot, key[0] * TILE_SIZE, key[1] * TILE_SIZE, *(TILE_SIZE + 1,) * 2, "ground")

    def _has_news(self, before: Material, after: Material) -> bool:
        return ground_has_news(before, after, self._settings.tolerance)

    def _affected(self, changed: Mapping[TileKey, int]) -> Mapping[TileKey, float]:
        touched: dict[TileKey, float] = dict(changed)
        for changed_key, cells in changed.items():
            share = _NEIGHBOR_SHARE * min(cells, MANY_CELLS)
            for key in around(*changed_key):
                if touched.get(key, -1) < share:
                    touched[key] = share
        for key, weight in touched.items():
            if key in self._graph or key in changed:
                self._unread[key] = self._unread.get(key, 0) + math.ceil(weight)
        return touched

    def _read_again(self, keys: set[TileKey]) -> None:
        self._snapshot.renew({key: self._unread.pop(key) for key in keys if key in self._unread})

    def _renew(self, keys: set[TileKey]) -> None:
        self._read_again(keys)
        super()._renew(keys)

    def _move_along(self, moves: Moves) -> None:
        self._snapshot.pass_on(moves)
        super()._move_along(moves)


class _Structure(MeshStream):
    """It follows the snapshot. A square costs several times the ground's, so full detail reaches less far."""

    namespace, least_coarseness, follows_neighbors = "structure", 1, False
    shortest_wait, delay = 1.5, 1.5

    def __init__(self, graph: TileGraph, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(graph, snapshot, snapshot.watch(), settings)
        self._mesher = SquareMesher(self._snapshot)

    def _mesh(self, square: Square, steps: Steps) -> Mesh:
        return self._mesher.mesh(square, self._settings, self._pyramid.deadline)

    def _material(self, key: TileKey) -> Material:
        points = tile.structure if (tile := self._snapshot.read(key)) else np.zeros(0, STRUCTURE)
        return densities(points, self._graph.resolution)

    def _has_news(self, before: Material, after: Material) -> bool:
        return structure_has_news(before, after)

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
        self,
        position: tuple[float, float],
        now: float,
        work_time: float = math.inf,
        played: float | None = None,
        urgent_time: float = 0.0,
    ) -> list[Update]:
        """What to send at time `now`, after about `work_time` seconds of the processor.

        News nearby comes first, and may take up to `urgent_time` where that is longer.
        `played` is the clock of a replay that waits while the mesh `is_behind`.
        """
        settings, updates = self._settings.mesh, []
        for stream in filter(None, (self.ground, self.structure)):
            stream.backlog.played = played
        if self.structure and not settings.structure:
            updates, self.structure = self.structure.withdraw(now), None
        ground = _share(settings, 1 - _STRUCTURE_SHARE) if self._wants_structure else settings
        self.ground.configure(ground)
        urgent_time, share = max(urgent_time, work_time), _GROUND_TIME if self.structure else 1
        began = time.thread_time()
        updates += self.ground.step(
            position, now, share * work_time, (1 if self.ground.backlog.has_hole else share) * urgent_time
        )
        if self._wants_structure and not self.structure and self.ground.is_within_budget:
            self.structure = _Structure(self._graph, self._snapshot, self._settings)
        if self.structure:
            self.structure.configure(_share(settings, _STRUCTURE_SHARE))
            spent = time.thread_time() - began
            times = (max(whole - spent, (1 - _GROUND_TIME) * whole) for whole in (work_time, urgent_time))
            updates += self.structure.step(position, now, *times)
            self.ground.allowance.take_unused(self.structure.allowance)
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
    tile.cells["flags"][:, 0] |= COLORED
    graph.write((9, 0), tile)
    mesh = LiveMesh(graph, Settings())
    for now in (0.0, 1.0, 2.0):
        graph.write((0, 0), Tile(tile.cells, np.zeros(1, STRUCTURE)))
        mesh.step((0.0, 0.0), now)
    sparse_post = np.ones((6, COLUMNS))
    sparse_post[:, 2] = range(0, 24, 4)
    mesh_samples(sparse_post, (0.0, 0.0), (0.0, 0.0, 4.0, 4.0), 1.0, Detail.of(0, 1.0))
