"""Keeps one of a viewer's meshes up to date with a growing map, within budgets of triangles, markers and bytes."""

import math
import time
from collections.abc import Iterable

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import GROUND, TILE_SIZE, TileKey
from terrain_recon.map.graph import Moves, TileGraph
from terrain_recon.mesh.allowance import Allowance
from terrain_recon.mesh.backlog import LONGEST_WAIT, MANY_CELLS, NEAR, Backlog
from terrain_recon.mesh.coverage import Coverage
from terrain_recon.mesh.layout import Point, distance
from terrain_recon.mesh.moving import moved_meshes
from terrain_recon.mesh.novelty import Lookout
from terrain_recon.mesh.patches import Steps
from terrain_recon.mesh.pyramid import OutOfTimeError, Pyramid, Square
from terrain_recon.mesh.scene import Scene, Update
from terrain_recon.mesh.snapshot import Snapshot
from terrain_recon.mesh.triangulation import Mesh

_MOVE = 0.4  # tiles that the vehicle goes before the squares are chosen anew
_NEIGHBOR_SHARE = 0.02  # of a tile's changed cells, as seams, gaps and shading reach into the next tile
_LOOKING_SHARE = 0.3  # of the time for work, spent on finding striking changes
_LEAST_WORK = 0.005  # s
_RESERVE = 0.7  # of a burst, kept for striking changes; a viewer that has just joined may take half of it
_REPEAT_AFTER = 10.0  # s; viewers drop markers without saying so


class MeshStream:
    """Takes in the map's changes, and makes and sends the meshes of one kind that are due."""

    namespace: str
    watched_layer = GROUND  # in which a striking change shows
    least_coarseness = 0
    shortest_wait = 0.0  # s, for a change that is not striking
    follows_neighbors = True  # whether a square's sides depend on its neighbours' levels

    def __init__(self, graph: TileGraph, snapshot: Snapshot, settings: Settings) -> None:
        self.scene = Scene(self.namespace)
        self.backlog = Backlog(self.scene.meshes, self.shortest_wait)
        self.watches = True  # for striking changes
        self.moved_at = -math.inf  # when what is shown last moved with the map
        self._graph, self._snapshot, self._settings = graph, snapshot, settings.mesh
        self._changes = graph.watch()
        self._stale: set[TileKey] = set()  # changed since the snapshot took them
        self._pyramid = Pyramid(snapshot, settings.mesh.color, settings.vehicle)
        for key in graph.keys():  # noqa: SIM118
            self._pyramid.add(key)
        self._coverage = Coverage(
            self._pyramid, self.scene, settings.mesh, self.least_coarseness, self.follows_neighbors
        )
        self._reviewed = False  # whether coarseness was judged again, with the true cost of each square known
        self._lookout, self._allowance = Lookout(self.watched_layer), Allowance()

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

    def step(self, position: tuple[float, float], now: float, work_time: float = math.inf) -> list[Update]:
        """What to send at time `now`, after about `work_time` seconds of the processor."""
        began, side, allowance = time.thread_time(), TILE_SIZE * self._graph.resolution, self._allowance
        allowance.earn(self._settings.max_bandwidth, now)
        self.backlog.follow(center := (position[0] / side, position[1] / side), now)
        self._take_changes(center)
        if self._can_send(0):
            if not (late := self.backlog.late()):
                self._look_for_striking(time.thread_time() + work_time * _LOOKING_SHARE)
            self._mesh_squares(dict.fromkeys(late + self.backlog.due()), late, began + work_time)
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

    def _can_send(self, reserve: float) -> bool:
        return self._allowance.covers(self.scene.outbox_size, self.watches * reserve)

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
            del self.backlog.changes[square]
        self._lookout.keep(squares)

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
        touched: dict[TileKey, float] = dict(changed)
        for changed_key, cells in changed.items():
            share = _NEIGHBOR_SHARE * min(cells, MANY_CELLS)
            for key in _around(*changed_key):
                if touched.get(key, -1) < share:
                    touched[key] = share
        self._stale.update(filter(graph.__contains__, touched))
        has_moved = self.moved_at == self.backlog.now
        if useless := {key for key in changed if has_moved or key not in graph}:  # even as a neighbour
            self._renew(useless)
        for key, weight in touched.items():
            if square := coverage.square_of(key):
                self.backlog.touch(square, weight / 4 ** square[0])
                if self.watches and changed.get(key) and distance(square, center) < NEAR:
                    self._lookout.suspect(square)

    def _look_for_striking(self, deadline: float) -> None:
        """In turn, since each look composes a tile."""
        for square in self._lookout.suspects():
            if (change := self.backlog.changes.get(square)) and distance(square, self.backlog.position) < NEAR:
                tile = self._graph.read(square[1:])
                change.striking_cells = self._lookout.striking_cells(square, tile, self._settings.tolerance)
            if time.thread_time() > deadline:
                return

    def _stale_within(self, square: Square) -> set[TileKey]:
        level, x, y = square
        if level == 0:
            return self._stale & {(x, y)}
        return {key for key in self._stale if key[0] >> level == x and key[1] >> level == y}

    def _renew(self, keys: set[TileKey]) -> None:
        """Take in these tiles' changes. Their neighbours' meshes must then meet them anew."""
        around = {near for key in keys for near in _around(*key)}
        self._stale -= keys
        self._snapshot.renew(keys)
        self._pyramid.invalidate(around)
        for square in filter(None, map(self._coverage.square_of, around)):
            self.backlog.touch(square, 0.0)

    def _mesh_squares(self, squares: Iterable[Square], late: list[Square], deadline: float) -> None:
        backlog = self.backlog
        for count, square in enumerate(squares):
            if count and time.thread_time() > deadline:
                return
            change = backlog.changes[square]
            # One square that has waited long passes too, so that striking changes cannot starve the rest.
            is_overdue = not count and backlog.now - change.since >= LONGEST_WAIT and not self.scene.owes
            if not self._can_send(0 if is_overdue or change.striking_cells or square in late else _RESERVE):
                continue
            if square[0] == 0 or not change.is_renewed:
                change.is_renewed = True
                self._renew(self._stale_within(square))
            # The time may be gone by now, at every step.
            self._pyramid.deadline = max(deadline, time.thread_time() + _LEAST_WORK) if square[0] else math.inf
            try:
                mesh = self._mesh(square, self._coverage.squares[square])
            except OutOfTimeError:
                return
            if not self._coverage.make_room(square, len(mesh.triangles), backlog.now):
                self._coverage.coarsen()
                self._lay_out()
                return
            self.scene.show(square, mesh, backlog.now)
            del backlog.changes[square]
            if square[0] == 0:
                self._lookout.remember(square, self._snapshot.read(square[1:]))
            if self._stale_within(square):
                backlog.touch(square, 1.0)

    def _review(self, now: float) -> None:
        self._coverage.retire_replaced(now)
        if self.scene.outbox_size and self._coverage.is_too_fine:
            self._lay_out()
        elif not (self._reviewed or self.backlog.changes):
            self._reviewed = True  # only once, or detail could come and go for ever
            self._lay_out(generous=True)


def _around(x: int, y: int) -> list[TileKey]:
    return [(column, row) for column in (x - 1, x, x + 1) for row in (y - 1, y, y + 1)]
