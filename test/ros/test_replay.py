import dataclasses
import json
import signal
import sys

import numpy as np
import pytest
from made_messages import ground_points
from map_checks import assert_same_map
from nav_msgs.msg import Odometry
from ros_rig import wait_for
from rosgraph_msgs.msg import Clock

from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import FrameLinks, PoseReading
from terrain_recon.ros.wire import message_class
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario


def build_and_replay(cli, rig, folder, bag, *options):
    reports = []
    for command, more in (("build", ()), ("replay", ("--rate", 0))):
        report = folder / f"{command}.json"
        cli(command, bag, "-o", folder / f"{command}.terrain", "--report", report, *options, *more, env=rig.environment)
        reports.append(json.loads(report.read_text()))
    assert reports[0]["frames"] == reports[1]["frames"]
    assert_same_map(folder / "build.terrain", folder / "replay.terrain")
    return reports[1]


def test_replay_equals_build_with_a_bias_and_faulty_frames(cli, rig, tmp_path, write_bag, height_drive):
    garbage = dataclasses.replace(height_drive[-1], topic="/height_map", type="sensor_msgs/msg/Image", data=b"\1")
    screen, clock = rig.watch(), rig.record(Clock, "/clock")
    report = build_and_replay(cli, rig, tmp_path, write_bag([*height_drive, garbage]))
    assert 50 <= report["frames"]["fused"] < report["frames"]["received"]
    assert report["heading_bias_deg"] == pytest.approx(6, abs=1)
    assert screen.triangles > 1000
    assert height_drive[0].received // 10**9 <= clock[-1].clock.sec <= height_drive[-1].received // 10**9


def test_replay_equals_build_where_a_loop_closes(cli, rig, tmp_path, write_bag):
    errors = dataclasses.replace(WHEELS, turn_drift=0.1)
    lap = Scenario("town", "lidar", (Leg(20, 8),), rate=4, points=5200, reach=16, errors=errors, loop=120)
    report = build_and_replay(cli, rig, tmp_path, write_bag(Drive(lap)))
    assert report["loops"]
    assert report["largest_correction_m"] > 0.1


def test_static_transforms_apply_from_a_later_start_even_without_tf2_msgs(cli, rig, tmp_path, write_bag, lidar_drive):
    (tmp_path / "tf2_msgs.py").write_text("raise ImportError")
    rig.environment["PYTHONPATH"] = str(tmp_path)
    report = build_and_replay(cli, rig, tmp_path, write_bag(lidar_drive), "--start", 1, "--set", "resolution=0.2")
    assert report["frames"]["fused"] == report["frames"]["received"] >= 19


def test_a_folder_of_scans_replays_with_its_rows_and_an_unreadable_file(cli, rig, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for number in range(12):
        np.c_[ground_points(number), np.arange(3000)].astype("<f4").tofile(folder / f"{number}.bin")
    (folder / "7.bin").write_bytes(bytes(21))
    np.savetxt(tmp_path / "rows.txt", [np.c_[np.eye(3), (number / 2, 0, 0)].ravel() for number in range(12)])
    report = build_and_replay(
        cli, rig, tmp_path, folder, "--trajectory", tmp_path / "rows.txt", "--set", "scans.rate=5"
    )
    assert (report["frames"]["fused"], report["frames"]["dropped"]) == (11, {"bad_message": 1})


def test_kitti_replays_with_no_settings(cli, rig, tmp_path, kitti_drive):
    report = build_and_replay(cli, rig, tmp_path, kitti_drive, "--start", 3.5, "--end", 5)
    assert report["frames"]["fused"] >= 14


def test_a_replay_that_fuses_nothing_fails_and_leaves_no_map(cli, rig, tmp_path, write_bag, lidar_drive):
    def five_seconds_late(raw):
        late = dataclasses.replace(cloud := decode(raw), stamp=cloud.stamp + 5 * 10**9)
        return dataclasses.replace(encode(raw.topic, late), received=raw.received)

    bag = write_bag([five_seconds_late(raw) if raw.topic == "/points" else raw for raw in lidar_drive])
    result = cli("replay", bag, "-o", tmp_path / "a.terrain", "--rate", 0, ok=False, env=rig.environment)
    assert "pose.time_offset" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_replay_refuses_at_once_what_build_would(cli, rig, tmp_path, write_bag, lidar_drive):
    bag = write_bag([raw for raw in lidar_drive if raw.topic == "/odom"])
    assert "no sensor topic" in cli("replay", bag, ok=False, env=rig.environment).stderr
    (tmp_path / "a.terrain").write_text("precious")
    assert "--overwrite" in cli("replay", bag, "-o", tmp_path / "a.terrain", ok=False).stderr
    assert "resolution" in cli("replay", bag, "--set", "resolutoin=1", ok=False).stderr


def test_ctrl_c_ends_a_replay_with_the_map_saved(rig, tmp_path, write_bag, height_drive):
    output = tmp_path / "a.terrain"
    replay = rig.run(
        sys.executable, "-m", "terrain_recon", "replay", write_bag(height_drive), "-o", output, "--rate", 0.2
    )
    wait_for(lambda: rig.figure("frames.fused"), 300)
    assert replay.stop(signal.SIGINT) == 1
    assert "saved" in replay.log
    assert "Traceback" not in replay.log
    with open_map(output) as terrain:
        assert len(terrain.graph)


def test_a_player_that_starts_first_waits_and_a_loop_keeps_mapping(rig, write_bag, height_drive):
    corrected = rig.record(Odometry, "/odometry/corrected", 2000)
    player = rig.start("bag_player", {"bag": write_bag(height_drive), "loop": True, "rate": 0, "listeners": 2})
    wait_for(lambda: rig.node.count_publishers("/odom"))
    nodes = [rig.start("terrain_mapper"), rig.start("pose_corrector")]
    wait_for(lambda: rig.figure("frames.fused") > 150, 300)
    assert rig.figure("poses.restarts") >= 2
    assert not rig.figure("frames.dropped.no_pose")
    assert [process.stop() for process in (player, *nodes)] == [0, 0, 0]
    sensed = {reading.stamp: reading for reading in (decode(raw) for raw in height_drive if raw.topic == "/odom")}
    last = max(corrected, key=lambda message: (message.header.stamp.sec, message.header.stamp.nanosec))
    quaternion = last.pose.pose.orientation
    cosine = abs(sensed[max(sensed)].quaternion @ (quaternion.x, quaternion.y, quaternion.z, quaternion.w))
    assert np.degrees(2 * np.arccos(cosine)) == pytest.approx(6, abs=1.5)


def test_a_mappers_own_recorded_outputs_are_not_played_back(rig, write_bag, height_drive):
    odometry = [raw for raw in height_drive if raw.topic == "/odom"][:10]
    own = [dataclasses.replace(raw, topic="/terrain/pose") for raw in odometry]
    links = {
        child: FrameLinks((PoseReading(0, "odom", child, np.zeros(3), np.array([0, 0, 0, 1.0])),), static=False)
        for child in ("base_link", "terrain", "terrain_vehicle")
    }
    own += [dataclasses.replace(encode("/tf", link), received=odometry[0].received) for link in links.values()]
    tf_message = message_class("tf2_msgs/msg/TFMessage")
    heard = rig.record(tf_message, "/tf") if tf_message else None
    played, echoed = rig.record(Odometry, "/odom"), rig.record(Odometry, "/terrain/pose")
    bag = write_bag(sorted(odometry + own, key=lambda raw: raw.received))
    rig.start("bag_player", {"bag": bag, "listeners": 0, "loop": True})
    wait_for(lambda: len(played) > 20)
    assert not echoed
    assert heard is None or {message.transforms[0].child_frame_id for message in wait_for(heard.copy)} == {"base_link"}
