"""How an IMU has turned, by its gyro, and which way is up, by its attitude or its accelerometers."""

import math
from typing import NamedTuple

from terrain_recon.messages.types import SECOND, ImuReading
from terrain_recon.navigation.rotations import (
    NO_ROTATION,
    ZERO,
    Quaternion,
    Vector,
    finite,
    inverse,
    lerp,
    minus,
    multiply,
    rotate,
    slerp,
    unit,
)
from terrain_recon.navigation.timeline import REWIND, Timeline

GRAVITY = 9.81  # m/s²
FORCE_SPAN = SECOND  # over which the specific force is averaged
_MAX_GAP = SECOND // 4  # between readings that are integrated
_MAX_RATE, _MAX_FORCE = 100.0, 500.0  # rad/s and m/s²
_ONE_G = (0.7, 1.4)  # a mean force outside this has had gravity taken out, or is no force
_SAME_UP = math.cos(math.radians(45))


class _Integral(NamedTuple):
    turn: Quaternion  # since the first reading
    velocity: Vector  # the specific force, summed in the frame of the first reading
    up: Vector | None  # by the IMU's own attitude


class Up(NamedTuple):
    direction: Vector  # in the IMU's frame
    is_force: bool  # in g, with the vehicle's acceleration in it


class ImuIntegrator:
    def __init__(self) -> None:
        self.frame = ""
        self.has_gyro = False
        self.since = 0  # the stamp from which the readings are unbroken
        self._integrals: Timeline[_Integral] = Timeline()
        self._rate = ZERO

    def add(self, reading: ImuReading, span: int) -> None:
        stamps = self._integrals.stamps
        gap = reading.stamp - stamps[-1] if stamps else math.inf
        if -REWIND < gap <= 0:
            return
        if gap < 0:
            self._integrals.clear()
        turn, velocity, _ = self._integrals.values[-1] if stamps else (NO_ROTATION, ZERO, None)
        rate = finite(reading.angular_velocity, _MAX_RATE) or self._rate
        if 0 < gap <= _MAX_GAP:
            seconds = gap / SECOND
            x, y, z = (value * seconds / 2 for value in lerp(self._rate, rate, 0.5))
            turn = unit(multiply(turn, (x, y, z, 1.0))) or turn
            x, y, z = rotate(turn, finite(reading.acceleration, _MAX_FORCE) or ZERO)
            velocity = (velocity[0] + x * seconds, velocity[1] + y * seconds, velocity[2] + z * seconds)
        else:
            self.since = reading.stamp
        attitude = None if reading.quaternion is None else unit(reading.quaternion)
        # Drivers with no attitude often leave it at the identity.
        up = rotate(inverse(attitude), (0.0, 0.0, 1.0)) if attitude and attitude != NO_ROTATION else None
        self.frame, self._rate, self.has_gyro = reading.frame, rate, self.has_gyro or any(rate)
        self._integrals.append(reading.stamp, _Integral(turn, velocity, up))
        self._integrals.keep(span)

    def is_behind(self, stamp: int) -> bool:
        """Whether readings that `turn` or `up` would use for this stamp are yet to come."""
        if not self._integrals:
            return True
        needs_more = self._integrals.values[-1].up is None
        return self._integrals.stamps[-1] < max(self.force_window(stamp)[1] * needs_more, stamp)

    def covers(self, stamp: int) -> bool:
        return bool(self._integrals) and self.since - _MAX_GAP <= stamp <= self._integrals.stamps[-1] + _MAX_GAP

    def turn(self, stamp: int) -> Quaternion:
        """Beyond the readings it stays as it was."""
        if not self._integrals:
            return NO_ROTATION
        before, after, fraction = self._integrals.around(stamp)
        return slerp(self._integrals.values[before].turn, self._integrals.values[after].turn, fraction)

    def force_window(self, stamp: int) -> tuple[int, int]:
        start = max(stamp - FORCE_SPAN, self.since)
        return start, start + FORCE_SPAN

    def up(self, stamp: int) -> Up | None:
        if not self.covers(stamp):
            return None
        before, after, fraction = self._integrals.around(stamp)
        first, second = self._integrals.values[before].up, self._integrals.values[after].up
        force = self._mean_force(stamp)
        # An attitude in north, east, down contradicts the accelerometers.
        if first and second and not (force and sum(a * b for a, b in zip(first, force, strict=True)) < _SAME_UP):
            return Up(lerp(first, second, fraction), is_force=False)
        return Up(force, is_force=True) if force else None

    def _mean_force(self, stamp: int) -> Vector | None:
        stamps, values = self._integrals.stamps, self._integrals.values
        first, last = (self._integrals.around(end)[1] for end in self.force_window(stamp))
        if stamps[last] - stamps[first] < FORCE_SPAN // 10:
            return None
        gained = rotate(inverse(self.turn(stamp)), minus(values[last].velocity, values[first].velocity))
        for one_g in (GRAVITY, 1.0):  # Livox's IMUs read in g
            x, y, z = (value * SECOND / (stamps[last] - stamps[first]) / one_g for value in gained)
            if _ONE_G[0] < math.hypot(x, y, z) < _ONE_G[1]:
                return x, y, z
        return None
