"""Decides what the live mesh works on next, with one priority queue, and how much it may send, with one token bucket.

Every scan changes every tile within the sensor's range, which is far more than can be meshed and sent. Two rules keep
the work bounded and the nearby terrain fresh. A job that can wait is held back for a while, so that one run covers many
scans. The jobs that are ready then run in the order of their weighted waiting time, so the urgent ones go first and
none starves. This is "highest response ratio next" (Brinch Hansen, 1971). Distance from the vehicle lengthens a job's
hold and lowers its weight.
"""

import enum
import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from terrain_recon.mesh.quadtree import QuadNode, TilePoint

NEAR = 2.4  # Within this many tile sides of the vehicle, a job has its shortest hold and about its full weight.
_BESIDE = 1.0  # Within this many, a check may run before its hold is over, though it is not yet urgent.
_LONGEST_HOLD = 20.0  # s
# A job's distance also counts from where the vehicle will soon be, and from where it was when the change happened.
_LOOK_AHEAD = 0.3  # s, or about one step
_LOOK_BACK = 0.7  # s; a change may wait this long for a snapshot and then for a step.
_HEAD_START = 0.3  # s that a new job counts as having waited, so that weights order new jobs too.
_BURST = 0.6  # s of bandwidth that the token bucket holds. Steps are never farther apart than this.


class JobKind(enum.Enum):
    """What a job does. Its value holds its weight, and the seconds for which it is held back near the vehicle."""

    MESH = (8.0, 0.0)  # Mesh a node that the viewer lacks, or in which something has appeared or gone.
    RESEND = (2.0, 0.0)  # Send a finished mesh again, because it was moved or a viewer has joined.
    CHECK = (2.0, 0.5)  # Read a dirty tile again, to see whether something has appeared or gone.
    REBUILD = (1.5, 0.0)  # Mesh a node again, because a loop closure or a new setting has outdated all of it.
    REFRESH = (1.0, 2.0)  # Mesh a dirty node again, to take in the small changes that every scan makes.

    def __init__(self, weight: float, hold: float) -> None:
        self.weight = weight
        self.hold = hold


class MeshJob(NamedTuple):
    """One piece of work on one quadtree node."""

    kind: JobKind
    namespace: str  # It names the ground's mesh or the structure's. A CHECK serves both, and has none.
    node: QuadNode


@dataclass(slots=True)
class _Waiting:
    since: float
    held_since: float
    distance: float  # The least so far, in tile sides, so that a fast vehicle does not leave urgent work behind.


class JobQueue:
    """The live mesh's pending work. Adding a job that is already waiting changes nothing."""

    def __init__(self) -> None:
        self._waiting: dict[MeshJob, _Waiting] = {}
        self._heap: list[tuple[float, int, MeshJob, _Waiting]] = []
        self._order = itertools.count()
        self._now = -math.inf
        self._ignores_holds = False
        self._track: deque[tuple[float, TilePoint]] = deque()  # The vehicle's recent times and positions.
        self._path: list[TilePoint] = [(0.0, 0.0)]  # The points from which distances count.

    def __len__(self) -> int:
        return len(self._waiting)

    def __iter__(self) -> Iterator[MeshJob]:
        return iter(list(self._waiting))

    def is_urgent(self, job: MeshJob) -> bool:
        """Return whether a waiting job shows something new near the vehicle, and is not being held back."""
        waiting = self._waiting[job]
        return (
            job.kind in (JobKind.MESH, JobKind.CHECK) and waiting.distance <= NEAR and not self._is_held(job, waiting)
        )

    def advance(self, now: float, position: TilePoint, ignore_holds: bool) -> None:
        """Rank all jobs anew for the present time and the vehicle's present position."""
        self._now = now
        self._ignores_holds = ignore_holds
        self._follow(position)
        self._heap = []
        for job, waiting in self._waiting.items():
            waiting.distance = min(waiting.distance, self._distance(job.node))
            self._rank(job, waiting)

    def add(self, job: MeshJob, held_since: float | None = None) -> None:
        """Queue a job. Its hold counts from now, unless an earlier time is given."""
        if job not in self._waiting:
            waiting = _Waiting(self._now, self._now if held_since is None else held_since, self._distance(job.node))
            self._waiting[job] = waiting
            self._rank(job, waiting)

    def add_follow_up(self, job: MeshJob, cause: MeshJob) -> None:
        """Queue a job that takes over the waiting time and the distance of another, if that one is waiting."""
        if cause in self._waiting and job not in self._waiting:
            first = self._waiting[cause]
            self._waiting[job] = _Waiting(first.since, first.held_since, first.distance)
            self._rank(job, self._waiting[job])
        self.add(job)

    def discard(self, job: MeshJob) -> None:
        """Remove a job that is done or no longer needed."""
        self._waiting.pop(job, None)

    def ready(self) -> Iterator[MeshJob]:
        """Yield the jobs that may run, highest priority first. Each stays queued until it is discarded."""
        while self._heap:
            _, _, job, waiting = heapq.heappop(self._heap)
            if self._waiting.get(job) is waiting:
                yield job

    def _is_held(self, job: MeshJob, waiting: _Waiting) -> bool:
        hold = min(job.kind.hold * _slowdown(waiting.distance), _LONGEST_HOLD)
        return self._now - waiting.held_since < hold and not self._ignores_holds

    def _rank(self, job: MeshJob, waiting: _Waiting) -> None:
        """Put a job on the heap if it may run now."""
        if not self._is_held(job, waiting) or (job.kind is JobKind.CHECK and waiting.distance <= _BESIDE):
            waited = self._now - waiting.since + _HEAD_START
            # A marker that is missing or misplaced is wrong at any distance. Far ones go in the order they came.
            distance = min(waiting.distance, NEAR) if job.kind is JobKind.RESEND else waiting.distance
            nearness = 1 / (0.5 + distance) ** 2  # Unlike the slowdown, it also orders the near nodes.
            priority = waited * job.kind.weight * nearness / _slowdown(distance)
            heapq.heappush(self._heap, (-priority, next(self._order), job, waiting))

    def _follow(self, position: TilePoint) -> None:
        """Extrapolate the vehicle's path both ways, at its mean velocity over about the last step."""
        self._track.append((self._now, position))
        while len(self._track) > 2 and self._now - self._track[1][0] >= _LOOK_AHEAD:
            self._track.popleft()
        then, earlier = self._track[0]
        if self._now > then:
            x, y = position
            dx = (x - earlier[0]) / (self._now - then)
            dy = (y - earlier[1]) / (self._now - then)
            self._path = [(x + dx * time, y + dy * time) for time in (-_LOOK_BACK, 0.0, _LOOK_AHEAD)]
        else:
            self._path = [position]

    def _distance(self, node: QuadNode) -> float:
        return min(map(node.distance, self._path))


def _slowdown(distance: float) -> float:
    """Return the factor by which a job may take longer. It grows steeply, because most tiles are far ones."""
    return max(distance / NEAR, 1.0) ** 4


class TokenBucket:
    """Limits the mean rate at which bytes are sent. A marker is never split, so the last one may overdraw it."""

    def __init__(self) -> None:
        self.tokens = 0.0  # bytes
        self._filled_at = -math.inf

    def refill(self, bytes_a_second: float, now: float) -> None:
        """Add the tokens that were earned since the last call."""
        self.tokens = min(self.tokens + bytes_a_second * (now - self._filled_at), bytes_a_second * _BURST)
        self._filled_at = now
