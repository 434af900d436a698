"""Holds the heading at rest, keeps real turns on the spot, and lets go smoothly."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from terrain_recon.navigation.heading.motion import COMPASS_TURN, SECOND_DIFFERENCE, TICK
from terrain_recon.navigation.heading.noise import Jitter

_GYRO_TURN = math.radians(0.5)  # rad/s; a faster rate is a real turn, and not the gyro's own bias
_MIN_TURN = math.radians(0.1)
_MAX_WANDER = math.radians(10)  # More is a slow turn.
_STEADY_WANDER = math.radians(0.3)  # A heading that stays within this is left exactly as it is.
_PROVEN_WANDER = math.radians(1.5)  # A compass that wanders this far is worse than a gyro in a turn.
_TURN_WINDOW = 4.0  # s within which a turn must show
_TURN_END = 0.4  # s without turning, after which a turn is over
_EASING_RATE = math.radians(2.5)  # rad/s at which the correction may change
# Wander that was taken out fades over this much driving, time and turning.
FADE_DISTANCE = 1.0  # m
FADE_TIME = 3.0  # s
_FADE_ANGLE = math.radians(30)


class Mark(NamedTuple):
    """The state at an earlier time, against which a turn is measured."""

    time: float
    turned: float  # the angle, by the gyro, or by the compass where there is none
    heading: float
    wander: float


@dataclass
class Standstill:
    """Takes a compass's wander out while the vehicle stands, much as a zero angular rate update does.

    A change of heading that is faster than a compass wanders, or that a gyro confirms, is a turn on the spot and is
    kept.
    """

    offset: float = 0.0  # rad that are to be taken off the sensed heading
    wander: float = 0.0  # rad by which the sensed heading has strayed from the held one
    held: float | None = None  # the sensed heading less its wander, while standing and not turning
    turning: bool = False
    given_up: bool = False  # whether the heading strayed too far on this stop to be held
    undisturbed: bool = False  # whether there has been no turn on this stop
    peak: float = 0.0  # the largest wander of this stop
    lag: float = 0.0  # the part of a step in `wander` that is yet to be eased in
    wanders: bool = False  # whether this compass has ever been seen to wander
    turned: float = 0.0  # rad in all, by the gyro, or by the compass where there is none
    rate: float = 0.0  # the gyro's latest, in rad/s
    marks: list[Mark] = field(default_factory=list)
    jitter: Jitter = field(default_factory=Jitter)

    @property
    def holds_arrival_heading(self) -> bool:
        """Whether the heading that is being held is still the one with which the vehicle came to rest."""
        holding = self.held is not None and self.undisturbed and not self.given_up
        return holding and not self.lag and self.peak > 2 * _STEADY_WANDER

    def update(
        self, time: float, dt: float, heading: float, turn: float, rate: float | None, stop: float | None, speed: float
    ) -> None:
        """Update `offset` for the next pose.

        `turn` is the change of the sensed heading over `dt`, and `rate` is the gyro's reading if there is one. `stop`
        is the heading with which the vehicle came to rest, or None while it moves.
        """
        self.turned += turn if rate is None else rate * dt
        self.lag -= min(max(self.lag, -_EASING_RATE * dt), _EASING_RATE * dt)
        now = Mark(time, self.turned, heading, self.wander)
        if stop is None:
            self._drive(turn, dt, speed)
        elif self.turning or self.given_up:
            self._turn(now, turn, None if rate is None else (self.rate * dt, rate * dt))
        else:
            self._stand(now, stop, rate is not None)
        self.rate = rate or 0.0
        self._mark(now._replace(wander=self.wander))
        self.offset = (self.wander - self.lag) * min(max(self.peak / _STEADY_WANDER - 1, 0.0), 1.0)

    def _drive(self, turn: float, dt: float, speed: float) -> None:
        """Let the wander fade as the vehicle moves."""
        self.held = None
        self.turning = False
        self.given_up = False
        self._swing_back(turn)
        fade = self.wander * -math.expm1(-dt * (speed / FADE_DISTANCE + 1 / FADE_TIME))
        self.wander -= min(max(fade, -_EASING_RATE * dt), _EASING_RATE * dt)
        if abs(self.wander) < 1e-5 and not self.lag:
            self.wander = 0.0
            self.peak = 0.0

    def _swing_back(self, turn: float) -> None:
        """Reduce the wander by a turn against it, since a compass swings back as the vehicle moves off."""
        if turn * self.wander < 0:
            self.wander = math.copysign(max(abs(self.wander) - abs(turn), 0.0), self.wander)

    def _stand(self, now: Mark, stop: float, has_gyro: bool) -> None:
        """Hold the heading, unless a turn on the spot has begun."""
        if self.held is None:
            self.held = stop - self.wander
            self.undisturbed = True
            self.lag += now.heading - stop
            # The turn that brought it here is not a turn on the spot.
            self.marks = [mark for mark in self.marks[-3:] if now.time - mark.time < _TURN_END]
        if (start := self._turn_start(now, has_gyro)) is not None:
            self.turning = True
            self.wander = start.wander
            self.lag = 0.0
            self.undisturbed = False
            self._swing_back(0.0 if has_gyro else now.heading - start.heading)
        elif abs(now.heading - self.held) > _MAX_WANDER:
            self.given_up = True
            self.lag -= self.wander
            self.wander = 0.0
        else:
            self.wander = now.heading - self.held
            self.peak = max(self.peak, abs(self.wander))
            self.wanders = self.wanders or self.peak > _PROVEN_WANDER

    def _turn(self, now: Mark, turn: float, by_gyro: tuple[float, float] | None) -> None:
        """Follow a turn on the spot, and hold the heading again once it is over.

        `by_gyro` is the turn at the gyro's last rate and at its present one. The truth lies between the two.
        """
        has_gyro = by_gyro is not None
        tracked = False
        if by_gyro and self.wanders and not self.given_up:
            wander = self.wander + turn - min(max(turn, min(by_gyro)), max(by_gyro))
            self.wander = min(max(wander, -_MAX_WANDER / 2), _MAX_WANDER / 2)
            tracked = True
        else:
            self._swing_back(0.0 if has_gyro else turn)
            self.wander *= math.exp(-abs(turn) / _FADE_ANGLE)
        recent = [mark for mark in self.marks if now.time - mark.time <= _TURN_END + TICK] or self.marks[-1:]
        if self.given_up or abs(now.turned - recent[0].turned) > _turn_rate(has_gyro) * (now.time - recent[0].time):
            return
        self.marks = recent[len(recent) // 2 :]
        heading = now.heading if tracked else fmean(mark.heading for mark in (*self.marks, now))
        self.turning = False
        self.held = heading - self.wander

    def _turn_start(self, now: Mark, has_gyro: bool) -> Mark | None:
        """Return the latest mark since which the heading has turned faster than wander or a gyro's bias could."""
        noise = self.jitter.median / SECOND_DIFFERENCE
        rate = _turn_rate(has_gyro)
        for count, mark in enumerate(reversed(self.marks), 1):
            # A gyro's noise adds up along the way; a compass's is that of the two ends.
            allowed = _MIN_TURN + 4.5 * noise * math.sqrt(3 * count if has_gyro else 2)
            if abs(now.turned - mark.turned) > rate * (now.time - mark.time) + allowed:
                return mark
        return None

    def _mark(self, now: Mark) -> None:
        """Remember the present state, and measure the noise of the turned angle."""
        if self.marks and now.time - self.marks[-1].time < TICK:
            return
        if len(self.marks) > 1:
            a, b = self.marks[-2:]
            self.jitter.add(now.turned - b.turned - (b.turned - a.turned) * (now.time - b.time) / (b.time - a.time))
        self.marks.append(now)
        while len(self.marks) > 2 and now.time - self.marks[0].time > (
            _TURN_END if self.held is None else _TURN_WINDOW
        ):
            del self.marks[0]


def _turn_rate(has_gyro: bool) -> float:
    """Return the slowest rate that counts as a real turn."""
    return _GYRO_TURN if has_gyro else COMPASS_TURN
