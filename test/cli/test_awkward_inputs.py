"""Odd, damaged and oversized input, all the way to a map."""

import json
import struct
import zlib

import numpy as np
import pytest
from made_messages import START, UNTURNED, cloud_message, compressed_message, short_drive, write_ros1, write_ros2, xyz
from memory_cap import capped

from terrain_recon.config.settings import Settings
from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import PoseReading
from terrain_recon.pipeline.offline import Job, build_map

AREA = (-5, -5, 8, 5)


def mapped(bag, start=0.0):
    warnings = []
    output = bag.with_name(f"{bag.name} карта.terrain")
    report = build_map(Job(bag, Settings(), start), output, warnings.append)
    with open_map(output) as terrain:
        return terrain.region(AREA), report["frames"], warnings


def drive_of(tmp_path, make_cloud):
    return mapped(write_ros2(tmp_path / "bag", short_drive(10, make_cloud=make_cloud)))[0]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    region = drive_of(tmp_path_factory.mktemp("plain"), None)
    assert region.measured.sum() > 3000
    assert np.nanmax(np.abs(region.height)) < 0.01
    return region


def with_misses(points):
    return np.concatenate([points, np.full((400, 3), np.nan), np.zeros((400, 3)), [[1e9, 1e9, 1e9]] * 200])


@pytest.mark.parametrize(
    "layout",
    [
        lambda points: {"fields": xyz(points), "point_step": 32, "height": 10, "row_padding": 7},
        lambda points: {"fields": xyz(points, offsets=(9, 5, 1)), "point_step": 13, "row_step": 0},
        lambda points: {"fields": xyz(points, "f8", (0, 8, 16)), "point_step": 24, "order": ">"},
        lambda points: {"fields": xyz(with_misses(points)), "point_step": 16},
    ],
    ids=["padded", "shuffled", "big-endian float64", "misses"],
)
def test_any_cloud_layout_gives_the_map_of_a_plain_one(plain, tmp_path, layout):
    region = drive_of(tmp_path, lambda points, stamp: cloud_message(**layout(points), stamp=stamp))
    np.testing.assert_allclose(region.height, plain.height, atol=1e-4)


def test_a_packed_colour_reaches_the_map(plain, tmp_path):
    region = drive_of(
        tmp_path, lambda points, stamp: cloud_message(xyz(points) | {"rgb": ("u4", 12, 0xFFC86432)}, 16, stamp=stamp)
    )
    np.testing.assert_array_equal(region.has_color, plain.measured)
    assert np.unique(region.color[region.has_color], axis=0).tolist() == [[200, 100, 50]]


def test_a_ros1_bag_gives_the_map_of_a_ros2_one(plain, tmp_path):
    np.testing.assert_array_equal(
        mapped(write_ros1(tmp_path / "поездка 1.bag", short_drive(10)))[0].height, plain.height
    )


def test_a_late_start_still_applies_the_static_transforms(tmp_path):
    region, frames, _ = mapped(write_ros2(tmp_path / "bag", short_drive(60)), start=5.0)
    assert (frames["received"], frames["fused"]) == (10, 10)
    assert np.nanmax(np.abs(region.height)) < 0.01


def test_what_a_power_loss_left_is_mapped_with_a_warning(tmp_path):
    file = write_ros2(tmp_path / "bag", short_drive(40))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    (file.parent / "metadata.yaml").unlink()
    _, frames, warnings = mapped(file.parent)
    assert frames["fused"] >= 19
    assert ["no metadata.yaml" in warnings[0], "truncated" in warnings[1]] == [True, True]


def gigapixel_png():
    """A black image of 2 GB, packed into 2 MB."""
    side, packer = 32768, zlib.compressobj(9)
    rows = packer.compress(bytes((2 * side + 1) * 64)) + packer.flush(zlib.Z_FULL_FLUSH)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 16, 0, 0, 0, 0),
        b"IDAT" + rows + rows[2:] * (side // 64 - 1),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def test_oversized_messages_are_refused_by_their_limit_under_a_memory_cap(cli, plain, tmp_path):
    giant = cloud_message(xyz(np.ones((4, 3))), 12, width=2**31, stamp=START + 1)
    write_ros2(tmp_path / "clouds", [*short_drive(10), giant])
    result = cli(
        "build", tmp_path / "clouds", "-o", tmp_path / "a.terrain", "--report", tmp_path / "r.json", **capped(1000)
    )
    frames = json.loads((tmp_path / "r.json").read_text())["frames"]
    assert (frames["fused"], frames["dropped"]) == (10, {"too_large": 1})
    assert "limit of 10,000,000" in result.stderr

    pose = encode("/odom", PoseReading(START, "odom", "camera", np.zeros(3), UNTURNED))
    write_ros2(tmp_path / "images", [pose, compressed_message(gigapixel_png(), "mono16; png")])
    words = ("--set", "topics.height_map=/image")
    result = cli("build", tmp_path / "images", "-o", tmp_path / "b.terrain", *words, ok=False, **capped(1000))
    assert "limit of 50,000,000 pixels" in result.stderr
    assert not (tmp_path / "b.terrain").exists()
