"""A bag as users have it: one file, or a folder of them, compressed or not, with or without metadata.yaml."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import yaml
import zstandard
from natsort import natsorted

from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text
from terrain_recon.messages.types import Incoming
from terrain_recon.recordings.bags import mcap_file, ros1_file, sqlite_file
from terrain_recon.recordings.bags.compression import ZSTD_MAGIC
from terrain_recon.recordings.source import Contents, MessageSource, Warn, in_record_order, topic_name

_BAG_FILE = re.compile(r"[^.].*\.(mcap|db3|bag)(\.zstd?|\.active)?", re.IGNORECASE)


def bag_files(folder: Path) -> list[Path]:
    """Return a folder's bag files in natural order, so that part 10 follows part 9."""
    files = {path for path in folder.iterdir() if _BAG_FILE.fullmatch(path.name) and path.is_file()}
    # rosbag2 leaves an unpacked copy beside each compressed file that it has played.
    files -= {path.with_suffix("") for path in files if path.suffix.startswith(".zst")}
    return natsorted(files, key=lambda path: path.name)


class Bag:
    """Reads the files of a bag as one stream of messages in the order of recording."""

    def __init__(self, path: Path, scratch: Path, warn: Warn) -> None:
        """Open the bag. Compressed files are unpacked into `scratch`, one at a time."""
        files = bag_files(path) if path.is_dir() else [path]
        self._parts = [_Part(file, scratch, warn, len(files) == 1) for file in files]
        self._starts: list[int] | None = None
        described = _read_metadata(path, files, warn) if path.is_dir() else None
        # Metadata only spares unpacking every file. Old releases wrote the last file's times as the whole bag's.
        if described and len(files) > 2 and all(file.suffix.startswith(".zst") for file in files):
            self._contents = described
            for ends in (self._parts[-1].contents(), self._parts[0].contents()):
                described.cover(ends.start, ends.end)
        else:
            self._contents = self._survey()

    def contents(self) -> Contents:
        return self._contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Incoming]:
        streams = [part.read(topics, start, end) for part in self._parts]
        if self._starts is None:
            return itertools.chain.from_iterable(streams)
        return in_record_order(zip(self._starts, streams, strict=True))

    def _survey(self) -> Contents:
        """Open every file, to learn its topics and when it begins."""
        whole = Contents()
        self._starts = []
        for part in self._parts:
            contents = part.contents()
            self._starts.append(contents.start)
            whole.cover(contents.start, contents.end)
            for topic, type in contents.types.items():
                whole.add(topic, type, contents.counts[topic])
        return whole


class _Part:
    """One file, opened when it is first needed. An unreadable one among several is left out."""

    def __init__(self, path: Path, scratch: Path, warn: Warn, is_alone: bool) -> None:
        self._path = path
        self._warn = warn
        self._is_alone = is_alone
        self._unpacked = scratch / path.stem if _head(path).startswith(ZSTD_MAGIC) else None
        self._source: MessageSource | None = None
        self._is_lost = False

    def contents(self) -> Contents:
        contents = source.contents() if (source := self._open()) else Contents()
        self._release()
        return contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Incoming]:
        if source := self._open():
            yield from source.read(topics, start, end)
        self._release()

    def _open(self) -> MessageSource | None:
        if self._is_lost:
            return None
        if self._unpacked and not self._unpacked.exists():
            _unpack_file(self._path, self._unpacked)
        try:
            self._source = self._source or _open_file(self._unpacked or self._path, self._warn)
        except InputError as error:
            if self._is_alone:
                raise
            self._is_lost = True
            self._warn(f"{error} The bag's other files are used.")
        return self._source

    def _release(self) -> None:
        if self._unpacked and not self._is_alone:
            self._unpacked.unlink(missing_ok=True)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def _open_file(path: Path, warn: Warn) -> MessageSource:
    head = _head(path)
    if head.startswith(mcap_file.MAGIC):
        return mcap_file.McapFile(path, warn)
    if head.startswith(ros1_file.MAGIC):
        return ros1_file.Ros1File(path, warn)
    if head.startswith(sqlite_file.MAGIC):
        return sqlite_file.SqliteFile(path, warn)
    if not head:
        raise InputError(f"{path} is empty; the recorder stopped before it wrote anything.")
    raise InputError(
        f"{path} is not a recording; give a rosbag2 folder, an .mcap, .db3 or ROS 1 .bag file, or a KITTI raw drive."
    )


def _unpack_file(path: Path, target: Path) -> None:
    # What follows damage is lost, which the unpacked file's reader then reports.
    with path.open("rb") as packed, target.open("wb") as file, contextlib.suppress(zstandard.ZstdError):
        zstandard.ZstdDecompressor().copy_stream(packed, file)


def _read_metadata(folder: Path, files: list[Path], warn: Warn) -> Contents | None:
    """Return the topics that metadata.yaml lists, or None if it does not describe the files that are there."""
    path = folder / "metadata.yaml"
    if not path.is_file():
        if not all(".bag" in file.suffixes for file in files):
            warn(f"{folder} has no metadata.yaml, as after a power loss; using all that is readable in its files.")
        return None
    contents = Contents()
    try:
        metadata = yaml.load(read_text(path), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        metadata = metadata["rosbag2_bagfile_information"]
        listed = {Path(name).name for name in metadata["relative_file_paths"]}
        for entry in metadata["topics_with_message_count"]:
            topic = entry["topic_metadata"]
            contents.add(topic_name(topic["name"]), str(topic["type"]), int(entry["message_count"]))
    except (InputError, yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        warn(f"{path} is damaged; using all that is readable in the bag's files.")
        return None
    present = {file.name for file in files}
    if missing := sorted(listed - present):
        warn(f"{path} lists {', '.join(missing)}, which the folder lacks; using the files that are there.")
    return contents if listed == present and any(contents.counts.values()) else None
