"""Reads a trajectory file's poses only as far as frames need them, since all of a long one would fill gigabytes."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from terrain_recon.messages.types import SECOND, PoseReading, StampedPose
from terrain_recon.navigation.poses.history import History
from terrain_recon.navigation.poses.sources import PoseSource
from terrain_recon.navigation.sample import PoseSample

_AHEAD = 10 * SECOND  # of a frame, to which poses are read
_BEHIND = 60 * SECOND  # a frame, to which they are kept
_BATCH = 200  # poses


class FilePoses:
    """Feeds the poses of a trajectory to the history, in a window that slides along with the frames."""

    def __init__(
        self,
        trajectory: Sequence[StampedPose],
        source: PoseSource,
        history: History,
        take: Callable[[list[PoseSample]], None],
        whole: bool,
    ) -> None:
        """`take` adds samples to the history. With `whole`, all are taken at once, and are handed on from there."""
        self._trajectory = trajectory
        self._source = source
        self._history = history
        self._take = take
        self._unread: Iterator[StampedPose] | None = iter(trajectory)
        self._keeps_all = whole
        history.file_span = (trajectory[0].stamp, trajectory[-1].stamp) if trajectory else None
        self._read_past(math.inf if whole else -math.inf)

    def cover(self, stamp: int) -> None:
        """Bring the poses around `stamp` into the history."""
        history = self._history
        track = self._history.track
        if history.count > len(track) and stamp < track.stamps[0] + _AHEAD:  # The recording has begun again.
            track.clear()
            self._source.start_over()
            history.count = 0
            self._unread = iter(self._trajectory)
            self._keeps_all = True
        self._read_past(stamp + _AHEAD)

    def _read_past(self, stamp: float) -> None:
        """Read until the history has settled poses beyond a stamp, and forget those far behind it."""
        history = self._history
        source = self._source
        track = self._history.track
        while self._unread and not (history.settled and track and track.stamps[-1] > stamp):
            batch = list(itertools.islice(self._unread, _BATCH))
            for at in batch:
                source.add(PoseReading(at.stamp, "", "", at.pose.translation, at.pose.quaternion))
            self._take(source.release())
            if len(batch) < _BATCH:
                self._unread = None
                self._take(source.flush())
                history.settle()
            if not self._keeps_all:
                history.take_final(ended=False)
                track.drop(max(bisect.bisect_left(track.stamps, stamp - _BEHIND) - 3, 0))
