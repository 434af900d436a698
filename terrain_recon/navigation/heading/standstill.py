"""Holds the heading at rest, keeps real turns on the spot, and lets go smoothly."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from terrain_recon.navigation.heading.motion import COMPASS_TURN, SECOND_DIFFERENCE, TICK
from terrain_recon.navigation.heading.noise import Jitter

_GYRO_TURN = math.radians(0.5)  # a second; above a gyro's own offset
_MIN_TURN = math.radians(0.1)
_MAX_WANDER = math.radians(10)  # more is a slow turn
_STEADY = math.radians(0.3)  # a heading that stays within this is left exactly as it is
_PROVEN = math.radians(1.5)  # a compass that wanders this far is worse than a gyro in a turn
_MEMORY = 4.0  # s within which a turn must show
_TURN_END = 0.4  # s
_EASING = math.radians(2.5)  # a second
# Wander that was taken out fades over this much driving, time and turning.
FADE_DISTANCE, FADE_TIME, _FADE_ANGLE = 1.0, 3.0, math.radians(30)


class Mark(NamedTuple):
    time: float
    turned: float  # the angle, by the gyro, or by the compass where there is none
    heading: float
    wander: float


@dataclass
class Standstill:
    """`offset` is to be subtracted from the sensed heading."""

    offset: float = 0.0
    wander: float = 0.0
    held: float | None = None  # the sensed heading less its wander, while standing and not turning
    turning: bool = False
    given_up: bool = False  # on this stop
    undisturbed: bool = False  # by any turn, on this stop
    peak: float = 0.0  # the largest wander of this stop
    lag: float = 0.0  # the part of a step in `wander` that is yet to be eased in
    wanders: bool = False  # this compass has been seen to
    turned: float = 0.0
    rate: float = 0.0  # the gyro's last
    marks: list[Mark] = field(default_factory=list)
    jitter: Jitter = field(default_factory=Jitter)

    @property
    def holds_arrival_heading(self) -> bool:
        holding = self.held is not None and self.undisturbed and not self.given_up
        return holding and not self.lag and self.peak > 2 * _STEADY

    def update(
        self, time: float, dt: float, heading: float, turn: float, rate: float | None, stop: float | None, speed: float
    ) -> None:
        """`turn` is the change of the sensed heading over `dt`; `stop` is the heading at which it came to rest."""
        self.turned += turn if rate is None else rate * dt
        self.lag -= min(max(self.lag, -_EASING * dt), _EASING * dt)
        now = Mark(time, self.turned, heading, self.wander)
        if stop is None:
            self._drive(turn, dt, speed)
        elif self.turning or self.given_up:
            self._turn(now, turn, None if rate is None else (self.rate * dt, rate * dt))
        else:
            self._stand(now, stop, rate is not None)
        self.rate = rate or 0.0
        self._mark(now._replace(wander=self.wander))
        self.offset = (self.wander - self.lag) * min(max(self.peak / _STEADY - 1, 0.0), 1.0)

    def _drive(self, turn: float, dt: float, speed: float) -> None:
        self.held, self.turning, self.given_up = None, False, False
        self._swing_back(turn)
        fade = self.wander * -math.expm1(-dt * (speed / FADE_DISTANCE + 1 / FADE_TIME))
        self.wander -= min(max(fade, -_EASING * dt), _EASING * dt)
        if abs(self.wander) < 1e-5 and not self.lag:
            self.wander = self.peak = 0.0

    def _swing_back(self, turn: float) -> None:
        """A compass that swings back as the vehicle moves off takes its own wander out."""
        if turn * self.wander < 0:
            self.wander = math.copysign(max(abs(self.wander) - abs(turn), 0.0), self.wander)

    def _stand(self, now: Mark, stop: float, has_gyro: bool) -> None:
        if self.held is None:
            self.held, self.undisturbed = stop - self.wander, True
            self.lag += now.heading - stop
            # The turn that brought it here is not a turn on the spot.
            self.marks = [mark for mark in self.marks[-3:] if now.time - mark.time < _TURN_END]
        if (start := self._turn_start(now, has_gyro)) is not None:
            self.turning, self.wander, self.lag = True, start.wander, 0.0
            self.undisturbed = False
            self._swing_back(0.0 if has_gyro else now.heading - start.heading)
        elif abs(now.heading - self.held) > _MAX_WANDER:
            self.given_up, self.wander, self.lag = True, 0.0, self.lag - self.wander
        else:
            self.wander = now.heading - self.held
            self.peak = max(self.peak, abs(self.wander))
            self.wanders = self.wanders or self.peak > _PROVEN

    def _turn(self, now: Mark, turn: float, by_gyro: tuple[float, float] | None) -> None:
        """`by_gyro` is the turn at the gyro's last rate and at its present one; the truth lies between."""
        has_gyro, tracked = by_gyro is not None, False
        if by_gyro and self.wanders and not self.given_up:
            wander = self.wander + turn - min(max(turn, min(by_gyro)), max(by_gyro))
            self.wander, tracked = min(max(wander, -_MAX_WANDER / 2), _MAX_WANDER / 2), True
        else:
            self._swing_back(0.0 if has_gyro else turn)
            self.wander *= math.exp(-abs(turn) / _FADE_ANGLE)
        recent = [mark for mark in self.marks if now.time - mark.time <= _TURN_END + TICK] or self.marks[-1:]
        if self.given_up or abs(now.turned - recent[0].turned) > _turn_rate(has_gyro) * (now.time - recent[0].time):
            return
        self.marks = recent[len(recent) // 2 :]
        heading = now.heading if tracked else fmean(mark.heading for mark in (*self.marks, now))
        self.turning, self.held = False, heading - self.wander

    def _turn_start(self, now: Mark, has_gyro: bool) -> Mark | None:
        """The latest mark since which it has turned faster than wander, or a gyro's offset, could."""
        noise, rate = self.jitter.median / SECOND_DIFFERENCE, _turn_rate(has_gyro)
        for count, mark in enumerate(reversed(self.marks), 1):
            # A gyro's noise adds up along the way; a compass's is that of the two ends.
            allowed = _MIN_TURN + 4.5 * noise * math.sqrt(3 * count if has_gyro else 2)
            if abs(now.turned - mark.turned) > rate * (now.time - mark.time) + allowed:
                return mark
        return None

    def _mark(self, now: Mark) -> None:
        if self.marks and now.time - self.marks[-1].time < TICK:
            return
        if len(self.marks) > 1:
            a, b = self.marks[-2:]
            self.jitter.add(now.turned - b.turned - (b.turned - a.turned) * (now.time - b.time) / (b.time - a.time))
        self.marks.append(now)
        while len(self.marks) > 2 and now.time - self.marks[0].time > (_TURN_END if self.held is None else _MEMORY):
            del self.marks[0]


def _turn_rate(has_gyro: bool) -> float:
    return _GYRO_TURN if has_gyro else COMPASS_TURN
