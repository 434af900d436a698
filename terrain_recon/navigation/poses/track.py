"""The recent poses, and the pose at any stamp among them."""

import bisect
import math
from typing import NamedTuple

from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.rotations import Quaternion, Vector, angle_between, lerp, minus, slerp
from terrain_recon.navigation.sample import Sample
from terrain_recon.navigation.timeline import Timeline

SPARSE = SECOND // 4  # between poses this far apart, a straight line cuts corners
_MAX_GAP = 3 * SECOND // 2
_MAX_FIRST_GAP = 10 * SECOND
_MIN_REACH, _MAX_REACH = SECOND // 4, 11 * SECOND // 10  # of extrapolation
_MAX_ACCELERATION = 5.0  # m/s²
_PARKED_DISTANCE, _PARKED_ANGLE = 0.3, math.radians(10)


class Moment(NamedTuple):
    position: Vector
    quaternion: Quaternion
    lever: Vector
    correction: float
    sparse: bool = False  # far from any sample


class Track(Timeline[Sample]):
    def at(self, stamp: int) -> Moment | None:
        """Interpolated, or extrapolated a little beyond an end and into a gap."""
        if not self.stamps:
            return None
        after = bisect.bisect_left(self.stamps, stamp)
        if after < len(self) and self.stamps[after] == stamp:
            return _exactly(self.values[after])
        if self._is_joined(after):
            return self._blend(after, stamp)
        ends = [index for index in (after - 1, after) if 0 <= index < len(self)]
        if len(ends) == 2 and self.values[after].jumped and self.stamps[after] - self.stamps[after - 1] < _MAX_GAP:
            return None  # nothing tells on which side of the jump it belongs
        end = min(ends, key=lambda index: abs(self.stamps[index] - stamp))
        beyond = abs(self.stamps[end] - stamp)
        step = end + 1 if end == after else end
        if not self._is_joined(step):
            return _exactly(self.values[end]) if beyond <= _MIN_REACH else None
        reach = min(max(self.stamps[step] - self.stamps[step - 1], _MIN_REACH), _MAX_REACH)
        return self._blend(step, stamp) if beyond <= reach else None

    def _is_joined(self, index: int) -> bool:
        """Whether poses can be interpolated between this sample and the one before."""
        if not 0 < index < len(self) or self.values[index].jumped:
            return False
        gap = self.stamps[index] - self.stamps[index - 1]
        if gap <= _MAX_GAP:
            return True
        usual = self.stamps[index - 1] - self.stamps[index - 2] if index > 1 else _MAX_FIRST_GAP / 2.5
        a, b = self.values[index - 1], self.values[index]
        parked = math.dist(a.position, b.position) < _PARKED_DISTANCE
        return gap <= 2.5 * usual or (parked and angle_between(a.quaternion, b.quaternion) < _PARKED_ANGLE)

    def _blend(self, index: int, stamp: int) -> Moment:
        a, b = self.values[index - 1], self.values[index]
        fraction = (stamp - a.stamp) / (b.stamp - a.stamp)
        position = lerp(a.position, b.position, fraction)
        sparse = b.stamp - a.stamp > SPARSE
        if sparse and self._is_joined(index - 1):
            position = _bent(self.values[index - 2], a, b, stamp, position)
        correction = a.correction + (b.correction - a.correction) * min(max(fraction, 0.0), 1.0)
        return Moment(position, slerp(a.quaternion, b.quaternion, fraction), b.lever, correction, sparse)


def _exactly(sample: Sample) -> Moment:
    return Moment(sample.position, sample.quaternion, sample.lever, sample.correction)


def _bent(first: Sample, a: Sample, b: Sample, stamp: int, straight: Vector) -> Vector:
    """The point on the parabola through three samples, where a vehicle could have driven it."""
    before, after = (a.stamp - first.stamp) / SECOND, (b.stamp - a.stamp) / SECOND
    steps = zip(minus(a.position, first.position), minus(b.position, a.position), strict=True)
    x, y, z = ((late / after - early / before) / (before + after) for early, late in steps)
    if not 0.4 < before / after < 2.5 or 2 * math.hypot(x, y, z) > _MAX_ACCELERATION:
        return straight
    weight = (stamp - a.stamp) / SECOND * (stamp - b.stamp) / SECOND
    return (straight[0] + x * weight, straight[1] + y * weight, straight[2] + z * weight)
