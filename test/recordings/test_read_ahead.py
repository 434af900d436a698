import contextlib
import dataclasses
import os
import threading

import numpy as np
import pytest
from made_messages import START, short_drive, write_ros2

from terrain_recon.errors import InputError
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import CameraTopics, Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Picture
from terrain_recon.recordings.playback import progress_meter, time_span
from terrain_recon.recordings.read_ahead import read_ahead
from terrain_recon.recordings.recording import open_recording

INPUTS = Inputs(PoseInput("pose", "/odom"), clouds=("/points",), camera=CameraTopics("/image", "/info"))


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


def test_the_messages_are_the_same_and_only_the_images_near_a_scan_are_decoded():
    pixels = np.zeros((4, 4, 3), np.uint8)
    images = [encode("/image", Picture(START + n * SECOND // 30 + 1000, "c", pixels, "rgb8")) for n in range(90)]
    messages = sorted(short_drive() + images, key=lambda raw: raw.received)
    messages[2] = dataclasses.replace(messages[2], data=messages[2].data[:40])
    assert list(read_ahead(iter(messages), INPUTS)) == messages
    assert [bool(raw.ready) for raw in images[6:]] == [True, False, False] * 28
    assert [bool(raw.ready) for raw in messages if raw.topic == "/points"] == [False] + [True] * 29


def test_progress_goes_by_the_frames_where_they_end_before_the_poses(tmp_path):
    messages = [raw for raw in short_drive() if raw.topic != "/points" or raw.received < START + SECOND]
    with open_recording(write_ros2(tmp_path / "bag", messages), pytest.fail) as recording:
        meter = progress_meter(recording, INPUTS, *time_span(recording))
    assert sorted(set(map(meter, messages))) == pytest.approx(np.linspace(0, 1, 10))


def test_a_readers_error_comes_through():
    def failing():
        yield from short_drive(3)
        raise InputError("unplugged")

    with pytest.raises(InputError, match="unplugged"):
        list(read_ahead(failing(), INPUTS))


@pytest.mark.filterwarnings("error")
def test_leaving_an_sqlite_bag_early_leaves_no_thread(tmp_path):
    threads = threading.active_count()
    with open_recording(write_ros2(tmp_path / "bag", short_drive(), "SQLITE3"), pytest.fail) as recording:
        with contextlib.closing(read_ahead(recording.read(INPUTS.topics), INPUTS)) as messages:
            assert next(messages).topic == "/odom"
        assert threading.active_count() == threads
