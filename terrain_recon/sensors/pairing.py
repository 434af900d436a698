"""Pairs two image streams by stamp: heights with colours, or left with right."""

import statistics
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from terrain_recon.messages import SECOND, Picture
from terrain_recon.sensors.frames import Drop

_MOST_WAITING = 32  # images of each stream
_LONGEST_WAIT = SECOND  # by the stamps of the image's own stream


@dataclass(frozen=True)
class Half:
    """One image of a pair, or what was wrong with it."""

    stamp: int
    content: Picture | Drop
    seconds: float = 0.0  # spent decoding it


@dataclass(frozen=True)
class Pairing:
    """One frame. Where both halves are there but `mistimed`, their stamps were too far apart."""

    first: Half | None
    second: Half | None
    mistimed: bool = False


class Pairer:
    """Each stream arrives in its own order, so a finished pair settles all that came before it.

    Nothing is ever paired by position in a queue, so one fault never shifts later frames.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = int(tolerance * SECOND)
        self._waiting: tuple[deque[Half], deque[Half]] = (deque(), deque())
        self._stamps: deque[int] = deque(maxlen=16)  # of the first stream

    def add(self, stream: int, half: Half) -> list[Pairing]:
        """The frames that this image settles, oldest first."""
        if stream == 0:
            self._stamps.append(half.stamp)
        own, others = self._waiting[stream], self._waiting[1 - stream]
        partner = min(others, key=lambda other: abs(other.stamp - half.stamp), default=None)
        if partner is None or abs(partner.stamp - half.stamp) > min(self._tolerance, self._period() // 4):
            own.append(half)
            return self._expire(stream)
        earlier: list[list[Half]] = [[], []]
        earlier[stream] = [own.popleft() for _ in range(len(own))]
        while (other := others.popleft()) is not partner:
            earlier[1 - stream].append(other)
        pair = Pairing(half, partner) if stream == 0 else Pairing(partner, half)
        return [*self._match_orphans(*earlier), pair]

    def flush(self) -> list[Pairing]:
        firsts, seconds = (list(queue) for queue in self._waiting)
        self._waiting = (deque(), deque())
        return self._match_orphans(firsts, seconds)

    def _period(self) -> int:
        gaps = [b - a for a, b in pairwise(self._stamps) if b > a]
        return statistics.median_high(gaps) if gaps else SECOND

    def _expire(self, stream: int) -> list[Pairing]:
        own, others = self._waiting[stream], self._waiting[1 - stream]
        # Three stamps, so that a single wild one expires nothing.
        overdue = len(own) > 3 and all(abs(own[-back].stamp - own[0].stamp) > _LONGEST_WAIT for back in (1, 2))
        if not overdue and len(own) <= _MOST_WAITING:
            return []
        half = own.popleft()
        partner = others.popleft() if others and self._is_mistimed_pair(half, others[0]) else None
        first, second = (half, partner) if stream == 0 else (partner, half)
        return [Pairing(first, second, mistimed=partner is not None)]

    def _match_orphans(self, firsts: list[Half], seconds: list[Half]) -> list[Pairing]:
        frames = []
        for first in firsts:
            fitting = [index for index, second in enumerate(seconds) if self._is_mistimed_pair(first, second)]
            nearest = min(fitting, key=lambda index: abs(seconds[index].stamp - first.stamp), default=None)
            frames.append(Pairing(first, None) if nearest is None else Pairing(first, seconds.pop(nearest), True))
        return frames + [Pairing(None, second) for second in seconds]

    def _is_mistimed_pair(self, a: Half, b: Half) -> bool:
        """Orphans a whole number of frames apart belong to different frames."""
        frames = abs(a.stamp - b.stamp) / self._period()
        return frames < 0.5 or abs(frames - round(frames)) > 0.05
