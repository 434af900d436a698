import dataclasses

import numpy as np
import pytest

from terrain_recon.errors import InputError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Calibration, Cloud, Fix, FrameLinks, ImuReading, Picture, PoseReading
from terrain_recon.recordings.bag_writer import BagWriter

STAMP = 1_700_000_000_123_456_789
RANDOM = np.random.default_rng(1)
RGB = RANDOM.integers(0, 256, (4, 5, 3), np.uint8)
HEIGHTS = RANDOM.integers(-32768, 32767, (4, 5), np.int16)
POSITION, QUATERNION = np.array([500000.001, 5500000.002, 3.0]), np.array([0, 0.6, 0, 0.8])
K = np.array([[500.0, 0, 320], [0, 510, 240], [0, 0, 1]])
LINK = PoseReading(STAMP, "odom", "base_link", POSITION, QUATERNION)


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    for name, value in vars(wanted).items():
        found = getattr(got, name)
        if name == "fields":  # A decoded cloud also lists its x, y and z.
            found = {key: found[key] for key in value}
        np.testing.assert_equal(found, value, err_msg=name)


@pytest.mark.parametrize(
    ("message", "type"),
    [
        (Cloud(STAMP, "lidar", RANDOM.random((20, 3), np.float32)), None),
        (Cloud(STAMP, "lidar", np.zeros((0, 3), np.float32)), None),
        (Cloud(STAMP, "a", np.ones((20, 3), "f4"), np.linspace(0, 0.1, 20, dtype="f4"), RGB.reshape(-1, 3)), None),
        (Picture(STAMP, "camera", RGB, "rgb8"), None),
        (Picture(STAMP, "camera", RGB, "rgb8"), ros_types.COMPRESSED_IMAGE),
        (Picture(STAMP, "base", HEIGHTS, "16SC1"), None),
        (Picture(STAMP, "base", HEIGHTS, "16SC1"), ros_types.COMPRESSED_IMAGE),
        (Picture(STAMP, "base", HEIGHTS.astype(np.float32), "32FC1"), None),
        (Calibration(STAMP, "c", 640, 480, K, np.arange(5.0), "plumb_bob", np.eye(3), np.c_[K, [-50, 0, 0]]), None),
        (dataclasses.replace(LINK, linear_velocity=np.ones(3), angular_velocity=np.arange(3.0)), None),
        (dataclasses.replace(LINK, child_frame=""), ros_types.POSE_STAMPED),
        (dataclasses.replace(LINK, child_frame=""), ros_types.POSE_WITH_COVARIANCE),
        (Fix(STAMP, "gps", 49.0, 8.4, 112.5, -1, 0.5), None),
        (Fix(STAMP, "gps", 49.0, 8.4, 112.5, 2), None),
        (ImuReading(STAMP, "imu", QUATERNION, None, np.ones(3)), None),
        (ImuReading(STAMP, "imu", None, np.ones(3), None), None),
    ],
)
def test_a_message_survives_encoding(message, type):
    raw = encode("/topic", message, type)
    assert raw.received == peek_stamp(raw) == STAMP
    assert_same(decode(raw), message)


@pytest.mark.parametrize(("topic", "static"), [("/tf", False), ("/tf_static", True), ("/robot/tf_static", True)])
def test_transforms_are_static_by_their_topic_and_lose_leading_slashes(topic, static):
    raw = encode(topic, FrameLinks((dataclasses.replace(LINK, frame="/odom", child_frame="/base_link"),), static))
    assert peek_stamp(raw) == STAMP
    assert decode(raw).static is static
    assert_same(decode(raw).links[0], LINK)


@pytest.mark.parametrize("name", ["bag", "bag.mcap", "bag.db3"])
def test_a_bag_is_replaced_only_when_asked_and_only_once_complete(tmp_path, name):
    from rosbags.highlevel import AnyReader

    def write(count, overwrite, fail=False):
        with BagWriter(tmp_path / name, overwrite) as bag:
            for _ in range(count):
                bag.write(encode("/tf_static", FrameLinks((LINK,), True)))
            if fail:
                raise KeyError

    write(1, False)
    with pytest.raises(InputError, match="--overwrite"):
        write(2, False)
    write(3, True)
    with pytest.raises(KeyError):
        write(4, True, fail=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with AnyReader([tmp_path / name]) as reader:
        assert reader.message_count == 3
        assert reader.connections[0].ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"


def test_overwriting_never_removes_a_folder_that_is_no_bag(tmp_path):
    (tmp_path / "notes.txt").write_text("keep")
    with pytest.raises(InputError, match="not a ROS 2 bag"):
        BagWriter(tmp_path, overwrite=True)
