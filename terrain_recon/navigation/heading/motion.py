"""Tells standing, slow and fast driving apart, however noisy or frequent the positions are."""

import cmath
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from terrain_recon.navigation.heading.noise import Jitter
from terrain_recon.navigation.sample import FAST, SLOW, STILL

TICK = 0.045  # s; faster poses are thinned to this
_MIN_WINDOW, _MAX_WINDOW = 0.4, 5.0  # s over which speed is measured
# Seconds of window for each metre of noise: short to notice a stop quickly, long to tell creeping from standing.
_BRISK_WINDOW, _CREEPING_WINDOW = 25.0, 60.0
_BRISK_SPEED, _BRISK_TIME = 0.35, 1.6  # m/s, and s for which it counts
_STILL_SPEED = 0.05  # m/s
_MAX_SPEED_NOISE = 0.1  # m/s; with more, slow driving would pass for standing
_STILL_RADIUS = 0.06  # m
_TWIST_STOPS, _TWIST_STARTS = 0.02, 0.05  # m/s
COMPASS_TURN = math.radians(2.5)  # a second; wander reaches 2
_HEADING_NOISE = math.radians(0.5)
_FAST_HYSTERESIS = 0.75
# The median size of a second difference of white noise, in standard deviations.
SECOND_DIFFERENCE = 0.6745 * math.sqrt(6)


class Tick(NamedTuple):
    time: float
    x: float
    y: float
    heading: float  # as sensed, unwrapped


@dataclass
class Motion:
    regime: str = SLOW
    speed: float = 0.0
    ticks: list[Tick] = field(default_factory=list)  # the window
    jitter: Jitter = field(default_factory=Jitter)
    heading_jitter: Jitter = field(default_factory=Jitter)
    stride: tuple[float, float] | None = None  # the last velocity, in the frame of the sensed heading
    stop: tuple[float, float] = (0.0, 0.0)  # where it stands
    # When it came to rest, which is before that could be told, and the sensed heading then.
    stop_time: float = 0.0
    stop_heading: float = 0.0
    brisk_until: float = 0.0

    @property
    def noise(self) -> float:
        """The standard deviation of a position."""
        return self.jitter.median / SECOND_DIFFERENCE

    def add(self, tick: Tick, twist_speed: float | None, fast_speed: float) -> complex:
        """Returns the step since the last tick, in the frame of the sensed heading."""
        step = self._step(tick) if self.ticks else 0j
        self.brisk_until = tick.time + _BRISK_TIME if self.speed > _BRISK_SPEED else self.brisk_until
        brisk = tick.time < self.brisk_until and _BRISK_WINDOW * self.noise < _BRISK_TIME
        window = min(max((_BRISK_WINDOW if brisk else _CREEPING_WINDOW) * self.noise, _MIN_WINDOW), _MAX_WINDOW)
        self.ticks.append(tick)
        while len(self.ticks) > 2 and tick.time - self.ticks[1].time >= window - TICK / 2:
            del self.ticks[0]
        if len(self.ticks) > 1:
            self._classify(twist_speed, fast_speed)
        return step

    def _step(self, tick: Tick) -> complex:
        last = self.ticks[-1]
        step = complex(tick.x - last.x, tick.y - last.y) * cmath.rect(1, -(tick.heading + last.heading) / 2)
        velocity = step / (tick.time - last.time)
        if self.stride:
            # Speeding up acts along the path and turning was taken out, so what is left across it is noise.
            before = complex(*self.stride)
            across = ((velocity - before) * cmath.rect(1, -cmath.phase(velocity + before))).imag
            self.jitter.add(across * (tick.time - last.time))
        if len(self.ticks) > 1 and self.regime != STILL:
            self.heading_jitter.add(tick.heading - 2 * last.heading + self.ticks[-2].heading)
        self.stride = (velocity.real, velocity.imag)
        return step

    def _classify(self, twist_speed: float | None, fast_speed: float) -> None:
        half = len(self.ticks) // 2
        early, late = _mean(self.ticks[:half]), _mean(self.ticks[-half:])
        self.speed = math.hypot(late.x - early.x, late.y - early.y) / (late.time - early.time)
        speed_noise = self.noise * math.sqrt(2 / half) / (late.time - early.time)
        now = self.ticks[-1]
        if self.regime == STILL:
            away = math.hypot(now.x - self.stop[0], now.y - self.stop[1]) > _STILL_RADIUS + 6 * self.noise
            if (twist_speed or 0.0) > _TWIST_STARTS or (away and (twist_speed is None or self.speed > 2 * fast_speed)):
                self.regime = SLOW
        elif twist_speed is not None and twist_speed < _TWIST_STOPS and self.speed < 2 * fast_speed + 3 * speed_noise:
            self._halt(now, now)
        elif twist_speed is None and self._looks_still(speed_noise):
            self._halt(late, self._arrival())
        else:
            threshold = fast_speed * (_FAST_HYSTERESIS if self.regime == FAST else 1.0)
            self.regime = FAST if self.speed > threshold else SLOW

    def _looks_still(self, speed_noise: float) -> bool:
        first, now = self.ticks[0], self.ticks[-1]
        if now.time - first.time < _MIN_WINDOW - TICK or speed_noise > _MAX_SPEED_NOISE:
            return False
        # The halves of a quick reversal have the same mean too.
        reach = max(math.hypot(tick.x - now.x, tick.y - now.y) for tick in self.ticks)
        return self.speed < _STILL_SPEED + 1.5 * speed_noise and reach < _STILL_RADIUS + 6 * self.noise

    def _arrival(self) -> Tick:
        """The start of the window, unless the vehicle was still turning then."""
        now, ticks = self.ticks[-1], self.ticks
        noise = min(self.heading_jitter.median / SECOND_DIFFERENCE, _HEADING_NOISE)
        for index, tick in enumerate(self.ticks):
            if abs(now.heading - tick.heading) > COMPASS_TURN * (now.time - tick.time) + _HEADING_NOISE + 4 * noise:
                ticks = self.ticks[index + 1 :]
        half = max(len(ticks) // 2, 1)
        early, late = _mean(ticks[: (half + 1) // 2]), _mean(ticks[-half:])
        since = max(abs(tick.heading - late.heading) for tick in ticks[-max(half, 2) :])
        return late if 5 * since < abs(late.heading - early.heading) and len(ticks) > 2 else early

    def _halt(self, place: Tick, arrival: Tick) -> None:
        self.regime, self.stop = STILL, (place.x, place.y)
        self.stop_time, self.stop_heading = arrival.time, arrival.heading


def _mean(ticks: list[Tick]) -> Tick:
    return Tick(*[sum(column) / len(ticks) for column in zip(*ticks, strict=True)])
