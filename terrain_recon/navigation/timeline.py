"""Values in stamp order, of bounded length."""

import bisect
from typing import Generic, TypeVar

from terrain_recon.messages.types import SECOND

T = TypeVar("T")

MAX_LENGTH = 100_000
REWIND = SECOND // 2  # a stamp this far back means that time began again


class Timeline(Generic[T]):
    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.values: list[T] = []
        self._strays: list[tuple[int, T]] = []

    def __len__(self) -> int:
        return len(self.stamps)

    def append(self, stamp: int, value: T) -> None:
        self.stamps.append(stamp)
        self.values.append(value)

    def insert(self, stamp: int, value: T) -> None:
        """Add to a stream that nobody screened. One stray stamp is ignored; two in a row rewind it."""
        if self.stamps and stamp < self.stamps[-1] - REWIND:
            self._strays.append((stamp, value))
            if len(self._strays) > 1:
                strays = sorted(dict(self._strays).items())
                kept = bisect.bisect_left(self.stamps, strays[0][0])
                del self.stamps[kept:], self.values[kept:]
                self._strays = []
                for stray in strays:
                    self.append(*stray)
            return
        self._strays.clear()
        index = bisect.bisect_left(self.stamps, stamp)
        if index == len(self.stamps):
            self.append(stamp, value)
        elif self.stamps[index] == stamp:
            self.values[index] = value
        else:
            self.stamps.insert(index, stamp)
            self.values.insert(index, value)

    def around(self, stamp: int) -> tuple[int, int, float]:
        """The indices on either side of `stamp`, and how far it lies between them. Beyond an end, that end twice."""
        after = bisect.bisect_left(self.stamps, stamp)
        if after == len(self.stamps):
            return after - 1, after - 1, 0.0
        if after == 0 or self.stamps[after] == stamp:
            return after, after, 0.0
        return after - 1, after, (stamp - self.stamps[after - 1]) / (self.stamps[after] - self.stamps[after - 1])

    def keep(self, span: int) -> None:
        """Forget what is older than `span` before the last but one stamp; the last may be a stray."""
        if len(self.stamps) > MAX_LENGTH:
            self.drop(MAX_LENGTH // 10)
        if len(self.stamps) > 2 and self.stamps[-2] - self.stamps[0] > 1.25 * span:
            self.drop(max(0, bisect.bisect_left(self.stamps, self.stamps[-2] - span) - 2))

    def clear(self) -> None:
        self.drop(len(self.stamps))

    def drop(self, count: int) -> None:
        """The oldest."""
        del self.stamps[:count], self.values[:count]
