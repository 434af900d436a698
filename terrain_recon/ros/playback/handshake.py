"""What bag_player and the nodes that listen to it tell each other, as JSON in std_msgs/String.

The player announces its recording, and each client replies with the topics that it wants. Every
such message is then published on its own topic, with a ticket on the side. Tickets restore the order
and the record times that DDS loses, and clients acknowledge how many they have dealt with.
"""

import dataclasses
import json
import zlib
from dataclasses import dataclass, field
from typing import Any, TypeVar

from std_msgs.msg import String

from terrain_recon.messages.inputs import TopicInfo

ANNOUNCEMENTS = "terrain/playback/announcement"
TICKETS = "terrain/playback/tickets"
REPLIES = "terrain/playback/replies"
SMALL_WINDOW = 64  # messages on their way at once
BULKY_WINDOW = 3  # clouds and images among them
_CHECKED_BYTES = 1024

T = TypeVar("T")


@dataclass
class Announcement:
    """What a player offers, and how far it has got."""

    run: str
    topics: list[dict[str, Any]]  # each a TopicInfo
    as_bytes: list[str]  # types that travel as bytes
    clients: list[str] | None = None  # those that are waited for, once playing has begun
    ended: bool = False
    whole: bool = False  # it ended where the recording does
    rate: float = 0.0  # times real time; 0 is as fast as the clients go

    @property
    def topic_infos(self) -> list[TopicInfo]:
        return [TopicInfo(**{**topic, "size": topic["size"] and tuple(topic["size"])}) for topic in self.topics]


@dataclass
class Reply:
    """What a client wants, and how far it has got."""

    run: str
    client: str
    topics: list[str] = field(default_factory=list)
    navigation_topics: list[str] = field(default_factory=list)
    handled: int = 0
    problem: str = ""
    report: dict[str, Any] | None = None  # once all is used and saved


@dataclass
class Ticket:
    """A played message's place in the order, and its record time."""

    run: str
    topic: str
    received: int
    size: int
    checksum: int

    def matches(self, data: bytes) -> bool:
        """Whether these bytes are the ticket's message, which DDS may have padded."""
        return 0 <= len(data) - self.size <= 12 and checksum(memoryview(data)[: self.size]) == self.checksum


def checksum(data: bytes | memoryview) -> int:
    return zlib.crc32(data[-_CHECKED_BYTES:], zlib.crc32(data[:_CHECKED_BYTES]))


def to_message(value: Any) -> String:
    return String(data=json.dumps(vars(value)))


def from_message(kind: type[T], message: String) -> T | None:
    """Return the value in a message, or None for anything but what `to_message` makes of that kind."""
    try:
        value: Any = kind(**json.loads(message.data))
        if isinstance(value, Announcement):
            _ = value.topic_infos  # This raises if they are malformed.
            value.rate = float(value.rate)
    except (ValueError, TypeError, KeyError):
        return None
    simple = {item.name: item.type for item in dataclasses.fields(value) if item.type in (str, int)}
    return value if all(isinstance(getattr(value, name), wanted) for name, wanted in simple.items()) else None  # type: ignore[arg-type]
