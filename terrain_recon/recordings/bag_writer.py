"""Writes a standard ROS 2 bag."""

import contextlib
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.files.outputs import RECORDING
from terrain_recon.files.writing import drafted
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import serialized
from terrain_recon.messages.types import Decoded, RawMessage

_BAG_FILE = re.compile(r"metadata\.yaml|.*\.(mcap|db3)(\.zstd|-wal|-shm)?")
_METADATA_VERSION: Final = 8  # the newest that Humble reads


class BagWriter:
    """Writes a rosbag2 folder with MCAP storage, or one bare file where `path` ends in .mcap or .db3.

    The bag takes its name only once it is complete.
    """

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path = Path(path)
        if self.path.suffix == ".bag":
            raise InputError(f"Only ROS 2 bags are written; name a folder or an .mcap file, not {self.path}.")
        _check_free(self.path, overwrite)
        self._writing = _writing(self.path.resolve())
        self._connections: dict[tuple[str, str], Any] = {}

    def write(self, raw: RawMessage) -> None:
        if raw.type in ros_types.LIVOX_TYPES:  # as a type that every tool knows
            with contextlib.suppress(BadMessageError):
                self.write(serialized(Decoded(raw.topic, decode(raw), raw.received)))
            return
        key = raw.topic, raw.type
        if key not in self._connections:
            profiles = [_latched()] if ros_types.is_static_tf(raw.topic) else []
            self._connections[key] = self._writer.add_connection(
                *key, typestore=ros_types.typestore(), offered_qos_profiles=profiles
            )
        self._writer.write(self._connections[key], max(raw.received, 0), raw.data)

    def __enter__(self) -> "BagWriter":
        self._writer = self._writing.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._writing.__exit__(*failure)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Writer]:
    with drafted(path, RECORDING) as draft, contextlib.ExitStack() as stack:
        is_bare = path.suffix in (".mcap", ".db3")
        is_sqlite = path.suffix == ".db3"
        # rosbags puts the path into an SQLite address unquoted, where # and ? would end it.
        descriptor = os.open(draft.parent, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        folder = Path(f"/proc/self/fd/{descriptor}/bag") if is_bare else draft
        storage = StoragePlugin.SQLITE3 if is_sqlite else StoragePlugin.MCAP
        try:
            with Writer(folder, version=_METADATA_VERSION, storage_plugin=storage) as writer:
                yield writer
        except sqlite3.Error as error:
            raise InputError(f"Cannot write {path}: {error}; free some space, or choose another disk.") from error
        if is_bare:
            (folder / f"bag{path.suffix}").rename(draft)
            shutil.rmtree(folder)


def _check_free(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    files = list(path.iterdir()) if path.is_dir() else [path]
    if not all(file.is_file() and _BAG_FILE.fullmatch(file.name) for file in files):
        raise InputError(f"{path} exists and is not a ROS 2 bag, so it is left alone; choose another name.")
    if files and not overwrite:
        raise InputError(f"{path} already exists; pass --overwrite to replace it.")


def _latched() -> interfaces.Qos:
    unset = interfaces.QosTime(0, 0)
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=1,
        reliability=interfaces.QosReliability.RELIABLE,
        durability=interfaces.QosDurability.TRANSIENT_LOCAL,
        deadline=unset,
        lifespan=unset,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unset,
        avoid_ros_namespace_conventions=False,
    )
