"""A colour camera's latest images. Only those that a scan picks are ever decoded."""

from collections import deque

from terrain_recon.messages.decode import size_of
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.frames import Shot

_MOST_APART = SECOND // 8  # between a scan and its image; what moves would be painted on the ground
_KEPT_BYTES = 128 * 2**20
_KEPT_IMAGES = 90


class ImageBuffer:
    def __init__(self) -> None:
        self.newest: int | None = None
        self._shots: deque[Shot] = deque(maxlen=_KEPT_IMAGES)

    def add(self, shot: Shot, cameras: int = 1) -> None:
        """So many `cameras` share the memory."""
        self.newest = shot.stamp
        self._shots.append(shot)
        while len(self._shots) > max(2, _KEPT_BYTES // cameras // max(size_of(shot.raw), 1)):
            self._shots.popleft()

    def take(self, stamp: int, period: float | None) -> Shot | None:
        """The image nearest to a scan, unless the next, `period` seconds on, is nearer to it. Each is given once."""
        latest = stamp + (period * SECOND if period else _MOST_APART) / 2
        shots = (shot for shot in self._shots if shot.stamp <= latest)
        nearest = min(shots, key=lambda shot: abs(shot.stamp - stamp), default=None)
        if nearest is None or abs(nearest.stamp - stamp) > _MOST_APART:
            return None
        while self._shots.popleft() is not nearest:
            pass
        return nearest
