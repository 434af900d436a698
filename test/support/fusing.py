"""Fuses scans of exact scenes into an atlas, with no odometry and no back end."""

import numpy as np
from scenes import MAST, START, beams, ranges

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import tile_bounds
from terrain_recon.map.compose.elevation import voxels_to_points, xyz_of
from terrain_recon.mapping.fusion import Fusion
from terrain_recon.mapping.painter import Painter
from terrain_recon.messages.types import SECOND, Cloud
from terrain_recon.sensors.frames import Frame, PointFrame, PosedFrame, RangeModel


class Fuser:
    """A vehicle whose lidar scans ten times a second."""

    def __init__(self, settings=None, atlas=None, directions=None, reach=12.0):
        self.directions = beams() if directions is None else directions
        self.reach = reach
        self.atlas = Atlas(0.1, clearance=2.0) if atlas is None else atlas
        self.fusion = Fusion(Settings().updated(settings or {}), self.atlas, Painter())
        self.stamp = START

    def look(self, boxes=(), x=0.0, times=1, measure=lambda points: {}, altitude_error=0.0, spoil=None):
        """`measure` gives the extra channels' values at (n, 3) points of the world. `spoil` changes the ranges."""
        body = Transform.from_euler((x, 0, 0))
        sensor = body @ Transform.from_euler((0, 0, MAST))
        distances = ranges(sensor.translation, self.directions, boxes)
        distances = spoil(sensor.translation, self.directions, distances) if spoil else distances
        points = (self.directions * np.where(distances < 100, distances, np.nan)[:, None]).astype(np.float32)
        body, sensor = (Transform.from_euler((0, 0, altitude_error)) @ pose for pose in (body, sensor))
        for _ in range(times):
            self.stamp += SECOND // 10
            cloud = Cloud(self.stamp, "lidar", points)
            content = PointFrame(cloud, RangeModel(0.5, self.reach, 0.02, 0.0))
            frame = PosedFrame(Frame("/points", self.stamp, "lidar", content, 0, 0.0), sensor, body, None)
            self.fusion.fuse(self.fusion.measure(frame, measure(sensor.apply(points))))

    def voxels_in(self, box):
        """The voxels of the active submaps whose centroids lie in a box, free ones included."""
        found = []
        for key, active in self.atlas.active.items():
            submap = active.submap
            xyz = xyz_of(voxels_to_points(submap.voxels, 0.1, 0.1, submap.base)) + np.r_[tile_bounds(key, 0.1)[:2], 0]
            found.append(submap.voxels[((xyz >= box[0]) & (xyz <= box[1])).all(axis=1)])
        return np.concatenate(found, dtype=found[0].dtype)
