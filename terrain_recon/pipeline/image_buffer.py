"""Holds a colour camera's latest images, still encoded. Only those that a scan picks are ever decoded."""

from collections import deque

from terrain_recon.messages.decode import size_of
from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.frames import Shot
from terrain_recon.sensors.pairing import STEREO_TOLERANCE

_LONGEST_OFFSET_NS = SECOND // 8  # With more between a scan and its image, moving things would colour the ground.
_KEPT_BYTES = 128 * 2**20  # for all cameras together
_KEPT_IMAGES = 90


class ImageBuffer:
    def __init__(self) -> None:
        self.newest: int | None = None  # the last image's stamp
        self._shots: deque[Shot] = deque(maxlen=_KEPT_IMAGES)

    def add(self, shot: Shot, cameras: int = 1) -> None:
        """Add an image, and drop the oldest ones beyond this buffer's share of the memory of so many `cameras`."""
        self.newest = shot.stamp
        self._shots.append(shot)
        capacity = max(2, _KEPT_BYTES // cameras // max(size_of(shot.raw), 1))
        while len(self._shots) > capacity:
            self._shots.popleft()

    def take(self, stamp: int, period: float | None) -> Shot | None:
        """Remove and return the image nearest to a scan, unless it is nearer to the scan `period` seconds later."""
        latest = stamp + (period * SECOND if period else _LONGEST_OFFSET_NS) / 2
        shots = (shot for shot in self._shots if shot.stamp <= latest)
        nearest = min(shots, key=lambda shot: abs(shot.stamp - stamp), default=None)
        if nearest is None or abs(nearest.stamp - stamp) > _LONGEST_OFFSET_NS:
            return None
        while self._shots.popleft() is not nearest:
            pass
        return nearest

    def take_partner(self, stamp: int) -> Shot | None:
        """Remove and return the image that makes a stereo pair with one of this stamp, if there is one."""
        shot = self.take(stamp, 2 * STEREO_TOLERANCE)
        return shot if shot and abs(shot.stamp - stamp) <= STEREO_TOLERANCE * SECOND else None
