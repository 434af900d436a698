"""A trajectory file's poses, taken in only as far as frames need them: as samples, a long one fills gigabytes."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from terrain_recon.messages.types import SECOND, PoseReading, StampedPose
from terrain_recon.navigation.poses.history import History
from terrain_recon.navigation.poses.sources import PoseSource
from terrain_recon.navigation.sample import Sample

_AHEAD, _BEHIND = 10 * SECOND, 60 * SECOND
_BATCH = 200  # poses


class FilePoses:
    def __init__(
        self,
        trajectory: Sequence[StampedPose],
        source: PoseSource,
        history: History,
        take: Callable[[list[Sample]], None],
        whole: bool,
    ) -> None:
        """`take` adds samples to the history. With `whole`, all are taken at once, and are handed on from there."""
        self._trajectory, self._source, self._history, self._take = trajectory, source, history, take
        self._unread: Iterator[StampedPose] | None = iter(trajectory)
        self._keeps_all = whole
        history.file_span = (trajectory[0].stamp, trajectory[-1].stamp) if trajectory else None
        self._read_past(math.inf if whole else -math.inf)

    def cover(self, stamp: int) -> None:
        """Bring the poses around `stamp` into the history."""
        history, track = self._history, self._history.track
        if history.count > len(track) and stamp < track.stamps[0] + _AHEAD:  # the recording began again
            track.clear()
            self._source.start_over()
            history.count, self._unread, self._keeps_all = 0, iter(self._trajectory), True
        self._read_past(stamp + _AHEAD)

    def _read_past(self, stamp: float) -> None:
        history, source, track = self._history, self._source, self._history.track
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
