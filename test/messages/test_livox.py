import dataclasses

import numpy as np
import pytest
from made_messages import START, ground_points
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import make_header
from terrain_recon.messages.types import RawMessage
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.recordings.bags.chunked import _from_ros1
from terrain_recon.recordings.recording import open_recording

TYPE, POINT = "livox_ros_driver2/msg/CustomMsg", "livox_ros_driver2/msg/CustomPoint"
POINTS = ground_points(count=50)


@pytest.fixture(scope="module")
def store():
    """A general serialiser, as a check of our own reading."""
    store = get_typestore(Stores.ROS2_JAZZY)
    point = "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\nuint8 tag\nuint8 line"
    scan = (
        "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\nuint8[3] rsvd\nCustomPoint[] points"
    )
    store.register(get_types_from_msg(point, POINT) | get_types_from_msg(scan, TYPE))
    return store


def livox(store, frame="livox_frame", little_endian=True):
    points = [store.types[POINT](n * 2_000_000, *xyz, n, 16, 3) for n, xyz in enumerate(POINTS.tolist())]
    message = store.types[TYPE](make_header(START, frame), START, len(points), 0, np.zeros(3, np.uint8), points)
    return RawMessage(
        "/livox/lidar", TYPE, bytes(store.serialize_cdr(message, TYPE, little_endian=little_endian)), START
    )


def assert_whole(cloud, frame):
    assert (cloud.stamp, cloud.frame) == (START, frame)
    assert (cloud.points == POINTS).all() and (cloud.intensity == np.arange(50)).all()
    assert cloud.times == pytest.approx(np.arange(50) * 0.002)


@pytest.mark.parametrize("frame", ["", "abc", "lidar", "livox_frame"])
def test_it_is_read_from_ros_2_in_either_byte_order_and_from_ros_1(store, frame):
    raw = livox(store, frame)
    converted = dataclasses.replace(raw, data=_from_ros1(store.cdr_to_ros1(raw.data, TYPE), TYPE))
    for form in (raw, livox(store, frame, little_endian=False), converted):
        assert_whole(decode(form), frame)


def test_it_is_converted_to_a_standard_cloud(store, tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write(livox(store))
    with open_recording(tmp_path / "bag", pytest.fail) as recording:
        assert recording.topics[0].type == "sensor_msgs/msg/PointCloud2"
        assert_whole(decode(next(recording.messages(["/livox/lidar"]))), "livox_frame")


def test_mangled_bytes_give_a_cloud_or_a_refusal(store):
    random, raw, refused = np.random.default_rng(0), livox(store), 0
    for trial in range(2000):
        data = np.array(bytearray(store.cdr_to_ros1(raw.data, TYPE) if trial % 2 else raw.data))
        data[random.integers(70, size=2)] = random.integers(256, size=2)
        data = data[: random.integers(2 * len(data))].data
        try:
            assert decode(dataclasses.replace(raw, data=_from_ros1(data, TYPE) if trial % 2 else data)).points.ndim == 2
        except BadMessageError:
            refused += 1
    assert 500 < refused < 1900
