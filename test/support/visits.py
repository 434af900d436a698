"""Drives through scenes of boxes, on any day and with odometry that starts anywhere."""

import numpy as np
from scenes import LIDAR, START, beams, box, scan
from tracking import MAST, weave

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Cloud, PoseReading
from terrain_recon.pipeline.pipeline import Pipeline

DAY = 86_400 * SECOND
RATE = 5  # scans a second
SETTINGS = {"mounts.lidar": [0.0, 0.0, 1.5, 0.0, 0.0, 0.0], "laser.max_range": 20, "heading.correction": "never"}
HERE = Transform.identity()
ROCK = box((15, 16), (2, 3), (0, 0.8))
FIELD = [ROCK, box((24, 25), (-4, -3), (0, 0.5)), box((6, 7.2), (-5, -4.2), (0, 0.6))]
WALLS = [box((-99, 99), (5, 5.3), (0, 3)), box((-99, 99), (-5.3, -5), (0, 3))]


def sheds(seed, end=45):
    """Boxes of many sizes on both sides of the x axis, 5 to 13 m from it."""
    draw = np.random.default_rng(seed)
    corners = [
        (x + draw.uniform(0, 3), (-1) ** i * draw.uniform(6, 12) - 1) for i, x in enumerate(np.arange(-8, end, 3.5))
    ]
    return [box((x, x + draw.uniform(1, 3)), (y, y + draw.uniform(1, 2)), (0, draw.uniform(1, 3))) for x, y in corners]


def stamp_on(day, time):
    return START + day * DAY + round(time * SECOND)


def visit(world, seconds=6, day=0, start=HERE, path=weave, told=None):
    """Yield the messages of a drive along `path` from `start`. Its odometry is `told`, or else `path` itself."""
    random = np.random.default_rng(day)
    for frame in range(round(seconds * RATE)):
        time = frame / RATE
        pose = (told or path)(time)
        yield encode("/odom", PoseReading(stamp_on(day, time), "odom", "base_link", pose.translation, pose.quaternion))
        wobble = random.uniform(0, 0.02)
        directions = beams(360, 28, elevations=(-0.5 + wobble, 0.15 + wobble))
        points = scan(start @ path(time) @ MAST, directions, world(time) if callable(world) else world, random=random)
        yield encode("/points", Cloud(stamp_on(day, time), "lidar", points))


def build(path, messages, settings=None, **options):
    """Map the messages, and return the report and the warnings."""
    warnings = []
    pipeline = Pipeline(Settings().updated(SETTINGS | (settings or {})), LIDAR, path, warn=warnings.append, **options)
    for raw in messages:
        pipeline.feed(raw)
    pipeline.close()
    return pipeline.report(), warnings
