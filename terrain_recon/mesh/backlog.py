"""The squares whose mesh is out of date, and which of them to mesh first."""

import math
from collections import deque
from collections.abc import Container
from dataclasses import dataclass

from terrain_recon.mesh.layout import Point, distance
from terrain_recon.mesh.pyramid import Square

MANY_CELLS = 400  # more changes than this make a square no more urgent
FEWEST_NEWS = 4  # changed cells; fewer are not worth a look
LONGEST_WAIT = 2.0  # s that a change may wait for others to join it
_SLIGHT_WAIT = 6.0  # s for a change too slight for a look, as along a seam, while more such follow
_NEAR = 2.4  # tiles from the vehicle within which every change is looked at in turn, ahead of all other work
_BESIDE = 1.6  # tiles within which distance counts little
_CLOSEST = 1.0  # tiles within which a missing square is in the way, and spare time goes to looking out of turn
_HEAD_START = 0.6  # s that a shown square lets missing ones go first, and as much more for each tile away
_DUE = 0.1  # urgency times seconds waited, at which a change is meshed
_MISSING = 8  # times the urgency, for a square that the viewer lacks
_IN_SIGHT = 2.6  # tiles from the vehicle within which a replay waits for missing squares
_LATE = 0.6  # s of a replay, after which it waits for a change nearby
_LOOK_AHEAD = 0.5  # s; about as long as a mesh takes to reach the screen


@dataclass(slots=True)
class Change:
    since: float
    latest: float = -math.inf
    played: float | None = None  # by a replay's clock, since when it may hold news
    cells: float = 0.0
    unseen: float = 0.0  # those of them since the last look
    near_since: float | None = None  # and unseen. It stays so when the vehicle drives on, or it would be left behind
    has_news: bool = False  # found by a look, and not meshed yet
    is_renewed: bool = False  # only once, or a square that takes several steps might never be done


class Backlog:
    def __init__(self, shown: Container[Square], turn: float, shortest_wait: float, delay: float) -> None:
        """A square nearby is looked at every `turn` seconds. A change that is no news waits `shortest_wait`.

        Changes may be `delay` seconds old when they are made known, so where the vehicle then was counts as near.
        """
        self.changes: dict[Square, Change] = {}
        self.now = -math.inf
        self.played: float | None = None  # the clock of a replay
        self.position: Point = (0.0, 0.0)  # of the vehicle
        self._shown, self._turn, self._shortest_wait, self._delay = shown, turn, shortest_wait, delay
        self._seen_at: dict[Square, float] = {}  # within the last turn
        self._velocity: Point = (0.0, 0.0)
        self._waypoints: deque[tuple[Point, float]] = deque()  # earlier positions, and their times

    @property
    def has_hole(self) -> bool:
        """Whether the viewer still lacks a tile nearby."""
        near = (square for square, change in self.changes.items() if change.near_since is not None)
        return any(square[0] == 0 and square not in self._shown for square in near)

    def follow(self, position: Point, now: float) -> None:
        self.position, self.now = position, now
        clock, waypoints = now if self.played is None else self.played, self._waypoints
        if not waypoints or waypoints[-1][1] != clock:
            waypoints.append((position, clock))
        while len(waypoints) > 2 and abs(clock - waypoints[1][1]) >= _LOOK_AHEAD:
            waypoints.popleft()
        (x, y), ((x0, y0), then) = position, waypoints[0]
        if elapsed := abs(clock - then):
            self._velocity = ((x - x0) / elapsed, (y - y0) / elapsed)
        self._seen_at = {square: at for square, at in self._seen_at.items() if now - at < self._turn}

    def touch(self, square: Square, cells: float = MANY_CELLS) -> None:
        if (change := self.changes.get(square)) is None:
            change = self.changes[square] = Change(self.now)
        change.cells, change.unseen, change.latest = change.cells + cells, change.unseen + cells, self.now
        if change.played is None and change.unseen >= FEWEST_NEWS:
            change.played = self.played

    def put_off(self, square: Square) -> None:
        """It was looked at, and holds no news."""
        change, self._seen_at[square] = self.changes[square], self.now
        change.unseen, change.near_since, change.played = 0.0, None, None

    def finish(self, square: Square) -> None:
        self._seen_at[square] = self.now
        del self.changes[square]

    def hand_over(self, square: Square, heir: Square | None) -> None:
        """It is no longer shown by itself. If it was urgent, so is the larger square that takes its place."""
        since = self.changes.pop(square).near_since
        if since is not None and heir and (change := self.changes.get(heir)):
            change.near_since = min(since, change.near_since or since)

    def late(self) -> list[Square]:
        """Those that a replay should wait for, nearest first."""
        if self.played is None:
            return []
        began = self.played - _LATE
        old = (
            square for square, change in self.changes.items() if change.played is not None and change.played <= began
        )
        aways = {square: self._away(square) for square in old}
        late = (square for square, away in aways.items() if away < (_BESIDE if square in self._shown else _IN_SIGHT))
        return sorted(late, key=aways.__getitem__)

    def urgent(self) -> list[Square]:
        """Those nearby that may hold news and have their turn, oldest first, after a head start.

        What is missing in the vehicle's way goes ahead of all, as time may be too short for more.
        """
        ranks = {}
        for square, change in self.changes.items():
            is_shown = square in self._shown
            is_new = change.unseen >= FEWEST_NEWS and change.near_since is None
            if is_new and (self._away(square, -self._delay) < _NEAR or (not is_shown and self._away(square) < _NEAR)):
                change.near_since = self.now
            if change.near_since is not None and square not in self._seen_at:
                away = min(distance(square, self.position), _NEAR)
                can_wait = is_shown or self._away(square) > _CLOSEST
                ranks[square] = can_wait, change.near_since + _HEAD_START * (away + 1) * is_shown, away
        return sorted(ranks, key=ranks.__getitem__)

    def early(self) -> list[Square]:
        """Those right by the vehicle that changed much, though it is not their turn."""
        waiting = (square for square, at in self._seen_at.items() if at < self.now and square in self.changes)
        changed = (square for square in waiting if self.changes[square].unseen >= MANY_CELLS)
        return [square for square in changed if distance(square, self.position) <= _CLOSEST]

    def due(self) -> list[Square]:
        """The nearest and the most changed first, and none for ever last."""
        ranks = {}
        for square, change in self.changes.items():
            waited, is_shown = self.now - change.since, square in self._shown
            goes_on = change.cells < FEWEST_NEWS and self.now - change.latest < LONGEST_WAIT
            if is_shown and waited < (_SLIGHT_WAIT if goes_on else self._shortest_wait):
                continue
            away = self._away(square)
            nearness = 1 / (1 + max(away - _BESIDE, 0) + away / 3)
            urgency = math.sqrt(min(change.cells, MANY_CELLS) + 0.01) * nearness**2
            rank = urgency * nearness**2 * (0.5 + waited - is_shown * self._shortest_wait) ** 2
            if not is_shown:
                ranks[square] = max(_MISSING * rank, 2 * urgency * (0.5 + min(waited, LONGEST_WAIT)) ** 2)
            elif waited >= LONGEST_WAIT or urgency * (waited + 0.05) >= _DUE:
                ranks[square] = rank
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def _away(self, square: Square, seconds: float = _LOOK_AHEAD) -> float:
        """In tiles, from where the vehicle is, or will be after so many seconds."""
        (x, y), (dx, dy) = self.position, self._velocity
        return min(distance(square, (x, y)), distance(square, (x + seconds * dx, y + seconds * dy)))
