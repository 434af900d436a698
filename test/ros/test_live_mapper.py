"""terrain_mapper fed by a publisher that knows nothing of it, as a robot or `ros2 bag play` would be."""

import dataclasses
import signal
import time

import numpy as np
import pytest
from map_checks import assert_same_map
from rclpy.qos import QoSProfile, ReliabilityPolicy
from ros_rig import wait_for
from sensor_msgs.msg import Image

from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Cloud, ImuReading, Picture, PoseReading
from terrain_recon.ros.wire import message_class

PATIENT = {"node.max_delay": 600}  # a busy test machine is no overload
needs_tf = pytest.mark.skipif(not message_class("tf2_msgs/msg/TFMessage"), reason="tf2_msgs was not generated")


def said(rig, words, node="/terrain_mapper"):
    return wait_for(lambda: node in rig.statuses and words in rig.statuses[node].message, 300)


def flat_ground(stamp, points=2000, topic="/points"):
    xy = np.random.default_rng(0).uniform(-8, 8, (points, 2))
    return encode(topic, Cloud(stamp, "base_link", np.column_stack([xy, np.full(points, -1)]).astype(np.float32)))


def standing(stamp, topic="/odom"):
    return encode(topic, PoseReading(stamp, "odom", "base_link", np.zeros(3), np.array([0, 0, 0, 1.0])))


def frames(first, count, prefix=""):
    stamps = range((1000 + first) * SECOND // 10, (1000 + first + count) * SECOND // 10, SECOND // 10)
    return [raw for t in stamps for raw in (standing(t, f"{prefix}/odom"), flat_ground(t, topic=f"{prefix}/points"))]


def test_pose_corrector_passes_on_poses_that_are_stamped_zero(rig):
    corrected = rig.record(message_class("nav_msgs/msg/Odometry"), "/odometry/corrected")
    poses = [dataclasses.replace(standing(0), received=index * SECOND // 50) for index in range(100)]
    rig.advertise(poses)
    rig.start("pose_corrector")
    rig.wait_for_subscribers()
    wait_for(lambda: rig.node.count_publishers("/odometry/corrected"))
    rig.play(poses)
    wait_for(lambda: len(corrected) == 100, 20)


@needs_tf
@pytest.mark.parametrize(("drive", "number"), [("lidar_drive", signal.SIGTERM), ("height_drive", signal.SIGINT)])
def test_live_equals_offline_from_the_first_frame(request, cli, rig, tmp_path, write_bag, drive, number):
    messages = request.getfixturevalue(drive)
    mapper = rig.start("terrain_mapper", PATIENT | {"node.output": tmp_path / "live.terrain"})
    cli("build", write_bag(messages), "-o", tmp_path / "built.terrain")
    mapper.wait_for_log("Ready")
    camera = rig.record(Image, "/terrain/camera")
    rig.advertise(messages)
    rig.wait_for_subscribers()
    rig.play(messages, rate=2)
    with open_map(tmp_path / "built.terrain") as built:
        expected = built.reader.meta["report"]["frames"]
    wait_for(lambda: rig.figure("frames.received") == expected["received"])
    assert mapper.stop(number) == 0
    assert "Traceback" not in mapper.log
    assert_same_map(tmp_path / "built.terrain", tmp_path / "live.terrain")
    assert camera[-1].encoding == "rgb8"


def test_it_says_what_it_lacks_and_rides_out_garbage_and_a_lost_sensor(rig):
    mapper = rig.start("terrain_mapper", PATIENT)
    said(rig, "no sensor topic")
    assert "/terrain/" not in rig.statuses["/terrain_mapper"].message
    assert "No map will be kept; to keep one, launch with output:=" in mapper.log
    best_effort = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
    rig.advertise([flat_ground(0)], best_effort)
    said(rig, "There are no poses")
    rig.advertise([standing(0)])
    said(rig, "best effort")
    said(rig, "No message has come on /odom")

    stamp = 100 * SECOND
    rig.play([standing(stamp), flat_ground(stamp, points=200_000), standing(stamp + 1000)])
    wait_for(lambda: rig.figure("frames.fused") == 1)

    good = flat_ground(stamp)
    rig.play([dataclasses.replace(good, data=data) for data in (good.data[:60], good.data[:4] + b"\xff" * 99)])
    wait_for(lambda: rig.figure("frames.received") == 3)
    rig.withdraw("/points")
    said(rig, "Nothing publishes /points")
    rig.advertise([good])
    rig.wait_for_subscribers()
    time.sleep(1)  # the subscription is made again, now reliable
    rig.play(frames(10, 5))
    wait_for(lambda: rig.figure("frames.fused") == 6)
    assert mapper.stop() == 0
    assert "No map was kept" in mapper.log


def test_in_a_namespace_it_takes_its_own_robots_topics_and_names_a_clock_mixup(rig):
    ours, theirs = frames(0, 5, "/a"), frames(0, 3, "/b")
    rig.advertise(ours + theirs)
    mapper = rig.start("terrain_mapper", PATIENT, "-r", "__ns:=/a").wait_for_log("Ready")
    screen = rig.watch("/a/terrain/mesh")
    rig.wait_for_subscribers("/a/odom", "/a/points")
    rig.play([dataclasses.replace(flat_ground(time.time_ns(), topic="/a/points"), received=0)])
    rig.play(ours[:1])
    said(rig, "use_sim_time", "/a/terrain_mapper")
    rig.play(sorted(ours[1:] + theirs, key=lambda raw: raw.received))
    wait_for(lambda: rig.figure("frames.fused", "/a/terrain_mapper") >= 4 and screen.markers)
    assert "/b/" not in mapper.log
    assert {shown.frame for shown in screen.markers.values()} == {"terrain"}


def test_of_a_cameras_forms_one_is_subscribed_and_a_still_odometry_is_named(rig):
    picture = Picture(0, "camera", np.zeros((8, 8, 3), np.uint8), "rgb8")
    forms = [f"/camera/image/{form}" for form in ("compressed", "compressedDepth", "zstd")]
    images = [encode(topic, picture, "sensor_msgs/msg/CompressedImage") for topic in forms]
    messages, turn = frames(0, 30), np.array([0, 0, 0, 1.0])
    for step, stamp in enumerate(raw.received for raw in messages[:60:2]):
        moved = PoseReading(stamp, "map", "", np.array([max(step - 20, 0) / 2, 0, 0]), turn)
        messages.append(encode("/pose", moved, "geometry_msgs/msg/PoseStamped"))
    rig.advertise(messages + images)
    rig.start("terrain_mapper", PATIENT).wait_for_log("Ready")
    rig.wait_for_subscribers("/odom", "/pose", "/points", forms[0])
    assert [rig.node.count_subscribers(topic) for topic in forms] == [1, 0, 0]
    messages.sort(key=lambda raw: raw.received)
    rig.play(messages[:60])
    wait_for(lambda: rig.figure("frames.fused"))
    rig.play(messages[60:])
    said(rig, "/odom has never moved, but /pose has")


def test_two_imus_that_tie_are_warned_of(rig):
    messages = frames(0, 30)
    for stamp in [raw.received for raw in messages[::2]]:
        at_rest = ImuReading(stamp, "base_link", None, np.zeros(3), np.array([0, 0, 9.81]))
        messages += [encode(topic, at_rest) for topic in ("/imu_a", "/imu_b")]
    rig.advertise(messages)
    mapper = rig.start("terrain_mapper", PATIENT).wait_for_log("Ready")
    rig.wait_for_subscribers("/odom", "/points", "/imu_a", "/imu_b")
    rig.play(sorted(messages, key=lambda raw: raw.received))
    mapper.wait_for_log("there are several (/imu_a, /imu_b); choose one with the parameter topics.imu")


def test_under_overload_the_delay_is_bounded_and_every_frame_is_counted(rig):
    settings = {"node.max_delay": 0.05, "node.inbox_mb": 12, "resolution": 0.02, "laser.max_range": 12}
    rig.start("terrain_mapper", settings).wait_for_log("Ready")
    cloud = decode(flat_ground(0, points=300_000))
    stamps = range(100 * SECOND, 100 * SECOND + 24 * SECOND // 30, SECOND // 30)
    messages = [raw for t in stamps for raw in (standing(t), encode("/points", dataclasses.replace(cloud, stamp=t)))]
    rig.advertise(messages)
    rig.wait_for_subscribers()
    rig.play(messages, rate=10)
    wait_for(lambda: rig.figure("frames.received") == len(stamps))
    assert rig.figure("frames.dropped.overload") > 0
    assert rig.figure("frames.fused") + rig.figure("frames.dropped.overload") == len(stamps)


@needs_tf
def test_height_mapper_feeds_terrain_mapper_over_compressed_images(cli, rig, tmp_path, write_bag, lidar_drive):
    topics = {"topics.height_map": "height_map/compressed", "topics.color_map": "color_map/compressed"}
    base = rig.start("terrain_mapper", PATIENT | topics | {"node.output": tmp_path / "base.terrain"})
    robot = rig.start("height_mapper", PATIENT)
    cli("build", write_bag(lidar_drive), "-o", tmp_path / "direct.terrain")
    wait_for(lambda: rig.node.count_subscribers("/color_map/compressed"), 300)
    rig.advertise(lidar_drive)
    rig.wait_for_subscribers()
    wait_for(lambda: rig.node.count_subscribers("/odom") == 2)
    assert rig.node.count_subscribers("/points") == 1
    rig.play(lidar_drive, rate=2)
    wait_for(lambda: rig.figure("frames.fused") >= 28)
    assert (robot.stop(), base.stop()) == (0, 0)
    with open_map(tmp_path / "base.terrain") as relayed, open_map(tmp_path / "direct.terrain") as direct:
        difference = relayed.region(direct.bounds).height - direct.region().height
    assert np.isfinite(difference).sum() > 5000
    assert np.nanmedian(np.abs(difference)) < 0.02


def test_settings_that_do_not_suit_the_inputs_end_the_node_with_the_reason(rig):
    mapper = rig.start("terrain_mapper", {"pose.trajectory": "absent.tum"}).wait_for_log("Ready")
    rig.advertise([flat_ground(0)])
    rig.wait_for_subscribers()
    rig.play([flat_ground(0)])
    assert mapper.popen.wait(60) == 1
    assert "absent.tum" in mapper.log
    assert "Traceback" not in mapper.log


def test_a_wrong_parameter_is_refused_with_the_nearest_name(rig):
    mapper = rig.start("terrain_mapper", {"resolutoin": 0.2})
    assert mapper.popen.wait(120) == 1
    assert "'resolution'" in mapper.log
    assert "Traceback" not in mapper.log
