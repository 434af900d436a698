"""Where sensors sit on the vehicle: from TF, from settings, or assumed."""

import pytest
from made_poses import TF, feed, mount, reading, straight

from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import FrameLinks


def place(found):
    return pytest.approx(found.sensor.translation.tolist(), abs=1e-6)


def test_a_chain_of_static_links_is_followed_up_and_down():
    links = [mount("ins", (1, 0, 0), yaw=180), mount("mast", (0, 0, 1), yaw=90), mount("lidar", (1, 0, 0), "mast")]
    fed = feed([*links, *(reading(time, (1, 0, 0), yaw=180, child="ins") for time in (0, 0.1, 0.2))])
    assert place(fed.at(0.1, "lidar")) == [0, 1, 1]


def test_a_mount_setting_takes_the_place_of_tf_and_keeps_what_hangs_on_it():
    links = [mount("camera", (9, 9, 9)), mount("optical", (0.1, 0, 0), "camera")]
    fed = feed([*links, *straight(1, child="rover")], settings={"mounts./camera": [1, 0, 2, 0, 0, 0]})
    assert place(fed.at(0.5, "optical")) == [2.1, 0, 2]


def test_the_poses_own_frame_may_have_a_mount_too():
    settings = {"mounts.ins": [1, 0, 0, 0, 0, 0], "mounts.lidar": [0, 0, 2, 0, 0, 0]}
    assert place(feed(straight(1, child="ins"), settings=settings).at(0.5, "lidar")) == [0, 0, 2]


def test_a_link_that_moves_is_waited_for_and_interpolated():
    def turret(time):
        return FrameLinks((reading(time, yaw=180 * time, frame="base_link", child="turret"),), static=False)

    fed = feed([mount("lidar", (1, 0, 0), "turret"), *straight(9), turret(0.4)])
    assert fed.at(0.5, "lidar", force=False).may_wait
    assert place(fed.add([turret(0.6)]).at(0.5, "lidar", force=False)) == [1, 1, 0]
    assert "7.4 s older" in fed.at(8, "lidar").hint


def test_a_mount_sent_once_on_tf_lasts():
    fed = feed([FrameLinks(mount("lidar", (0, 0, 2)).links, static=False), *straight(9)])
    assert place(fed.at(8, "lidar")) == [16, 0, 2]


def test_points_in_the_map_frame_stay_where_they_are():
    found = feed(straight(2)).at(1, "odom", force=False)
    assert place(found) == [0, 0, 0]
    assert found.body.translation[0] == pytest.approx(2)


@pytest.mark.parametrize(("frame", "links"), [("lidar", []), ("", []), ("", [mount("camera")])])
def test_with_nothing_to_go_by_the_pose_is_the_sensors_own(frame, links):
    fed = feed([*links, *straight(2)])
    assert fed.at(1, frame, force=False).may_wait
    assert place(fed.at(1, frame)) == [2, 0, 0]
    assert place(fed.at(1.5, frame, force=False)) == [3, 0, 0]
    assert len(fed.warnings) == 1


def test_a_mount_that_comes_late_replaces_the_assumption():
    fed = feed(straight(2))
    fed.at(1, "lidar")
    assert place(fed.add([mount("lidar", (0, 0, 2))]).at(1, "lidar", force=False)) == [2, 0, 2]


def test_tf_that_does_not_connect_names_the_frames_and_the_cure():
    found = feed([mount("camera"), *straight(2)]).at(1, "lidar")
    assert (found.reason, found.may_wait) == ("no_transform", False)
    assert all(word in found.hint for word in ("'lidar'", "'base_link'", "camera", "mounts.lidar"))


@pytest.mark.parametrize("frame", ["lidar", "housing"])
def test_a_fixed_pose_is_that_of_the_sensors_tf_root(frame):
    settings = {"pose.fixed": [1, 2, 3, 0, 0, 0]}
    fed = feed([mount("lidar", (0, 0, 0.5), "housing")], PoseInput("fixed"), settings)
    assert place(fed.at(123, frame)) == [1, 2, 3.5 if frame == "lidar" else 3]
    assert fed.navigator.settled


def test_a_cycle_in_tf_is_no_trap():
    fed = feed([mount("a", parent="b"), mount("b", parent="a"), *straight(1)])
    assert fed.at(0.5, "a").reason == "no_transform"


@pytest.mark.parametrize("links", [[], [mount("camera", parent="body")]])
def test_the_body_of_a_lidar_odometry_is_its_lidar_unless_it_carries_other_things(links):
    poses = straight(2, frame="camera_init", child="body")
    fed = feed([*links, FrameLinks((poses[0],), static=False), *poses])
    found = fed.at(1, "livox_frame")
    if links:
        assert found.reason == "no_transform"
    else:
        assert place(found) == [2, 0, 0]
        assert "'livox_frame'" in fed.warnings[0]


def tf_stream(parent, child, speed=0.0, turn_rate=20.0):
    """A link at 20 Hz, with a lidar's mount that is published on /tf beside it."""
    for step in range(30):
        time = step / 20
        link = reading(time, (speed * time, 0, 0), turn_rate * time, frame=parent, child=child)
        yield FrameLinks((link, reading(time, (0, 0, 0.1), frame=child, child="lidar")), static=False)


@pytest.mark.parametrize(
    ("parent", "child", "turn_rate"),
    [
        ("unilidar_imu_initial", "unilidar_imu", 20),
        ("unilidar_imu_initial", "unilidar_imu", 0),
        ("odom", "imu_link", 20),
        ("base_stabilized", "base_link", 20),
    ],
)
def test_a_transform_that_is_only_an_imus_attitude_is_named_and_is_neither_pose_nor_mount(parent, child, turn_rate):
    fed = feed(tf_stream(parent, child, turn_rate=turn_rate), TF)
    assert fed.counts["used"] == 0
    assert ["only a rotation" in warning for warning in fed.warnings] == [True]
    assert fed.navigator.is_without_tf_poses("lidar")
    fed.navigator.go_without_poses()
    assert place(fed.at(1, "lidar")) == [0, 0, 0.1]
    assert fed.at(1, "lidar").sensor.yaw == 0


@pytest.mark.parametrize(
    ("stream", "settings"),
    [
        (("odom", "base_link"), {}),
        (("world", "imu", 0, 0), {}),
        (("camera_init", "imu", 1), {}),
        (("unilidar_imu_initial", "unilidar_imu"), {"topics.pose": "/tf"}),
    ],
)
def test_odometry_that_turns_on_the_spot_and_a_rotation_that_is_asked_for_are_poses(stream, settings):
    fed = feed(tf_stream(*stream), TF, settings).finish()
    assert (fed.counts["used"], fed.warnings) == (30, [])
