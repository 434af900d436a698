"""Small exact scenes for fusion tests: a ground that may rise beyond x = 6, boxes, and a lidar that sees them."""

import dataclasses

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import heights_at, read_region
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, Picture, PoseReading
from terrain_recon.pipeline.pipeline import Pipeline

START = 1_700_000_000 * SECOND + 123
MAST = 1.6
HILL_FOOT = 6.0
LIDAR = Inputs(PoseInput("pose", "/odom"), clouds=("/points",))
HEIGHT_MAPS = Inputs(PoseInput("pose", "/odom"), height_map="/height", color_map="/color")


def box(x, y, z):
    """From the ranges along each axis."""
    return np.array([x, y, z], float).T


def beams(azimuths=720, rings=48, view=np.pi, elevations=(-0.6, 0.45)):
    azimuth, elevation = np.meshgrid(
        np.linspace(-view, view, azimuths, endpoint=False), np.linspace(*elevations, rings)
    )
    flat = np.cos(elevation)
    return np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)], -1).reshape(-1, 3)


def ranges(origin, directions, boxes=(), slope=0.0):
    """How far each ray goes; infinity where it hits nothing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        hits = [-origin[2] / directions[:, 2]]
        if slope:
            hits.append((slope * (origin[0] - HILL_FOOT) - origin[2]) / (directions[:, 2] - slope * directions[:, 0]))
        for low, high in boxes:
            a, b = (low - origin) / directions, (high - origin) / directions
            near, far = np.fmin(a, b).max(axis=1), np.fmax(a, b).min(axis=1)
            hits.append(np.where(near <= far, near, np.inf))
        return np.where(np.array(hits) > 0, hits, np.inf).min(axis=0)


def scan(sensor, directions, boxes=(), slope=0.0, random=None):
    """Points in the sensor's frame, NaN for no return."""
    distance = ranges(sensor.translation, directions @ sensor.rotation.T, boxes, slope)
    noise = 0 if random is None else random.normal(0, 0.01, len(distance))
    return (directions * np.where(distance < 100, distance + noise, np.nan)[:, None]).astype(np.float32)


def rolling(x, y):
    return 0.5 * np.sin(x / 2.3) * np.cos(y / 3.1) + 0.1 * np.sin(x + 2 * y)


def patchy(x, y):
    waves = [np.sin(1.3 * x) * np.cos(y), np.sin(0.9 * x + 1.7 * y), np.cos(2.1 * x - 0.6 * y)]
    return (128 + 80 * np.stack(waves, axis=-1)).astype(np.uint8)


class Rig:
    """A vehicle that feeds a pipeline one frame, a tenth of a second, at a time."""

    def __init__(self, inputs=LIDAR, settings=None, **options):
        mounts = {"mounts.lidar": [0, 0, MAST, 0, 0, 0], "laser.max_range": 20, "heading.correction": "never"}
        self.warnings = []
        self.pipeline = Pipeline(
            Settings().updated(mounts | (settings or {})), inputs, warn=self.warnings.append, **options
        )
        self.stamp = START
        self.random = np.random.default_rng(0)
        self.directions = beams()

    def feed(self, topic, message, type=None):
        self.pipeline.feed(encode(topic, message, type))

    def move(self, x=0.0, y=0.0, yaw=0.0, error=None):
        """Returns the true pose. The one that is reported is off by `error`."""
        self.stamp += SECOND // 10
        pose = Transform.from_euler((x, y, 0), yaw=yaw)
        told = pose @ error if error else pose
        self.feed("/odom", PoseReading(self.stamp, "map", "base_link", told.translation, told.quaternion))
        return pose

    def look(self, x=0.0, y=0.0, yaw=0.0, boxes=(), slope=0.0, error=None, extra=(), times=1):
        for _ in range(times):
            sensor = self.move(x, y, yaw, error) @ Transform.from_euler((0, 0, MAST))
            points = scan(sensor, self.directions, boxes, slope, self.random)
            extra_points = np.reshape(extra, (-1, 3)).astype(np.float32)
            self.feed("/points", Cloud(self.stamp, "lidar", np.concatenate([points, extra_points])))

    def height_pair(self, x=0.0, y=0.0, yaw=0.0, ground=rolling, paint=patchy, size=80, noise=0.004):
        """Moves, and returns the height and colour maps that are seen there."""
        pose = self.move(x, y, yaw)
        steps = (size / 2 - 0.5 - np.arange(size)) * 0.1
        ahead, left = np.meshgrid(steps, steps, indexing="ij")
        wx, wy, _ = np.moveaxis(pose.apply(np.stack([ahead, left, 0 * left], axis=-1)), -1, 0)
        heights = np.rint(100 * (ground(wx, wy) + self.random.normal(0, noise, wx.shape))).astype(np.int16)
        height = Picture(self.stamp, "base_link", heights, "16SC1")
        return height, dataclasses.replace(height, pixels=paint(wx, wy), encoding="rgb8")

    def show(self, height, color):
        for topic, picture in (("/height", height), ("/color", color)):
            if picture is not None:
                self.feed(topic, picture)

    def heights(self, *points):
        return heights_at(self.pipeline.graph, points)

    def region(self, west, south, east, north):
        graph = self.pipeline.graph
        return read_region(graph, *cell_span((west, south, east, north), graph.resolution))

    def highest(self, *bounds):
        return np.nanmax(self.region(*bounds).height)

    def finish(self):
        self.pipeline.finish()
        return self.pipeline.report()["frames"]
