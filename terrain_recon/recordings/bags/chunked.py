"""What MCAP and ROS 1 files share: runs of messages, found through an index or by reading the file once.

Their libraries give up on a file that lost its end and stop at the first damaged chunk. So they only
read the index, and the records are walked here.
"""

import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from terrain_recon.messages import ros_types
from terrain_recon.messages.livox import livox_from_ros1
from terrain_recon.messages.types import RawMessage
from terrain_recon.recordings.bags.compression import OversizeError, check_size, oversize_reporter, unpack_message
from terrain_recon.recordings.source import FOREVER, Contents, Warn, damage_reporter, in_record_order, topic_name

_SPAN_BYTES = 1 << 20  # messages outside chunks are grouped into runs of this size

StoredMessage = tuple[int, int, memoryview]  # channel, record time, data


class DamagedBagError(Exception):
    """The records end early or make no sense from here on."""


@dataclass(frozen=True)
class BagChannel:
    topic: str
    type: str
    is_ros1: bool


@dataclass
class Span:
    """A run of whole records in the file."""

    offset: int
    length: int
    start: int = FOREVER
    end: int = 0
    channels: set[int] = field(default_factory=set)


class ChunkedFile(ABC):
    """The base of the MCAP and ROS 1 readers."""

    first_record: int  # the offset after the magic

    def __init__(self, path: Path, warn: Warn) -> None:
        self.path = path
        self._report_damage = damage_reporter(path, warn)
        self._report_oversize = oversize_reporter(path, warn)
        self._channels: dict[int, BagChannel] = {}
        self._counts: Counter[int] = Counter()
        self._spans: list[Span] = []
        try:
            self._read_index()
        except OSError:
            raise
        except Exception:  # a damaged index fails in any way
            self._scan()

    @abstractmethod
    def _read_index(self) -> None:
        """Fill in the channels, counts and spans, or raise."""

    @abstractmethod
    def _record_length(self, file: BinaryIO) -> int | None:
        """Return the length of the record at the file's position, or None at the format's own end mark."""

    @abstractmethod
    def _entries(self, records: memoryview) -> Iterator[StoredMessage]:
        """Yield the messages in `records` and in their chunks, and note each channel on the way."""

    def contents(self) -> Contents:
        contents = Contents()
        for key, channel in self._channels.items():
            contents.add(channel.topic, channel.type, self._counts[key])
        for span in self._spans:
            contents.cover(span.start, span.end)
        return contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[RawMessage]:
        readable = {key: channel for key, channel in self._channels.items() if channel.type in ros_types.READABLE_TYPES}
        wanted = {key for key, channel in readable.items() if channel.topic in topics}
        spans = (span for span in self._spans if span.channels & wanted and span.start < end and span.end >= start)
        with self.path.open("rb") as file:
            yield from in_record_order((span.start, self._read_span(file, span, wanted, start, end)) for span in spans)

    def _add_channel(self, key: int, topic: str, type: str, is_ros1: bool) -> None:
        self._channels.setdefault(key, BagChannel(topic_name(topic), ros_types.ros2_name(type), is_ros1))

    def _read_span(self, file: BinaryIO, span: Span, wanted: set[int], start: int, end: int) -> Iterator[RawMessage]:
        entries = [entry for entry in self._load(file, span.offset, span.length) if entry[0] in wanted]
        for key, received, data in sorted(entries, key=lambda entry: entry[1]):
            if start <= received < end:
                channel = self._channels[key]
                cdr = (
                    _from_ros1(data, channel.type)
                    if channel.is_ros1
                    else unpack_message(bytes(data), self._report_oversize)
                )
                yield RawMessage(channel.topic, channel.type, cdr, received)

    def _load(self, file: BinaryIO, offset: int, length: int) -> Iterator[StoredMessage]:
        file.seek(offset)
        try:
            check_size(length)
            yield from self._entries(memoryview(file.read(length)))
        except OversizeError:
            self._report_oversize()
        except (DamagedBagError, struct.error, KeyError, ValueError):
            self._report_damage()

    def _scan(self) -> None:
        """Make an index by walking the whole file, as far as it is readable."""
        self._counts = Counter()
        self._spans = []
        size = self.path.stat().st_size
        offset = self.first_record
        span = Span(offset, 0)
        with self.path.open("rb") as file:
            while True:
                file.seek(offset)
                try:
                    length = self._record_length(file)
                except (DamagedBagError, struct.error, KeyError, ValueError):
                    self._report_damage()
                    break
                if length is None:
                    break
                length = min(length, size - offset)
                if span.length > _SPAN_BYTES:
                    span = Span(offset, 0)
                span.length += length
                for key, received, _ in self._load(file, offset, length):
                    if not span.channels:
                        self._spans.append(span)
                    span.channels.add(key)
                    span.start = min(span.start, received)
                    span.end = max(span.end, received)
                    self._counts[key] += 1
                offset += length


def _from_ros1(data: memoryview, type: str) -> bytes:
    """Convert a message to CDR. A malformed one gives no bytes, and is counted like any that cannot be decoded."""
    from rosbags.serde import SerdeError

    try:
        if type in ros_types.LIVOX_TYPES:
            return livox_from_ros1(data)
        if type == ros_types.RANGE:  # In ROS 2 it has gained a variance.
            data = memoryview(bytes(data) + bytes(4))
        return bytes(ros_types.typestore().ros1_to_cdr(data, type))
    except (SerdeError, AssertionError, IndexError, MemoryError, ValueError, struct.error):
        return b""
