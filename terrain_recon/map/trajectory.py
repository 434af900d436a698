"""The vehicle's pose at each fused frame: the recent ones for display, the new ones for the file."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.edits import TrajectoryRow
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.messages.types import StampedPose

_RECENT = 20_000
_LONGEST_STEP, _LONGEST_PAUSE = 25.0, 60.0  # m and s; past either, another drive begins
_PARKED = 0.5  # m; after a pause on one spot, the same drive goes on


def steps_driven(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """The metres from each row of stamp, x, y and z to the next; NaN where another drive begins."""
    steps, pauses = np.linalg.norm(np.diff(rows[:, 1:4], axis=0), axis=1), np.diff(rows[:, 0])
    has_paused = (pauses < 0) | (pauses > _LONGEST_PAUSE)
    return np.where(steps > np.where(has_paused, _PARKED, _LONGEST_STEP), np.nan, steps)


@dataclass(slots=True)
class TiedPose:
    """A pose of the local frame, and the keyframe whose correction places it."""

    local: StampedPose
    keyframe: int
    shown: tuple[Transform, StampedPose] | None = None  # a correction, and the pose in the map by it


class RecentPoses:
    """The last poses in the map frame. Each stays the same object until its keyframe moves."""

    def __init__(self, keyframes: Keyframes) -> None:
        self.entries: deque[TiedPose] = deque(maxlen=_RECENT)
        self._keyframes = keyframes

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> StampedPose:
        return self.in_map(self.entries[index])

    def __iter__(self) -> Iterator[StampedPose]:
        return map(self.in_map, list(self.entries))

    def in_map(self, entry: TiedPose) -> StampedPose:
        corrections = self._keyframes.corrections
        correction = corrections[min(entry.keyframe, len(corrections) - 1)]  # an undo may just have taken it back
        if entry.shown is None or entry.shown[0] is not correction:
            entry.shown = correction, StampedPose(entry.local.stamp, correction @ entry.local.pose)
        return entry.shown[1]


class Trajectory:
    def __init__(self, keyframes: Keyframes) -> None:
        self.recent = RecentPoses(keyframes)
        self._saved = 0
        self._new: list[TrajectoryRow] = []

    def __len__(self) -> int:
        return self._saved + len(self._new)

    def continue_after(self, rows: int) -> None:
        self._saved = rows

    def append(self, local: StampedPose, keyframe: int) -> None:
        self.recent.entries.append(TiedPose(local, keyframe))
        self._new.append((local.stamp, *local.pose.translation.tolist(), *local.pose.quaternion.tolist(), keyframe))

    def extend(self, rows: Sequence[TrajectoryRow]) -> None:
        """Add the rows of another drive."""
        self._new += rows

    def truncate(self, length: int) -> None:
        for _ in range(min(len(self) - length, len(self.recent))):
            self.recent.entries.pop()
        self._saved = min(self._saved, length)
        del self._new[length - self._saved :]

    def take_new(self) -> tuple[int, list[TrajectoryRow]]:
        """The rows that the file lacks, and how many come before them."""
        first, new = self._saved, self._new
        self._saved, self._new = len(self), []
        return first, new


def in_map_frame(stored: Sequence[TrajectoryRow], keyframes: Keyframes) -> NDArray[np.float64]:
    """Rows of stamp (ns), x, y, z, qx, qy, qz, qw, without those of hidden keyframes."""
    rows = np.array(stored, float).reshape(-1, 9)
    rows = rows[~np.isin(rows[:, 8], list(keyframes.hidden))]
    for part in np.split(rows, np.flatnonzero(np.diff(rows[:, 8])) + 1) if len(rows) else ():
        if not keyframes.is_identity(number := min(int(part[0, 8]), len(keyframes) - 1)):
            correction = keyframes.corrections[number]
            x, y, z, w = correction.quaternion
            turn = np.array([[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]])
            part[:, 1:4], part[:, 4:8] = correction.apply(part[:, 1:4]), part[:, 4:8] @ turn.T
    return rows[:, :8].copy()
