import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_messages import START, cloud_message, ground_points, xyz

from terrain_recon.errors import BadMessageError
from terrain_recon.messages import ros_types
from terrain_recon.messages.clouds import MAX_POINTS
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.encode import make_header
from terrain_recon.messages.ros_types import new

POINTS = ground_points(count=1200)
SWEEP = np.linspace(0, 0.1, len(POINTS))
EPOCH = START / 1e9

LAYOUTS = {
    "plain": cloud_message(xyz(POINTS), 12),
    "padded points": cloud_message(xyz(POINTS), 48),
    "padded rows": cloud_message(xyz(POINTS), 16, height=4, row_padding=20),
    "rows padded by an odd count": cloud_message(xyz(POINTS), 16, height=4, row_padding=3),
    "row_step of zero": cloud_message(xyz(POINTS), 16, height=4, row_step=0),
    "row_step of nonsense": cloud_message(xyz(POINTS), 16, height=4, row_step=10**9),
    "reversed fields": cloud_message(xyz(POINTS, offsets=(8, 4, 0)), 12),
    "unaligned": cloud_message(xyz(POINTS, offsets=(1, 5, 9)), 22),
    "float64": cloud_message(xyz(POINTS, "f8", (0, 8, 16)), 24),
    "big-endian": cloud_message(xyz(POINTS), 16, order=">"),
    "capital names": cloud_message({name.upper(): field for name, field in xyz(POINTS).items()}, 12),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_aligned_points(layout):
    cloud = decode(LAYOUTS[layout])
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert cloud.points.dtype == np.float32
    assert cloud.points.flags.aligned
    assert cloud.times is cloud.colors is None


def test_a_plain_cloud_is_not_copied():
    raw = cloud_message(xyz(POINTS) | {"time": ("f4", 16, SWEEP)}, 20)
    cloud = decode(raw)
    assert np.shares_memory(cloud.points, np.frombuffer(raw.data, np.uint8))
    assert np.shares_memory(cloud.times, np.frombuffer(raw.data, np.uint8))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", ["rgb", "rgba"])
def test_a_packed_colour_that_is_nan_as_a_float_is_kept(name, order):
    raw = cloud_message(xyz(POINTS) | {name: ("u4", 16, 0xFFC86432)}, 32, order=order)
    message = ros_types.typestore().deserialize_cdr(raw.data, raw.type)
    message.fields[-1].datatype = 7  # declared a float, as PCL does
    cloud = decode(ros_types.serialize(raw.topic, message, START))
    assert cloud.colors.tolist() == [[200, 100, 50]] * len(POINTS)
    np.testing.assert_array_equal(cloud.points, POINTS)


@pytest.mark.parametrize(("kind", "full"), [("u1", 255), ("u2", 65535), ("f4", 1.0)])
def test_separate_colour_fields_are_scaled_to_bytes(kind, full):
    colors = {"r": (kind, 12, full), "g": (kind, 16, full / 5), "b": (kind, 20, 0)}
    assert decode(cloud_message(xyz(POINTS) | colors, 24)).colors[0].tolist() == [255, 51, 0]


@pytest.mark.parametrize(
    ("name", "kind", "values", "wanted"),
    [
        pytest.param("time", "f4", SWEEP, SWEEP, id="Velodyne"),
        pytest.param("time", "f4", SWEEP - 0.1, SWEEP - 0.1, id="Velodyne, stamped at the end"),
        pytest.param("t", "u4", SWEEP * 1e9, SWEEP, id="Ouster"),
        pytest.param("t", "u4", SWEEP * 1e6, SWEEP / 1000, id="Ouster, one packet"),
        pytest.param("timestamp", "f8", EPOCH + SWEEP, SWEEP, id="Hesai"),
        pytest.param("timestamp", "f8", EPOCH - 0.1 + SWEEP, SWEEP - 0.1, id="RoboSense"),
        pytest.param("timestamp", "f8", np.r_[0, EPOCH + SWEEP[1:]], SWEEP, id="zero for no return"),
        pytest.param("timestamp", "f8", (EPOCH + SWEEP) * 1e9, SWEEP, id="Livox"),
        pytest.param("offset_time", "u4", SWEEP * 1e9, SWEEP, id="Livox offsets"),
        pytest.param("timestamp", "f8", 4321 + SWEEP, SWEEP, id="the lidar's own clock"),
        pytest.param("time", "f4", SWEEP * 1e3, SWEEP, id="milliseconds"),
        pytest.param("time", "f4", SWEEP * 1e6, SWEEP, id="microseconds"),
    ],
)
def test_point_times_become_seconds_after_the_stamp(name, kind, values, wanted):
    times = decode(cloud_message(xyz(POINTS) | {name: (kind, 18, values)}, 26)).times
    assert times.dtype == np.float32
    np.testing.assert_allclose(times, wanted, atol=1e-6)


@pytest.mark.parametrize("values", [0, np.nan, 0.05, EPOCH + SWEEP * 2000], ids=["zero", "nan", "fixed", "rounded"])
def test_times_that_tell_nothing_are_left_out(values):
    assert decode(cloud_message(xyz(POINTS) | {"time": ("f4", 12, values)}, 16)).times is None


def test_a_laser_scan_becomes_timed_points_without_its_misses():
    ranges = np.array([2, np.inf, 3, 0.05, np.nan, 10], np.float32)
    body = (0.0, 2.5 * np.pi, np.pi / 2, 0.01, 0.1, 0.1, 10.0, ranges, ranges[:0])
    cloud = decode(ros_types.serialize("/scan", new(ros_types.LASER_SCAN, make_header(START, "/laser"), *body), START))
    assert cloud.frame == "laser"
    np.testing.assert_allclose(cloud.points[[0, 2]], [[2, 0, 0], [-3, 0, 0]], atol=1e-6)
    assert np.isnan(cloud.points[[1, 3, 4, 5], 0]).all()
    np.testing.assert_allclose(cloud.times, np.arange(6) * 0.01, atol=1e-7)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (cloud_message(xyz(POINTS), 12, width=len(POINTS) + 1), "short_buffer"),
        (cloud_message(xyz(POINTS), 12, width=MAX_POINTS + 1), "too_large"),
        (cloud_message({"range": ("f4", 0, SWEEP)}, 4), "bad_encoding"),
        (dataclasses.replace(LAYOUTS["plain"], data=LAYOUTS["plain"].data[:-100]), "bad_message"),
    ],
)
def test_an_unusable_cloud_names_its_reason_and_stamp(raw, reason):
    with pytest.raises(BadMessageError) as refusal:
        decode(raw)
    assert (refusal.value.reason, peek_stamp(raw)) == (reason, START)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4), st.sampled_from([None, 3, 30, -5]))
def test_a_garbled_cloud_is_refused_or_well_formed(edits, length):
    fields = xyz(POINTS[:40]) | {"t": ("u4", 12, np.arange(40) * 10**6), "rgb": ("f4", 16, 0)}
    raw = cloud_message(fields, 20, height=2, row_padding=4)
    data = bytearray(raw.data)
    for position, value in edits:
        data[position] = value
    try:
        cloud = decode(dataclasses.replace(raw, data=bytes(data[:length])))
    except BadMessageError:
        return
    count = len(cloud.points)
    assert (cloud.points.copy().shape, cloud.points.dtype) == ((count, 3), np.float32)
    assert cloud.times is None or (cloud.times.shape, cloud.times.dtype) == ((count,), np.float32)
    assert cloud.colors is None or (cloud.colors.shape, cloud.colors.dtype) == ((count, 3), np.uint8)
