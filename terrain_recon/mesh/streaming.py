"""Keeps one of a viewer's meshes up to date with a growing map, within budgets of triangles, markers and bytes."""

import itertools
import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.graph import TileGraph
from terrain_recon.mesh.layout import MAX_COARSENESS, Point, choose_squares, distance, neighbor_steps
from terrain_recon.mesh.novelty import measured_heights, novel_cells
from terrain_recon.mesh.patches import Steps
from terrain_recon.mesh.pyramid import OutOfTimeError, Pyramid, Square, ancestry
from terrain_recon.mesh.scene import Scene, Update
from terrain_recon.mesh.snapshot import Snapshot
from terrain_recon.mesh.triangulation import Mesh

_MOVE = 0.4  # tiles that the vehicle goes before the squares are chosen anew
_FULL, _ROOMY = 0.9, 0.7  # shares of a budget above which detail is given up, and below which it is taken back
_LONGEST_WAIT = 2.0  # s that a change may wait for others to join it
_DUE = 0.1  # urgency times seconds waited, at which a change is meshed
_MISSING = 8  # times the urgency, for a square that the viewer lacks
_MANY_CELLS = 400
_NEIGHBOR_SHARE = 0.02  # of a tile's changed cells, as seams, gaps and shading reach into the next tile
_NEAR = 1.6  # tiles from the vehicle within which distance counts little, and striking changes go first
_IN_SIGHT = 2.6  # tiles from the vehicle within which a replay waits for missing squares
_LATE = 0.6  # s of a replay, after which it waits for a change nearby
_LOOK_AHEAD = 0.5  # s; about as long as a mesh takes to reach the screen
_STRIKING_RISE = 4  # tolerances
_STRIKING_CELLS = 4
_STRIKING_TIME = 3  # times the usual time for work
_LOOKING_SHARE = 0.2  # of that time, spent on finding them
_LEAST_WORK = 0.005  # s
_BURST = 0.2  # s of bandwidth that may go in one message
_RESERVE = 0.7  # of a burst, kept for striking changes; a viewer that has just joined may take half of it
_REPEAT_AFTER = 10.0  # s; viewers drop markers without saying so
_REPEAT_SHARE = 0.1  # of the bandwidth


@dataclass
class _Change:
    since: float
    played: float | None = None  # by a replay's clock, since when it has had cells
    cells: float = 0.0
    striking_cells: int = 0  # near the vehicle, and moved by more than noise
    is_renewed: bool = False  # only once, or a square that takes several steps might never be done


class MeshStream:
    """Chooses the squares of one kind of mesh, and which of them to make and send next."""

    namespace: str
    watched_layer = "ground"  # in which a striking change shows
    least_coarseness = 0
    shortest_wait = 0.0  # s, for a change that is not striking
    follows_neighbors = True  # whether a square's sides depend on its neighbours' levels

    def __init__(self, graph: TileGraph, snapshot: Snapshot, settings: Settings) -> None:
        self.scene = Scene(self.namespace)
        self._graph, self._settings = graph, settings.mesh
        self._changes = graph.watch()
        self._snapshot = snapshot
        self._stale: set[TileKey] = set()  # changed since the snapshot took them
        self._pyramid = Pyramid(self._snapshot, settings.mesh.color, settings.vehicle)
        for key in graph.keys():  # noqa: SIM118
            self._pyramid.add(key)
        self._position: Point = (0.0, 0.0)
        self._ahead: Point = (0.0, 0.0)  # where the vehicle will be, as an offset
        self._waypoint = self._position, -math.inf  # an earlier position, and its time
        self._center: Point = (math.inf, math.inf)  # of the layout
        self._coarseness = self.least_coarseness
        self._reviewed = False  # whether coarseness was judged again, with the true cost of each square known
        self._layout: dict[Square, Steps] = {}
        self._levels: list[int] = []  # those in the layout
        self._pending: dict[Square, _Change] = {}
        self._replaced: dict[Square, set[Square]] = {}  # shown until these, which take its place, all are
        self._meshed: dict[Square, NDArray[np.float32]] = {}  # the heights behind each mesh of one tile
        self._unchecked: dict[Square, None] = {}  # those nearby that changed, oldest first
        self.watches = True  # for striking changes
        self.played: float | None = None  # the clock of a replay
        self._now = -math.inf
        self._credit = self._repeat_credit = 0.0  # bytes

    @property
    def idle(self) -> bool:
        """Whether the viewer had been sent everything at the last step."""
        return not (self._pending or self.scene.owes)

    @property
    def is_behind(self) -> bool:
        """Whether a replay should wait, as changes by the vehicle are late for want of time and not of bandwidth."""
        return any(map(self._is_late, self._pending)) and self._can_send(0)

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
        self._settings = settings
        self._center = (math.inf, math.inf)
        for square in self._layout:
            self._touch(square, _MANY_CELLS)

    def resend(self, now: float) -> None:
        """Send everything again, nearest first."""
        self.scene.owe(sorted(self.scene.meshes, key=lambda square: distance(square, self._center)), now)

    def step(self, position: tuple[float, float], now: float, work_time: float = math.inf) -> list[Update]:
        """What to send at time `now`, after about `work_time` seconds of meshing, or more for striking changes."""
        self._earn(now)
        self._follow(position)
        if not self.is_behind:
            self._look_for_striking(work_time)
        self._mesh_changes(work_time)
        while self.scene.owes and self._can_send(_RESERVE / 2):
            self.scene.repay(now)
        while self._repeat_credit > 0 and self._can_send(_RESERVE):
            if not (size := self.scene.repeat_oldest(now - _REPEAT_AFTER, now)):
                break
            self._repeat_credit -= size
        self._credit -= self.scene.outbox_size
        return self.scene.take()

    def _mesh(self, square: Square, steps: Steps) -> Mesh:
        """May raise OutOfTimeError."""
        raise NotImplementedError

    def _earn(self, now: float) -> None:
        rate, elapsed, self._now = self._settings.max_bandwidth * 1e6, now - self._now, now
        self._credit = min(self._credit + rate * elapsed, rate * _BURST)
        self._repeat_credit = min(self._repeat_credit + rate * _REPEAT_SHARE * elapsed, rate * _REPEAT_SHARE * _BURST)

    def _can_send(self, reserve: float) -> bool:
        return (
            self._credit - self.scene.outbox_size > self.watches * reserve * _BURST * self._settings.max_bandwidth * 1e6
        )

    def _follow(self, position: tuple[float, float]) -> None:
        """Take in the vehicle's move and the map's changes."""
        side = TILE_SIZE * self._graph.resolution
        center = self._position = (position[0] / side, position[1] / side)
        (x0, y0), then = self._waypoint
        clock = self._now if self.played is None else self.played
        if (elapsed := abs(clock - then)) >= _LOOK_AHEAD:
            self._ahead = ((center[0] - x0) * _LOOK_AHEAD / elapsed, (center[1] - y0) * _LOOK_AHEAD / elapsed)
            self._waypoint = center, clock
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
            share = _NEIGHBOR_SHARE * min(cells, _MANY_CELLS)
            for key in itertools.product((x - 1, x, x + 1), (y - 1, y, y + 1)):
                if touched.get(key, -1) < share:
                    touched[key] = share
        self._stale.update(key for key in touched if key in self._graph)
        self._renew({key for key in changed if key not in self._graph})
        for key, weight in touched.items():
            if square := self._square_of(key):
                self._touch(square, weight / 4 ** square[0])
                if self.watches and changed.get(key) and square in self._meshed and distance(square, center) < _NEAR:
                    self._unchecked[square] = None

    def _look_for_striking(self, work_time: float) -> None:
        """In turn, since each look composes a tile."""
        began = time.monotonic()
        while self._unchecked and time.monotonic() - began <= work_time * _LOOKING_SHARE:
            del self._unchecked[square := next(iter(self._unchecked))]
            if square in self._pending and square in self._meshed and distance(square, self._position) < _NEAR:
                self._pending[square].striking_cells = self._striking_cells(square)

    def _stale_within(self, square: Square) -> set[TileKey]:
        level, x, y = square
        if level == 0:
            return self._stale & {(x, y)}
        return {key for key in self._stale if key[0] >> level == x and key[1] >> level == y}

    def _renew(self, keys: set[TileKey]) -> None:
        """Take in these tiles' changes. Their neighbours' meshes must then meet them anew."""
        around = {near for x, y in keys for near in itertools.product((x - 1, x, x + 1), (y - 1, y, y + 1))}
        self._stale -= keys
        self._snapshot.renew(keys)
        self._pyramid.invalidate(around)
        for square in filter(None, map(self._square_of, around)):
            self._touch(square, 0.0)

    def _striking_cells(self, square: Square) -> int:
        """Every scan touches every tile nearby, far more than can be sent, so the count of updates does not tell."""
        heights = measured_heights(self._graph, square[1:], self.watched_layer)
        count = novel_cells(self._meshed[square], heights, _STRIKING_RISE * self._settings.tolerance)
        return count if count >= _STRIKING_CELLS else 0

    def _square_of(self, key: TileKey) -> Square | None:
        for level in self._levels:
            if (square := (level, key[0] >> level, key[1] >> level)) in self._layout:
                return square
        return None

    def _touch(self, square: Square, cells: float) -> None:
        change = self._pending.setdefault(square, _Change(self._now))
        change.cells += cells
        if cells and change.played is None:
            change.played = self.played

    def _is_late(self, square: Square) -> bool:
        since = self._pending[square].played
        if since is None or self.played is None or self.played - since < _LATE:
            return False
        return self._away(square) < (_NEAR if square in self.scene.meshes else _IN_SIGHT)

    def _away(self, square: Square) -> float:
        """In tiles, from where the vehicle is or soon will be."""
        (x, y), (dx, dy) = self._position, self._ahead
        return min(distance(square, (x, y)), distance(square, (x + dx, y + dy)))

    def _fits(self, squares: set[Square], share: float) -> bool:
        """Squares that are not meshed yet are taken to cost what the others do on average."""
        scene = self.scene
        usual = scene.triangles / max(len(scene.meshes), 8)
        triangles = sum(scene.cost(square) if square in scene.meshes else usual for square in squares)
        return len(squares) <= share * self._settings.max_markers and triangles <= share * self._settings.max_triangles

    def _lay_out(self, generous: bool = False) -> None:
        while generous and self._coarseness > self.least_coarseness:
            if not self._fits(choose_squares(self._pyramid, self._center, self._coarseness - 1), _ROOMY):
                break
            self._coarseness -= 1
        squares = choose_squares(self._pyramid, self._center, self._coarseness)
        while self._coarseness < MAX_COARSENESS and not self._fits(squares, _FULL):
            self._coarseness += 1
            squares = choose_squares(self._pyramid, self._center, self._coarseness)
        old, self._layout = self._layout, {square: neighbor_steps(square, squares) for square in squares}
        self._levels = sorted({square[0] for square in squares})
        self._pending = {square: change for square, change in self._pending.items() if square in squares}
        self._meshed = {square: heights for square, heights in self._meshed.items() if square in squares}
        self._replaced = {square: set() for square in self.scene.meshes if square not in squares}
        highest = max((square[0] for square in (*squares, *self._replaced)), default=0)
        for square, steps in self._layout.items():
            if square not in old or (self.follows_neighbors and old[square] != steps):
                self._touch(square, _MANY_CELLS)
            if square not in self.scene.meshes:
                for larger in self._replaced.keys() & ancestry(square, highest):
                    self._replaced[larger].add(square)
        for square, heirs in self._replaced.items():
            heirs.update(
                larger for larger in ancestry(square, highest) if larger in squares and larger not in self.scene.meshes
            )

    def _mesh_changes(self, work_time: float) -> None:
        began = time.monotonic()
        for count, square in enumerate(self._due()):
            is_striking = self._pending[square].striking_cells > 0
            is_out_of_time = count and time.monotonic() - began > work_time * (_STRIKING_TIME if is_striking else 1)
            # One square that has waited long passes too, so that striking changes cannot starve the rest.
            is_overdue = not count and self._now - self._pending[square].since >= _LONGEST_WAIT and not self.scene.owes
            is_pressing = is_striking or is_overdue or self._is_late(square)
            if is_out_of_time or not self._can_send(0 if is_pressing else _RESERVE):
                continue
            if square[0] == 0 or not self._pending[square].is_renewed:
                self._pending[square].is_renewed = True
                self._renew(self._stale_within(square))
            if square[0] == 0:
                self._meshed[square] = measured_heights(self._snapshot, square[1:], self.watched_layer)
            self._pyramid.deadline = math.inf if is_striking else began + work_time
            if not count:  # on a busy machine the time may be gone by now, at every step
                self._pyramid.deadline = time.monotonic() + max(work_time, _LEAST_WORK) if square[0] else math.inf
            try:
                mesh = self._mesh(square, self._layout[square])
            except OutOfTimeError:
                continue
            if not self._make_room(square, mesh):
                self._coarseness = min(self._coarseness + 1, MAX_COARSENESS)
                self._lay_out()
                break
            self.scene.show(square, mesh, self._now)
            del self._pending[square]
            self._unchecked.pop(square, None)
            if self._stale_within(square):
                self._touch(square, 1.0)
        for square, heirs in list(self._replaced.items()):
            if heirs <= self.scene.meshes.keys():
                self._retire(square)
        if self.scene.outbox_size and self._coarseness < MAX_COARSENESS and not self._fits(set(self._layout), _FULL):
            self._lay_out()
        elif not (self._reviewed or self._pending):
            self._reviewed = True  # only once, or detail could come and go for ever
            self._lay_out(generous=True)

    def _due(self) -> list[Square]:
        """The changes to mesh now: the nearest and the most changed first, and none for ever last."""
        ranks, striking, late = {}, {}, {}
        for square, change in self._pending.items():
            away, waited = self._away(square), self._now - change.since
            nearness = 1 / (1 + max(away - _NEAR, 0) + away / 3)
            urgency = math.sqrt(min(change.cells, _MANY_CELLS) + 0.01) * nearness**2
            rank = urgency * nearness**2 * (0.5 + waited) ** 2
            if self._is_late(square):
                late[square] = away
            elif change.striking_cells:
                striking[square] = change.striking_cells * nearness
            elif square not in self.scene.meshes:
                ranks[square] = max(_MISSING * rank, 2 * urgency * (0.5 + min(waited, _LONGEST_WAIT)) ** 2)
            elif waited >= _LONGEST_WAIT or (waited >= self.shortest_wait and urgency * (waited + 0.05) >= _DUE):
                ranks[square] = rank
        others = sorted(ranks, key=ranks.__getitem__, reverse=True)
        if late:
            return sorted(late, key=late.__getitem__)
        return others[:1] + sorted(striking, key=striking.__getitem__, reverse=True) + others[1:]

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
