"""Opens a recording of any kind, and streams its messages."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import serialized
from terrain_recon.messages.inputs import TopicInfo
from terrain_recon.messages.types import SECOND, Incoming, RawMessage
from terrain_recon.recordings.bags.bag import Bag, bag_files
from terrain_recon.recordings.kitti import KittiDrive, is_kitti_drive
from terrain_recon.recordings.source import FOREVER, Source, Warn
from terrain_recon.recordings.topics.voting import MOST_SAMPLES, SAMPLED_TYPES, EncodingVote


class Recording:
    """`start` and `end` are the record times of the first and last message. Close it, or use `with`."""

    def __init__(self, path: Path, warn: Warn) -> None:
        self.path = path
        self._scratch = tempfile.TemporaryDirectory(prefix="terrain_recon-")
        try:
            self._source = _open_source(path, Path(self._scratch.name), warn)
            self._contents = self._source.contents()
            if not any(self._contents.counts.values()):
                raise InputError(f"{path} holds no readable messages; record it again.")
        except BaseException:
            self.close()
            raise
        self.start, self.end = self._contents.start, self._contents.end

    @functools.cached_property
    def topics(self) -> list[TopicInfo]:
        counts = self._contents.counts
        return [
            self._sampled(TopicInfo(name, type, counts[name])) for name, type in sorted(self._contents.types.items())
        ]

    def messages(
        self, topics: Collection[str], start: int | None = None, end: int | None = None
    ) -> Iterator[RawMessage]:
        """As `read`, but all as CDR."""
        return map(serialized, self.read(topics, start, end))

    def read(self, topics: Collection[str], start: int | None = None, end: int | None = None) -> Iterator[Incoming]:
        """The messages recorded in [start, end), in that order. Types that we do not read are left out.

        Static transforms and each camera's last CameraInfo from before `start` come first, as if recorded then.
        """
        types = self._contents.types
        wanted = {topic for topic in topics if types.get(topic) in ros_types.READABLE_TYPES}
        if start is not None and start > self.start:
            for raw in self._latched(sorted(wanted), min(start, FOREVER)):
                yield dataclasses.replace(raw, received=start)
        first = -FOREVER if start is None else min(start, FOREVER)
        yield from self._source.read(wanted, first, FOREVER if end is None else min(end, FOREVER))

    def close(self) -> None:
        self._scratch.cleanup()

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _latched(self, topics: list[str], start: int) -> Iterator[Incoming]:
        for topic in topics:
            if self._contents.types[topic] == ros_types.TF_MESSAGE and ros_types.is_static_tf(topic):
                yield from self._source.read({topic}, -FOREVER, start)
            elif self._contents.types[topic] == ros_types.CAMERA_INFO:
                recent = deque(self._source.read({topic}, start - 2 * SECOND, start), maxlen=1)
                yield from recent or deque(self._source.read({topic}, -FOREVER, start), maxlen=1)

    def _sampled(self, topic: TopicInfo) -> TopicInfo:
        if topic.type not in SAMPLED_TYPES or not topic.count:
            return topic
        vote = EncodingVote(topic)
        for raw in itertools.islice(self.read({topic.name}), min(MOST_SAMPLES, topic.count)):
            with contextlib.suppress(BadMessageError):
                vote.add(raw)
            if vote.is_settled:
                break
        return vote.topic


def open_recording(path: Path, warn: Warn) -> Recording:
    """A rosbag2 folder, an .mcap, .db3 or ROS 1 .bag file, or a KITTI raw drive."""
    try:
        return Recording(Path(path), warn)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _open_source(path: Path, scratch: Path, warn: Warn) -> Source:
    if not path.exists():
        raise InputError(f"There is no recording at {path}; check the path.")
    if path.name == "metadata.yaml":
        path = path.parent
    if path.is_dir() and is_kitti_drive(path):
        return KittiDrive(path, warn)
    if path.is_file() or (path.is_dir() and bag_files(path)):
        return Bag(path, scratch, warn)
    nested = [*path.glob("*/metadata.yaml"), *path.glob("*/oxts"), *path.glob("*/*/oxts")] if path.is_dir() else []
    if nested:
        raise InputError(f"{path} is not a recording itself; name one inside it, such as {min(nested).parent}.")
    raise InputError(
        f"{path} holds no .mcap, .db3 or .bag file and is no KITTI raw drive (a ..._sync folder); name a recording."
    )
