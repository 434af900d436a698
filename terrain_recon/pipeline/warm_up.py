"""Runs every kernel once on made-up frames, so that no real frame waits for the compiler."""

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.fusion.mapper import Mapper
from terrain_recon.fusion.painter import Painter, View, view_of
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.observations import Observations
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.sensors.cameras.depth import depth_frame
from terrain_recon.sensors.frames import Frame, HeightFrame, Placed, PointFrame, RangeModel


def warm_up_kernels() -> None:
    settings = Settings()
    mapper = Mapper(settings, TileGraph(settings.resolution, memory_mb=8))
    pose = Transform.identity()
    colors = np.random.default_rng(0).integers(1, 255, (32, 32, 3), np.uint8)
    picture, heights = Picture(0, "", colors, "rgb8"), Picture(0, "", np.ones((32, 32), np.int16), "16SC1")
    calibration = Calibration(0, "", 32, 32, np.eye(3), np.zeros(5), "plumb_bob", np.eye(3), np.eye(3, 4))
    depth_frame(Picture(0, "", np.ones((32, 32), np.uint16), "16UC1"), calibration, settings.depth)
    view = view_of(picture, calibration, "", pose)
    assert isinstance(view, View)
    points = np.mgrid[-1.6:1.6:32j, -1.6:1.6:32j, -1:-1:1j].reshape(3, -1).T.astype(np.float32)
    cloud = PointFrame(Cloud(0, "", points, colors=colors.reshape(-1, 3)), RangeModel(0.1, 4.0, 0.02, 0.0))
    contents: tuple[PointFrame | HeightFrame, ...] = (cloud, cloud, HeightFrame(heights, picture))
    for content in contents:
        mapper.integrate(Placed(Frame("", 0, "", content, 0, 0.0), pose, pose, None), [view])
    for message in (cloud.cloud, picture, calibration):  # each type's decoder is generated at first use
        decode(encode("", message))
    seen = Observations(settings.resolution)
    seen.begin(pose.translation, 1.0)
    Painter().paint_observations(view, seen)
