"""Clouds that a filter has moved out of their sensor's frame."""

import numpy as np
import pytest
from scenes import LIDAR, START, beams, box, scan

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, FrameLinks, PoseReading
from terrain_recon.pipeline.synchronizer import Synchronizer

MOUNT = (0.8, 0.1, 1.6, 0, 0.1, 0.5)
REAR = (-1.2, 0, 1.0, 0, 0, 3.0)
VAN = box((6, 10), (2, 4), (0, 2))
YARD = [box((x, x + 1.5), (y, y + 0.5), (0, 2.5)) for x in range(-12, 15, 4) for y in (-7, 8)]


def transform(row):
    return Transform.from_euler(row[:3], *row[3:])


def seen_from(row):
    """The points of one scan, in base_link."""
    return transform(row).apply(scan(transform(row), beams(), YARD)).astype(np.float32)


def placed(points, links, settings=None, topic="/points"):
    """Returns what the synchronizer makes of one cloud, and its warnings."""
    warnings = []
    synchronizer = Synchronizer(Settings().updated(settings or {}), warnings.append)
    synchronizer.use_inputs(Inputs(PoseInput("pose", "/odom"), ("/tf_static",), clouds=(topic,)))
    poses = {name: transform(row) for name, row in links.items()}
    readings = [PoseReading(START, "base_link", name, at.translation, at.quaternion) for name, at in poses.items()]
    messages = [encode("/tf_static", FrameLinks(tuple(readings), static=True))]
    for stamp in (START, START + SECOND // 10):
        messages.append(encode("/odom", PoseReading(stamp, "odom", "base_link", np.zeros(3), np.array([0, 0, 0, 1.0]))))
    messages.append(encode(topic, Cloud(START, "base_link", points)))
    frames = [posed for message in messages for posed in synchronizer.feed(message)]
    return [*frames, *synchronizer.finish()], warnings


@pytest.mark.parametrize("frame, settings", [("base_link", {}), ("map", {"laser.frame": "lidar"})])
def test_a_van_that_left_is_cleared(rig, frame, settings):
    vehicle = rig(LIDAR, {"mounts.lidar": MOUNT} | settings)
    for step in range(30):
        body = vehicle.move(0.1 * step)
        sensor = body @ transform(MOUNT)
        points = scan(sensor, beams(360), YARD + [VAN] * (step < 12), random=vehicle.random)
        moved = (transform(MOUNT) if frame == "base_link" else sensor).apply(points)
        vehicle.feed("/points", Cloud(vehicle.stamp, frame, moved.astype(np.float32)))
        if step == 11:
            assert vehicle.highest(5.5, 1.5, 10.5, 4.5) > 1.5
    assert vehicle.finish()["fused"] == 30
    assert vehicle.highest(5.5, 1.5, 10.5, 4.5) < 0.1
    assert vehicle.highest(4, 7.5, 5.5, 8.5) > 1.5


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"imu_link": (0, 0, 0.3, 0, 0, 0), "gps": (0.8, 0.1, 2.2, 0, 0, 0), "wheel": (1, 1, 0.3, 0, 0, 0)},
        {"velodyne_base_link": (0.8, 0.1, 1.56, 0, 0, 0)},
        {"laser": (1.0, 0, 0.25, 0, 0, 0), "camera_link": (1.0, 0, 2.4, 0, 0, 0)},
    ],
)
def test_the_sensor_is_found_among_the_other_frames(others):
    points = seen_from(MOUNT)
    points[0] = 0
    (posed,), warnings = placed(points, {"velodyne": MOUNT} | others)
    moved = posed.frame.content.cloud.points
    assert (posed.frame.frame_id, warnings) == ("velodyne", [])
    np.testing.assert_allclose(posed.sensor.apply(moved[1:]), points[1:], atol=1e-4)
    assert not moved[0].any(), "it means no return"


@pytest.mark.parametrize(
    "topic, sensor",
    [("/front/points_filtered", "front_lidar"), ("/lidar_rear/points", "rear_lidar"), ("/depth/points", "camera_link")],
)
def test_the_topic_tells_which_of_several_sensors_it_is(topic, sensor):
    links = {"front_lidar": MOUNT, "rear_lidar": REAR, "camera_link": (1.0, 0, 0.8, 0, 0, 0)}
    (posed,), _ = placed(seen_from(links[sensor]), links, topic=topic)
    assert posed.frame.frame_id == sensor


@pytest.mark.parametrize("topic", ["/points", "/points_synchronized"])
def test_a_lidar_at_base_link_is_not_taken_for_the_camera_beside_it(topic):
    points = seen_from((0, 0, 1.6, 0, 0, 0)) - np.float32((0, 0, 1.6))
    (posed,), _ = placed(points, {"camera_link": (0.5, 0, 0.3, 0, 0, 0)}, topic=topic)
    assert posed.frame.frame_id == "base_link"


def test_a_cloud_that_was_merged_from_two_lidars_gets_the_origin_of_neither():
    points = np.concatenate([seen_from(MOUNT), seen_from(REAR)])
    (posed,), warnings = placed(points, {"front_lidar": MOUNT, "rear_lidar": REAR})
    assert posed.frame.frame_id == "base_link"
    assert any("laser.frame" in text for text in warnings)


def test_the_setting_names_a_sensor_with_any_name_and_one_that_is_not_there_is_explained():
    (posed,), _ = placed(seen_from(MOUNT), {"top": MOUNT}, {"laser.frame": "top"})
    assert posed.frame.frame_id == "top"
    frames, warnings = placed(seen_from(MOUNT), {"top": MOUNT}, {"laser.frame": "roof"})
    assert not frames
    assert any("No transform links 'roof'" in text for text in warnings)
