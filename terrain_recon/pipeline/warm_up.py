"""Runs every kernel once on made-up frames, so that no real frame waits for the compiler."""

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import read_region
from terrain_recon.map.submap_merging import merge_submaps
from terrain_recon.mapping.mapper import Mapper
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.sensors.cameras.depth import depth_frame
from terrain_recon.sensors.cameras.lens import View, view_of
from terrain_recon.sensors.cameras.registration import registered_image
from terrain_recon.sensors.frames import Frame, HeightFrame, PointFrame, PosedFrame, RangeModel


def warm_up_kernels() -> None:
    settings = Settings()
    mapper = Mapper(settings)
    pose = Transform.identity()
    colors = np.random.default_rng(0).integers(1, 255, (32, 32, 3), np.uint8)
    picture, heights = Picture(0, "", colors, "rgb8"), Picture(0, "", np.ones((32, 32), np.int16), "16SC1")
    calibration = Calibration.ideal(0, "", (32, 32), np.eye(3, 4))
    depth_frame(Picture(0, "", np.ones((32, 32), np.uint16), "16UC1"), calibration, settings.depth)
    view = view_of(picture, calibration, "", pose)
    assert isinstance(view, View)
    points = np.mgrid[-1.6:1.6:32j, -1.6:1.6:32j, -1:-1:1j].reshape(3, -1).T.astype(np.float32)
    cloud = PointFrame(Cloud(0, "", points, colors=colors.reshape(-1, 3)), RangeModel(0.1, 4.0, 0.02, 0.0))
    registered_image(cloud, pose, view)
    contents: tuple[PointFrame | HeightFrame, ...] = (cloud, cloud, HeightFrame(heights, picture))
    for content, place in zip(contents, (Transform.from_euler((-1, 0, 0)), pose, pose), strict=True):
        mapper.integrate(PosedFrame(Frame("", 0, "", content, 0, 0.0), place, place, None), [view])
    for message in (cloud.cloud, picture, calibration):  # each type's decoder is generated at first use
        decode(encode("", message))
    atlas = mapper.atlas
    atlas.retire_all()
    deck = atlas.add_keyframe(Transform.from_euler((0, 0, 3), yaw=0.1))
    for patch in filter(None, [atlas.submap(number) for number in atlas.rows]):
        atlas.add(patch, deck)
    read_region(atlas.graph.at_level(2.0), -32, -32, 64, 64, fill=True)
    merge_submaps(atlas, {deck: 0})
    mapper, wide = Mapper(settings), HeightFrame(Picture(0, "", np.ones((96, 96), np.int16), "16SC1"), None)
    for step in range(2):  # height maps alone, the second of which is compared with the first
        wide.height.pixels[0, 0] += 1
        mapper.integrate(PosedFrame(Frame("", step, "", wide, 0, 0.0), pose, pose, None))
    read_region(mapper.atlas.graph, 0, 0, 1, 1)
