"""Keeps one of a viewer's meshes up to date with a growing map, within budgets of triangles, markers and bytes."""

import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import TILE_SIZE, TileKey, around
from terrain_recon.map.graph import Changes, Moves, TileGraph
from terrain_recon.mesh.allowance import Allowance
from terrain_recon.mesh.backlog import FEWEST_NEWS, LONGEST_WAIT, Backlog
from terrain_recon.mesh.coverage import Coverage
from terrain_recon.mesh.layout import Point, distance
from terrain_recon.mesh.moving import moved_meshes
from terrain_recon.mesh.patches import Steps
from terrain_recon.mesh.pyramid import OutOfTimeError, Pyramid, Square, ancestry
from terrain_recon.mesh.scene import Scene, Update
from terrain_recon.mesh.snapshot import Snapshot
from terrain_recon.mesh.triangulation import Mesh

_MOVE = 0.4  # tiles that the vehicle goes before the squares are chosen anew
_LEAST_SHARE = 0.25  # of the time for work, which news never takes from the rest
_LEAST_WORK = 0.005  # s
_RESERVE = 0.7  # of a burst, kept for news; a viewer that has just joined may take half of it
_REPEAT_AFTER = 10.0  # s; viewers drop markers without saying so

Material = NDArray[Any]


class MeshStream:
    """Takes in the map's changes, and makes and sends the meshes of one kind that are due.

    Every scan touches every tile in its reach, far more than can be meshed. So the squares near the vehicle are looked
    at in turn, and those with news go at once. All else shares the time that is left.
    """

    namespace: str
    least_coarseness = 0
    turn = 0.0  # s between looks at a square nearby
    shortest_wait = 0.0  # s, for a change that is no news
    delay = 0.0  # s by which changes may be made known late
    follows_neighbors = True  # whether a square's sides depend on its neighbours' levels

    def __init__(self, graph: TileGraph, snapshot: Snapshot, changes: Changes, settings: Settings) -> None:
        self.scene = Scene(self.namespace)
        self.backlog = Backlog(self.scene.meshes, self.turn, self.shortest_wait, self.delay)
        self.moved_at = -math.inf  # when what is shown last moved with the map
        self._graph, self._snapshot, self._settings = graph, snapshot, settings.mesh
        self._changes = changes
        self._stale: set[TileKey] = set()  # changed since they were last taken in
        self._meshed: dict[Square, Material] = {}  # what each mesh of one tile was made from
        self._pyramid = Pyramid(snapshot, settings.mesh.color, settings.vehicle)
        for key in graph.keys():  # noqa: SIM118
            self._pyramid.add(key)
        self._coverage = Coverage(
            self._pyramid, self.scene, settings.mesh, self.least_coarseness, self.follows_neighbors
        )
        self._reviewed = False  # whether coarseness was judged again, with the true cost of each square known
        self.allowance = Allowance()

    @property
    def idle(self) -> bool:
        """Whether the viewer had been sent everything at the last step."""
        return not (self.backlog.changes or self.scene.owes)

    @property
    def is_behind(self) -> bool:
        """Whether a replay should wait, as changes by the vehicle are late for want of time and not of bandwidth."""
        return self._can_send(0) and bool(self.backlog.late())

    @property
    def is_within_budget(self) -> bool:
        return self.scene.triangles <= self._settings.max_triangles and self.scene.markers <= self._settings.max_markers

    def withdraw(self, now: float) -> list[Update]:
        """What removes all of it from the viewer."""
        for square in list(self.scene.meshes):
            self.scene.remove(square, now)
        return self.scene.take()

    def configure(self, settings: MeshSettings) -> None:
        if settings == self._settings:
            return
        self._pyramid.recolor(settings.color)
        self._settings = self._coverage.settings = settings
        self._coverage.center = (math.inf, math.inf)
        for square in self._coverage.squares:
            self.backlog.touch(square)

    def resend(self, now: float) -> None:
        """Send everything again, nearest first."""
        self._owe(self.scene.meshes, now)

    def step(self, position: tuple[float, float], now: float, work_time: float, urgent_time: float) -> list[Update]:
        """What to send at time `now`, after about `work_time` seconds, or up to `urgent_time` for news nearby."""
        began, side, allowance = time.thread_time(), TILE_SIZE * self._graph.resolution, self.allowance
        allowance.earn(self._settings.max_bandwidth, now)
        self.backlog.follow(center := (position[0] / side, position[1] / side), now)
        self._take_changes(center)
        if self._can_send(0):
            self._mesh_news([*dict.fromkeys(self.backlog.late() + self.backlog.urgent())], began + urgent_time)
            deadline = max(began + work_time, time.thread_time() + _LEAST_SHARE * work_time)
            if not self.backlog.urgent():
                self._mesh_due(deadline)
            if time.thread_time() < deadline:
                self._mesh_news(self.backlog.early(), deadline)
        self._review(now)
        while self.scene.owes and self._can_send(_RESERVE / 2):
            self.scene.repay(now)
        while allowance.for_repeats > 0 and self._can_send(_RESERVE):
            if not (size := self.scene.repeat_oldest(now - _REPEAT_AFTER, now)):
                break
            allowance.for_repeats -= size
        allowance.spend(self.scene.outbox_size)
        return self.scene.take()

    def _mesh(self, square: Square, steps: Steps) -> Mesh:
        """May raise OutOfTimeError."""
        raise NotImplementedError

    def _material(self, key: TileKey) -> Material:
        """What a tile's mesh is made from, as far as it shows news."""
        raise NotImplementedError

    def _has_news(self, before: Material, after: Material) -> bool:
        raise NotImplementedError

    def _affected(self, changed: Mapping[TileKey, int]) -> Mapping[TileKey, float]:
        """The tiles that are out of date after these changes, and by about how many cells."""
        return changed

    def _can_send(self, reserve: float) -> bool:
        return self.allowance.covers(self.scene.outbox_size, reserve)

    def _owe(self, squares: Iterable[Square], now: float) -> None:
        self.scene.owe(sorted(squares, key=lambda square: distance(square, self.backlog.position)), now)

    def _move_along(self, moves: Moves) -> None:
        """Composing a whole map again takes long. Meanwhile, what is shown goes where its tiles went, if far."""
        moved = moved_meshes(self.scene.meshes, moves, self._graph.resolution, self._settings.tolerance)
        for square, mesh in moved.items():
            self.scene.replace(square, mesh)
        if moved:
            self.moved_at = self.backlog.now
            self._owe({*moved, *self.scene.owed}, self.backlog.now)

    def _lay_out(self, generous: bool = False) -> None:
        for square in self._coverage.choose(generous):
            self.backlog.touch(square)
        squares = self._coverage.squares
        for square in self.backlog.changes.keys() - squares.keys():
            self.backlog.hand_over(square, next((larger for larger in ancestry(square) if larger in squares), None))
        self._meshed = {square: tile for square, tile in self._meshed.items() if square in squares}

    def _take_changes(self, center: Point) -> None:
        changed, coverage, graph = self._changes.take(), self._coverage, self._graph
        while self._changes.moves:
            self._move_along(self._changes.moves.popleft())
        unplaced = [key for key in changed if key in graph and (0, *key) not in coverage.squares]
        for key in unplaced:
            self._pyramid.add(key)
        if math.dist(center, coverage.center) > _MOVE:
            coverage.center, self._reviewed = center, False
            self._lay_out(generous=True)
        elif not all(map(coverage.square_of, unplaced)):
            self._lay_out()
        for key, cells in self._affected(changed).items():
            self._note_change(key, cells)
        has_moved = self.moved_at == self.backlog.now
        if useless := {key for key in changed if has_moved or key not in graph}:  # even as a neighbour
            self._renew(useless)

    def _note_change(self, key: TileKey, cells: float) -> None:
        if key in self._graph:
            self._stale.add(key)
        if square := self._coverage.square_of(key):
            self.backlog.touch(square, cells / 4 ** square[0])

    def _stale_within(self, square: Square) -> set[TileKey]:
        level, x, y = square
        if level == 0:
            return self._stale & {(x, y)}
        return {key for key in self._stale if key[0] >> level == x and key[1] >> level == y}

    def _renew(self, keys: set[TileKey]) -> None:
        """Take in these tiles' changes. Their neighbours' meshes must then meet them anew."""
        neighbors = {near for key in keys for near in around(*key)}
        self._stale -= keys
        self._pyramid.invalidate(neighbors)
        for square in filter(None, map(self._coverage.square_of, neighbors)):
            self.backlog.touch(square, 0.0)

    def _mesh_news(self, squares: list[Square], deadline: float) -> None:
        for count, square in enumerate(squares):
            if count and time.thread_time() > deadline:
                return
            change = self.backlog.changes[square]
            change.has_news = change.has_news or square[0] > 0 or self._look_at(square)
            if not change.has_news:
                self.backlog.put_off(square)
            elif not (self._can_send(0) and self._remesh(square, deadline)):
                return

    def _look_at(self, square: Square) -> bool:
        """Whether a square of one tile has news."""
        before = self._meshed.get(square)
        return before is None or self._has_news(before, self._material(square[1:]))

    def _mesh_due(self, deadline: float) -> None:
        backlog = self.backlog
        for count, square in enumerate(backlog.due()):
            if count and time.thread_time() > deadline:
                return
            # One square that has waited long passes in any case, so that news cannot starve the rest.
            has_waited = backlog.now - backlog.changes[square].since >= LONGEST_WAIT
            reserve = 0 if has_waited and not count and not self.scene.owes else _RESERVE
            if not (self._can_send(reserve) and self._remesh(square, deadline)):
                return

    def _remesh(self, square: Square, deadline: float) -> bool:
        """Returns whether it is done. If not, the time is up or the squares were chosen anew."""
        backlog, change = self.backlog, self.backlog.changes[square]
        if square[0] == 0 or not change.is_renewed:
            change.is_renewed = True
            self._renew(self._stale_within(square))
        # The time may be gone by now, at every step.
        self._pyramid.deadline = max(deadline, time.thread_time() + _LEAST_WORK) if square[0] else math.inf
        try:
            mesh = self._mesh(square, self._coverage.squares[square])
        except OutOfTimeError:
            return False
        if not self._coverage.make_room(square, len(mesh.triangles), backlog.now):
            self._coverage.coarsen()
            self._lay_out()
            return False
        self.scene.show(square, mesh, backlog.now)
        backlog.finish(square)
        if square[0] == 0:
            self._meshed[square] = self._material(square[1:])
        if self._stale_within(square):
            backlog.touch(square, FEWEST_NEWS)
        return True

    def _review(self, now: float) -> None:
        self._coverage.retire_replaced(now)
        if self.scene.outbox_size and self._coverage.is_too_fine:
            self._lay_out()
        elif not (self._reviewed or self.backlog.changes):
            self._reviewed = True  # only once, or detail could come and go for ever
            self._lay_out(generous=True)
