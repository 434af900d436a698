"""Opens a recording of any kind, and streams its messages."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.files.paths import user_path
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.encode import serialized
from terrain_recon.messages.inputs import TRAJECTORY_TOPIC, TopicInfo
from terrain_recon.messages.ros_types import CLOUD_TYPES
from terrain_recon.messages.types import SECOND, Incoming, RawMessage
from terrain_recon.recordings.bags.bag import Bag, bag_files
from terrain_recon.recordings.kitti import KittiDrive, is_kitti_drive
from terrain_recon.recordings.scans.folder import BODY, ScanFolder, find_scans
from terrain_recon.recordings.scans.pose_rows import MismatchError, WithPoses, lidar_poses, pose_rows
from terrain_recon.recordings.scans.readers import READERS
from terrain_recon.recordings.source import FOREVER, MessageSource, Warn
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.recordings.topics.voting import (
    MOST_SAMPLES,
    MOVING_TYPES,
    SAMPLED_TYPES,
    EncodingVote,
    MotionVote,
    is_periodic,
)
from terrain_recon.recordings.tum import read_tum

_OWN_POSES = "/poses"


class Recording:
    """An open recording. `start` and `end` are the record times of its first and last message."""

    def __init__(self, path: Path, warn: Warn, settings: Settings) -> None:
        self.path = path
        self._scratch = tempfile.TemporaryDirectory(prefix="terrain_recon-")
        try:
            given = user_path(settings.pose.trajectory) if settings.pose.trajectory else None
            rows = pose_rows(given) if given else None
            self._source = _open_source(path, Path(self._scratch.name), warn, settings, None if rows else given)
            self._contents = self._source.contents()
            # NavSatFix counts from the ellipsoid, but KITTI's dataformat.txt says only "altitude of the oxts-unit".
            self.has_unknown_datum = isinstance(self._source, KittiDrive)
            if not any(self._contents.counts.values()):
                raise InputError(f"{path} holds no readable messages; record it again.")
            self.start = self._contents.start
            self.end = self._contents.end
            if given and rows:
                self._add_rows(TRAJECTORY_TOPIC, given, rows, settings)
            elif not given and isinstance(self._source, ScanFolder):
                self._add_own_poses(self._source, settings, warn)
        except BaseException:
            self.close()
            raise

    @functools.cached_property
    def topics(self) -> list[TopicInfo]:
        counts = self._contents.counts
        return [
            self._sampled(TopicInfo(name, type, counts[name])) for name, type in sorted(self._contents.types.items())
        ]

    def messages(
        self, topics: Collection[str], start: int | None = None, end: int | None = None
    ) -> Iterator[RawMessage]:
        """Do as `read`, but give every message as CDR bytes."""
        return map(serialized, self.read(topics, start, end))

    def read(self, topics: Collection[str], start: int | None = None, end: int | None = None) -> Iterator[Incoming]:
        """Yield the messages recorded in [start, end), in that order. Types that we do not read are left out.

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

    def _add_own_poses(self, folder: ScanFolder, settings: Settings, warn: Warn) -> None:
        """Add the poses that lie beside the scans as a topic, if there are any."""
        if (file := folder.pose_file) is None:
            return
        try:
            if rows := pose_rows(file):
                self._add_rows(_OWN_POSES, file, rows, settings)
            else:
                self._add_poses(_OWN_POSES, [(at.stamp, at.stamp, at.pose) for at in read_tum(file)], BODY)
        except MismatchError:
            raise
        except InputError as error:
            warn(f"The poses beside the scans are left out. {error}")

    def _add_rows(self, topic: str, file: Path, rows: list[Transform], settings: Settings) -> None:
        """Add unstamped poses as a topic. Each takes its scan's stamp."""
        if isinstance(folder := self._source, ScanFolder):
            times = [(scan.stamp, scan.stamp) for scan in folder.scans]
            body = BODY
            rows = lidar_poses(rows, folder.camera_from_lidar)
        else:
            scans = select_inputs(self.topics, settings).frame_topics[:1]
            times = [(raw.received, peek_stamp(raw) or raw.received) for raw in self.read(scans)]
            body = ""
            for raw in self.read(scans):
                with contextlib.suppress(BadMessageError):
                    body = getattr(decode(raw), "frame", "")
                    break
        if len(rows) != len(times):
            raise MismatchError(f"{file} has {len(rows)} poses for {len(times)} scans; give one row for each scan.")
        offset = round(settings.pose.time_offset * SECOND)
        self._add_poses(topic, [(at, stamp + offset, row) for (at, stamp), row in zip(times, rows, strict=True)], body)

    def _add_poses(self, topic: str, poses: list[tuple[int, int, Transform]], body: str) -> None:
        self._source = WithPoses(self._source, topic, poses, body)
        self._contents = self._source.contents()
        vars(self).pop("topics", None)  # The cached list lacks the new topic.

    def _latched(self, topics: list[str], start: int) -> Iterator[Incoming]:
        """Yield the messages from before `start` that still hold then."""
        for topic in topics:
            if self._contents.types[topic] == ros_types.TF_MESSAGE and ros_types.is_static_tf(topic):
                yield from self._source.read({topic}, -FOREVER, start)
            elif self._contents.types[topic] == ros_types.CAMERA_INFO:
                recent = deque(self._source.read({topic}, start - 2 * SECOND, start), maxlen=1)
                yield from recent or deque(self._source.read({topic}, -FOREVER, start), maxlen=1)

    def _sampled(self, topic: TopicInfo) -> TopicInfo:
        """Return the topic with what its first messages tell, such as an image's encoding or whether a pose moves."""
        if topic.count and (topic.type in SAMPLED_TYPES or self._has_rivals(topic, CLOUD_TYPES)):
            return self._voted(EncodingVote(topic), min(MOST_SAMPLES, topic.count))
        if self._has_rivals(topic, MOVING_TYPES):
            arrivals = (raw.received for raw in self.read({topic.name}))
            periodic = is_periodic(topic.count or 0, arrivals, self.start, self.end)
            return self._voted(MotionVote(dataclasses.replace(topic, is_periodic=periodic)), topic.count)
        return topic

    def _has_rivals(self, topic: TopicInfo, types: Collection[str]) -> bool:
        contents = self._contents
        candidates = [name for name, count in contents.counts.items() if count and contents.types[name] in types]
        return topic.name in candidates and len(candidates) > 1

    def _voted(self, vote: EncodingVote | MotionVote, most: int | None) -> TopicInfo:
        for raw in itertools.islice(self.read({vote.topic.name}), most):
            with contextlib.suppress(BadMessageError):
                vote.add(raw)
            if vote.is_settled:
                break
        return vote.topic


def open_recording(path: Path, warn: Warn, settings: Settings | None = None) -> Recording:
    """Open a rosbag2 folder, an .mcap, .db3 or ROS 1 .bag file, a KITTI raw drive, or a folder of scan files."""
    try:
        return Recording(Path(path), warn, settings or Settings())
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _open_source(
    path: Path, scratch: Path, warn: Warn, settings: Settings, stamped_poses: Path | None
) -> MessageSource:
    if not path.exists():
        raise InputError(f"There is no recording at {path}; check the path.")
    if path.name == "metadata.yaml":
        path = path.parent
    if path.is_dir() and is_kitti_drive(path):
        return KittiDrive(path, warn)
    if (path.is_file() and path.suffix.lower() not in READERS) or (path.is_dir() and bag_files(path)):
        return Bag(path, scratch, warn)
    if files := find_scans(path):
        return ScanFolder(path, files, settings, stamped_poses, warn)
    nested = [*path.glob("*/metadata.yaml"), *path.glob("*/oxts"), *path.glob("*/*/oxts")]
    nested += [*path.glob("*/velodyne"), *path.glob("*/*/velodyne")]
    if nested:
        raise InputError(f"{path} is not a recording itself; name one inside it, such as {min(nested).parent}.")
    raise InputError(
        f"{path} holds no .mcap, .db3 or .bag file and no scans ({', '.join(READERS)}), and is no KITTI raw drive "
        "(a ..._sync folder); name a recording."
    )
