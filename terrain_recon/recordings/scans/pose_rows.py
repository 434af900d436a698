"""Pose files with no stamps. Each row takes its scan's stamp, and the rows become a topic of the recording."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from terrain_recon.errors import InputError
from terrain_recon.files.table import read_table
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.types import Decoded, Incoming, PoseReading
from terrain_recon.recordings.source import Contents, MessageSource, in_record_order
from terrain_recon.recordings.tum import SPELLINGS, is_kitti, kitti_poses

_FORWARD_SHARE = 0.8  # of the distance driven


class MismatchError(InputError):
    """There is not one row for each scan."""


class WithPoses:
    """A source with one more topic, which holds poses from a file."""

    def __init__(self, source: MessageSource, topic: str, poses: list[tuple[int, int, Transform]], body: str) -> None:
        """Each of `poses` is a record time, a stamp and a pose. `body` is the frame that they are the poses of."""
        self._source = source
        self._topic = topic
        self._poses = poses
        self._body = body

    def contents(self) -> Contents:
        contents = self._source.contents()
        contents.add(self._topic, ros_types.ODOMETRY, len(self._poses))
        return contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Incoming]:
        poses = (
            Decoded(self._topic, PoseReading(stamp, "map", self._body, pose.translation, pose.quaternion), received)
            for received, stamp, pose in (self._poses if self._topic in topics else ())
            if start <= received < end
        )
        return in_record_order([(0, poses), (0, self._source.read(topics, start, end))])


def pose_rows(path: Path) -> list[Transform] | None:
    """Return the poses of a file of KITTI rows, or None for a file of stamped poses."""
    table = read_table(path, SPELLINGS, [" ".join(SPELLINGS)])
    return kitti_poses(table) if is_kitti(table) else None


def lidar_poses(rows: list[Transform], camera_from_lidar: Transform | None) -> list[Transform]:
    """Return the rows as poses of the lidar.

    KITTI's own rows are its camera's, which looks along z. Other programs write the lidar's, which moves along x.
    """
    positions = np.array([row.translation for row in rows])
    rotations = np.array([row.rotation for row in rows])
    driven = np.abs(np.einsum("nij,ni->nj", rotations[:-1], np.diff(positions, axis=0))).sum(axis=0)
    if camera_from_lidar is None or driven[0] > _FORWARD_SHARE * np.linalg.norm(driven):
        return rows
    return [camera_from_lidar.inverse() @ row @ camera_from_lidar for row in rows]
