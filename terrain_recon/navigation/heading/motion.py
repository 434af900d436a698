"""Tells standing, slow and fast driving apart, however noisy or frequent the positions are."""

import cmath
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from terrain_recon.navigation.heading.noise import Jitter
from terrain_recon.navigation.sample import FAST, SLOW, STILL

TICK = 0.045  # s; poses that come faster are thinned to this
# Speed is measured over a window that grows with the noise of the positions. After brisk driving it is short, to
# notice a stop quickly. Otherwise it is long, to tell creeping from standing.
_MIN_WINDOW = 0.4  # s
_MAX_WINDOW = 5.0  # s
_BRISK_WINDOW = 25.0  # s for each metre of noise
_CREEPING_WINDOW = 60.0  # s for each metre of noise
_BRISK_SPEED = 0.35  # m/s
_BRISK_TIME = 1.6  # s for which that speed still counts
_STILL_SPEED = 0.05  # m/s
_MAX_SPEED_NOISE = 0.1  # m/s; with more, slow driving would pass for standing
_STILL_RADIUS = 0.06  # m
_TWIST_STOPS = 0.02  # m/s of reported speed below which the vehicle has stopped
_TWIST_STARTS = 0.05  # m/s of reported speed above which it has set off again
COMPASS_TURN = math.radians(2.5)  # rad/s; a faster change is a real turn, since a compass's wander reaches 2 degrees
_HEADING_NOISE = math.radians(0.5)
_FAST_HYSTERESIS = 0.75  # of the speed at which high speed begins; below that it ends
# The median size of a second difference of white noise, in standard deviations.
SECOND_DIFFERENCE = 0.6745 * math.sqrt(6)


class Tick(NamedTuple):
    """A pose on the level plane, at a time in seconds."""

    time: float
    x: float
    y: float
    heading: float  # as sensed, unwrapped


@dataclass
class MotionClassifier:
    """Classifies the vehicle's motion as one of the three regimes, with hysteresis between them."""

    regime: str = SLOW
    speed: float = 0.0
    ticks: list[Tick] = field(default_factory=list)  # those within the window
    jitter: Jitter = field(default_factory=Jitter)
    heading_jitter: Jitter = field(default_factory=Jitter)
    stride: tuple[float, float] | None = None  # the last velocity, in the frame of the sensed heading
    stop: tuple[float, float] = (0.0, 0.0)  # where it stands
    # These are the time at which it came to rest, which is before that could be told, and the sensed heading then.
    stop_time: float = 0.0
    stop_heading: float = 0.0
    brisk_until: float = 0.0

    @property
    def noise(self) -> float:
        """The standard deviation of a position."""
        return self.jitter.median / SECOND_DIFFERENCE

    def add(self, tick: Tick, twist_speed: float | None, fast_speed: float) -> complex:
        """Update the speed and the regime, and return the latest step in the frame of the sensed heading."""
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
        """Return the step to a new tick, and measure the noise of positions and headings by second differences."""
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
        """Set the speed from the two halves of the window, and the regime from that and the reported speed."""
        half = len(self.ticks) // 2
        early = _mean(self.ticks[:half])
        late = _mean(self.ticks[-half:])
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
        """Return whether the positions alone show that the vehicle stands."""
        first = self.ticks[0]
        now = self.ticks[-1]
        if now.time - first.time < _MIN_WINDOW - TICK or speed_noise > _MAX_SPEED_NOISE:
            return False
        # The halves of a quick reversal have the same mean too.
        reach = max(math.hypot(tick.x - now.x, tick.y - now.y) for tick in self.ticks)
        return self.speed < _STILL_SPEED + 1.5 * speed_noise and reach < _STILL_RADIUS + 6 * self.noise

    def _arrival(self) -> Tick:
        """Return the pose with which the vehicle came to rest: the window's start, unless it was still turning then."""
        now = self.ticks[-1]
        ticks = self.ticks
        noise = min(self.heading_jitter.median / SECOND_DIFFERENCE, _HEADING_NOISE)
        for index, tick in enumerate(self.ticks):
            if abs(now.heading - tick.heading) > COMPASS_TURN * (now.time - tick.time) + _HEADING_NOISE + 4 * noise:
                ticks = self.ticks[index + 1 :]
        half = max(len(ticks) // 2, 1)
        early = _mean(ticks[: (half + 1) // 2])
        late = _mean(ticks[-half:])
        since = max(abs(tick.heading - late.heading) for tick in ticks[-max(half, 2) :])
        return late if 5 * since < abs(late.heading - early.heading) and len(ticks) > 2 else early

    def _halt(self, place: Tick, arrival: Tick) -> None:
        self.regime = STILL
        self.stop = (place.x, place.y)
        self.stop_time = arrival.time
        self.stop_heading = arrival.heading


def _mean(ticks: list[Tick]) -> Tick:
    return Tick(*[sum(column) / len(ticks) for column in zip(*ticks, strict=True)])
