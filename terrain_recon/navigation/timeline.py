"""Keeps a bounded number of values in stamp order."""

import bisect
from typing import Generic, TypeVar

from terrain_recon.messages.types import SECOND

T = TypeVar("T")

MAX_LENGTH = 100_000
REWIND = SECOND // 2  # A stamp this far back means that time began again.


class Timeline(Generic[T]):
    """Holds stamps in rising order, and a value for each."""

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.values: list[T] = []
        self._outliers: list[tuple[int, T]] = []

    def __len__(self) -> int:
        return len(self.stamps)

    def append(self, stamp: int, value: T) -> None:
        """Add a value whose stamp is known to be the newest."""
        self.stamps.append(stamp)
        self.values.append(value)

    def insert(self, stamp: int, value: T) -> None:
        """Add a value with any stamp. One stamp far in the past is ignored, but two in a row rewind the timeline."""
        if self.stamps and stamp < self.stamps[-1] - REWIND:
            self._outliers.append((stamp, value))
            if len(self._outliers) > 1:
                outliers = sorted(dict(self._outliers).items())
                kept = bisect.bisect_left(self.stamps, outliers[0][0])
                del self.stamps[kept:]
                del self.values[kept:]
                self._outliers = []
                for outlier in outliers:
                    self.append(*outlier)
            return
        self._outliers.clear()
        index = bisect.bisect_left(self.stamps, stamp)
        if index == len(self.stamps):
            self.append(stamp, value)
        elif self.stamps[index] == stamp:
            self.values[index] = value
        else:
            self.stamps.insert(index, stamp)
            self.values.insert(index, value)

    def around(self, stamp: int) -> tuple[int, int, float]:
        """Return the indices on either side of `stamp`, and the share of the way between them at which it lies.

        Beyond an end, both indices are that end's.
        """
        after = bisect.bisect_left(self.stamps, stamp)
        if after == len(self.stamps):
            return after - 1, after - 1, 0.0
        if after == 0 or self.stamps[after] == stamp:
            return after, after, 0.0
        return after - 1, after, (stamp - self.stamps[after - 1]) / (self.stamps[after] - self.stamps[after - 1])

    def keep(self, span: int) -> None:
        """Forget what is older than `span` before the last but one stamp, since the last may be an outlier."""
        if len(self.stamps) > MAX_LENGTH:
            self.drop(MAX_LENGTH // 10)
        if len(self.stamps) > 2 and self.stamps[-2] - self.stamps[0] > 1.25 * span:
            self.drop(max(0, bisect.bisect_left(self.stamps, self.stamps[-2] - span) - 2))

    def clear(self) -> None:
        self.drop(len(self.stamps))

    def drop(self, count: int) -> None:
        """Forget the oldest `count` values."""
        del self.stamps[:count]
        del self.values[:count]
