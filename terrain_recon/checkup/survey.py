"""Collects each topic's timing and the TF tree in one pass over a recording."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from terrain_recon.errors import BadMessageError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.types import SECOND, Cloud, FrameLinks, Incoming, Message, Picture, PoseReading

_GAP_PERIODS = 2.5  # a longer wait between messages is a gap
_SHORTEST_GAP = 0.1  # s; a fast topic arrives in bursts
_BULKY_SAMPLING = 50  # after the first good one, one in so many is decoded


@dataclass
class TopicSurvey:
    """When each message of one topic was stamped and recorded, in nanoseconds, and what the first one held."""

    received: "array[int]" = field(default_factory=lambda: array("q"))
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    frame: str | None = None
    child_frame: str = ""
    content: str = ""
    fault: str | None = None  # why a message could not be decoded

    @property
    def latency(self) -> float:
        """The median time from a message's stamp until it was recorded, in seconds."""
        return float(np.median(np.array(self.received, float) - np.array(self.stamps, float))) / SECOND

    @property
    def duration(self) -> int:
        """The nanoseconds from recording the first message to recording the last."""
        return self.received[-1] - self.received[0]

    @property
    def clock_rate(self) -> float:
        """The seconds by which the stamps advance in a second of recording; 1 if that cannot be told."""
        half = len(self.stamps) // 2
        stamped, passed = (np.subtract(times[half : 2 * half], times[:half]) for times in (self.stamps, self.received))
        is_steady = half > 2 and not self.steps_back and np.median(passed) > 0 and np.median(stamped) > 0
        return float(np.median(stamped) / np.median(passed)) if is_steady else 1.0

    @property
    def has_stamps(self) -> bool:
        return any(self.stamps)

    @property
    def steps_back(self) -> int:
        """The number of times that the stamps go back by over a second."""
        return int(np.count_nonzero(np.diff(self.stamps) < -SECOND))

    def timing(self) -> dict[str, Any]:
        """Return the topic's rate and its gaps, or nothing if all its messages were recorded at once."""
        waits = np.diff(self.received) / SECOND
        if not waits.any():
            return {}
        # Messages that were recorded in bursts would make the median wait near zero.
        period = max(float(np.median(waits)), float(np.mean(np.sort(waits)[: len(waits) * 9 // 10 + 1])), 1e-9)
        gaps = waits[waits > max(_GAP_PERIODS * period, _SHORTEST_GAP)]
        return {
            "rate_hz": round(1 / period, 2),
            "gaps": len(gaps),
            "longest_gap_s": round(float(gaps.max(initial=0)), 3),
        }


class Survey:
    """The timing of every topic of a recording, and the links of its TF tree."""

    def __init__(self) -> None:
        self.topics: defaultdict[str, TopicSurvey] = defaultdict(TopicSurvey)
        self.links: dict[str, tuple[str, bool]] = {}  # each child frame's parent, and whether the link is static

    def add(self, raw: Incoming, type: str) -> None:
        """Note one message. Only a sample of the clouds and images is decoded, since that is slow."""
        topic = self.topics[raw.topic]
        is_sampled = (
            type not in ros_types.BULKY_TYPES or topic.frame is None or len(topic.received) % _BULKY_SAMPLING == 0
        )
        topic.received.append(raw.received)
        topic.stamps.append(peek_stamp(raw) or 0)
        if not is_sampled:
            return
        try:
            message = decode(raw)
        except BadMessageError as error:
            topic.fault = topic.fault or str(error)
            return
        if isinstance(message, FrameLinks):
            self.links.update((link.child_frame, (link.frame, message.static)) for link in message.links)
        elif topic.frame is None:
            topic.frame = message.frame
            topic.content = _content(message)
            topic.child_frame = message.child_frame if isinstance(message, PoseReading) else ""


def _content(message: Message) -> str:
    """Describe an image or a cloud in a few words."""
    if isinstance(message, Picture):
        return f"{message.pixels.shape[1]}x{message.pixels.shape[0]} {message.encoding}"
    if isinstance(message, Cloud):
        fields = {"timed": message.times, "coloured": message.colors}
        extras = [word for word, values in fields.items() if values is not None]
        return ", ".join([f"{len(message.points)} points", *extras])
    return ""
