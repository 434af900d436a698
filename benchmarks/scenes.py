"""Maps small scenes with exact poses and a known answer: stairs seen by a depth camera, and a lidar in rain."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.bags import START, camera_mount, image_messages, in_order, pose_messages
from benchmarks.figures import Error, Figure, Figures, Rank, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.sequences import BODY_FROM_OPTICAL
from benchmarks.trajectories import Array, pose_matrices, stored_trajectory
from benchmarks.workspace import Workspace, write_bag
from terrain_recon import MapBuilder, TerrainMap, open_map
from terrain_recon.messages.types import RawMessage
from terrain_recon.simulation.landscapes import make_world
from terrain_recon.simulation.surface import cast_rays
from terrain_recon.simulation.world import Box, World

_GREY = (128, 128, 128)

_STEPS = 8
_RISE = 0.17  # m
_TREAD = 0.3  # m
_FIRST_RISER = 3.0  # m from the start
_WALKING_SPEED = 0.6  # m/s
_STAIR_CELL = 0.04  # m
_DEPTH_SIZE = (120, 160)  # rows and columns
_DEPTH_PROJECTION = np.array([[100.0, 0, 79.5, 0], [0, 100, 59.5, 0], [0, 0, 1, 0]])
_DEPTH_NOISE = 0.002  # m at 1 m; it grows with the square of depth
_BODY_FROM_CAMERA = pose_matrices(Rotation.from_euler("y", [[35]], degrees=True), (0.3, 0, 0.05))[0]

_LIDAR_HEIGHT = 1.5  # m
_DRIVING_SPEED = 1.5  # m/s
_RAIN_SHARE = 0.03  # of the rays
_NEAREST_DROP = 0.8  # m
_MEAN_FREE_PATH = 2.5  # m beyond the nearest drop


def stairs(is_up: bool, workspace: Workspace) -> Figures:
    """A trotting robot takes eight steps of 17 by 30 cm, with a depth camera at 5 Hz that looks 35° down."""
    world = _level_world(_staircase(is_up))
    seconds = workspace.size(11.0, 2.0)
    pose_times = np.arange(0, seconds, 0.02)
    poses = pose_messages(pose_times, _trot(pose_times, is_up))
    images = _depth_images(world, np.arange(0.2, seconds - 0.2, 0.2), is_up)
    bag = write_bag(workspace.folder / "bag", in_order(iter([camera_mount(_BODY_FROM_CAMERA)]), poses, images))
    built = workspace.build(bag, "--set", f"resolution={_STAIR_CELL}")

    stamps, found = stored_trajectory(built.path)
    moved = np.linalg.norm(found[:, :3, 3] - _trot(stamps - START, is_up)[:, :3, 3], axis=1)
    x, y = np.meshgrid(np.arange(2.02, 6.5, _STAIR_CELL), np.arange(-0.3, 0.32, _STAIR_CELL))
    off_the_edges = world.height(x - 1.5 * _STAIR_CELL, y) == world.height(x + 1.5 * _STAIR_CELL, y)
    with open_map(built.path) as terrain:
        figures = _height_figures(terrain, world, x[off_the_edges], y[off_the_edges], tolerance_cm=4)
    return figures | {
        "poses moved by at most, cm": Error(100 * moved.max(), 1.0),
        "quality": Figure(built.report["quality"]["verdict"]),
    }


def rain(share: float, workspace: Workspace) -> Figures:
    """A vehicle drives 12 m between walls, and this share of its lidar's rays end on a drop within a few metres."""
    walls = [Box("wall", (x, x + 5.0), (y, y + 1.0), (0.0, 2.5), _GREY) for x in range(-8, 45, 9) for y in (-8, 7)]
    world = _level_world(walls)
    random = np.random.default_rng(0)
    path = workspace.folder / "map.terrain"
    with MapBuilder(path, {"mounts.lidar": [0, 0, _LIDAR_HEIGHT, 0, 0, 0]}, overwrite=True) as builder:
        for time in np.arange(0, workspace.size(8.0, 1.0), 0.1):
            position = np.array([_DRIVING_SPEED * time, 0, 0])
            builder.add_pose(START + time, position)
            builder.add_points(START + time, _scan_in_rain(world, position, share, random), frame="lidar")

    x, y = np.meshgrid(np.arange(3.55, 25, 0.1), np.arange(-2.95, 3, 0.1))
    with open_map(path) as terrain:
        lane = terrain.check(path=[(4, 0), (24, 0)])
        return _height_figures(terrain, world, x, y, tolerance_cm=10) | {
            "lane": Rank(lane["verdict"], ("free", "unknown", "blocked")),
            "lane: blocked places": Error(len(lane["obstacles"]), 0),
        }


def _level_world(boxes: Sequence[Box]) -> World:
    """Return a world in which the boxes stand on a plane at z = 0."""
    ground = make_world("plain", seed=0).ground
    return World(ground._replace(heights=np.zeros_like(ground.heights), highest=0.0), tuple(boxes))


def _height_figures(terrain: TerrainMap, world: World, x: Array, y: Array, tolerance_cm: int) -> Figures:
    errors = 100 * np.abs(terrain.heights_at(np.stack([x, y], axis=-1)) - world.height(x, y))
    mapped = errors[np.isfinite(errors)]
    return {
        "cells mapped, %": Score(100 * mapped.size / errors.size, 2.0),
        f"cells over {tolerance_cm} cm off, %": Error(100 * np.mean(mapped > tolerance_cm), 0.2),
        "height error, p99 cm": Error(np.percentile(mapped, 99), 0.5),
    }


def _staircase(is_up: bool) -> list[Box]:
    """Return one wide slab for each step. They reach ahead of a flight that leads up, and behind one that descends."""
    slabs = []
    for step in range(_STEPS):
        riser = _FIRST_RISER + _TREAD * (step if is_up else _STEPS - 1 - step)
        x = (riser, 30.0) if is_up else (-30.0, riser)
        slabs.append(Box("step", x, (-10.0, 10.0), (0.0, (step + 1) * _RISE), _GREY))
    return slabs


def _trot(times: Array, is_up: bool) -> Array:
    """Return the poses of a body 0.35 m over its feet, which are 0.6 m apart. It bobs and rolls with its gait."""
    x = _WALKING_SPEED * times
    ramp = _FIRST_RISER + _TREAD * np.array([-0.5, _STEPS - 0.5])
    levels = (0, _STEPS * _RISE) if is_up else (_STEPS * _RISE, 0)
    hind_feet = np.interp(x - 0.3, ramp, levels)
    fore_feet = np.interp(x + 0.3, ramp, levels)
    gait = 2 * np.pi * 1.5 * times
    z = (hind_feet + fore_feet) / 2 + 0.35 + 0.015 * np.sin(2 * gait)
    roll_and_pitch = np.column_stack([0.03 * np.sin(gait), np.arctan2(hind_feet - fore_feet, 0.6)])
    return pose_matrices(Rotation.from_euler("xy", roll_and_pitch), np.column_stack([x, np.zeros_like(x), z]))


def _ranges(world: World, origin: Array, directions: Array, reach: float) -> Array:
    """Cast unit rays from one origin. A ray that meets nothing has the range NaN."""
    return cast_rays(world.ground, world.boxes_at(0.0, 0.0), np.array([origin]), directions, reach, 0.02)[0]


def _depth_images(world: World, times: Array, is_up: bool) -> Iterator[RawMessage]:
    random = np.random.default_rng(0)
    rows, columns = np.indices(_DEPTH_SIZE).reshape(2, -1)
    rays = np.linalg.solve(_DEPTH_PROJECTION[:, :3], np.stack([columns, rows, np.ones(rows.size)])).T
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    for time, body in zip(times, _trot(times, is_up), strict=True):
        camera = body @ _BODY_FROM_CAMERA @ BODY_FROM_OPTICAL
        depth = rays[:, 2] * _ranges(world, camera[:3, 3], rays @ camera[:3, :3].T, reach=10.0)
        depth += _DEPTH_NOISE * depth**2 * random.standard_normal(depth.size)
        millimetres = np.rint(1000 * np.nan_to_num(depth)).astype(np.uint16).reshape(_DEPTH_SIZE)
        yield from image_messages("/camera/depth/image_rect_raw", time, millimetres, _DEPTH_PROJECTION)


def _scan_in_rain(world: World, position: Array, share: float, random: np.random.Generator) -> Array:
    """Return the points of 32 beams by 512 columns. The beams shift a little from scan to scan."""
    elevations = np.radians(np.linspace(-25, 10, 32) + random.uniform(0, 1))
    azimuths = 2 * np.pi * (np.arange(512) + random.uniform(0, 1)) / 512
    azimuth, elevation = (angles.ravel() for angles in np.meshgrid(azimuths, elevations, indexing="ij"))
    rays = np.column_stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)[:, None]
    ranges = _ranges(world, position + np.array([0, 0, _LIDAR_HEIGHT]), rays, reach=80.0)
    drops = _NEAREST_DROP + random.exponential(_MEAN_FREE_PATH, ranges.size)
    ranges = np.where(random.random(ranges.size) < share, np.fmin(ranges, drops), ranges)
    ranges += random.normal(0, 0.01, ranges.size)
    return (rays * ranges[:, None])[np.isfinite(ranges)]


SECTIONS: dict[str, Section] = {
    "scenes/stairs/up": partial(stairs, True),
    "scenes/stairs/down": partial(stairs, False),
    "scenes/rain": partial(rain, _RAIN_SHARE),
    "scenes/dry": partial(rain, 0.0),
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
