"""The interface of every kind of recording, and the merging of several streams of messages into one."""

import functools
import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from terrain_recon.messages.types import Incoming

Warn = Callable[[str], None]
FOREVER = 2**63 - 1
M = TypeVar("M", bound=Incoming)


@dataclass
class Contents:
    """The topics of a recording, and the record times of its first and last message."""

    types: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    start: int = FOREVER
    end: int = 0

    def add(self, topic: str, type: str, count: int) -> None:
        if count or topic not in self.types:
            self.types[topic] = type
        self.counts[topic] = self.counts.get(topic, 0) + count

    def cover(self, start: int, end: int) -> None:
        """Widen the span of record times to include these."""
        self.start = min(self.start, start)
        self.end = max(self.end, end)


class MessageSource(Protocol):
    """Anything from which the messages of a recording can be read."""

    def contents(self) -> Contents: ...

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Incoming]:
        """Yield the messages recorded in [start, end), in order."""


def topic_name(name: str) -> str:
    """Return the name with one leading slash, which ROS 1 tools often leave out."""
    return "/" + name.strip().strip("/")


def damage_reporter(path: Path, warn: Warn) -> Callable[[], None]:
    """Return a function that warns of damage to the file, only the first time that it is called."""
    text = f"{path.name} is truncated or damaged, as after a power loss; using all that is readable."
    return functools.cache(lambda: warn(text))


def in_record_order(streams: Iterable[tuple[int, Iterator[M]]]) -> Iterator[M]:
    """Merge ordered streams, each given with the time at which it begins and not touched before then."""
    heap: list[tuple[int, int, M | None, Iterator[M]]]
    heap = [(begins, order, None, stream) for order, (begins, stream) in enumerate(streams)]
    heapq.heapify(heap)
    while heap:
        _, order, message, stream = heapq.heappop(heap)
        if message is not None:
            yield message
        if (following := next(stream, None)) is not None:
            heapq.heappush(heap, (following.received, order, following, stream))
