"""Pairs two image streams by stamp: heights with colours, or left with right."""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from terrain_recon.messages.types import SECOND, Picture
from terrain_recon.sensors.frames import Drop

STEREO_TOLERANCE = 0.02  # s between the stamps of a stereo pair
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
    """The images of one frame. If both are there but `mistimed`, their stamps were too far apart."""

    first: Half | None
    second: Half | None
    mistimed: bool = False


class Pairer:
    """Pairs the images of two streams whose stamps lie within a tolerance, and gives up the others as orphans.

    Each stream arrives in its own order, so a finished pair settles all that came before it. Nothing is paired by its
    position in a queue, so one fault never shifts the later frames.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = int(tolerance * SECOND)
        self._waiting: tuple[deque[Half], deque[Half]] = (deque(), deque())
        self._stamps: deque[int] = deque(maxlen=16)  # of the first stream
        self._settled: int | None = None  # the last pair's stamp
        self._tentative: tuple[int, Half, Half] | None = None  # a stream, its image, and its likely partner

    def add(self, stream: int, half: Half) -> list[Pairing]:
        """Take an image of stream 0 or 1, and return the frames that it settles, oldest first."""
        if stream == 0:
            self._stamps.append(half.stamp)
        tolerance = min(self._tolerance, self._period() // 4)
        if self._tentative and self._tentative[0] != stream and abs(self._tentative[1].stamp - half.stamp) <= tolerance:
            self._waiting[1 - stream].append(self._tentative[1])  # Its true partner has come.
            self._tentative = None
        frames = self._settle_tentative()
        own = self._waiting[stream]
        others = self._waiting[1 - stream]
        fitting = [index for index, other in enumerate(others) if abs(other.stamp - half.stamp) <= tolerance]
        if not fitting:
            own.append(half)
            return frames + self._expire(stream)
        index = min(fitting, key=lambda index: (abs(others[index].stamp - half.stamp), abs(index - len(own))))
        # The partner may belong to an earlier image and be stamped one frame late. The next image tells.
        if len(own) >= len(others) == index + 1:
            self._tentative = (stream, half, others[index])
            return frames
        return frames + self._settle(stream, half, others[index])

    def flush(self) -> list[Pairing]:
        """Return the frames of all the images that still wait."""
        frames = self._settle_tentative()
        firsts, seconds = (list(queue) for queue in self._waiting)
        self._waiting = (deque(), deque())
        return frames + self._match_orphans(firsts, seconds, math.inf)

    def _settle_tentative(self) -> list[Pairing]:
        tentative = self._tentative
        self._tentative = None
        return self._settle(*tentative) if tentative else []

    def _settle(self, stream: int, half: Half, partner: Half) -> list[Pairing]:
        """Return the orphans that came before a pair, followed by that pair."""
        own = self._waiting[stream]
        others = self._waiting[1 - stream]
        earlier: list[list[Half]] = [[], []]
        earlier[stream] = [own.popleft() for _ in range(len(own))]
        while (other := others.popleft()) is not partner:
            earlier[1 - stream].append(other)
        orphans = self._match_orphans(earlier[0], earlier[1], half.stamp)
        self._settled = half.stamp
        return [*orphans, Pairing(half, partner) if stream == 0 else Pairing(partner, half)]

    def _period(self) -> int:
        """Return the usual time between the first stream's images."""
        gaps = [b - a for a, b in pairwise(self._stamps) if b > a]
        return statistics.median_high(gaps) if gaps else SECOND

    def _expire(self, stream: int) -> list[Pairing]:
        """Give up a stream's oldest image if it has waited too long for a partner."""
        own = self._waiting[stream]
        others = self._waiting[1 - stream]
        # Two later stamps must agree, so that a single wild one expires nothing.
        overdue = len(own) > 3 and all(abs(own[-back].stamp - own[0].stamp) > _LONGEST_WAIT for back in (1, 2))
        if not overdue and len(own) <= _MOST_WAITING:
            return []
        half = own.popleft()
        partner = others.popleft() if others and self._is_mistimed_pair(half, others[0]) else None
        first, second = (half, partner) if stream == 0 else (partner, half)
        return [Pairing(first, second, mistimed=partner is not None)]

    def _match_orphans(self, firsts: list[Half], seconds: list[Half], until: float) -> list[Pairing]:
        """Join the unpaired images that seem to be halves of one frame, so that each lost frame counts once.

        They came after the last pair and before one that is stamped `until`, so a stamp outside that span is wrong.
        """
        since = -math.inf if self._settled is None else self._settled

        def belong_together(a: Half, b: Half) -> bool:
            in_turn = all(since + self._tolerance < half.stamp < until - self._tolerance for half in (a, b))
            return not in_turn or self._is_mistimed_pair(a, b)

        frames = []
        for first in firsts:
            fitting = [index for index, second in enumerate(seconds) if belong_together(first, second)]
            nearest = min(fitting, key=lambda index: abs(seconds[index].stamp - first.stamp), default=None)
            frames.append(Pairing(first, None) if nearest is None else Pairing(first, seconds.pop(nearest), True))
        return frames + [Pairing(None, second) for second in seconds]

    def _is_mistimed_pair(self, a: Half, b: Half) -> bool:
        """Return whether two orphans are of one frame. Those that lie a whole number of frames apart are not."""
        frames = abs(a.stamp - b.stamp) / self._period()
        return frames < 0.5 or abs(frames - round(frames)) > 0.05
