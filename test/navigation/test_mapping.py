"""What navigation's cases come to in a whole pipeline."""

import dataclasses

import pytest

from terrain_recon.config.settings import Settings
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import SECOND, FrameLinks
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import POINTS_TOPIC, POSE_TOPIC, Drive
from terrain_recon.simulation.scenario import Leg, Scenario


@pytest.fixture(scope="module")
def drive():
    return Drive(Scenario(sensor="lidar", points=1500, legs=(Leg(8, 4),), rate=5))


def mapped(messages, inputs, **settings):
    pipeline = Pipeline(Settings().updated(settings), inputs, warn=lambda text: None)
    for raw in messages:
        pipeline.feed(raw)
    pipeline.finish()
    outcome = pipeline.report(), pipeline.explanation()
    pipeline.close()
    return outcome


def restamped(drive, change):
    for raw in drive:
        if raw.topic == POINTS_TOPIC:
            cloud = decode(raw)
            data = encode(raw.topic, dataclasses.replace(cloud, stamp=change(cloud.stamp))).data
            raw = dataclasses.replace(raw, data=data)
        yield raw


@pytest.mark.parametrize("offset", [-5, 5])
def test_a_sensor_five_seconds_off_maps_nothing_until_the_named_setting_is_given(drive, offset):
    messages = list(restamped(drive, lambda stamp: stamp + offset * SECOND))
    report, explanation = mapped(messages, drive.inputs)
    assert report["frames"]["dropped"] == {"no_pose": 40}
    assert float(explanation.split("pose.time_offset to ")[1][:4]) == pytest.approx(-offset, abs=0.15)
    assert mapped(messages, drive.inputs, **{"pose.time_offset": -offset})[0]["frames"]["fused"] == 40


@pytest.mark.parametrize("change", [lambda stamp: 0, lambda stamp: stamp // SECOND * SECOND])
def test_stamps_of_zero_or_whole_seconds_are_mapped(drive, change):
    assert mapped(restamped(drive, change), drive.inputs)[0]["frames"]["fused"] == 40


def test_a_looping_recording_is_mapped_on_every_lap(drive):
    report, _ = mapped(list(drive) * 3, drive.inputs)
    assert (report["frames"]["fused"], report["poses"]["restarts"]) == (120, 2)


def test_tf_alone_gives_as_many_frames_and_tiles_as_odometry(drive):
    messages = [encode("/tf", FrameLinks((decode(raw),), False)) if raw.topic == POSE_TOPIC else raw for raw in drive]
    inputs = dataclasses.replace(drive.inputs, pose=PoseInput("tf"), transforms=("/tf", "/tf_static"))
    over_tf, over_odometry = mapped(messages, inputs)[0], mapped(drive, drive.inputs)[0]
    assert (over_tf["frames"]["fused"], over_tf["tiles"]) == (40, over_odometry["tiles"])
