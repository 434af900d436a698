"""Simulates lidars of several kinds, a depth camera and a stereo pair on a site, and the rain and dust before them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.bags import OPTICAL_FRAME, image_messages, stamp_at
from benchmarks.proving_ground.site import MOVER, SCENERY, Hits, Site
from benchmarks.sequences import BODY_FROM_OPTICAL
from benchmarks.trajectories import Array, pose_matrices
from terrain_recon.config.mapping import DepthSettings, LaserSettings, StereoSettings
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Cloud, RawMessage
from terrain_recon.simulation.instruments import LIDAR_FRAME, SWEEP

Motion = Callable[[Array], Array]  # It gives the sensor's true 4x4 pose at each of some times.

_REACH = 60.0  # m
_DIVERGENCE = 0.003  # rad
_RANGE_NOISE = 0.015  # m
_LOST_RETURNS = 0.02  # The share of a lidar's rays that return nothing, whatever they meet.
_DEPTH_NOISE = 0.003  # m at 1 m; it grows with the square of depth
_BASELINE = 0.25  # m
_STEREO_BLOCK = 4  # pixels. A stereo pair is not expected to measure what is thinner.
_SKY = 215  # Its brightness, of 255.
_TEXTURE = np.random.default_rng(0).standard_normal((32, 32, 32))
_TEXTURE_CELLS = (0.04, 0.13, 0.47)  # m


class Capture(NamedTuple):
    """One frame, and those of its returns that lay on a hazard, within the range that is mapped."""

    messages: list[RawMessage]
    points: Array  # In the world.
    hazard: NDArray[np.intp]


@dataclass(frozen=True)
class Weather:
    """What ends rays in the air."""

    rain: float = 0.0  # The share of a lidar's rays that a drop ends, within a few metres.
    dust: Callable[[float], Array] | None = None  # It gives the centre of a drifting cloud at a time.

    def scatter(self, time: float, origins: Array, directions: Array, random: Generator) -> Array:
        """Return the range at which a particle ends each ray, or infinity."""
        count = len(directions)
        ranges = np.where(random.random(count) < self.rain, 0.8 + random.exponential(2.5, count), np.inf)
        if self.dust:
            # The cloud is a sphere of 1.2 m radius, in which a ray goes 15 m on average (the Beer-Lambert law).
            offsets = self.dust(time) - origins
            ahead = np.einsum("nx,nx->n", offsets, directions)
            half_chord = np.sqrt(np.maximum(1.2**2 - np.einsum("nx,nx->n", offsets, offsets) + ahead**2, 0))
            ends = np.maximum(ahead - half_chord, 0) + random.exponential(15.0, count)
            ranges = np.where((half_chord > 0) & (ends < ahead + half_chord), np.minimum(ranges, ends), ranges)
        return ranges


class Sensor(Protocol):
    """A sensor and the vehicles that it suits."""

    @property
    def frame(self) -> str: ...

    @property
    def rate(self) -> float: ...

    @property
    def speeds(self) -> tuple[float, ...]: ...

    def mount(self, random: Generator) -> Array:
        """Draw the sensor's pose on the body."""

    def capture(self, site: Site, weather: Weather, time: float, motion: Motion, random: Generator) -> Capture:
        """Measure one frame."""


def _mount(height: float, pitch_degrees: float) -> Array:
    return pose_matrices(Rotation.from_euler("y", [[pitch_degrees]], degrees=True), (0.3, 0, height))[0]


def _on_hazards(hits: Hits, origins: Array, directions: Array, counts: NDArray[np.bool_]) -> tuple[Array, NDArray]:
    """Return the ends of those rays that count and met a hazard, and the index of that hazard."""
    chosen = np.flatnonzero(counts & (hits.what >= 0))
    return origins[chosen] + directions[chosen] * hits.ranges[chosen, None], hits.what[chosen]


def _unit_rays(azimuth: Array, elevation: Array) -> Array:
    flat = np.cos(elevation)
    return np.stack(np.broadcast_arrays(flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)), axis=-1)


def spinning(beams: int, lowest: float, highest: float, columns: int, time: float) -> Array:
    """Return the rays of evenly spaced beams, between two elevations in degrees. The columns drift with time."""
    azimuth = math.pi - math.tau * (np.arange(columns) + 3.7 * time % 1) / columns
    return _unit_rays(azimuth[:, None], np.radians(np.linspace(lowest, highest, beams)))


def _dome(time: float) -> Array:
    """Return rays that never repeat, from 7° below the horizon to 52° above it, like those of a Livox Mid-360."""
    times = time + SWEEP * np.arange(20_000).reshape(500, 40) / 20_000
    return _unit_rays(math.tau * 181.3 * times, np.radians(22.5 + 29.5 * np.sin(math.tau * 1013.7 * times)))


def _rosette(time: float) -> Array:
    """Return the rosette that two counter-rotating prisms draw in a cone of 70°, like that of a Livox Avia."""
    times = time + SWEEP * np.arange(20_000).reshape(500, 40) / 20_000
    angles = math.radians(17.5) * (np.exp(1j * math.tau * 121.6 * times) + np.exp(-1j * math.tau * 77.7 * times))
    return _unit_rays(angles.real, angles.imag)


@dataclass(frozen=True)
class Lidar:
    """A lidar whose points carry their times."""

    pattern: Callable[[float], Array]  # It gives the rays of the sweep at a time, indexed [moment, ray, axis].
    pitches: tuple[float, ...] = (0.0, 0.0, 8.0)  # The degrees by which it may be tilted down.
    frame: str = LIDAR_FRAME
    rate: float = 1 / SWEEP
    speeds: tuple[float, ...] = (2.0, 4.0, 7.0)

    def mount(self, random: Generator) -> Array:
        return _mount(random.uniform(0.8, 1.9), random.choice(self.pitches))

    def capture(self, site: Site, weather: Weather, time: float, motion: Motion, random: Generator) -> Capture:
        rays = self.pattern(time)
        moments = SWEEP * np.arange(len(rays)) / len(rays)
        poses = motion(time + moments)
        origins = poses[:, :3, 3].repeat(rays.shape[1], axis=0)
        directions = (rays @ poses[:, :3, :3].transpose(0, 2, 1)).reshape(-1, 3)
        hits = site.cast(time + SWEEP / 2, origins, directions, _REACH, _DIVERGENCE)
        ranges = np.fmin(hits.ranges, weather.scatter(time, origins, directions, random))
        returned = np.isfinite(ranges) & (random.random(len(ranges)) > _LOST_RETURNS)
        counts = returned & (ranges == hits.ranges) & (ranges < LaserSettings().max_range)
        ranges = ranges[returned] + random.normal(0, _RANGE_NOISE, np.count_nonzero(returned))
        points = (rays.reshape(-1, 3)[returned] * ranges[:, None]).astype(np.float32)
        times = moments.repeat(rays.shape[1])[returned].astype(np.float32)
        message = encode("/points", Cloud(stamp_at(time), self.frame, points, times))
        return Capture([message], *_on_hazards(hits, origins, directions, counts))


@dataclass(frozen=True)
class Camera:
    """A depth camera that also gives pictures, or a rectified stereo pair. Neither shows the weather."""

    is_stereo: bool
    width: int
    height: int
    frame: str = OPTICAL_FRAME
    rate: float = 5.0
    speeds: tuple[float, ...] = (1.5, 2.0)

    @property
    def focal(self) -> float:
        """The focal length in pixels, for a view that is 87° wide."""
        return 0.527 * self.width

    def mount(self, random: Generator) -> Array:
        return _mount(random.uniform(0.7, 1.4), random.uniform(8, 22)) @ BODY_FROM_OPTICAL

    def capture(self, site: Site, weather: Weather, time: float, motion: Motion, random: Generator) -> Capture:
        projection = np.array([[self.focal, 0, 0, 0], [0, self.focal, 0, 0], [0, 0, 1, 0]])
        projection[:2, 2] = (self.width - 1) / 2, (self.height - 1) / 2
        rows, columns = np.indices((self.height, self.width)).reshape(2, -1)
        rays = np.column_stack([columns, rows, np.ones(rows.size)]) @ np.linalg.inv(projection[:, :3]).T
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        (pose,) = motion(np.array([time]))
        origins = np.tile(pose[:3, 3], (len(rays), 1))
        directions = rays @ pose[:3, :3].T
        hits, picture = self._look(site, time, origins, directions, random)
        if self.is_stereo:
            right = self._look(site, time, origins + _BASELINE * pose[:3, 0], directions, random)[1]
            messages = list(image_messages("/stereo/left/image_rect", time, picture, projection))
            shifted = projection.copy()
            shifted[0, 3] = -self.focal * _BASELINE
            messages += image_messages("/stereo/right/image_rect", time, right, shifted)
            counts = hits.ranges < np.minimum(StereoSettings().max_range, hits.thickness * self.focal / _STEREO_BLOCK)
        else:
            depth = np.nan_to_num(rays[:, 2] * hits.ranges)
            depth += _DEPTH_NOISE * depth**2 * random.standard_normal(depth.size)
            millimetres = np.rint(1000 * np.where(depth < 10, depth, 0)).astype(np.uint16).reshape(picture.shape)
            messages = list(
                image_messages("/camera/color/image_rect_color", time, np.dstack([picture] * 3), projection)
            )
            messages += image_messages("/camera/depth/image_rect_raw", time, millimetres, projection)
            counts = hits.ranges < DepthSettings().max_range
        return Capture(messages, *_on_hazards(hits, origins, directions, counts))

    def _look(
        self, site: Site, time: float, origins: Array, directions: Array, random: Generator
    ) -> tuple[Hits, NDArray[np.uint8]]:
        """Render a grey picture. All surfaces have a solid texture, and water mirrors the blank sky."""
        hits = site.cast(time, origins, directions, _REACH)
        seen = np.flatnonzero(np.isfinite(hits.ranges))
        points = origins[seen] + directions[seen] * hits.ranges[seen, None]
        if site.mover:  # Its texture moves with it.
            points[hits.what[seen] == MOVER] -= site.mover(time)[0, :3]
        brightness = np.full(len(directions), float(_SKY))
        brightness[seen] = np.where(hits.what[seen] == SCENERY, 120, 80)
        for cell in _TEXTURE_CELLS:
            # Detail fades out where it is finer than a pixel, as it would otherwise alias.
            contrast = 30 * np.clip(cell * self.focal / hits.ranges[seen] - 1, 0, 1)
            brightness[seen] += contrast * ndimage.map_coordinates(_TEXTURE, points.T / cell, order=1, mode="grid-wrap")
        picture = ndimage.gaussian_filter(brightness.reshape(self.height, self.width), 0.6)
        return hits, np.clip(picture + random.normal(0, 1.5, picture.shape), 0, 255).astype(np.uint8)


SENSORS: dict[str, Sensor] = {
    "16 beams": Lidar(partial(spinning, 16, -15, 15, 1200)),
    "32 beams": Lidar(partial(spinning, 32, -30, 10, 900)),
    "64 beams": Lidar(partial(spinning, 64, -22, 22, 512)),
    "64 low beams": Lidar(partial(spinning, 64, -25, 2, 600)),
    "dome lidar": Lidar(_dome, pitches=(20.0, 30.0)),
    "rosette lidar": Lidar(_rosette, pitches=(5.0, 15.0)),
    "depth camera": Camera(is_stereo=False, width=212, height=120),
    "stereo pair": Camera(is_stereo=True, width=320, height=180),
}
