"""Keeps an IMU's recent attitudes and angular velocities."""

import bisect

from terrain_recon.messages.types import SECOND, ImuReading
from terrain_recon.navigation.rotations import Quaternion, Vector, finite, lerp, slerp, unit
from terrain_recon.navigation.timeline import Timeline

_REACH = SECOND // 4  # how far one reading stands for its surroundings
MAX_GAP = 3 * SECOND // 2  # between readings that are interpolated
_MAX_RATE = 100.0  # rad/s


class Imu:
    """Gives fixes their attitude, and the heading correction its rate of turn."""

    def __init__(self) -> None:
        self.frame = ""
        self.newest: int | None = None
        self.attitudes: Timeline[Quaternion] = Timeline()
        self._rates: Timeline[Vector] = Timeline()

    def add(self, reading: ImuReading) -> None:
        self.frame = reading.frame
        self.newest = reading.stamp
        quaternion = None if reading.quaternion is None else unit(reading.quaternion)
        # Beside raw readings, as on a Livox, an orientation that has only ever been the identity was never filled in.
        if quaternion and (any(quaternion[:3]) or self.attitudes or reading.acceleration is None):
            self.attitudes.insert(reading.stamp, quaternion)
        rate = finite(reading.angular_velocity, _MAX_RATE)
        # A gyro that has only ever read zero was never filled in.
        if rate and (any(rate) or self._rates):
            self._rates.insert(reading.stamp, rate)
            self._rates.keep(10 * SECOND)

    def attitude(self, stamp: int) -> Quaternion | None:
        """Return the IMU's own attitude at a stamp, if it has readings near that."""
        return slerp(*found) if (found := _neighbours(self.attitudes, stamp)) else None

    def mean_rate(self, start: int, end: int) -> Vector | None:
        """Return the mean angular velocity over (start, end], or that at `end` if no reading lies within."""
        first, last = (bisect.bisect_right(self._rates.stamps, stamp) for stamp in (start, end))
        if last == 0:
            return None
        if last <= first:
            return lerp(*found) if (found := _neighbours(self._rates, end)) else None
        x, y, z = (sum(axis) / (last - first) for axis in zip(*self._rates.values[first:last], strict=True))
        return (x, y, z)


def _neighbours(timeline: Timeline, stamp: int) -> tuple | None:
    """Return the two readings around a stamp and how far it lies between them, or None if none is near."""
    if not timeline:
        return None
    before, after, fraction = timeline.around(stamp)
    if before == after or timeline.stamps[after] - timeline.stamps[before] > MAX_GAP:
        nearest = after if fraction > 0.5 else before
        if abs(timeline.stamps[nearest] - stamp) > _REACH:
            return None
        return timeline.values[nearest], timeline.values[nearest], fraction
    return timeline.values[before], timeline.values[after], fraction
