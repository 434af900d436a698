"""Simulates the poses that a flawed navigation system would record along a route."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from transforms3d.euler import euler2quat

from terrain_recon.messages.types import SECOND, PoseReading
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import NavigationErrors

START = 1_700_000_000 * SECOND  # the stamp of time 0
MAP_FRAME = "map"
ODOMETRY_FRAME = "odom"
BODY_FRAME = "base_link"

_WANDER_RATE = 2.0  # degrees a second, at most
_WANDER_FADE = 0.4  # s, once the vehicle moves
_DRIFT_PERIOD = 40.0  # s


def stamp_of(time: float) -> int:
    """Return the stamp of a time in seconds from the start, in whole microseconds."""
    return START + round(time * 1e6) * 1000


def pose_times(duration: float, errors: NavigationErrors) -> NDArray[np.float64]:
    """Return the times of the recorded poses. They run on a little, so that the last sweep ends between two."""
    return np.arange(math.ceil((duration + 0.1) * errors.rate) + 1) / errors.rate


def heading_errors(
    route: SimulatedRoute, times: NDArray[np.float64], errors: NavigationErrors, random: np.random.Generator
) -> NDArray[np.float64]:
    """Return the sensed heading less the true one at each time, in degrees."""
    bias = np.full(len(times), errors.bias)
    if errors.later_bias:
        bias = np.interp(times, errors.later_bias[:2], (errors.bias, errors.later_bias[2]))
    wander = np.zeros(len(times))
    if errors.wander:
        parked = np.abs(route.sample(route.speed, times)) < 1e-6
        since = 0.0
        pace = 0.0
        for index, time in enumerate(times):
            if not parked[index]:
                wander[index] = wander[index - 1] * math.exp(-1 / errors.rate / _WANDER_FADE)
                continue
            if index == 0 or not parked[index - 1]:
                since = time
                pace = random.choice((-1, 1)) * random.uniform(0.5, 1) * _WANDER_RATE / errors.wander
            wander[index] = errors.wander * math.sin(pace * (time - since))
    return bias + wander + random.normal(0, errors.heading_noise, len(times))


def _dead_reckoning(
    places: NDArray[np.complex128], errors: NavigationErrors, random: np.random.Generator
) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """Sum up flawed steps between the true places, as x + iy. Return the places and the heading's error in radians."""
    steps = np.diff(places, prepend=places[0])
    walks = random.standard_normal((3, len(steps))) * np.sqrt(np.abs(steps))
    heading_drift = np.radians(np.cumsum(errors.turn_drift * np.abs(steps) + errors.turn_walk * walks[0]))
    faults = steps * (errors.scale * np.exp(1j * heading_drift) - 1) + errors.slip * (walks[1] + 1j * walks[2])
    return places + np.cumsum(faults), heading_drift


def readings(
    route: SimulatedRoute, times: NDArray[np.float64], stance: NDArray[np.float64], errors: NavigationErrors, seed: int
) -> Iterator[PoseReading]:
    """Yield the recorded pose for each time. `stance` holds the true altitude, roll and pitch at those times."""
    random = np.random.default_rng([seed, 2])
    heading, speed, crab, yaw_rate = (
        route.sample(values, times) for values in (route.heading, route.speed, route.crab, route.yaw_rate)
    )
    sensed = heading + np.radians(heading_errors(route, times, errors, random))
    place = route.sample(route.x, times) + 1j * route.sample(route.y, times)
    place, heading_drift = _dead_reckoning(place, errors, np.random.default_rng([seed, 10]))
    sensed = sensed + heading_drift
    if errors.from_origin:
        place = (place - place[0]) * np.exp(-1j * sensed[0])
        sensed = sensed - sensed[0]
    stance = np.where([errors.altitude, errors.tilt, errors.tilt], stance, 0.0)
    frame = ODOMETRY_FRAME if errors.from_origin else MAP_FRAME
    noise = random.normal(0, errors.position_noise, (len(times), 2)) @ [1, 1j]
    place += complex(*errors.antenna) * np.exp(1j * heading) + noise
    altitude = stance[:, 0] + errors.altitude_drift * np.sin(math.tau * times / _DRIFT_PERIOD)
    positions = np.column_stack((place.real, place.imag, altitude))
    linear = np.zeros((len(times), 3))
    angular = np.zeros((len(times), 3))
    if errors.twist:
        linear[:, 0] = speed * np.cos(crab) * errors.scale
        linear[:, 1] = speed * np.sin(crab) * errors.scale
        angular[:, 2] = yaw_rate
    for index, time in enumerate(times):
        _, roll, pitch = stance[index]
        w, x, y, z = euler2quat(roll, pitch, sensed[index])
        quaternion = np.array([x, y, z, w])
        yield PoseReading(
            stamp_of(time), frame, BODY_FRAME, positions[index], quaternion, linear[index], angular[index]
        )
