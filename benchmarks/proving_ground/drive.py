"""A drive along a site's lane: its messages, and the truth behind them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from benchmarks.bags import BODY_FRAME, in_order, static_link
from benchmarks.proving_ground.sensors import Sensor, Weather
from benchmarks.proving_ground.site import Lane, Site
from benchmarks.trajectories import Array, pose_matrices
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import RawMessage
from terrain_recon.simulation import aiding, odometry
from terrain_recon.simulation.scenario import NavigationErrors

_POSE_RATE = 50.0  # Hz
_IMU_RATE = 100.0  # Hz


@dataclass
class SiteDrive:
    """Iterating gives the drive's messages, and fills `returns`."""

    site: Site
    lane: Lane
    length: float  # m
    sensor: Sensor
    mount: Array  # body_from_sensor
    weather: Weather
    errors: NavigationErrors | None  # Those of the given poses, or None if there are no poses.
    has_imu: bool
    sway: float  # rad by which the body rolls and pitches on its springs
    seed: int
    # For each frame, its returns that lay on a hazard, and the index of that hazard for each.
    returns: list[tuple[Array, NDArray[np.intp]]] = dataclasses.field(default_factory=list)

    @property
    def frame_times(self) -> Array:
        return np.arange(0, self.length / self.lane.speed, 1 / self.sensor.rate)

    def poses(self, times: Array) -> Array:
        """Return the true world_from_body at each time."""
        places, ahead = self.lane.at(self.lane.speed * times)
        altitude, roll, pitch = self._stance(times).T
        rotations = Rotation.from_euler("xyz", np.column_stack([roll, pitch, np.angle(ahead)]))
        return pose_matrices(rotations, np.column_stack([places.real, places.imag, altitude]))

    def __iter__(self) -> Iterator[RawMessage]:
        yield static_link(BODY_FRAME, self.sensor.frame, self.mount)
        yield from in_order(self._given_poses(), self._imu(), self._frames())

    def _stance(self, times: Array) -> Array:
        """Return a row of altitude, roll and pitch for each time."""
        places, ahead = self.lane.at(self.lane.speed * times)
        swaying = self.sway * np.sin(np.outer(times, (0.0, 5.3, 3.9)))
        return self.site.world.stance(places.real, places.imag, np.angle(ahead)) + swaying

    def _times(self, rate: float) -> Array:
        """Return times at this rate, which go on until the last sweep has ended."""
        return np.arange(0, self.frame_times[-1] + 0.2, 1 / rate)

    def _given_poses(self) -> Iterator[RawMessage]:
        if self.errors:
            times = self._times(_POSE_RATE)
            for reading in odometry.readings(self.lane.route, times, self._stance(times), self.errors, self.seed):
                yield encode("/odom", reading)

    def _imu(self) -> Iterator[RawMessage]:
        if self.has_imu:
            times = self._times(_IMU_RATE)
            poses = [Transform(pose[:3, :3], pose[:3, 3]) for pose in self.poses(times)]
            for reading in aiding.imu_readings(times, poses, self.seed):
                yield encode("/imu", dataclasses.replace(reading, quaternion=None))

    def _frames(self) -> Iterator[RawMessage]:
        random = np.random.default_rng([self.seed, 1])
        self.returns = []
        for time in self.frame_times:
            capture = self.sensor.capture(self.site, self.weather, time, self._sensor_poses, random)
            self.returns.append((capture.points, capture.hazard))
            yield from capture.messages

    def _sensor_poses(self, times: Array) -> Array:
        return self.poses(times) @ self.mount
