"""The path that the simulated vehicle drives, seen from above."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.simulation.circuit import Circuit
from terrain_recon.simulation.scenario import Leg

_STEP = 0.01  # s
_RUN_OUT = 2.0  # s past the last leg, for the last sweep
_ACCELERATION = 2.5  # m/s²
_MIN_RAMP = 0.3  # s
_BENDS = ((0.45, 23.0), (0.12, 9.0))  # swing of the heading in rad, and its length scale in m
_WEAVE = (0.5, 11.0)  # m to either side of a road's middle, and its length scale in m


class SimulatedRoute:
    """The vehicle's place, heading and speed every 10 ms.

    The heading depends on the distance along the route, so reversing retraces it.
    """

    def __init__(
        self,
        legs: Sequence[Leg],
        winding: float,
        seed: int,
        start: tuple[float, float] = (0.0, 0.0),
        heading: float | None = None,
        radius: float = math.inf,
    ) -> None:
        """Lay out the legs. With a `radius`, the route winds about a circle to the left of its start."""
        random = np.random.default_rng([seed, 1])
        self.times = np.arange(0, sum(leg.duration for leg in legs) + _RUN_OUT, _STEP)
        self.speed, spin, crab = (np.interp(self.times, *_ramps(legs, column)) for column in (1, 2, 3))
        driven = _integral(self.speed)
        bends = sum(swing * np.sin(driven / scale + random.uniform(0, math.tau)) for swing, scale in _BENDS)
        first = random.uniform(-math.pi, math.pi) if heading is None else heading
        self.heading = first + winding * bends + driven / radius + np.radians(_integral(spin))
        self.crab = np.radians(crab)
        self.x = start[0] + _integral(self.speed * np.cos(self.heading + self.crab))
        self.y = start[1] + _integral(self.speed * np.sin(self.heading + self.crab))
        self.yaw_rate = np.gradient(self.heading, _STEP)

    def follow(self, circuit: Circuit, start: float, winding: float) -> None:
        """Keep to a closed road instead, and weave so that no two laps are the same."""
        along = start + _integral(self.speed)
        swing = winding * _WEAVE[0]
        scale = _WEAVE[1]
        places, heading = circuit.place(along, swing * np.sin(along / scale))
        self.x = places.real.copy()
        self.y = places.imag.copy()
        self.heading = heading + np.arctan(swing / scale * np.cos(along / scale))
        self.yaw_rate = np.gradient(self.heading, _STEP)

    def sample(self, values: NDArray[np.float64], times: ArrayLike) -> NDArray[np.float64]:
        """Interpolate one of this route's arrays at any times, at a cost that does not grow with the route."""
        place = np.clip(np.asarray(times, float) / _STEP, 0, len(values) - 1.001)
        index = place.astype(int)
        return values[index] + (values[index + 1] - values[index]) * (place - index)


def _ramps(legs: Sequence[Leg], column: int) -> tuple[list[float], list[float]]:
    """Return the times and values between which one field of the legs changes linearly. Field 1 is the speed."""
    times = [0.0]
    values = [legs[0][column]]
    start = legs[0].duration
    for leg in legs[1:]:
        change = abs(leg[column] - values[-1]) / _ACCELERATION if column == 1 else 0.0
        times += [start, start + min(max(change, _MIN_RAMP), leg.duration)]
        values += [values[-1], leg[column]]
        start += leg.duration
    return times, values


def _integral(rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Integrate over the route's time steps by the trapezoidal rule."""
    return np.concatenate(([0.0], np.cumsum(rates[1:] + rates[:-1]) * (_STEP / 2)))
