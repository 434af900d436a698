"""The vehicle's pose at each fused frame: the recent ones for display, the new ones for the file."""

from collections import deque

from terrain_recon.map.store import TrajectoryRow
from terrain_recon.messages.types import StampedPose

_RECENT = 20_000


class Trajectory:
    def __init__(self) -> None:
        self.recent: deque[StampedPose] = deque(maxlen=_RECENT)
        self._saved = 0
        self._new: list[StampedPose] = []

    def __len__(self) -> int:
        return self._saved + len(self._new)

    def continue_after(self, rows: int) -> None:
        self._saved = rows

    def append(self, pose: StampedPose) -> None:
        self.recent.append(pose)
        self._new.append(pose)

    def truncate(self, length: int) -> None:
        for _ in range(min(len(self) - length, len(self.recent))):
            self.recent.pop()
        self._saved = min(self._saved, length)
        del self._new[length - self._saved :]

    def take_new(self) -> tuple[int, list[TrajectoryRow]]:
        """The rows that the file lacks, and how many come before them."""
        first, new = self._saved, self._new
        self._saved, self._new = len(self), []
        return first, [(at.stamp, *at.pose.translation.tolist(), *at.pose.quaternion.tolist()) for at in new]
