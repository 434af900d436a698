"""An IMU's recent attitudes and turn rates."""

import bisect

from terrain_recon.messages.types import SECOND, ImuReading
from terrain_recon.navigation.rotations import Quaternion, Vector, finite, lerp, slerp, unit
from terrain_recon.navigation.timeline import Timeline

_REACH = SECOND // 4  # how far one reading stands for its surroundings
MAX_GAP = 3 * SECOND // 2  # between readings that are blended
_MAX_RATE = 100.0  # rad/s


class Imu:
    def __init__(self) -> None:
        self.frame = ""
        self.newest: int | None = None
        self.attitudes: Timeline[Quaternion] = Timeline()
        self._rates: Timeline[Vector] = Timeline()

    def add(self, reading: ImuReading) -> None:
        self.frame, self.newest = reading.frame, reading.stamp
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
        return slerp(*found) if (found := _neighbours(self.attitudes, stamp)) else None

    def mean_rate(self, start: int, end: int) -> Vector | None:
        """The angular velocity over (start, end], or at `end` where no reading lies within."""
        first, last = (bisect.bisect_right(self._rates.stamps, stamp) for stamp in (start, end))
        if last == 0:
            return None
        if last <= first:
            return lerp(*found) if (found := _neighbours(self._rates, end)) else None
        x, y, z = (sum(axis) / (last - first) for axis in zip(*self._rates.values[first:last], strict=True))
        return (x, y, z)


def _neighbours(timeline: Timeline, stamp: int) -> tuple | None:
    """The two readings to blend for `stamp` and their fraction, or None where there are none near."""
    if not timeline:
        return None
    before, after, fraction = timeline.around(stamp)
    if before == after or timeline.stamps[after] - timeline.stamps[before] > MAX_GAP:
        before = after = after if fraction > 0.5 else before
        if abs(timeline.stamps[before] - stamp) > _REACH:
            return None
    return timeline.values[before], timeline.values[after], fraction
