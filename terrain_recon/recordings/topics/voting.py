"""Learns what an image topic holds from its first messages, of which the very first may be faulty."""

import dataclasses

from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.inputs import TopicInfo
from terrain_recon.messages.types import Calibration, Incoming, Picture

SAMPLED_TYPES = (*ros_types.IMAGE_TYPES, ros_types.CAMERA_INFO)
MOST_SAMPLES = 9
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
        message, seen = decode(raw), self.topic
        if isinstance(message, Picture):
            height, width = message.pixels.shape[:2]
            seen = dataclasses.replace(seen, encoding=message.encoding, size=(width, height), frame=message.frame)
        elif isinstance(message, Calibration):
            seen = dataclasses.replace(seen, size=(message.width, message.height), frame=message.frame)
        self._samples.append(seen)
        self.topic = max(reversed(self._samples), key=self._samples.count)
