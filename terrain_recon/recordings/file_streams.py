"""A recording that is kept as one file for each message."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from terrain_recon.errors import InputError
from terrain_recon.messages import ros_types
from terrain_recon.messages.types import Calibration, Decoded, Incoming, Message, PackedPicture, RawMessage
from terrain_recon.recordings.source import Contents, Warn, in_record_order


@dataclass(frozen=True)
class Entry:
    """One message's file."""

    number: int
    stamp: int
    file: Path


@dataclass(frozen=True)
class Stream:
    """The files of one topic, and the function that reads a message from each."""

    type: str
    entries: list[Entry]  # in stamp order
    make: Callable[[Entry], Message | PackedPicture]


class FileStreams:
    """The base of the recordings that are folders of files. A subclass fills in `streams`."""

    def __init__(self, warn: Warn) -> None:
        self.streams: dict[str, Stream] = {}  # by topic; at equal stamps the earlier goes first
        self._warn = warn

    def contents(self) -> Contents:
        contents = Contents()
        for topic, stream in self.streams.items():
            if stream.entries:
                contents.add(topic, stream.type, len(stream.entries))
                contents.cover(stream.entries[0].stamp, stream.entries[-1].stamp)
        return contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Incoming]:
        return in_record_order((0, self._read(topic, start, end)) for topic in self.streams if topic in topics)

    def add_camera(self, namespace: str, images: list[Entry], camera: Calibration) -> None:
        """Add the topics of a camera whose images are rectified PNG files."""

        def info(entry: Entry) -> Calibration:
            return dataclasses.replace(camera, stamp=entry.stamp)

        def image(entry: Entry) -> PackedPicture:
            data = np.fromfile(entry.file, np.uint8)
            return PackedPicture(entry.stamp, camera.frame, data, "bgr8; png compressed bgr8")

        self.streams[f"{namespace}/camera_info"] = Stream(ros_types.CAMERA_INFO, images, info)
        self.streams[f"{namespace}/image_rect_color/compressed"] = Stream(ros_types.COMPRESSED_IMAGE, images, image)

    def _read(self, topic: str, start: int, end: int) -> Iterator[Incoming]:
        stream = self.streams[topic]
        for entry in stream.entries:
            if start <= entry.stamp < end:
                try:
                    yield Decoded(topic, stream.make(entry), entry.stamp)
                except (InputError, OSError) as error:
                    if stream.type != ros_types.IMU:  # KITTI's fix is from the same file
                        self._warn(f"{error} That frame is left out.")
                    if stream.type == ros_types.POINT_CLOUD:  # so that the report counts it
                        yield RawMessage(topic, stream.type, b"", entry.stamp)
