"""Other people's recordings map, or say exactly what they lack."""

import numpy as np
import pytest

from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import check_area
from terrain_recon.errors import InputError
from terrain_recon.geometry.polygon import footprint_polygon, swept_area
from terrain_recon.map.terrain_map import open_map
from terrain_recon.pipeline.offline import Job, build_map

NO_SENSOR, NO_POSES, NO_INFO = "no sensor topic", "no poses", "no CameraInfo"
LEVEL = {"pose.fixed": [0, 0, 0, 0, 0, 0]}
LOOKING_AHEAD = {"pose.fixed": [0, 0, 1, -np.pi / 2, 0, -np.pi / 2]}  # of an optical frame
SPOT = LOOKING_AHEAD | {"depth.intrinsics": [215, 215, 212, 120]}


def build(recording, output, settings):
    return build_map(Job(recording, Settings().updated(settings)), output, lambda _: None)


@pytest.mark.parametrize(
    ("name", "lacks"),
    [
        ("bags/ros1_lz4_bz2/example-bz2.bag", {NO_SENSOR}),
        ("bags/ros1_lz4_bz2/example.lz4.bag", {NO_SENSOR}),
        ("bags/ros2_rosbag2_formats/file_compression", {NO_SENSOR, NO_POSES}),
        ("bags/ros2_rosbag2_formats/message_compression", {NO_SENSOR, NO_POSES}),
        ("bags/ros2_rosbag2_formats/multiple_files", {NO_SENSOR, NO_POSES}),
        ("nav/husky/test1.bag", {NO_SENSOR}),
        ("bags/ros1_spot_depth/raw.bag", {NO_INFO, NO_POSES}),
        ("bags/ros1_spot_depth/compressed.bag", {NO_INFO, NO_POSES}),
        ("bags/ros1_spot_depth/compressedDepth.bag", {NO_INFO, NO_POSES}),
    ],
)
def test_a_bag_says_exactly_what_it_lacks(shared_data, tmp_path, name, lacks):
    with pytest.raises(InputError) as refusal:
        build(shared_data / name, tmp_path / "m.terrain", {})
    assert {words for words in (NO_SENSOR, NO_POSES, NO_INFO) if words in str(refusal.value)} == lacks
    assert list(tmp_path.iterdir()) == []


def test_a_bag_whose_poses_are_unrelated_points_to_the_settings_that_help(shared_data, tmp_path):
    with pytest.raises(InputError, match=r"pose\.fixed|pose\.time_offset"):
        build(shared_data / "bags/ros1_luminar/test.bag", tmp_path / "m.terrain", {})


@pytest.mark.parametrize(
    ("name", "settings", "frames", "least_area"),
    [
        ("ros1mcap_ouster_os1/test.mcap", LEVEL, 2, 5),
        ("ros1mcap_ouster_os1/test.mcap", {}, 2, 5),
        ("ros1_luminar/test.bag", LEVEL, 5, 20),
        ("ros1_realsense/single_depth_color_640x480.bag", LOOKING_AHEAD, 2, 0.1),
        ("ros1_realsense/single_depth_color_640x480.bag", {}, 2, 0.01),  # A camera needs no poses.
        ("ros1_spot_depth/raw.bag", SPOT, 1, 0.5),
        ("ros1_spot_depth/compressed.bag", SPOT, 1, 0.5),
        ("ros1_spot_depth/compressedDepth.bag", SPOT, 1, 0.5),
    ],
)
def test_a_sensor_bag_maps_once_given_what_it_lacks(shared_data, tmp_path, name, settings, frames, least_area):
    report = build(shared_data / "bags" / name, tmp_path / "m.terrain", settings)
    assert report["frames"]["fused"] == report["frames"]["received"] == frames
    with open_map(tmp_path / "m.terrain") as terrain:
        assert terrain.region().measured.sum() * terrain.resolution**2 > least_area


def test_the_road_that_the_kitti_car_drove_on_is_passable_and_its_roadside_is_not(kitti_drive, tmp_path):
    build(kitti_drive, tmp_path / "m.terrain", {"topics.points": "/velodyne_points"})
    with open_map(tmp_path / "m.terrain") as terrain:
        route = terrain.trajectory()[::5, 1:3]
        along = np.r_[0, np.cumsum(np.hypot(*np.diff(route, axis=0).T))]
        route = route[(along > 8) & (along < along[-1] - 8)]  # traffic is at its last place when the scans end
        lane, street = (swept_area(footprint_polygon((-1, 3, -half, half)), route) for half in (0.9, 8))
        assert check_area(terrain.graph, lane, VehicleSettings()).verdict == "free"
        assert check_area(terrain.graph, street, VehicleSettings()).verdict == "blocked"
