"""Integrates IMU readings between two times into one relative motion (preintegration; Forster et al., 2017)."""

import math
from dataclasses import dataclass

import numpy as np

from terrain_recon.geometry.rotations import Doubles
from terrain_recon.runtime.jit import inlined, kernel

_LONGEST_STEP = 0.01  # s


@dataclass(frozen=True)
class Preintegrated:
    """The IMU's motion without gravity and its initial velocity, in the body's axes at the start."""

    seconds: float
    rotation: Doubles
    velocity: Doubles
    position: Doubles
    # The derivatives of position, rotation and velocity (nine rows) by the gyro's and the accelerometer's biases.
    by_biases: Doubles
    last_rate: Doubles


def preintegrate(times: Doubles, rates: Doubles, forces: Doubles, start: float, end: float) -> Preintegrated:
    """Integrate readings, whose biases are already removed. `end` may lie before `start`.

    Readings are interpolated linearly, and held beyond the first and the last.
    """
    return Preintegrated(end - start, *_integrate(times, rates, forces, start, end))


@inlined
def _multiply(a: Doubles, b: Doubles, result: Doubles) -> None:
    for row in range(3):
        for column in range(3):
            result[row, column] = a[row, 0] * b[0, column] + a[row, 1] * b[1, column] + a[row, 2] * b[2, column]


@inlined
def _rodrigues(x: float, y: float, z: float, result: Doubles) -> None:
    angle = math.sqrt(x * x + y * y + z * z) + 1e-30
    s = math.sin(angle) / angle
    k = 2 * (math.sin(angle / 2) / angle) ** 2
    vector = (x, y, z)
    for row in range(3):
        after = (row + 1) % 3
        last = (row + 2) % 3
        result[row, row] = math.cos(angle) + k * vector[row] ** 2
        result[row, after] = k * vector[row] * vector[after] - s * vector[last]
        result[row, last] = k * vector[row] * vector[last] + s * vector[after]


@kernel
def _integrate(
    times: Doubles, rates: Doubles, forces: Doubles, start: float, end: float
) -> tuple[Doubles, Doubles, Doubles, Doubles, Doubles]:
    """Take midpoint steps that are no longer than half the time between readings."""
    period = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else _LONGEST_STEP
    steps = max(math.ceil(abs(end - start) / min(period / 2, _LONGEST_STEP)), 1)
    dt = (end - start) / steps
    rotation = np.zeros((3, 3))
    halfway = np.zeros((3, 3))
    half_turn = np.zeros((3, 3))
    by_biases = np.zeros((9, 6))
    velocity = np.zeros(3)
    position = np.zeros(3)
    rate = np.zeros(3)
    force = np.zeros(3)
    turned = np.zeros(3)
    for axis in range(3):
        rotation[axis, axis] = 1.0
    before = 0
    for step in range(steps):
        time = start + (step + 0.5) * dt
        while before + 1 < len(times) and times[before + 1] <= time:
            before += 1
        while before > 0 and times[before] > time:
            before -= 1
        after = min(before + 1, len(times) - 1)
        share = max((time - times[before]) / (times[after] - times[before]), 0.0) if after > before else 0.0
        for axis in range(3):
            rate[axis] = rates[before, axis] + share * (rates[after, axis] - rates[before, axis])
            force[axis] = forces[before, axis] + share * (forces[after, axis] - forces[before, axis])
        _rodrigues(rate[0] * dt / 2, rate[1] * dt / 2, rate[2] * dt / 2, half_turn)
        _multiply(rotation, half_turn, halfway)
        _multiply(halfway, half_turn, rotation)
        for axis in range(3):
            turned[axis] = halfway[axis, 0] * force[0] + halfway[axis, 1] * force[1] + halfway[axis, 2] * force[2]
            position[axis] += (velocity[axis] + turned[axis] * dt / 2) * dt
            velocity[axis] += turned[axis] * dt
        for column in range(3):
            for axis in range(3):
                by_biases[3 + axis, column] -= halfway[axis, column] * dt / 2
            for axis in range(3):
                # An error of the rotation turns the force: this is its cross product with the force.
                i = (axis + 1) % 3
                j = (axis + 2) % 3
                by_gyro = by_biases[3 + i, column] * turned[j] - by_biases[3 + j, column] * turned[i]
                for bias, change in ((column, by_gyro * dt), (3 + column, -halfway[axis, column] * dt)):
                    by_biases[axis, bias] += (by_biases[6 + axis, bias] + change / 2) * dt
                    by_biases[6 + axis, bias] += change
            for axis in range(3):
                by_biases[3 + axis, column] -= halfway[axis, column] * dt / 2
    return rotation, velocity, position, by_biases, rate
