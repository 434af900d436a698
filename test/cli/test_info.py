import dataclasses
import json

import numpy as np
import pytest
import yaml
from made_messages import START, ground_points, short_drive, write_ros2

from terrain_recon.cli.info import info
from terrain_recon.config.parameter_file import load_settings
from terrain_recon.errors import InputError, MapError
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Cloud


@pytest.fixture
def checkup(tmp_path, capsys):
    def examine(messages, **options):
        if not (bag := tmp_path / "поездка 1").exists():
            write_ros2(bag, messages)
        info(bag, as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return examine


def test_a_healthy_bag_shows_its_rates_frames_and_roles(cli, checkup, tmp_path):
    facts = checkup(short_drive())
    points = next(topic for topic in facts["topics"] if topic["name"] == "/points")
    assert [points[key] for key in ("count", "rate_hz", "gaps", "frame", "role")] == [30, 10, 0, "lidar", "points"]
    assert facts["frame_tree"] == [{"parent": "base_link", "child": "lidar", "static": True}]
    assert (facts["placed_frames"], facts["stamp_offsets_s"], facts["problems"]) == (
        {"/points": 30},
        {"/points": 0},
        [],
    )
    text = cli("info", tmp_path / "поездка 1").stdout
    assert "  base_link\n    lidar (static)\n" in text
    assert "No problems found" in text


def test_poses_that_arrive_late_place_as_many_frames_as_in_a_build(cli, checkup, tmp_path):
    late = 24 * SECOND // 10
    drive = [dataclasses.replace(raw, received=raw.received + late * (raw.topic == "/odom")) for raw in short_drive(60)]
    assert checkup(sorted(drive, key=lambda raw: raw.received))["placed_frames"] == {"/points": 60}
    assert "Fused 60 of 60" in cli("build", tmp_path / "поездка 1", "-o", tmp_path / "a.terrain").stdout


def test_a_gap_is_measured(checkup):
    facts = checkup(
        [raw for raw in short_drive(50) if raw.topic != "/points" or not 1 < (raw.received - START) / SECOND < 3]
    )
    points = next(topic for topic in facts["topics"] if topic["name"] == "/points")
    assert (points["rate_hz"], points["gaps"], points["longest_gap_s"]) == (10, 1, 2)
    assert "/points falls silent for up to 2.0 s" in facts["problems"][0]


def test_a_stamp_offset_is_stated_and_the_written_file_cures_it(checkup, tmp_path):
    file = tmp_path / "мой робот.yaml"
    facts = checkup(short_drive(sensor_clock=5 * SECOND), write_config=file)
    assert facts["stamp_offsets_s"] == {"/points": 5}
    assert "pose.time_offset=-5.000" in facts["problems"][0]
    assert "uncertain by the sensor's delay" in facts["problems"][0]
    cured = checkup(None, config=file)
    assert (cured["placed_frames"], cured["problems"]) == ({"/points": 30}, [])
    with pytest.raises(InputError, match="--overwrite"):
        checkup(None, write_config=file)


def test_a_missing_mount_is_named_and_offered_in_the_file(checkup, tmp_path):
    drive = short_drive(make_cloud=lambda points, stamp: encode("/points", Cloud(stamp, "roof_lidar", points)))
    facts = checkup(drive, write_config=tmp_path / "robot.yaml")
    assert facts["placed_frames"] == {"/points": 0}
    assert "mounts.roof_lidar" in facts["problems"][0]
    text = (tmp_path / "robot.yaml").read_text()
    (tmp_path / "robot.yaml").write_text(text.replace("# mounts.", "mounts."))
    assert checkup(None, config=tmp_path / "robot.yaml")["placed_frames"] == {"/points": 30}


def test_rival_topics_are_listed_and_left_for_the_user_to_uncomment(checkup, tmp_path):
    rear = encode("/rear", Cloud(START, "lidar", ground_points()))
    facts = checkup([rear, *short_drive()], write_config=tmp_path / "robot.yaml")
    assert "/points, /rear" in facts["problems"][0]
    text = (tmp_path / "robot.yaml").read_text()
    assert '# topics.points: ["/rear"]' in text
    assert yaml.safe_load(text)["/**"]["ros__parameters"]["topics.pose"] == "/odom"
    assert load_settings(tmp_path / "robot.yaml").topics.points == ()


def test_messages_that_cannot_be_decoded_are_reported(checkup):
    facts = checkup(
        [dataclasses.replace(raw, data=raw.data[:60]) if raw.topic == "/points" else raw for raw in short_drive()]
    )
    assert "/points has messages that cannot be used" in facts["problems"][0]


def test_a_file_that_is_neither_map_nor_recording_is_refused(tmp_path):
    for name, refusal in (("a.terrain", MapError), ("a.txt", InputError)):
        (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(5000))
        with pytest.raises(refusal, match="is not a"):
            info(tmp_path / name)


def test_an_ase_file_gives_its_faces(shared_data, capsys):
    info(shared_data / "ase" / "assimp" / "ThreeCubesGreen_UTF16BE.ASE", as_json=True)
    assert json.loads(capsys.readouterr().out)["faces"] == 36
