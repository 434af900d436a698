"""Simulates the sensors: a height mapper, a spinning lidar and a front camera."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Calibration
from terrain_recon.simulation.scenario import Scenario
from terrain_recon.simulation.surface import GROUND, NOTHING, GroundRaster, cast_rays, hit_colors, render_height_map
from terrain_recon.simulation.world import World, touching

LIDAR_FRAME = "lidar"
CAMERA_FRAME = "camera_optical"
LIDAR_MOUNT = Transform.from_euler((0.3, 0.0, 1.8))
CAMERA_MOUNT = Transform.from_euler((1.0, 0.0, 1.6), roll=math.radians(-102), yaw=math.radians(-90))
PIXEL = 0.1  # m
HEIGHT_UNIT = 0.01  # m
NO_DATA = -0x8000
SWEEP = 0.1  # s

_NOISE_NEAR = 0.005  # m, of a height map at the vehicle
_NOISE_FAR = 0.09  # m, at the distance `_FAR`
_FAR = 15.0  # m
_ELEVATIONS = (math.radians(-25), math.radians(12))
_RANGE_NOISE = 0.015  # m
_STRIDE = 0.02  # the least step of a ray towards the ground, as a share of its length so far
_SECTORS = 16  # A sweep is cut into so many, and each is cast against its own few boxes.
_PUDDLE = 1.5  # m, the side of one
_BONNET = ((0.9, 2.0), (-0.8, 0.8), 1.15)  # x, y and height in the body frame
_FOCAL = 0.625  # of the picture's width
CAMERA_REACH = 150.0  # m
_HORIZON = np.array([208, 222, 236], np.float32)
_ZENITH = np.array([96, 150, 220], np.float32)
_HAZE_START = 40.0  # m; nearer colours are true


class HeightCamera:
    """A sensor that sees all the ground around the vehicle, with noise that grows with the square of distance."""

    def __init__(self, scenario: Scenario) -> None:
        self._size = scenario.size
        self._sight = float(scenario.sight)
        offsets = (np.arange(self._size) + 0.5 - self._size / 2) * PIXEL
        squared = offsets[:, None] ** 2 + offsets**2
        self._sigma = (scenario.noise * (_NOISE_NEAR + (_NOISE_FAR - _NOISE_NEAR) * squared / _FAR**2)).astype("f4")

    def capture(
        self, ground: GroundRaster, boxes: NDArray[np.float64], pose: Transform, random: np.random.Generator
    ) -> tuple[NDArray[np.int16], NDArray[np.uint8]]:
        """Return a height map in centimetres and its colour map, both in the vehicle's frame."""
        heights = np.full(self._sigma.shape, np.nan, np.float32)
        colors = np.zeros((*heights.shape, 3), np.uint8)
        render_height_map(
            ground, boxes, np.ascontiguousarray(pose.rotation), pose.translation, PIXEL, self._sight, heights, colors
        )
        heights += self._sigma * random.standard_normal(heights.shape, np.float32)
        return np.fmax(np.rint(heights / np.float32(HEIGHT_UNIT)), NO_DATA).astype(np.int16), colors


class Lidar:
    """A spinning lidar. As in a real one, each point is in the frame that the lidar had when it measured it."""

    def __init__(self, scenario: Scenario, mount: Transform = LIDAR_MOUNT) -> None:
        self._scenario = scenario
        self._mount = mount
        rings = 64 if scenario.points > 50_000 else 32 if scenario.points > 5_000 else 16
        steps = max(scenario.points // rings, 1)
        self._shares = np.arange(steps) / steps  # of the sweep, which starts at the rear and turns clockwise
        azimuth = (math.pi - math.tau * self._shares)[:, None]
        elevation = np.linspace(*_ELEVATIONS, rings)
        flat = np.cos(elevation)
        axes = np.broadcast_arrays(flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation))
        self._rays = np.stack(axes, axis=-1)
        self._ring_errors = np.random.default_rng([scenario.seed, 11]).standard_normal((rings, 3)) * (0, 0, 1)
        self._times = np.repeat(self._shares * SWEEP, rings).astype(np.float32)

    def sweep(
        self, ground: GroundRaster, boxes: NDArray[np.float64], bodies: list[Transform], random: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32] | None]:
        """Return the points of one turn, their times and their intensities.

        `bodies` are the vehicle's poses at even steps through the sweep.
        """
        poses = [body @ self._mount for body in bodies]
        knots = np.linspace(0, 1, len(poses))
        weights = np.stack([np.interp(self._shares, knots, row) for row in np.eye(len(poses))], axis=1)
        origins = weights @ [pose.translation for pose in poses]
        rotations = (weights @ [pose.rotation.ravel() for pose in poses]).reshape(-1, 3, 3)
        aimed = self._rays
        rays = self._rays.reshape(-1, 3)
        scenario = self._scenario
        if scenario.beam_error:
            aimed = aimed + math.radians(scenario.beam_error) * (self._ring_errors + random.normal(size=aimed.shape))
            aimed /= np.linalg.norm(aimed, axis=-1, keepdims=True)
        directions = aimed @ rotations.transpose(0, 2, 1)
        ranges, hits = _cast_by_sector(ground, boxes, origins, directions, scenario.reach)
        intensity = None
        if scenario.intensity or scenario.puddles:
            ends = (origins[:, None] + directions * ranges.reshape(len(origins), -1, 1)).reshape(-1, 3)
            if scenario.intensity:
                intensity = np.minimum(hit_colors(ground, boxes, ends, hits).mean(axis=1) / 255, 1)
            wet = np.flatnonzero(hits == GROUND)
            wet = wet[_wetness(ends[wet]) < scenario.puddles]
            if len(wet):
                mirrored = directions.reshape(-1, 3)[wet] * (1, 1, -1)
                ranges[wet] += cast_rays(ground, boxes, ends[wet] + (0, 0, 0.01), mirrored, scenario.reach, _STRIDE)[0]
        if scenario.dust:
            specks = random.choice(len(ranges), round(scenario.dust * len(ranges)), replace=False)
            in_air = np.fmin(ranges[specks], 15.0) * random.uniform(0.15, 0.9, len(specks))
            ranges[specks] = np.where(random.random(len(specks)) < 0.8, in_air, ranges[specks] * 1.3)
        if scenario.own_body:
            ranges = np.fmin(ranges, _bonnet_ranges(rays))
        ranges += scenario.noise * _RANGE_NOISE * random.standard_normal(len(ranges))
        returned = ~np.isnan(ranges)
        points = (rays[returned] * ranges[returned, None]).astype(np.float32)
        return points, self._times[returned], None if intensity is None else intensity[returned]


def _cast_by_sector(
    ground: GroundRaster, boxes: NDArray[np.float64], origins: NDArray[np.float64], directions: NDArray, reach: float
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Cast rays of the shape (origins, rings, 3), each sector against only the boxes that it can reach.

    Return each ray's range and what it hit.
    """
    ranges = []
    hits = []
    sectors = min(_SECTORS, len(origins), len(boxes) // 4 + 1)
    for starts, fan in zip(np.array_split(origins, sectors), np.array_split(directions, sectors), strict=True):
        rays = fan.reshape(-1, 3)
        low, high = (np.array([extreme(rays[:, axis], initial=0) for axis in (0, 1)]) for extreme in (np.min, np.max))
        (near,) = np.nonzero(touching(boxes, starts.min(0)[:2] + reach * low, starts.max(0)[:2] + reach * high))
        found, what = cast_rays(ground, boxes[near], starts, rays, reach, _STRIDE)
        what[what >= 0] = near[what[what >= 0]]
        ranges.append(found)
        hits.append(what)
    return np.concatenate(ranges), np.concatenate(hits)


def _wetness(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """Hash each square of the ground to a fixed number from 0 to 1."""
    return np.sin(np.floor(places[:, :2] / _PUDDLE) @ (12.9898, 78.233) + 1) * 43758.5453 % 1


def _bonnet_ranges(rays: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the range at which each ray of the lidar meets the vehicle's bonnet, or NaN."""
    (rear, front), (right, left), top = _BONNET
    ranges = (top - LIDAR_MOUNT.translation[2]) / np.minimum(rays[:, 2], -1e-9)
    x, y, _ = (LIDAR_MOUNT.translation + rays * ranges[:, None]).T
    return np.where((rear < x) & (x < front) & (right < y) & (y < left), ranges, np.nan)


class FrontCamera:
    """A pinhole colour camera that looks ahead and a little down."""

    def __init__(self, width: int) -> None:
        height = width * 9 // 16
        focal = _FOCAL * width
        self._size = (width, height)
        self._intrinsics = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        rows, columns = np.indices((height, width)).reshape(2, -1)
        rays = np.column_stack((columns, rows, np.ones(len(rows)))) @ np.linalg.inv(self._intrinsics).T
        self._rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def calibration(self, stamp: int) -> Calibration:
        return Calibration.ideal(stamp, CAMERA_FRAME, self._size, self._intrinsics @ np.eye(3, 4))

    def capture(self, world: World, boxes: NDArray[np.float64], body: Transform) -> NDArray[np.uint8]:
        """Render the RGB image for a pose of the vehicle, with a sky and distant haze."""
        pose = body @ CAMERA_MOUNT
        directions = self._rays @ pose.rotation.T
        ranges, hits = cast_rays(world.ground, boxes, pose.translation[None], directions, CAMERA_REACH, 0.06)
        colors = world.seen_colors(boxes, pose.translation + directions * ranges[:, None], hits)
        sky = _HORIZON + (_ZENITH - _HORIZON) * np.clip(2.5 * directions[:, 2:], 0, 1).astype(np.float32)
        haze = np.where(hits == NOTHING, 1, np.clip((ranges - _HAZE_START) / CAMERA_REACH, 0, 1)).astype(np.float32)
        colors += (sky - colors) * haze[:, None]
        return np.minimum(colors + 0.5, 255).astype(np.uint8).reshape(*self._size[::-1], 3)
