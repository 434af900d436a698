"""Learns what an image topic holds from its first messages, and whether a pose topic moves."""

import dataclasses
import math

from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.inputs import TopicInfo
from terrain_recon.messages.types import Calibration, Fix, Incoming, Picture, PoseReading

SAMPLED_TYPES = (*ros_types.IMAGE_TYPES, ros_types.CAMERA_INFO)
MOVING_TYPES = (*ros_types.POSE_TYPES, ros_types.NAV_SAT_FIX)
MOST_SAMPLES = 9
_STILL, _POSE_MOVES, _FIX_MOVES = 0.01, 1.5, 5.0  # m; a fix wanders
_DEGREE = 111_000.0  # m
_AGREEING_SAMPLES = 3


class EncodingVote:
    """`topic` has the encoding, size and frame that most samples show; of equals, the latest."""

    def __init__(self, topic: TopicInfo) -> None:
        self.topic = topic
        self._samples: list[TopicInfo] = []

    @property
    def is_settled(self) -> bool:
        return self._samples.count(self.topic) >= _AGREEING_SAMPLES or len(self._samples) >= MOST_SAMPLES

    def add(self, raw: Incoming) -> None:
        """Raises BadMessageError."""
        message = decode(raw)
        seen = self.topic
        if isinstance(message, Picture):
            height, width = message.pixels.shape[:2]
            seen = dataclasses.replace(seen, encoding=message.encoding, size=(width, height), frame=message.frame)
        elif isinstance(message, Calibration):
            seen = dataclasses.replace(seen, size=(message.width, message.height), frame=message.frame)
            seen = dataclasses.replace(seen, has_baseline=bool(message.projection[0, 3]))
        self._samples.append(seen)
        self.topic = max(reversed(self._samples), key=self._samples.count)


class MotionVote:
    """`topic.moves` is False for as long as its position and attitude have not changed at all."""

    def __init__(self, topic: TopicInfo) -> None:
        self.topic = topic
        self._first: list[float] | None = None
        self._farthest = 0.0

    @property
    def is_settled(self) -> bool:
        return bool(self.topic.moves)

    def add(self, raw: Incoming) -> None:
        """Raises BadMessageError."""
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
            self.topic = self.topic if moves == self.topic.moves else dataclasses.replace(self.topic, moves=moves)
