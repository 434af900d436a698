import dataclasses
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_messages import START, compressed_message, image_message

from terrain_recon.errors import BadMessageError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Calibration
from terrain_recon.recordings.recording import open_recording

DEPTH = np.random.default_rng(0).integers(0, 4, (6, 8), np.uint16) * 1500


def filled(*channels, dtype=np.uint8):
    return np.full((6, 8, len(channels)), channels, dtype)


def packed(suffix, pixels):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def mosaic(row, column):
    pixels = np.zeros((6, 8), np.uint8)
    pixels[row::2, column::2] = 255
    return pixels


def claiming(width, height):
    """A small PNG whose header claims another size."""
    png = packed(".png", DEPTH)
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


RED = {
    "rgb8": image_message(filled(255, 0, 0), "rgb8"),
    "bgr8": image_message(filled(0, 0, 255), "bgr8", padding=5),
    "rgba8": image_message(filled(255, 0, 0, 9), "rgba8"),
    "bgra8": image_message(filled(0, 0, 255, 9), "bgra8"),
    "8UC3": image_message(filled(0, 0, 255), "8UC3", step=0),
    "rgb16": image_message(filled(0xFF00, 0, 0, dtype=">u2"), "rgb16"),
    "rggb": image_message(mosaic(0, 0), "bayer_rggb8"),
    "grbg": image_message(mosaic(0, 1), "bayer_grbg8"),
    "gbrg": image_message(mosaic(1, 0), "bayer_gbrg8"),
    "bggr": image_message(mosaic(1, 1), "bayer_bggr8"),
    "uyvy": image_message(np.tile(np.uint8([[90, 81], [240, 81]]), (6, 4, 1)), "yuv422"),
    "yuyv": image_message(np.tile(np.uint8([[81, 90], [81, 240]]), (6, 4, 1)), "yuv422_yuy2"),
    "nv21": image_message(np.uint8([[81] * 8] * 6 + [[240, 90] * 4] * 3), "nv21", height=6),
    "jpeg": compressed_message(packed(".jpg", filled(0, 0, 255)), "jpeg"),
    "jpeg from rgb8": compressed_message(packed(".jpg", filled(0, 0, 255)), "rgb8; jpeg compressed bgr8"),
    "png with alpha": compressed_message(packed(".png", filled(0, 0, 255, 255)), "bgra8; png compressed bgra8"),
    "png left in rgb": compressed_message(packed(".png", filled(255, 0, 0)), "rgb8; png compressed rgb8"),
    "png of a mosaic": compressed_message(packed(".png", mosaic(0, 0)), "bayer_rggb8; png compressed "),
}


@pytest.mark.parametrize("form", RED)
def test_pure_red_is_red(form):
    picture = decode(RED[form])
    assert (picture.encoding, picture.pixels.dtype) == ("rgb8", np.uint8)
    assert picture.pixels.flags.c_contiguous
    np.testing.assert_allclose(picture.pixels.astype(int), filled(255, 0, 0), atol=2)


def rvl(depth):
    nibbles, previous = [], 0

    def put(number):
        while number > 7:
            nibbles.append(number & 7 | 8)
            number >>= 3
        nibbles.append(number)

    for value in depth.reshape(-1).tolist():  # one run for each pixel
        put(int(value == 0))
        put(int(value != 0))
        if value:
            put(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    digits = "".join(f"{nibble:x}" for nibble in nibbles) + "0" * 7
    words = [int(digits[at : at + 8], 16) for at in range(0, len(nibbles), 8)]
    return struct.pack(f"<II{len(words)}I", *depth.shape[::-1], *words)


DEPTHS = {
    "raw": image_message(DEPTH, "16UC1"),
    "big-endian and padded": image_message(DEPTH.astype(">u2"), "16UC1", padding=3),
    "png": compressed_message(packed(".png", DEPTH), "16UC1; png compressed "),
    "compressedDepth": compressed_message(bytes(12) + packed(".png", DEPTH), "16UC1; compressedDepth png"),
    "compressedDepth with no header": compressed_message(packed(".png", DEPTH), "16UC1; compressedDepth"),
    "rvl": compressed_message(bytes(12) + rvl(DEPTH), "16UC1; compressedDepth rvl"),
}


@pytest.mark.parametrize("form", DEPTHS)
def test_depth_is_exact_in_every_form(form):
    picture = decode(DEPTHS[form])
    assert (picture.encoding, picture.pixels.dtype) == ("16UC1", np.uint16)
    np.testing.assert_array_equal(picture.pixels, DEPTH)


def test_compressed_float_depth_is_the_inverse_of_what_is_stored():
    data = struct.pack("<iff", 0, 10100, -1009) + packed(".png", np.uint16([[0, 4041, 1011]]))
    picture = decode(compressed_message(data, "32FC1; compressedDepth png"))
    assert (picture.encoding, picture.pixels.dtype) == ("32FC1", np.float32)
    np.testing.assert_allclose(picture.pixels, [[np.nan, 2, 5]])


def test_a_real_depth_image_is_the_same_raw_and_compressed(shared_data):
    images = []
    for name in ("raw", "compressed", "compressedDepth"):
        with open_recording(shared_data / "bags" / "ros1_spot_depth" / f"{name}.bag", pytest.fail) as recording:
            topic = next(topic.name for topic in recording.topics if "/depth/" in topic.name)
            images.append(decode(next(recording.messages([topic]))).pixels)
    assert images[0].max() > 1000
    np.testing.assert_array_equal(images[1], images[0])
    np.testing.assert_array_equal(images[2], images[0])


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (image_message(DEPTH, "16UC1", height=7), "short_buffer"),
        (image_message(DEPTH, "16UC1", step=100), "short_buffer"),
        (image_message(DEPTH, "32FC1"), "short_buffer"),
        (image_message(DEPTH, "16UC1", width=0), "bad_size"),
        (image_message(DEPTH, "jpeg"), "bad_encoding"),
        (image_message(DEPTH, "16UC1", width=100_000, height=100_000), "too_large"),
        (compressed_message(claiming(10_000, 10_000), "png"), "too_large"),
        (compressed_message(claiming(100_000, 100_000), "png"), "too_large"),
        (compressed_message(bytes(12) + struct.pack("<II", 2**31, 2**31), "16UC1; compressedDepth rvl"), "too_large"),
        (compressed_message(bytes(12) + rvl(DEPTH)[:-8], "16UC1; compressedDepth rvl"), "short_buffer"),
        (compressed_message(b"\0\0\0\1 a video frame", "h264"), "bad_encoding"),
    ],
)
def test_an_unusable_image_names_its_reason_and_stamp(raw, reason):
    with pytest.raises(BadMessageError) as refusal:
        decode(raw)
    assert (refusal.value.reason, peek_stamp(raw)) == (reason, START)


@settings(max_examples=400)
@given(
    st.sampled_from([*RED.values(), *DEPTHS.values()]), st.lists(st.tuples(st.integers(0, 180), st.integers(0, 255)))
)
def test_a_garbled_image_is_refused_or_well_formed(raw, edits):
    data = bytearray(raw.data)
    for position, value in edits[:3]:
        data[position % len(data)] = value
    try:
        picture = decode(dataclasses.replace(raw, data=bytes(data)))
    except BadMessageError:
        return
    dtypes = {"rgb8": "u1", "mono8": "u1", "mono16": "u2", "16UC1": "u2", "16SC1": "i2", "32FC1": "f4"}
    assert picture.pixels.dtype == dtypes[picture.encoding]
    assert picture.pixels.shape[2:] == ((3,) if picture.encoding == "rgb8" else ())


def test_camera_info_takes_in_its_binning_and_region_and_fills_what_was_left_empty():
    matrix = np.array([[800.0, 0, 640], [0, 800, 480], [0, 0, 1]])
    raw = encode("/info", Calibration(START, "c", 1280, 960, matrix, np.zeros(0), "", np.zeros(9), np.zeros(12)))
    message = ros_types.typestore().deserialize_cdr(raw.data, raw.type)
    message.binning_x = message.binning_y = 2
    vars(message.roi).update(x_offset=40, y_offset=80, width=1000, height=800)
    camera = decode(ros_types.serialize("/info", message, START))
    assert (camera.width, camera.height) == (500, 400)
    assert camera.projection.tolist() == [[400, 0, 300, 0], [0, 400, 200, 0], [0, 0, 1, 0]]
    np.testing.assert_array_equal(camera.intrinsics, camera.projection[:, :3])
    np.testing.assert_array_equal(camera.rectification, np.eye(3))
    message.k = np.zeros(9)
    with pytest.raises(BadMessageError, match="calibrate"):
        decode(ros_types.serialize("/info", message, START))
