"""Learns from a topic's messages what its images hold, and whether its poses move and come steadily."""

import dataclasses
import math
import statistics
from collections.abc import Iterable
from itertools import pairwise

from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.inputs import TopicInfo
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Fix, Incoming, Picture, PoseReading

SAMPLED_TYPES = (*ros_types.IMAGE_TYPES, ros_types.CAMERA_INFO)
MOVING_TYPES = (*ros_types.POSE_TYPES, ros_types.NAV_SAT_FIX)
MOST_SAMPLES = 9
_STILL = 0.01  # m
_POSE_MOVES = 1.5  # m
_FIX_MOVES = 5.0  # m, since the fixes of a parked receiver wander
_DEGREE = 111_000.0  # m
_AGREEING_SAMPLES = 3
_FREQUENT = 5.0  # Hz on average; such poses are taken to be periodic, which saves reading them all
_LONGEST_GAP = 3 * SECOND // 2  # across which poses are always interpolated
_GAP_SPREAD = 2.5  # times the median gap, which allows for one lost message


def is_periodic(count: int, arrivals: Iterable[int], start: int, end: int) -> bool:
    """Return whether poses come at a steady rate all through a recording, and not only when the vehicle has moved.

    `arrivals` are the times of the topic's `count` messages, and `start` and `end` are those of the recording.
    """
    if count * SECOND >= _FREQUENT * (end - start):
        return True
    times = list(arrivals)
    gaps = [after - before for before, after in pairwise(times)]
    if not gaps or max(times[0] - start, end - times[-1], *gaps) > _LONGEST_GAP:
        return False
    return max(gaps) <= _GAP_SPREAD * statistics.median(gaps)


class EncodingVote:
    """Gives `topic` the encoding, size and frame that most of its first messages show. A tie goes to the latest."""

    def __init__(self, topic: TopicInfo) -> None:
        self.topic = topic
        self._samples: list[TopicInfo] = []

    @property
    def is_settled(self) -> bool:
        return self._samples.count(self.topic) >= _AGREEING_SAMPLES or len(self._samples) >= MOST_SAMPLES

    def add(self, raw: Incoming) -> None:
        """Count one message. Raise BadMessageError if it cannot be read."""
        message = decode(raw)
        seen = self.topic
        if isinstance(message, Picture):
            height, width = message.pixels.shape[:2]
            seen = dataclasses.replace(seen, encoding=message.encoding, size=(width, height), frame=message.frame)
        elif isinstance(message, Calibration):
            seen = dataclasses.replace(seen, size=(message.width, message.height), frame=message.frame)
            seen = dataclasses.replace(seen, has_baseline=bool(message.projection[0, 3]))
        elif isinstance(message, Cloud):
            seen = dataclasses.replace(seen, frame=message.frame)
        self._samples.append(seen)
        self.topic = max(reversed(self._samples), key=self._samples.count)


class MotionVote:
    """Sets `topic.moves`, which is False for as long as its position and attitude have not changed at all."""

    def __init__(self, topic: TopicInfo) -> None:
        self.topic = topic
        self._first: list[float] | None = None
        self._farthest = 0.0

    @property
    def is_settled(self) -> bool:
        return bool(self.topic.moves)

    def add(self, raw: Incoming) -> None:
        """Look at one message. Raise BadMessageError if it cannot be read."""
        message = decode(raw)
        if isinstance(message, PoseReading):
            place = [*message.position.tolist(), *message.quaternion.tolist()]
            enough = _POSE_MOVES
        elif isinstance(message, Fix) and message.status != -1 and 0 < abs(message.latitude) <= 90:
            east = message.longitude * math.cos(math.radians(round(message.latitude)))
            place = [message.latitude * _DEGREE, east * _DEGREE]
            enough = _FIX_MOVES
        else:
            return
        if all(map(math.isfinite, place)):
            self._first = self._first or place
            self._farthest = max(self._farthest, math.dist(place, self._first))
            moves = None if _STILL < self._farthest < enough else self._farthest >= enough
            if moves != self.topic.moves:
                self.topic = dataclasses.replace(self.topic, moves=moves)
