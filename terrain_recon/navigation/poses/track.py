"""Keeps the recent poses, and interpolates between them."""

import bisect
import math
from typing import NamedTuple

from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.rotations import Quaternion, Vector, angle_between, lerp, minus, slerp
from terrain_recon.navigation.sample import PoseSample
from terrain_recon.navigation.timeline import Timeline

SPARSE = SECOND // 4  # Between poses this far apart, a straight line cuts corners.
_MAX_GAP = 3 * SECOND // 2  # that is always interpolated; a longer one must be usual for the source
_MAX_FIRST_GAP = 10 * SECOND  # while no usual gap is known
# Poses are extrapolated by as long as the last two lie apart, within these limits.
_MIN_REACH = SECOND // 4
_MAX_REACH = 11 * SECOND // 10
_MAX_ACCELERATION = 5.0  # m/s²
_PARKED_DISTANCE = 0.3  # m; any gap is interpolated if the vehicle has hardly moved
_PARKED_ANGLE = math.radians(10)


class InterpolatedPose(NamedTuple):
    """A sensed pose between two samples, with the heading correction that belongs to it."""

    position: Vector
    quaternion: Quaternion
    lever: Vector
    correction: float
    sparse: bool = False  # whether the samples around it are far apart


class PoseBuffer(Timeline[PoseSample]):
    """The recent samples, in stamp order."""

    def at(self, stamp: int) -> InterpolatedPose | None:
        """Return the pose at a stamp, extrapolating a little beyond an end or into a gap. Return None farther out."""
        if not self.stamps:
            return None
        after = bisect.bisect_left(self.stamps, stamp)
        if after < len(self) and self.stamps[after] == stamp:
            return _exactly(self.values[after])
        if self._can_interpolate(after):
            return self._interpolate(after, stamp)
        ends = [index for index in (after - 1, after) if 0 <= index < len(self)]
        if len(ends) == 2 and self.values[after].jumped and self.stamps[after] - self.stamps[after - 1] < _MAX_GAP:
            return None  # Nothing tells on which side of the jump it belongs.
        end = min(ends, key=lambda index: abs(self.stamps[index] - stamp))
        beyond = abs(self.stamps[end] - stamp)
        step = end + 1 if end == after else end
        if not self._can_interpolate(step):
            return _exactly(self.values[end]) if beyond <= _MIN_REACH else None
        reach = min(max(self.stamps[step] - self.stamps[step - 1], _MIN_REACH), _MAX_REACH)
        return self._interpolate(step, stamp) if beyond <= reach else None

    def _can_interpolate(self, index: int) -> bool:
        """Return whether poses can be interpolated between this sample and the one before."""
        if not 0 < index < len(self) or self.values[index].jumped:
            return False
        gap = self.stamps[index] - self.stamps[index - 1]
        if gap <= _MAX_GAP:
            return True
        usual = self.stamps[index - 1] - self.stamps[index - 2] if index > 1 else _MAX_FIRST_GAP / 2.5
        a = self.values[index - 1]
        b = self.values[index]
        parked = math.dist(a.position, b.position) < _PARKED_DISTANCE
        return gap <= 2.5 * usual or (parked and angle_between(a.quaternion, b.quaternion) < _PARKED_ANGLE)

    def _interpolate(self, index: int, stamp: int) -> InterpolatedPose:
        """Interpolate between this sample and the one before: the position linearly, and the attitude by slerp."""
        a = self.values[index - 1]
        b = self.values[index]
        fraction = (stamp - a.stamp) / (b.stamp - a.stamp)
        position = lerp(a.position, b.position, fraction)
        sparse = b.stamp - a.stamp > SPARSE
        if sparse and self._can_interpolate(index - 1):
            position = _on_parabola(self.values[index - 2], a, b, stamp, position)
        correction = a.correction + (b.correction - a.correction) * min(max(fraction, 0.0), 1.0)
        return InterpolatedPose(position, slerp(a.quaternion, b.quaternion, fraction), b.lever, correction, sparse)


def _exactly(sample: PoseSample) -> InterpolatedPose:
    return InterpolatedPose(sample.position, sample.quaternion, sample.lever, sample.correction)


def _on_parabola(first: PoseSample, a: PoseSample, b: PoseSample, stamp: int, straight: Vector) -> Vector:
    """Return the point on the parabola through three samples, or the `straight` one if no vehicle could drive that."""
    before = (a.stamp - first.stamp) / SECOND
    after = (b.stamp - a.stamp) / SECOND
    steps = zip(minus(a.position, first.position), minus(b.position, a.position), strict=True)
    x, y, z = ((late / after - early / before) / (before + after) for early, late in steps)
    if not 0.4 < before / after < 2.5 or 2 * math.hypot(x, y, z) > _MAX_ACCELERATION:
        return straight
    weight = (stamp - a.stamp) / SECOND * (stamp - b.stamp) / SECOND
    return (straight[0] + x * weight, straight[1] + y * weight, straight[2] + z * weight)
