"""The squares whose mesh is out of date, and which of them to mesh first."""

import itertools
import math
from collections.abc import Container
from dataclasses import dataclass

from terrain_recon.mesh.layout import Point, distance
from terrain_recon.mesh.pyramid import Square

MANY_CELLS = 400  # more changes than this make a square no more urgent
NEAR = 1.6  # tiles from the vehicle within which distance counts little, and striking changes go first
LONGEST_WAIT = 2.0  # s that a change may wait for others to join it
_DUE = 0.1  # urgency times seconds waited, at which a change is meshed
_MISSING = 8  # times the urgency, for a square that the viewer lacks
_IN_SIGHT = 2.6  # tiles from the vehicle within which a replay waits for missing squares
_LATE = 0.6  # s of a replay, after which it waits for a change nearby
_LOOK_AHEAD = 0.5  # s; about as long as a mesh takes to reach the screen


@dataclass(slots=True)
class Change:
    since: float
    played: float | None = None  # by a replay's clock, since when it has had cells
    cells: float = 0.0
    striking_cells: int = 0  # near the vehicle, and moved by more than noise
    is_renewed: bool = False  # only once, or a square that takes several steps might never be done


class Backlog:
    def __init__(self, shown: Container[Square], shortest_wait: float) -> None:
        """A change that is not striking waits at least `shortest_wait` seconds."""
        self.changes: dict[Square, Change] = {}
        self.now = -math.inf
        self.played: float | None = None  # the clock of a replay
        self.position: Point = (0.0, 0.0)  # of the vehicle
        self._shown, self._shortest_wait = shown, shortest_wait
        self._ahead: Point = (0.0, 0.0)  # where the vehicle will be, as an offset
        self._waypoint = self.position, -math.inf  # an earlier position, and its time

    def follow(self, position: Point, now: float) -> None:
        self.position, self.now = position, now
        (x, y), ((x0, y0), then) = position, self._waypoint
        clock = now if self.played is None else self.played
        if (elapsed := abs(clock - then)) >= _LOOK_AHEAD:
            self._ahead = ((x - x0) * _LOOK_AHEAD / elapsed, (y - y0) * _LOOK_AHEAD / elapsed)
            self._waypoint = position, clock

    def touch(self, square: Square, cells: float = MANY_CELLS) -> None:
        if (change := self.changes.get(square)) is None:
            change = self.changes[square] = Change(self.now)
        change.cells += cells
        if cells and change.played is None:
            change.played = self.played

    def late(self) -> list[Square]:
        """Those that a replay should wait for, nearest first."""
        if self.played is None:
            return []
        began = self.played - _LATE
        old = (
            square for square, change in self.changes.items() if change.played is not None and change.played <= began
        )
        aways = {square: self._away(square) for square in old}
        late = (square for square, away in aways.items() if away < (NEAR if square in self._shown else _IN_SIGHT))
        return sorted(late, key=aways.__getitem__)

    def due(self) -> list[Square]:
        """The nearest and the most changed first, and none for ever last. Striking ones take every other turn."""
        ranks, striking = {}, {}
        for square, change in self.changes.items():
            away, waited = self._away(square), self.now - change.since
            nearness = 1 / (1 + max(away - NEAR, 0) + away / 3)
            urgency = math.sqrt(min(change.cells, MANY_CELLS) + 0.01) * nearness**2
            rank = urgency * nearness**2 * (0.5 + waited) ** 2
            if change.striking_cells:
                striking[square] = change.striking_cells * nearness
            elif square not in self._shown:
                ranks[square] = max(_MISSING * rank, 2 * urgency * (0.5 + min(waited, LONGEST_WAIT)) ** 2)
            elif waited >= LONGEST_WAIT or (waited >= self._shortest_wait and urgency * (waited + 0.05) >= _DUE):
                ranks[square] = rank
        others = sorted(ranks, key=ranks.__getitem__, reverse=True)
        turns = itertools.zip_longest(others, sorted(striking, key=striking.__getitem__, reverse=True))
        return [square for turn in turns for square in turn if square]

    def _away(self, square: Square) -> float:
        """In tiles, from where the vehicle is or soon will be."""
        (x, y), (dx, dy) = self.position, self._ahead
        return min(distance(square, (x, y)), distance(square, (x + dx, y + dy)))
