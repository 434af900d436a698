"""The vehicle's pose at each fused frame. Memory holds the recent poses for display, and those not yet saved."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.edits import TrajectoryRow
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.messages.types import StampedPose

_RECENT_POSES = 20_000
_LONGEST_STEP_M = 25.0  # A longer step between two poses begins another drive.
_LONGEST_PAUSE_S = 60.0  # So does a longer pause, unless the vehicle stayed within the next distance.
_PARKED_M = 0.5


def steps_driven(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the metres from each row of stamp, x, y and z to the next, or NaN where another drive begins."""
    steps = np.linalg.norm(np.diff(rows[:, 1:4], axis=0), axis=1)
    pauses = np.diff(rows[:, 0])
    has_paused = (pauses < 0) | (pauses > _LONGEST_PAUSE_S)
    return np.where(steps > np.where(has_paused, _PARKED_M, _LONGEST_STEP_M), np.nan, steps)


@dataclass(frozen=True, slots=True, eq=False)
class TiedPose:
    """A pose in the local frame, and the keyframe whose correction places it in the map."""

    local: StampedPose
    keyframe: int


@dataclass(frozen=True)
class RecentPoses:
    """This run's latest poses at one moment, as an immutable sequence of poses in the map frame."""

    entries: tuple[TiedPose, ...]
    corrections: tuple[Transform, ...]  # of all keyframes
    hidden: frozenset[int]  # keyframes

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> StampedPose:
        return self.in_map(self.entries[index])

    def __iter__(self) -> Iterator[StampedPose]:
        return map(self.in_map, self.entries)

    def in_map(self, entry: TiedPose) -> StampedPose:
        """Place a pose in the map. It may come from an earlier snapshot, whose last keyframes were since taken back."""
        correction = self.corrections[min(entry.keyframe, len(self.corrections) - 1)]
        return StampedPose(entry.local.stamp, correction @ entry.local.pose)


class Trajectory:
    """Collects the poses of a run, and hands the new ones to each save."""

    def __init__(self, keyframes: Keyframes) -> None:
        self._keyframes = keyframes
        self._recent: deque[TiedPose] = deque(maxlen=_RECENT_POSES)
        self._frozen: tuple[TiedPose, ...] | None = None  # a copy of the recent poses, until they change
        self._saved = 0  # The number of rows before the new ones.
        self._new: list[TrajectoryRow] = []

    def __len__(self) -> int:
        return self._saved + len(self._new)

    @property
    def recent(self) -> RecentPoses:
        entries = self._frozen
        if entries is None:
            entries = tuple(self._recent)
            self._frozen = entries
        return RecentPoses(entries, self._keyframes.corrections, self._keyframes.hidden)

    def continue_after(self, stored_rows: int) -> None:
        self._saved = stored_rows

    def append(self, local: StampedPose, keyframe: int) -> None:
        self._recent.append(TiedPose(local, keyframe))
        self._frozen = None
        self._new.append((local.stamp, *local.pose.translation.tolist(), *local.pose.quaternion.tolist(), keyframe))

    def extend(self, rows: Sequence[TrajectoryRow]) -> None:
        """Add the rows of another map's drive."""
        self._new += rows

    def truncate(self, length: int) -> None:
        """Take back all poses after the first `length`, even if they have been saved."""
        for _ in range(min(len(self) - length, len(self._recent))):
            self._recent.pop()
        self._frozen = None
        self._saved = min(self._saved, length)
        del self._new[length - self._saved :]

    def take_new(self) -> tuple[int, list[TrajectoryRow]]:
        """Return the number of rows that the file keeps, and the rows that it lacks."""
        kept = self._saved
        new = self._new
        self._saved = len(self)
        self._new = []
        return kept, new


def in_map_frame(stored: Sequence[TrajectoryRow], keyframes: Keyframes) -> NDArray[np.float64]:
    """Return rows of stamp (ns), x, y, z, qx, qy, qz and qw in the map, without those of hidden keyframes."""
    rows = np.array(stored, float).reshape(-1, 9)
    rows = rows[~np.isin(rows[:, 8], list(keyframes.hidden))]
    runs_of_one_keyframe = np.split(rows, np.flatnonzero(np.diff(rows[:, 8])) + 1) if len(rows) else []
    for run in runs_of_one_keyframe:
        number = min(int(run[0, 8]), len(keyframes) - 1)
        if not keyframes.is_identity(number):
            correction = keyframes.corrections[number]
            x, y, z, w = correction.quaternion
            left_product = np.array([[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]])
            run[:, 1:4] = correction.apply(run[:, 1:4])
            run[:, 4:8] = run[:, 4:8] @ left_product.T
    return rows[:, :8].copy()
