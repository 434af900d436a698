"""Simulates an IMU and a GNSS receiver at the vehicle's origin."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY
from terrain_recon.messages.types import Fix, ImuReading
from terrain_recon.simulation.odometry import BODY_FRAME, stamp_of
from terrain_recon.simulation.scenario import Gnss

# The world's origin lies at this east, north and altitude of UTM zone 32N.
UTM_EPSG = 32632
UTM_ORIGIN = (500_000.0, 5_400_000.0, 200.0)

_GYRO_NOISE = 0.002  # rad/s
_ACCELEROMETER_NOISE = 0.05  # m/s²
_SMOOTHING = 0.25  # s; the ground is bilinear, and a real suspension would hide its creases
_WANDER_TIME = 30.0  # s


def imu_readings(times: NDArray[np.float64], poses: list[Transform], seed: int) -> Iterator[ImuReading]:
    """Yield a reading for each of the evenly spaced poses, by central differences and with white noise."""
    random = np.random.default_rng([seed, 8])
    step = times[1] - times[0]
    rotations = np.array([pose.rotation for pose in poses])
    # The angular velocity in the body's frame is in the skew-symmetric matrix RᵀR'.
    skew = rotations.transpose(0, 2, 1) @ np.gradient(rotations, step, axis=0)
    rates = skew[:, (2, 0, 1), (1, 2, 0)] + random.normal(0, _GYRO_NOISE, (len(times), 3))
    velocities = np.gradient([pose.translation for pose in poses], step, axis=0)
    reach = math.ceil(_SMOOTHING / step)
    now = np.arange(len(times))
    before = np.maximum(now - reach, 0)
    after = np.minimum(now + reach, len(times) - 1)
    forces = (velocities[after] - velocities[before]) / (step * (after - before))[:, None] + (0, 0, GRAVITY)
    forces += random.normal(0, _ACCELEROMETER_NOISE, forces.shape)
    for time, pose, rate, force in zip(times, poses, rates, forces, strict=True):
        yield ImuReading(stamp_of(time), BODY_FRAME, pose.quaternion, rate, force @ pose.rotation)


def fixes(times: NDArray[np.float64], positions: NDArray[np.float64], gnss: Gnss, seed: int) -> Iterator[Fix]:
    """Yield the fixes for true positions. Their error is a first-order Gauss-Markov process, plus any jumps."""
    import pyproj

    random = np.random.default_rng([seed, 9])
    error = np.zeros(3)
    to_degrees = pyproj.Transformer.from_crs(UTM_EPSG, 4326)
    correlation = math.exp(-1 / gnss.rate / _WANDER_TIME)
    for time, position in zip(times, positions, strict=True):
        error = correlation * error + math.sqrt(1 - correlation**2) * random.normal(0, gnss.wander, 3)
        jump = sum(offset for start, end, offset in gnss.jumps if start <= time < end)
        east, north, up = position + UTM_ORIGIN + error + (jump, 0, 0)
        if time >= gnss.start:
            latitude, longitude = to_degrees.transform(east, north)
            yield Fix(stamp_of(time), BODY_FRAME, latitude, longitude, up, 0)
