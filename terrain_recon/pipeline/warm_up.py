"""Runs every kernel once on made-up frames, so that no real frame waits for the compiler."""

import numpy as np

from terrain_recon.config.layers import LayerSettings
from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.region import read_region
from terrain_recon.map.submap_merging import merge_submaps
from terrain_recon.mapping.mapper import Mapper
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Calibration, Cloud, Picture
from terrain_recon.odometry.preintegration import preintegrate
from terrain_recon.sensors.cameras.depth import depth_frame
from terrain_recon.sensors.cameras.lens import View, view_of
from terrain_recon.sensors.cameras.registration import registered_image
from terrain_recon.sensors.frames import Frame, HeightFrame, PointFrame, PosedFrame, RangeModel
from terrain_recon.sensors.layer_readings import ImageReading, ProbeReading


def warm_up_kernels(layers: tuple[LayerSettings, ...] = ()) -> None:
    """Many kernels are compiled anew for each set of the user's layers, so give those of the run."""
    settings = Settings(vehicle=VehicleSettings(layers=layers))
    colors = np.random.default_rng(0).integers(1, 255, (32, 32, 3), np.uint8)
    picture = Picture(0, "", colors, "rgb8")
    calibration = Calibration.ideal(0, "", (32, 32), np.eye(3, 4))
    points = np.mgrid[-1.6:1.6:32j, -1.6:1.6:32j, -1:-1:1j].reshape(3, -1).T.astype(np.float32)
    cloud = PointFrame(Cloud(0, "", points, colors=colors.reshape(-1, 3)), RangeModel(0.1, 4.0, 0.02, 0.0))
    heights = HeightFrame(Picture(0, "", np.ones((32, 32), np.int16), "16SC1"), picture)
    for message in (cloud.cloud, picture, calibration):  # Each type's decoder is generated at its first use.
        decode(encode("", message))

    view = view_of(picture, calibration, "", Transform.identity())
    assert isinstance(view, View)
    depth_frame(Picture(0, "", np.ones((32, 32), np.uint16), "16UC1"), calibration, settings.depth)
    registered_image(cloud, Transform.identity(), view)

    mapper = Mapper(settings)
    mapper.integrate(_posed(cloud, x=-1.0), [view])
    mapper.integrate(_posed(cloud), [view])
    mapper.integrate(_posed(heights), [view])
    for channel in (ExtraChannel(layer.name, layer.kind) for layer in layers):
        image = ImageReading(channel, 0, Transform.from_euler((0, 0, 0), roll=np.pi), view.lens, colors[..., 0])
        mapper.fusion.layers.fuse([image, ProbeReading(channel, 0, np.zeros(3), 1.0, 1.0)])
    _compose_two_levels(mapper.atlas)
    _map_a_ditch(settings)
    _map_height_maps_alone(settings)
    preintegrate(np.arange(2.0), np.zeros((2, 3)), np.zeros((2, 3)), 0.0, 1.0)


def _posed(content: PointFrame | HeightFrame, stamp: int = 0, x: float = 0.0) -> PosedFrame:
    pose = Transform.from_euler((x, 0, 0))
    return PosedFrame(Frame("", stamp, "", content, 0, 0.0), pose, pose, None)


def _compose_two_levels(atlas: Atlas) -> None:
    """Lay a rotated copy of the map over it like a bridge, read the tiles, and merge the two."""
    atlas.retire_all()
    bridge = atlas.add_keyframe(Transform.from_euler((0, 0, 3), yaw=0.1))
    for submap in filter(None, [atlas.submap(number) for number in atlas.rows]):
        atlas.add(submap, bridge)
    read_region(atlas.graph.at_level(2.0), -32, -32, 64, 64, fill=True)
    merge_submaps(atlas, {bridge: 0})


def _map_a_ditch(settings: Settings) -> None:
    """Fuse a lidar's rings on ground that falls away at 3 m, and read the possible drops that this leaves."""
    elevations, azimuths = np.radians(np.mgrid[-40:-10:31j, -180:179:360j]).reshape(2, -1)
    runs = -1 / np.tan(elevations)
    depths = np.where(runs > 3, 2, 1)
    points = np.column_stack([runs * np.cos(azimuths), runs * np.sin(azimuths), -np.ones(len(runs))]) * depths[:, None]
    mapper = Mapper(settings)
    mapper.integrate(_posed(PointFrame(Cloud(0, "", points.astype(np.float32)), RangeModel(0.1, 20.0, 0.02, 0.0))))
    read_region(mapper.atlas.graph, 0, 0, 1, 1)


def _map_height_maps_alone(settings: Settings) -> None:
    """Fuse two height maps, so that the second is compared with the first, and read a tile that has no voxels."""
    mapper = Mapper(settings)
    frame = HeightFrame(Picture(0, "", np.ones((96, 96), np.int16), "16SC1"), None)
    for stamp in range(2):
        frame.height.pixels[0, 0] += 1  # Otherwise it would be refused as a repeat.
        mapper.integrate(_posed(frame, stamp))
    read_region(mapper.atlas.graph, 0, 0, 1, 1)
