import dataclasses

import numpy as np
import pytest
from made_photos import HEIGHT, MOUNT, WIDTH, calibrations, camera_at, photo, right_of

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import CameraTopics, Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Decoded, Picture
from terrain_recon.pipeline.synchronizer import Synchronizer

STEREO = Inputs(PoseInput("fixed"), stereo=(CameraTopics("/left", "/left_info"), CameraTopics("/right", "/right_info")))
MOUNTS = {"mounts.camera": [*MOUNT.translation, *MOUNT.euler]}
RANDOM = np.random.default_rng(0)
LEFT, DEPTHS = photo(camera_at(), RANDOM)
RIGHT, _ = photo(right_of(camera_at()), RANDOM)


def run(inputs, messages, settings=MOUNTS):
    warnings = []
    synchronizer = Synchronizer(Settings().updated(settings), warnings.append)
    synchronizer.use_inputs(inputs)
    frames = [posed for topic, message in messages for posed in synchronizer.feed(Decoded(topic, message, 0))]
    frames += synchronizer.finish()
    return [posed.frame.content for posed in frames], synchronizer.report()["causes"], " ".join(warnings)


def run_stereo(left=LEFT, right=RIGHT, infos=None, delay=0, pairs=12):
    messages = list(zip(("/left_info", "/right_info"), infos or calibrations(), strict=True))
    for stamp in range(SECOND, SECOND + pairs * SECOND // 10, SECOND // 10):
        messages.append(("/left", Picture(stamp, "camera", left, "mono8")))
        messages.append(("/right", Picture(stamp + delay, "camera", right, "mono8")))
    return run(STEREO, messages)


def test_a_sound_pair_gives_the_ground_and_its_blank_sky_gives_nothing():
    frames, causes, warnings = run_stereo()
    assert (causes, warnings) == ([], "")
    depths = frames[0].image.depths
    assert not DEPTHS[:50].any()
    assert not depths[:42].any()
    assert np.mean(np.abs(depths[110:, 40:] / DEPTHS[110:, 40:] - 1) < 0.05) > 0.95
    assert np.array_equal(frames[0].image.gray, LEFT)


def test_swapped_images_are_put_right_with_a_warning():
    frames, causes, warnings = run_stereo(RIGHT, LEFT)
    assert causes == []
    assert "are swapped" in warnings
    assert np.array_equal(frames[0].cloud.points, run_stereo(pairs=1)[0][0].cloud.points, equal_nan=True)


def test_swapped_calibrations_are_named():
    frames, causes, warnings = run_stereo(infos=calibrations()[::-1], pairs=2)
    assert (frames, causes) == ([], ["stereo"])
    assert "swapped" in warnings


@pytest.mark.parametrize(
    "later", [camera_at(0.08), camera_at(0.5), camera_at() @ Transform.from_euler((0, 0, 0), 0.01)]
)
def test_a_right_image_that_was_taken_later_is_named_though_its_stamp_agrees(later):
    _, causes, warnings = run_stereo(right=photo(right_of(later), np.random.default_rng(1))[0])
    assert "stereo" in causes
    assert "not synchronised" in warnings


def test_pairs_whose_stamps_differ_are_all_checked():
    late = photo(right_of(camera_at(0.08)), np.random.default_rng(1))[0]
    assert run_stereo(right=late, delay=SECOND // 100, pairs=3)[1] == ["stereo"]


@pytest.mark.parametrize(("delay", "fused", "expected"), [(SECOND // 100, 12, []), (SECOND // 25, 0, ["stereo"])])
def test_stamps_that_are_too_far_apart_to_pair_are_named(delay, fused, expected):
    frames, causes, _ = run_stereo(delay=delay)
    assert (len(frames), causes) == (fused, expected)


@pytest.mark.parametrize("delay", [0, SECOND // 10])
def test_a_depth_cameras_frame_carries_its_depths_as_the_colour_camera_sees_them(delay):
    beside = camera_at() @ Transform.from_euler((0.1, 0, 0), pitch=0.03)
    gray, true_depths = photo(beside, np.random.default_rng(2))
    inputs = Inputs(PoseInput("fixed"), depths=(CameraTopics("/depth", "/d"),), camera=CameraTopics("/color", "/c"))
    messages = [
        ("/d", calibrations()[0]),
        ("/c", dataclasses.replace(calibrations()[0], frame="color")),
        ("/color", Picture(SECOND - delay, "color", gray, "mono8")),
        ("/depth", Picture(SECOND, "camera", DEPTHS, "32FC1")),
    ]
    image = run(inputs, messages, MOUNTS | {"mounts.color": [*beside.translation, *beside.euler]})[0][0].image
    if delay:
        assert image is None
        return
    assert image.mount.translation == pytest.approx((0.1, 0, 0))
    assert image.gray.shape == (HEIGHT, WIDTH)
    assert np.mean(np.abs(image.depths[110:, :280] / true_depths[110:, :280] - 1) < 0.02) > 0.97
