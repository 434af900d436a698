"""Queues messages between the network and the thread that fuses them. Under overload, the oldest frames are shed."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from terrain_recon.messages.decode import peek_stamp
from terrain_recon.messages.types import RawMessage

_MOST_MESSAGES = 50_000
_PARTNER_TIME = 0.25  # s within which the images of one frame arrive

Job = Callable[[], None]


@dataclass(frozen=True)
class _QueuedMessage:
    raw: RawMessage
    arrived: float
    expendable: bool


class Inbox:
    """A bounded queue that holds messages back until it is opened. Jobs pass at any time, ahead of messages."""

    def __init__(self, megabytes: float, max_delay: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = megabytes * 2**20
        self._max_delay = max_delay
        self._clock = clock
        self._changed = threading.Condition()
        self._jobs: deque[Job] = deque()
        self._entries: deque[_QueuedMessage] = deque()
        self._bytes = 0
        self._expendable: Counter[str] = Counter()
        self._shed: Counter[str] = Counter()
        self._decisions: deque[tuple[int | None, str, float, bool]] = deque(maxlen=16)
        self._open = False
        self._late_since: float | None = None
        self._delay_then = 0.0
        self.delay = 0.0  # s that the last message waited

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def has_jobs(self) -> bool:
        """Whether any job is waiting."""
        return bool(self._jobs)

    def put(self, raw: RawMessage, expendable: bool = False) -> None:
        """Queue a message. An `expendable` one, which is a frame or part of one, may be shed for newer ones."""
        with self._changed:
            self._entries.append(_QueuedMessage(raw, self._clock(), expendable))
            self._bytes += len(raw.data)
            if expendable:
                self._expendable[raw.topic] += 1
            while self._bytes > self._limit and (oldest := next(filter(self._has_successor, self._entries), None)):
                self._decide_for_frame(oldest, shed=True)
                self._remove(oldest, shed=True)
            if len(self._entries) > _MOST_MESSAGES:
                self._remove(self._entries[0], shed=True)
            self._changed.notify()

    def submit(self, job: Job) -> None:
        """Queue a function for the feeding thread to call."""
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def open(self, topics: Collection[str]) -> None:
        """Let messages through from now on, and forget the waiting ones that are not on these topics."""
        with self._changed:
            for entry in [entry for entry in self._entries if entry.raw.topic not in topics]:
                self._remove(entry, shed=False)
            self._open = True
            self._changed.notify()

    def take(self, timeout: float) -> Job | RawMessage | None:
        """Return the next job or message, or None if none comes within `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or (self._open and self._entries), timeout)
            if self._jobs:
                return self._jobs.popleft()
            while self._open and self._entries:
                entry = self._entries[0]
                is_late = self._is_late(entry)
                shed = entry.expendable and self._decide_for_frame(entry, is_late and self._has_successor(entry))
                self._remove(entry, shed)
                if not shed:
                    return entry.raw
            self._late_since = None
            self.delay = 0.0
            return None

    def take_shed(self) -> Counter[str]:
        """Return how many messages of each topic were shed since the last call."""
        with self._changed:
            if not self._open:
                return Counter()
            shed = self._shed
            self._shed = Counter()
            return shed

    def _has_successor(self, entry: _QueuedMessage) -> bool:
        """Return whether a message is expendable, and another on its topic could take its place."""
        return entry.expendable and self._expendable[entry.raw.topic] > 1

    def _is_late(self, entry: _QueuedMessage) -> bool:
        """Return whether messages have been late for a while, and are not catching up.

        The backlog of a single stall is thus worked off with no loss.
        """
        now = self._clock()
        self.delay = now - entry.arrived
        if self.delay < self._max_delay / 2:
            self._late_since = None
        elif self._late_since is None and self.delay > self._max_delay:
            self._late_since = now
            self._delay_then = self.delay
        if self._late_since is None or min(self.delay, now - self._late_since) <= self._max_delay:
            return False
        if self.delay < self._delay_then:  # it is catching up
            self._late_since = now
            self._delay_then = self.delay
            return False
        self._delay_then = 0.0
        return True

    def _decide_for_frame(self, entry: _QueuedMessage, shed: bool) -> bool:
        """Return whether to shed a message. The images of one frame, which share a stamp, all follow the first."""
        stamp = peek_stamp(entry.raw)
        topic = entry.raw.topic
        for other_stamp, other_topic, arrived, decision in reversed(self._decisions):
            if other_stamp == stamp and other_topic != topic and abs(entry.arrived - arrived) < _PARTNER_TIME:
                return decision
        self._decisions.append((stamp, topic, entry.arrived, shed))
        return shed

    def _remove(self, entry: _QueuedMessage, shed: bool) -> None:
        del self._entries[next(index for index, other in enumerate(self._entries) if other is entry)]
        self._bytes -= len(entry.raw.data)
        if entry.expendable:
            self._expendable[entry.raw.topic] -= 1
        if shed:
            self._shed[entry.raw.topic] += 1
