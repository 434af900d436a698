"""Keeps a viewer's mesh up to date with a growing map, within budgets of triangles, markers and bytes."""

import math
import time
from dataclasses import dataclass

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.mesh.layout import MAX_THRIFT, Point, choose_squares, distance, neighbor_steps
from terrain_recon.mesh.patches import Steps, mesh_patch
from terrain_recon.mesh.pyramid import OutOfTimeError, Pyramid, Square, ancestry
from terrain_recon.mesh.scene import Scene, Update
from terrain_recon.mesh.triangulation import Mesh
from terrain_recon.terrain.cells import TILE_SIZE, TileKey
from terrain_recon.terrain.graph import TileGraph

_MOVE = 0.4  # tiles that the vehicle goes before the squares are chosen anew
_FULL, _ROOMY = 0.9, 0.7  # shares of a budget above which detail is given up, and below which it is taken back
_LONGEST_WAIT = 2.0  # s that a change may wait for others to join it
_DUE = 0.1  # urgency times seconds waited, at which a change is meshed
_MANY_CELLS = 400
_NEIGHBOR_SHARE = 0.02  # of a tile's changed cells, as seams, gaps and shading reach into the next tile
_BURST = 0.15  # s of bandwidth that may go in one message
_REPEAT_AFTER = 10.0  # s; viewers drop markers without saying so
_REPEAT_SHARE = 0.1  # of the bandwidth


@dataclass
class _Change:
    since: float
    cells: float = 0.0


class LiveMesh:
    """Call `step` often, from one thread. It only reads the graph, and meshes nothing between calls."""

    def __init__(self, graph: TileGraph, settings: Settings) -> None:
        self.scene = Scene()
        self._graph, self._settings = graph, settings.mesh
        self._changes = graph.watch()
        self._pyramid = Pyramid(graph, settings.mesh.color, settings.vehicle)
        for key in graph.keys():  # noqa: SIM118
            self._pyramid.add(key)
        self._center: Point = (math.inf, math.inf)
        self._thrift = 0
        self._reviewed = False  # whether thrift was judged again, with the true cost of each square known
        self._layout: dict[Square, Steps] = {}
        self._pending: dict[Square, _Change] = {}
        self._replaced: dict[Square, set[Square]] = {}  # shown until these, which take its place, all are
        self._now = -math.inf
        self._credit = self._repeat_credit = 0.0  # bytes

    @property
    def idle(self) -> bool:
        """Whether the viewer had been sent everything at the last step."""
        return not (self._pending or self.scene.owes)

    def configure(self, settings: MeshSettings) -> None:
        if settings == self._settings:
            return
        self._pyramid.recolor(settings.color)
        self._settings = settings
        self._center = (math.inf, math.inf)
        for square in self._layout:
            self._touch(square, _MANY_CELLS)

    def resend(self, now: float) -> None:
        """Send everything again, nearest first."""
        self.scene.owe(sorted(self.scene.meshes, key=lambda square: distance(square, self._center)), now)

    def step(self, position: tuple[float, float], now: float, work_time: float = math.inf) -> list[Update]:
        """What to send at time `now`, after about `work_time` seconds of meshing at most."""
        self._pyramid.deadline = time.monotonic() + work_time
        self._earn(now)
        self._follow(position)
        self._mesh_changes()
        while self.scene.owes and self.scene.outbox_size < self._credit:
            self.scene.repay(now)
        while self._repeat_credit > 0 and self.scene.outbox_size < self._credit:
            if not (size := self.scene.repeat_oldest(now - _REPEAT_AFTER, now)):
                break
            self._repeat_credit -= size
        self._credit -= self.scene.outbox_size
        return self.scene.take()

    def _earn(self, now: float) -> None:
        rate, elapsed, self._now = self._settings.max_bandwidth * 1e6, now - self._now, now
        self._credit = min(self._credit + rate * elapsed, rate * _BURST)
        self._repeat_credit = min(self._repeat_credit + rate * _REPEAT_SHARE * elapsed, rate * _REPEAT_SHARE * _BURST)

    def _follow(self, position: tuple[float, float]) -> None:
        """Take in the vehicle's move and the map's changes."""
        side = TILE_SIZE * self._graph.resolution
        center = (position[0] / side, position[1] / side)
        changed = self._changes.take()
        for key in changed:
            self._pyramid.add(key)
        if math.dist(center, self._center) > _MOVE:
            self._center, self._reviewed = center, False
            self._lay_out(generous=True)
        elif any(self._square_of(key) is None for key in changed if key in self._graph):
            self._lay_out()
        touched: dict[TileKey, float] = dict(changed)
        for (x, y), cells in changed.items():
            for key in ((x + dx, y + dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1)):
                touched[key] = max(touched.get(key, 0), _NEIGHBOR_SHARE * min(cells, _MANY_CELLS))
        self._pyramid.invalidate(set(touched))
        for key, weight in touched.items():
            if square := self._square_of(key):
                self._touch(square, weight / 4 ** square[0])

    def _square_of(self, key: TileKey) -> Square | None:
        return next((square for square in ancestry((0, *key)) if square in self._layout), None)

    def _touch(self, square: Square, cells: float) -> None:
        self._pending.setdefault(square, _Change(self._now)).cells += cells

    def _fits(self, squares: set[Square], share: float) -> bool:
        """Squares that are not meshed yet are taken to cost what the others do on average."""
        scene = self.scene
        usual = scene.triangles / max(len(scene.meshes), 8)
        triangles = sum(scene.cost(square) if square in scene.meshes else usual for square in squares)
        return len(squares) <= share * self._settings.max_markers and triangles <= share * self._settings.max_triangles

    def _lay_out(self, generous: bool = False) -> None:
        while generous and self._thrift:
            if not self._fits(choose_squares(self._pyramid, self._center, self._thrift - 1), _ROOMY):
                break
            self._thrift -= 1
        squares = choose_squares(self._pyramid, self._center, self._thrift)
        while self._thrift < MAX_THRIFT and not self._fits(squares, _FULL):
            self._thrift += 1
            squares = choose_squares(self._pyramid, self._center, self._thrift)
        old, self._layout = self._layout, {square: neighbor_steps(square, squares) for square in squares}
        self._pending = {square: change for square, change in self._pending.items() if square in squares}
        self._replaced = {square: set() for square in self.scene.meshes if square not in squares}
        for square, steps in self._layout.items():
            if old.get(square) != steps:
                self._touch(square, _MANY_CELLS)
            if square not in self.scene.meshes:
                for larger in self._replaced.keys() & ancestry(square):
                    self._replaced[larger].add(square)
        for square, heirs in self._replaced.items():
            heirs.update(larger for larger in ancestry(square) if larger in squares and larger not in self.scene.meshes)

    def _mesh_changes(self) -> None:
        for square in self._due():
            # Half of the bandwidth stays free for a viewer that has just joined.
            if self.scene.outbox_size >= self._credit * (0.5 if self.scene.owes else 1):
                break
            try:
                mesh = mesh_patch(self._pyramid, square, self._layout[square], self._settings, self._graph.resolution)
            except OutOfTimeError:
                break
            if not self._make_room(square, mesh):
                self._thrift = min(self._thrift + 1, MAX_THRIFT)
                self._lay_out()
                break
            self.scene.show(square, mesh, self._now)
            del self._pending[square]
            if time.monotonic() > self._pyramid.deadline:
                break
        for square, heirs in list(self._replaced.items()):
            if heirs <= self.scene.meshes.keys():
                self._retire(square)
        if self.scene.outbox_size and self._thrift < MAX_THRIFT and not self._fits(set(self._layout), _FULL):
            self._lay_out()
        elif not (self._reviewed or self._pending):
            self._reviewed = True  # only once, or detail could come and go for ever
            self._lay_out(generous=True)

    def _due(self) -> list[Square]:
        """The changes to mesh now: the nearest and the most changed first, and none for ever last."""
        ranks = {}
        for square, change in self._pending.items():
            urgency = math.sqrt(min(change.cells, _MANY_CELLS) + 0.01) / (1 + distance(square, self._center)) ** 2
            waited = self._now - change.since
            if urgency * (waited + 0.05) >= _DUE or waited >= _LONGEST_WAIT or square not in self.scene.meshes:
                ranks[square] = urgency * (0.5 + waited) ** 2
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def _make_room(self, square: Square, mesh: Mesh) -> bool:
        """Remove squares that are on their way out, farthest first, until `mesh` fits the budgets."""
        scene, settings = self.scene, self._settings
        while (
            scene.triangles - scene.cost(square) + len(mesh.triangles) > settings.max_triangles
            or scene.markers + (not scene.cost(square)) > settings.max_markers
        ):
            if not self._replaced:
                return False
            self._retire(max(self._replaced, key=lambda old: distance(old, self._center)))
        return True

    def _retire(self, square: Square) -> None:
        del self._replaced[square]
        self.scene.remove(square, self._now)
